//! PowerShell and cmd. A command is restated as a POSIX script that does at least as much harm, and that is read.
//!
//! So variables, folders, pipes and all widening are the same as for any shell. The restated script is never run.

mod cmd;
mod cmdlets;
mod powershell;
mod tokens;
mod word;

pub use self::{cmd::restate as restate_cmd, powershell::restate as restate_powershell, word::SEARCH_BENEATH};
