//! One loss: all that went together, and is still missing.

use std::collections::{HashMap, HashSet};

use bstr::ByteSlice;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    judge::SAME_LOSS,
    record::{GitLoss, Held, LostFile, RescuedFile, Standing, Unsaved},
    rule::How,
};
use crate::{
    model::{Oid, RepoPath, RepoPathBuf, Selection},
    platform::base::text,
    scan::rescue::Dropped,
};

/// What went in one call, or in steps close together, and is still missing.
#[derive(Clone)]
pub struct Loss {
    /// Its last step, which is `None` if that has not been recorded.
    pub id: Option<Oid>,
    pub time: Timestamp,
    /// The subject of the call that did it.
    pub call: Option<String>,
    /// Each path once, in order.
    pub files: Vec<LostFile>,
    /// Files that are no loss by themselves, and come back with the others.
    pub along: Vec<LostFile>,
    /// What the rescue store has a copy of, with the folders and the like that come along.
    pub rescued: Vec<RescuedFile>,
    /// Repositories come first.
    pub in_git: Vec<GitLoss>,
    pub unsaved: Vec<Unsaved>,
    pub is_tidy: bool,
    pub is_dismissed: bool,
    /// Its steps, newest first.
    pub steps: Vec<Held>,
    /// Where its earliest call began.
    pub(super) call_start: u64,
    pub(super) first_time: Timestamp,
}

/// One thing that is missing, as `lost` lists it.
pub struct Item<'a> {
    pub path: RepoPathBuf,
    pub kind: ItemKind,
    pub how: How,
    /// The last snapshot at which it was there. `None` if there is no copy.
    pub holder: Option<Oid>,
    pub unsaved: Option<&'a Unsaved>,
    /// What it is, if its path does not say so.
    pub remark: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ItemKind {
    File,
    Rescued,
    Repository,
    Ref,
    Stash,
    Staged,
}

impl Loss {
    /// Whether `id` is that of one of its steps, or of the call that they were part of.
    pub fn is_named_by(&self, id: Oid) -> bool {
        self.id == Some(id) || self.steps.iter().any(|step| step.id == id)
    }

    pub fn all_files(&self) -> impl Iterator<Item = &LostFile> {
        self.files.iter().chain(&self.along)
    }

    /// The paths of all that is in it.
    pub fn paths(&self) -> impl Iterator<Item = RepoPathBuf> {
        let files = self.all_files().map(|it| &it.path).chain(self.rescued.iter().map(|it| &it.path));
        files.chain(self.unsaved.iter().map(|it| &it.path)).cloned().chain(self.in_git.iter().map(GitLoss::path))
    }

    pub fn touches(&self, selection: &Selection) -> bool {
        // A folder that only comes along says nothing of what was in it.
        let folders: HashSet<_> = self.rescued.iter().filter(|it| it.kept.stamp.is_dir()).map(|it| &it.path).collect();
        self.paths().any(|path| {
            selection.contains(&path)
                || (selection.paths.iter().any(|it| it.is_within(&path)) && !folders.contains(&path))
        })
    }

    /// Keeps what `is_wanted`, which is also told whether a path stands for all that is beneath it.
    pub fn retain(&mut self, mut is_wanted: impl FnMut(&RepoPath, bool) -> bool) {
        self.files.retain(|it| is_wanted(&it.path, false));
        self.along.retain(|it| is_wanted(&it.path, false));
        self.rescued.retain(|it| is_wanted(&it.path, it.kept.stamp.is_dir()));
        self.in_git.retain(|it| is_wanted(&it.path(), it.is_repository()));
        self.unsaved.retain(|it| is_wanted(&it.path, true));
    }

    /// Whether any of it can come back.
    pub fn has_copies(&self) -> bool {
        self.all_files().next().is_some()
            || self.rescued.iter().any(|it| it.standing == Standing::Lost)
            || !self.in_git.is_empty()
    }

    /// The sequence numbers of the snapshots that hold it or show it.
    pub fn needed_snapshots(&self) -> impl Iterator<Item = u64> {
        let steps = self.steps.iter().filter(|_| self.has_copies());
        let of_rescued = self.rescued.iter().filter(|it| it.standing == Standing::Lost).map(|it| &it.holder);
        let holders =
            self.all_files().map(|it| &it.holder).chain(of_rescued).chain(self.in_git.iter().map(|it| &it.holder));
        steps.chain(holders).map(|it| it.sequence).chain(self.all_files().filter_map(|it| it.hidden_at))
    }

