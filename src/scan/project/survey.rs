//! Looking at the disk without recording it.

use anyhow::Result;

use super::Project;
use crate::{
    model::{Oid, RepoPathBuf, State},
    scan::capture::{Dirty, Index, Leeway, Observer, Scanner, Skipped},
    storage::{
        objects::{Objects, Preview},
        timeline::{Timeline, commit},
    },
};

/// The disk as a snapshot would find it, with nothing written anywhere.
pub struct Survey {
    pub state: State,
    pub scanner: Scanner,
}

/// Whether `anchor` is still a snapshot of `timeline`. Its own number says where to look.
fn is_pinned(timeline: &Timeline, anchor: Option<Oid>) -> Result<bool> {
    let read = |id| commit::decode(id, &timeline.store.objects().commit(id).ok()?).ok();
    let Some(anchor) = anchor.and_then(read) else { return Ok(false) };
    Ok(timeline.pins_and_damage(anchor.sequence)?.0.iter().any(|pin| pin.id == anchor.id))
}

impl Survey {
    /// The new objects go to `preview`.
    pub fn take(project: &Project, leeway: Leeway, preview: &Preview, observer: &dyn Observer) -> Result<Self> {
        let timeline = project.find_timeline()?;
        let mut index = timeline.as_ref().map(|timeline| Index::load(&timeline.index_file())).unwrap_or_default();
        if let Some(timeline) = &timeline
            && !is_pinned(timeline, index.anchor)?
        {
            let objects = timeline.store.objects();
            index.forget_missing(|id| objects.contains(id));
        }
        let mut scanner = project.scanner(index);
        timeline.iter().for_each(|timeline| scanner.secrets.refresh(timeline));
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
        self.scanner.notable_skips()
    }

    pub fn all_skipped(&mut self) -> Vec<Skipped> {
        self.scanner.index.all_skipped()
    }

    pub fn nested_repositories(&self) -> Vec<RepoPathBuf> {
        self.scanner.nested_repositories()
    }
}
