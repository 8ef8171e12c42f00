//! All that is found in a command. Nothing else in wipsnap looks at a command's text.

use std::{collections::BTreeSet, path::PathBuf};

use crate::model::Danger;

#[derive(Debug, Default)]
pub struct Reading {
    pub dangers: Vec<Danger>,
    /// The existing paths that it gives to programs which are not known only to read.
    pub given: Vec<PathBuf>,
    /// The files that it adds to or otherwise changes without harming them.
    pub stirred: Vec<PathBuf>,
    /// The folders that it goes into.
    pub entered: Vec<PathBuf>,
    /// Its arguments that lead away from the folder that it is in.
    pub mentioned: Vec<PathBuf>,
    /// All its words that lead away from where it starts, as paths.
    pub spoken: BTreeSet<PathBuf>,
    /// Its words that may be files' names, if it also has text that may be a file's content.
    pub names_beside_text: Option<Vec<String>>,
    /// It may run git at all, be it through a script or an alias.
    pub may_run_git: bool,
    pub may_delete_rows: bool,
    /// It may run one of git's commands that throw work away.
    pub discards_with_git: bool,
    /// It has git remove these.
    pub removes_worktrees: Option<Worktrees>,
    /// It has wipsnap delete snapshots that retention would keep.
    pub erases_snapshots: bool,
    pub disables_wipsnap: bool,
    /// It may run a program that would notice a hard link to a file, as gzip does.
    pub minds_links: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worktrees {
    /// They are among its dangers, perhaps by the last part of their paths.
    Named,
    Any,
}

impl Reading {
    /// Notes what holds of `command` wherever in it a word stands, be it in another language's code.
    pub(super) fn note_spelling(&mut self, command: &str) {
        self.note_words(command);
        let has_text = command.replace("2>", "").contains(['>', '<', '|', '=', '"', '\'']) || command.contains("sed ");
        let words = command.split(|it: char| !it.is_alphanumeric() && !"/._-~".contains(it));
        let names = words.filter(|word| word.contains(['.', '/', '_'])).map(str::to_owned);
        self.names_beside_text = has_text.then(|| names.collect());
    }

    pub(super) fn note_words(&mut self, script: &str) {
        let script = script.to_ascii_lowercase();
        self.may_run_git |= script.contains("git");
        self.may_delete_rows |= script.contains("delete ") || script.contains("drop ");
    }
}
