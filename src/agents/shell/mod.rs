//! Reading a shell command into the paths that it may destroy.
//!
//! Nothing is run, and the only input besides the command is what a [`Machine`] answers. Where the reader is unsure,
//! it widens. Where a script can go two ways, both are taken. A path that is partly known stands for its known
//! folder, and one that is not known at all for every path that the command mentions.

mod argument;
mod commands;
mod dialect;
mod effect;
mod find;
mod git;
mod launchers;
mod machine;
mod options;
mod reading;
mod running;
mod scope;
mod script;
mod state;
mod syntax;
mod table;
mod widen;
mod windows;
mod words;

use std::path::Path;

use self::{machine::Machine, state::Shell};

/// Of a longer command, only the lines that fit are read.
const MAX_COMMAND_BYTES: usize = 256 << 10;

/// What `command` may do in any of `dialects`.
pub fn read(command: &str, dialects: &[Dialect], cwd: &Path, machine: &dyn Machine) -> Reading {
    let mut shell = Shell::new(machine, cwd);
    if command.len() > MAX_COMMAND_BYTES {
        shell.give_up();
    }
    shell.reading.note_spelling(command);
    for dialect in dialects {
        shell.run_alone(*dialect, &command[..command.floor_char_boundary(MAX_COMMAND_BYTES)]);
    }
    shell.finish()
}

#[cfg(test)]
mod tests;

pub use self::{
    dialect::Dialect,
    machine::ThisMachine,
    reading::{Reading, Worktrees},
};
