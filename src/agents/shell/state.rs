//! What is known of a shell part of the way through a script, and what has been found so far.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use super::{argument::Argument, machine::Machine, reading::Reading, scope::Scope};
use crate::{model::Danger, platform::base::paths};

/// The limit on commands, words and directory entries that are looked at, all together.
const MAX_WORK: usize = 200_000;
const MAX_DANGERS: usize = 10_000;
pub const MAX_PLACES: usize = 32;

pub struct Shell<'a> {
    pub machine: &'a dyn Machine,
    pub scope: Scope,
    /// The states in which a `break`, `continue` or `return` was met.
    pub jumped: Scope,
    pub functions: HashMap<String, brush_parser::ast::CompoundCommand>,
    /// What is piped to the commands that are being read.
    pub input: Vec<Argument>,
    /// What they have printed, for `xargs` and `$(…)`.
    pub output: Vec<Argument>,
    /// An option has been set that may change what a glob matches.
    pub has_other_globs: bool,
    pub is_in_script: bool,
    /// What is being read stands for PowerShell or cmd.
    pub is_restated: bool,
    pub depth: usize,
    pub reading: Reading,
    /// Every word so far, with the folder in which it was said.
    pub said: Vec<(Argument, PathBuf)>,
    /// Those of them that went to a program which may do anything with them.
    pub given: Vec<(Argument, PathBuf)>,
    /// Something is destroyed that may be anywhere.
    pub is_unsure: bool,
    pub is_incomplete: bool,
    pub start: PathBuf,
    work: usize,
}

impl<'a> Shell<'a> {
    pub fn new(machine: &'a dyn Machine, cwd: &Path) -> Self {
        Self {
            machine,
            scope: Scope::default().in_dir(cwd),
            jumped: Scope::default(),
            functions: HashMap::new(),
            input: Vec::new(),
            output: Vec::new(),
            has_other_globs: false,
            is_in_script: false,
            is_restated: false,
            depth: 0,
            reading: Reading::default(),
            said: Vec::new(),
            given: Vec::new(),
            is_unsure: false,
            is_incomplete: false,
            start: cwd.to_owned(),
            work: 0,
        }
    }

    /// Counts `amount` against the limit, and says whether it is within it.
    pub fn may_spend(&mut self, amount: usize) -> bool {
        self.work = self.work.saturating_add(amount);
        self.is_incomplete |= self.work > MAX_WORK;
        self.work <= MAX_WORK
    }

    pub fn work_left(&self) -> usize {
        MAX_WORK.saturating_sub(self.work)
    }

    /// Notes that a part of the command could not be read.
    pub fn give_up(&mut self) {
        self.is_incomplete = true;
    }

    pub fn note(&mut self, danger: Danger) {
        if self.reading.dangers.len() >= MAX_DANGERS {
            self.give_up();
        } else if !danger.path.starts_with("/dev") || danger.path.starts_with("/dev/shm") {
            self.reading.dangers.push(danger);
        }
    }

    pub fn note_said(&mut self, word: Argument, dir: &Path) {
        self.said.push((word, dir.to_owned()));
    }

    pub fn note_entering(&mut self, dir: &Path) {
        note_place(&mut self.reading.entered, dir);
    }

    pub fn note_mention(&mut self, path: &Path) {
        note_place(&mut self.reading.mentioned, path);
    }

    /// Whether the commands so far may have changed or removed what is at `path`.
    pub fn may_have_touched(&mut self, path: &Path) -> bool {
        self.may_spend(self.reading.dangers.len() / 16);
        let touched = self.reading.dangers.iter().map(|danger| &danger.path).chain(&self.reading.stirred);
        touched.map(|it| paths::normalized(it)).any(|it| path.starts_with(it))
    }
}

fn note_place(places: &mut Vec<PathBuf>, path: &Path) {
    let path = paths::normalized(path);
    if places.len() < MAX_PLACES && !places.contains(&path) {
        places.push(path);
    }
}
