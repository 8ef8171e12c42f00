//! The built program, tested as its users meet it.

mod capture;
mod checkpoints;
mod lost;
mod restore;
mod support;
mod undo;
