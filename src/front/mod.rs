//! The three faces: each makes requests of the service, and shows its replies.

pub mod cli;
mod mcp;
mod viewer;
