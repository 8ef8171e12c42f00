//! Looking at the disk without recording it.

use std::collections::HashSet;

use anyhow::Result;
use bstr::BString;

use super::Project;
use crate::{
    base::paths,
    capture::{Dirty, Index, Leeway, Observer, Scanner, Skipped},
    store::{Objects, Preview, SkipReason, State},
};

/// The disk as a snapshot would find it, with nothing written anywhere.
pub struct Survey {
    pub state: State,
    scanner: Scanner,
}

impl Survey {
    /// The new objects go to `preview`.
    pub fn take(project: &Project, leeway: Leeway, preview: &Preview, observer: &dyn Observer) -> Result<Self> {
        let timeline = project.find_timeline()?;
        let mut index = timeline.as_ref().map(|timeline| Index::load(&timeline.index_file())).unwrap_or_default();
        if let Some(timeline) = timeline
            && !timeline.pins()?.iter().any(|pin| Some(pin.id) == index.anchor)
        {
            let objects = timeline.store.objects();
            index.forget_missing(|id| objects.contains(id));
        }
        let mut scanner = project.scanner(index);
        scanner.leeway = leeway;
        let captured = scanner.capture(Dirty::everything(), preview, observer)?;
        Ok(Self { state: scanner.write_ignored(captured.state, preview)?, scanner })
    }

    /// As [`Self::take`], with all that it found readable through `objects`.
    pub fn readable_through(project: &Project, objects: &Objects, observer: &dyn Observer) -> Result<Self> {
        let preview = Preview::with_contents(objects.hash);
        let survey = Self::take(project, Leeway { never_suspends: true, ..Leeway::default() }, &preview, observer)?;
        objects.add(preview);
        Ok(survey)
    }

    /// The skips that the user should hear of.
    pub fn skipped(&mut self) -> Vec<Skipped> {
        notable_skips(&mut self.scanner)
    }

    pub(super) fn all_skipped(&mut self) -> Vec<Skipped> {
        self.scanner.index.all_skipped()
    }

    pub(super) fn nested_repositories(&self) -> Vec<BString> {
        self.scanner.nested_repositories()
    }
}

impl Project {
    pub(super) fn scanner(&self, index: Index) -> Scanner {
        Scanner::new(&self.root, &self.dirs.data, self.settings(), index)
    }
}

pub(super) fn notable_skips(scanner: &mut Scanner) -> Vec<Skipped> {
    let mut runaway_folders = HashSet::new();
    let notable = |skipped: Skipped| match skipped.reason {
        // Tens of thousands of files are told of as their folder.
        SkipReason::Runaway if !skipped.is_dir => {
            let path = paths::split(&skipped.path).0.to_owned();
            runaway_folders.insert(path.clone()).then_some(Skipped { path, is_dir: true, ..skipped })
        }
        reason => (!reason.is_quiet()).then_some(skipped),
    };
    scanner.index.marked_skipped().into_iter().filter_map(notable).collect()
}
