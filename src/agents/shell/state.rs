//! What is known of a shell part of the way through a script, and what has been found so far.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use bstr::BString;

use super::machine::Machine;
use crate::model::Certainty;
use crate::{
    model::{Danger, Extent, Harm},
    platform::{base::paths, sys::bytes},
};

/// The limit on commands, words and directory entries that are looked at, all together.
const MAX_WORK: usize = 200_000;
const MAX_DANGERS: usize = 10_000;
const MAX_PLACES: usize = 32;

#[derive(Debug, Default)]
pub struct Reading {
    pub dangers: Vec<Danger>,
    /// The files that it adds to or otherwise changes without harming them.
    pub stirred: Vec<PathBuf>,
    /// The folders that it goes into.
    pub entered: Vec<PathBuf>,
    /// Its arguments that lead away from the folder that it is in.
    pub mentioned: Vec<PathBuf>,
    /// It may run git at all, be it through a script or an alias.
    pub mentions_git: bool,
    /// It may run one of git's commands that throw work away.
    pub discards_with_git: bool,
    /// It has git remove a worktree, which it may name by the last part of its path.
    pub removes_worktree: bool,
    /// It has wipsnap delete snapshots that retention would keep.
    pub erases_snapshots: bool,
    pub disables_wipsnap: bool,
    /// It may run a program that would notice a hard link to a file, as gzip does.
    pub minds_links: bool,
}

/// One argument, after every expansion.
#[derive(Clone, Debug)]
pub struct Argument {
    pub text: BString,
    /// Unless this is `All`, it stands for something beneath the folder `text`.
    pub extent: Extent,
}

/// What a subshell has a copy of.
#[derive(Clone, Default)]
pub struct Scope {
    /// The directories that it may be in. With none, this part of the script is never reached.
    pub dirs: BTreeSet<PathBuf>,
    /// Where it has been, and so where `cd -` and `popd` may lead.
    pub former_dirs: BTreeSet<PathBuf>,
    /// `None` is a value that is not known.
    pub variables: HashMap<String, Option<BString>>,
    pub arguments: Vec<Argument>,
}

pub struct Shell<'a> {
    pub machine: &'a dyn Machine,
    pub scope: Scope,
    pub functions: HashMap<String, brush_parser::ast::CompoundCommand>,
    /// The paths that the last command printed, for `xargs` and `$(…)`. `None` if they are not known.
    pub output: Option<Vec<Argument>>,
    pub depth: usize,
    pub reading: Reading,
    /// The files that it adds to, or gives another time.
    pub stirred: Vec<PathBuf>,
    start: PathBuf,
    work: usize,
    is_incomplete: bool,
}

impl Argument {
    pub fn new(text: impl Into<BString>) -> Self {
        Self { text: text.into(), extent: Extent::All }
    }

    /// One of which nothing is known.
    pub fn unknown() -> Self {
        Self { text: ".".into(), extent: Extent::Unknown }
    }

    pub fn is_known(&self) -> bool {
        self.extent == Extent::All
    }

    pub fn path_from(&self, dir: &Path) -> PathBuf {
        dir.join(bytes::as_path(&self.text))
    }
}

impl<'a> Shell<'a> {
    pub fn new(machine: &'a dyn Machine, cwd: &Path) -> Self {
        Self {
            machine,
            scope: Scope { dirs: [cwd.to_owned()].into(), ..Scope::default() },
            functions: HashMap::new(),
            output: None,
            depth: 0,
            reading: Reading::default(),
            stirred: Vec::new(),
            start: cwd.to_owned(),
            work: 0,
            is_incomplete: false,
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

    pub fn note_entering(&mut self, dir: &Path) {
        note_place(&mut self.reading.entered, dir);
    }

    pub fn note_mention(&mut self, path: &Path) {
        note_place(&mut self.reading.mentioned, path);
    }

    pub fn finish(mut self) -> Reading {
        // What was moved is destroyed after all if the place that it went to is.
        let dangers = &mut self.reading.dangers;
        let mut later = BTreeMap::<PathBuf, Harm>::new();
        for danger in dangers.iter_mut().rev() {
            if let Harm::Move(to) = &danger.harm {
                let to = paths::normalized(to);
                let beneath = later.range(to.clone()..).take_while(|(path, _)| path.starts_with(&to));
                let harms: Vec<_> =
                    beneath.map(|(_, harm)| harm).chain(to.ancestors().filter_map(|it| later.get(it))).collect();
                if !harms.is_empty() {
                    danger.harm = if harms.contains(&&Harm::Write) { Harm::Write } else { Harm::Remove };
                }
            }
            if !matches!(danger.harm, Harm::Move(_)) {
                later.entry(paths::normalized(&danger.path)).or_insert(danger.harm.clone());
            }
        }
        // A file that is changed before it goes cannot be kept by linking or holding it.
        for path in self.stirred.iter().take(MAX_PLACES).map(|path| paths::normalized(path)) {
            if path.ancestors().any(|dir| later.get(dir) == Some(&Harm::Remove)) {
                dangers.push(Danger { certainty: Certainty::Possible, ..Danger::new(path, Harm::Edit) });
            }
        }
        if self.is_incomplete {
            dangers.push(Danger { extent: Extent::Unknown, ..Danger::new(self.start, Harm::Remove) });
            self.reading.discards_with_git = true;
            self.reading.minds_links = true;
        }
        Reading { stirred: self.stirred, ..self.reading }
    }
}

fn note_place(places: &mut Vec<PathBuf>, path: &Path) {
    let path = paths::normalized(path);
    if places.len() < MAX_PLACES && !places.contains(&path) {
        places.push(path);
    }
}
