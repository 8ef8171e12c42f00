//! What is on the disk: wipsnap's stores and settings, and the user's repository.

pub mod databases;
pub mod git;
pub mod objects;
pub mod saved;
pub mod settings;
pub mod store;
pub mod timeline;
pub mod upgrade;
