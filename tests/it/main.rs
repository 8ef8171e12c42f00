//! The built program, tested as its users meet it.

#![expect(clippy::disallowed_methods, reason = "tests destroy things on purpose")]

mod agents;
mod capture;
mod checkpoints;
mod clients;
mod commands;
#[cfg(feature = "failpoints")]
mod crashes;
mod damage;
mod fleet;
mod formats;
mod hooks;
mod install;
mod lost;
mod properties;
mod restore;
mod retention;
mod support;
mod undo;
mod viewer;
mod watching;
