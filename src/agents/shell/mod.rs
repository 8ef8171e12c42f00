//! Reading a shell command into the paths that it may destroy.
//!
//! Nothing is run, and the only input besides the command is what a [`Machine`] answers. Where a script can go
//! two ways, both are taken, so the answer errs on the side of too much.

mod commands;
mod machine;
mod options;
mod script;
mod state;
mod words;

use std::path::Path;

use self::{machine::Machine, state::Shell};

/// Of a longer command, only the lines that fit are read.
const MAX_COMMAND_BYTES: usize = 256 << 10;

pub fn read(command: &str, cwd: &Path, machine: &dyn Machine) -> Reading {
    let mut shell = Shell::new(machine, cwd);
    if command.len() > MAX_COMMAND_BYTES {
        shell.give_up();
    }
    shell.run_text(&command[..command.floor_char_boundary(MAX_COMMAND_BYTES)]);
    Reading { mentions_git: command.contains("git"), ..shell.finish() }
}

#[cfg(test)]
mod tests;

pub use self::{machine::ThisMachine, state::Reading};
