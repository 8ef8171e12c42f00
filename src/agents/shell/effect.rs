//! One command as the shell starts it, and the things that it may do.

use std::path::{Path, PathBuf};

use super::{argument::Argument, dialect::Dialect, machine::Machine, reading::Worktrees};
use crate::model::Danger;

pub struct Invocation<'a> {
    pub arguments: &'a [Argument],
    pub dir: &'a Path,
    /// Its standard input, if that is written out.
    pub document: Option<&'a str>,
    /// The file that is its standard input.
    pub source: Option<&'a Argument>,
    /// The words that are piped to it.
    pub input: &'a [Argument],
    pub machine: &'a dyn Machine,
}

pub enum Effect {
    Endangers(Danger),
    /// It destroys something that may be anywhere.
    EndangersAnything,
    /// It is not known only to read what these words and its environment name.
    IsGiven {
        words: Vec<Argument>,
        dir: PathBuf,
    },
    Mentions(PathBuf),
    /// It changes the file without destroying any of it.
    Stirs(PathBuf),
    /// It has a folder of its own to work in.
    WorksIn(PathBuf),
    DiscardsWithGit,
    Removes(Worktrees),
    ErasesSnapshots,
    /// It has wipsnap stop recording, or delete all that it has.
    DisablesWipsnap,
    /// It is not known to do the same with a file that has one more hard link.
    MindsLinks,
    Prints(Vec<Argument>),
    Sets {
        variable: String,
        words: Vec<Argument>,
    },
    Exports(String),
    ChangesGlobs,
    /// It leaves a loop or a function.
    Jumps,
    Runs(Script),
    /// `None` if it is not known where.
    GoesTo(Option<PathBuf>),
    GoesBack,
}

pub struct Script {
    pub code: Code,
    /// Where a new shell starts. `None` if this one runs it.
    pub own_dir: Option<PathBuf>,
    /// Its name, and then its arguments. With none, it has those of this shell.
    pub words: Vec<Argument>,
}

pub enum Code {
    Text(Dialect, String),
    File(PathBuf),
    /// A file that is run as a program, and may be in any language.
    Program(PathBuf),
}