    /// What is missing, without what only comes along. A repository stands for its refs and stashes.
    pub fn items(&self) -> Vec<Item<'_>> {
        let item = |path: &RepoPath, kind, how, holder: Option<Held>| Item {
            path: path.to_owned(),
            kind,
            how,
            holder: holder.map(|it| it.id),
            unsaved: None,
            remark: None,
        };
        let is_lost = |loss: &&GitLoss| loss.standing == Standing::Lost;
        let has_own_line = |loss: &&GitLoss| match loss.dropped {
            Dropped::Repository(_) => true,
            Dropped::Staged { .. } if self.files.iter().any(|file| file.path == loss.path()) => false,
            _ => !self.in_git.iter().filter(is_lost).any(|it| it.is_repository() && it.place == loss.place),
        };
        let in_git = self.in_git.iter().filter(is_lost).filter(has_own_line).map(|loss| {
            let (kind, remark) = describe(&loss.dropped);
            Item { remark: Some(remark), ..item(&loss.path(), kind, How::Deleted, Some(loss.holder)) }
        });
        let files = self.files.iter().map(|it| item(&it.path, ItemKind::File, it.how, Some(it.holder)));
        let rescued = self.rescued.iter().filter(|it| it.standing == Standing::Lost);
        let rescued = rescued.map(|it| item(&it.path, ItemKind::Rescued, it.how, Some(it.holder)));
        let unsaved =
            self.unsaved.iter().map(|it| Item { unsaved: Some(it), ..item(&it.path, ItemKind::File, it.how, None) });
        in_git.chain(files).chain(rescued).chain(unsaved).collect()
    }

    /// How many things are missing.
    pub fn count(&self) -> usize {
        self.items().len()
    }

    pub fn newest_sequence(&self) -> u64 {
        self.steps.first().map_or(0, |step| step.sequence)
    }

    /// Whether `earlier` belongs to it. A file that went twice was worked on in between, unless one step
    /// only tells of what another took.
    pub(super) fn goes_back_to(&self, earlier: &Self) -> bool {
        let is_in_same_call = earlier.newest_sequence() > self.call_start;
        let is_soon_before = self.first_time.duration_since(earlier.time).abs() < SAME_LOSS;
        let own: HashMap<_, _> = self.files.iter().map(|file| (&file.path, file.version)).collect();
        let went_twice = earlier.files.iter().any(|file| own.get(&file.path).is_some_and(|it| *it != file.version));
        let own: HashSet<_> =
            self.rescued.iter().filter(|it| it.standing == Standing::Lost).map(|it| &it.path).collect();
        let went_twice = went_twice || earlier.rescued.iter().any(|it| own.contains(&it.path));
        (is_in_same_call || is_soon_before) && !went_twice
    }

    pub(super) fn absorb(&mut self, earlier: Self) {
        self.rescued.extend(earlier.rescued);
        self.in_git.extend(earlier.in_git);
        self.files.extend(earlier.files);
        self.along.extend(earlier.along);
        self.unsaved.extend(earlier.unsaved);
        self.steps.extend(earlier.steps);
        self.call = self.call.take().or(earlier.call);
        (self.call_start, self.first_time) = (earlier.call_start, earlier.first_time);
    }

    pub(super) fn sort(&mut self) {
        self.rescued.sort_by(|a, b| a.path.cmp(&b.path));
        self.rescued.dedup_by(|a, b| a.path == b.path);
        self.in_git.sort_by_key(|it| (!it.is_repository(), it.place.top.len()));
        for files in [&mut self.files, &mut self.along] {
            files.sort_by(|a, b| a.path.cmp(&b.path));
            files.dedup_by(|a, b| a.path == b.path);
        }
        self.along.retain(|file| self.files.binary_search_by(|lost| lost.path.cmp(&file.path)).is_err());
        self.unsaved.sort_by(|a, b| a.path.cmp(&b.path));
    }
}

fn describe(dropped: &Dropped) -> (ItemKind, String) {
    match dropped {
        Dropped::Repository(_) => (ItemKind::Repository, "the repository, with its branches and stashes".to_owned()),
        Dropped::Ref { tip, .. } => (ItemKind::Ref, format!("commits up to {}", tip.short())),
        Dropped::Stash(stash) => (ItemKind::Stash, text::one_line(&stash.message.to_str_lossy(), 80)),
        Dropped::Staged { .. } => (ItemKind::Staged, "what was only staged".to_owned()),
    }
}
