//! The built program, tested as its users meet it.

// These need a POSIX shell and its tools. They reach the Windows build through Wine, and `tests/windows` has the rest.
#![cfg(unix)]
#![expect(clippy::disallowed_methods, reason = "tests destroy things on purpose")]

mod agents;
mod architecture;
mod bisect;
mod capture;
mod case_blind;
mod checkpoints;
mod clients;
mod cold_start;
mod commands;
#[cfg(any(debug_assertions, feature = "failpoints"))]
mod crashes;
mod damage;
mod databases;
mod deleting;
mod everyday;
#[cfg(target_os = "linux")]
mod everywhere;
mod fleet;
mod formats;
mod git_settings;
mod hooks;
mod identity;
mod install;
mod laws;
mod log;
mod loss_rule;
mod lost;
mod model;
mod never_off;
mod one_history;
mod other_systems;
mod outside;
mod partial_undo;
mod properties;
mod repositories;
mod rescue;
mod rescue_git;
mod rescue_store;
mod restore;
mod retention;
mod reviewing;
mod rewinding;
mod safe_defaults;
mod support;
mod telling;
mod true_answers;
mod undo;
mod viewer;
mod viewer_live;
mod watching;
