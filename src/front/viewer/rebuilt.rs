//! Turns that no snapshot has, rebuilt from agents' transcripts.

use std::{collections::HashSet, path::Path, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;

use super::request::Request;
use crate::{
    model::{Change, Location, RepoPath},
    platform::{
        base::{paths, text},
        sys::stamp::Stamp,
    },
    service::types::{EditCall, FileEdit, Repository, Transcript, Turn, transcript},
};

/// Only a project's newest transcripts are read, since they stay in memory.
const MAX_TRANSCRIPTS: usize = 50;
/// Past either of these, a page leaves transcripts to its script's first request.
const QUICK_BYTES: u64 = 2 << 20;
const QUICK_SNAPSHOTS: usize = 1000;

#[derive(Default)]
pub struct Rebuilt {
    transcripts: Vec<Arc<Transcript>>,
    /// The turns that snapshots name.
    recorded: HashSet<String>,
}

impl Rebuilt {
    pub fn find(request: &Request, may_put_off: bool) -> Self {
        let mut found = if request.is_fetched() { Vec::new() } else { transcript::find(request.root()) };
        if may_put_off && request.history().pins().len() > QUICK_SNAPSHOTS {
            return Self::default();
        }
        found.sort_by_cached_key(|(_, path)| std::cmp::Reverse(Stamp::at(path).map(|stamp| stamp.mtime)));
        let (cache, mut rebuilt) = (&request.site.transcripts, Self::default());
        for (agent, path) in found.into_iter().take(MAX_TRANSCRIPTS) {
            let stamp = Stamp::at(&path).unwrap_or_default();
            let known =
                cache.lock().get(&path).filter(|(read_at, _)| *read_at == stamp).map(|(_, known)| known.clone());
            if known.is_none() && may_put_off && (stamp.size > QUICK_BYTES || request.is_out_of_time()) {
                continue;
            }
            let read = known
                .unwrap_or_else(|| Arc::new(without_other_worktrees(transcript::read(agent, &path), request.root())));
            cache.lock().insert(path, (stamp, read.clone()));
            rebuilt.transcripts.push(read);
        }
        if !rebuilt.transcripts.is_empty() {
            let steps = request.now().history().newest_first();
            rebuilt.recorded = steps.filter_map(|(_, step)| Some(step.turn()?.0.clone())).collect();
        }
        rebuilt
    }

    /// The turns that edited something and have no snapshot.
    pub fn turns(&self) -> impl Iterator<Item = (&Transcript, &Turn)> {
        let all = self.transcripts.iter().flat_map(|read| read.turns.iter().flatten().map(|turn| (&**read, turn)));
        all.filter(|(_, turn)| !turn.calls.is_empty() && !self.recorded.contains(&turn.id))
    }

    /// The transcripts whose format is unknown.
    pub fn unreadable(&self) -> impl Iterator<Item = &Transcript> {
        self.transcripts.iter().map(|read| &**read).filter(|read| read.turns.is_none())
    }
}

/// A worktree inside the project has a timeline of its own, even after it is gone.
fn without_other_worktrees(mut transcript: Transcript, root: &Path) -> Transcript {
    let is_worktree = |dir: &RepoPath| {
        dir.parent() == RepoPath::new(".claude/worktrees")
            || Repository::at(&dir.as_listed_in(root)).is_some_and(|it| it.is_linked_worktree())
    };
    let is_elsewhere =
        |file: &FileEdit| RepoPath::within(root, &file.path).is_some_and(|path| path.parents().any(is_worktree));
    for turn in transcript.turns.iter_mut().flatten() {
        turn.calls.retain(|call| !call.files.iter().all(is_elsewhere));
    }
    transcript
}

pub fn time_of(turn: &Turn) -> Timestamp {
    turn.time.unwrap_or(Timestamp::UNIX_EPOCH)
}

pub fn subject_of(call: &EditCall, root: &Path) -> String {
    let names = text::first_and_more(call.files.iter().map(|file| shown_path(&file.path, root)));
    format!("[{}] {}", text::printable(&call.tool), names.unwrap_or_default())
}

/// An edit as a change whose two sides can be read through the request's review.
pub fn change_of(edit: &FileEdit, request: &Request) -> Result<Change> {
    let path = shown_path(&edit.path, request.root());
    let slot = |content: &Option<String>| request.review.preview(&path, content.as_ref().map(String::as_bytes));
    let (before, after) = (slot(&edit.before)?, slot(&edit.after)?);
    let (path, old_path) = match &edit.moved_to {
        Some(new_path) => (shown_path(new_path, request.root()), Some(path)),
        None => (path, None),
    };
    Ok(Change { from: old_path, ..Change::new(path, before, after) })
}

fn shown_path(path: &Path, root: &Path) -> Location {
    Location::of(root, &paths::normalized(path))
}
