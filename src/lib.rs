//! wipsnap records a working tree as git commits, so that uncommitted work is never the only copy.
//!
//! The public interface is the command line, its JSON and the store's format. This library has only
//! the entry point, so that everything behind it stays free to change. `docs/architecture.md` is the map.

#![deny(unsafe_code)]

mod agent;
mod base;
mod capture;
mod cli;
mod daemon;
mod git;
mod history;
mod loss;
mod maintain;
mod mcp;
mod model;
mod objects;
mod ops;
mod project;
mod record;
mod rescue;
mod restore;
mod settings;
mod shell;
mod store;
#[expect(unsafe_code, reason = "this is the one room that calls the platform")]
mod sys;
mod timeline;
mod viewer;
mod watch;

/// Runs the `wipsnap` program with this process's arguments.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
