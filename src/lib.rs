//! wipsnap records a working tree as git commits, so that uncommitted work is never the only copy.
//!
//! The public interface is the command line, its JSON and the store's format. This library has only
//! the entry point, so that everything behind it stays free to change. `docs/architecture.md` is the map.

#![deny(unsafe_code)]

mod agents;
mod engine;
mod front;
mod model;
mod platform;
mod scan;
mod service;
mod storage;

/// Runs the `wipsnap` program with this process's arguments.
pub fn run() -> std::process::ExitCode {
    front::cli::run()
}
