//! The project's repositories as they were last seen.
//!
//! Git touches its folders all the time. So a record gets a new list only when something in a repository has changed,
//! and the fresh stamps are kept in a cache.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    git_damage::{Condition, Depth},
    git_drops, git_files, git_settings, git_state,
    jobs::CopyJob,
    mirror::update_mirror,
};
use crate::{
    model::{Digest, GitItem, GitState, RecordId, RepoPath, RepoPathBuf},
    platform::base::files::{self, Durability},
    storage::{
        git::Repository,
        saved::{ChunkStore, ChunkWriter, Entry, GitEntry, SavedReader},
        timeline::Timeline,
    },
};

pub struct Repositories {
    states: Vec<GitState>,
    /// The list that the present record names. `None` if it is to be written again.
    recorded: Option<Digest>,
    has_fresh_stamps: bool,
    cache_file: PathBuf,
    /// A repository that is the store needs no mirror, and could not come back from one.
    has_mirror: bool,
}

/// What has happened in repositories since they were last read.
#[derive(Default)]
pub struct GitNews {
    pub dropped: Vec<GitItem>,
    pub has_other_settings: bool,
}

impl Repositories {
    pub fn of(timeline: &Timeline) -> Self {
        Self {
            states: Vec::new(),
            recorded: None,
            has_fresh_stamps: false,
            cache_file: timeline.cache("repositories"),
            has_mirror: !timeline.store.is_guest(),
        }
    }

    /// Takes those of `record`. If it `needs_check`, all their files will be stored again.
    pub fn load(&mut self, reader: &SavedReader, record: Option<RecordId>, needs_check: bool) {
        self.recorded = record.and_then(|record| reader.git_entry(record).ok()?.repositories);
        let cached: Option<(Option<Digest>, _)> = files::read_packed(&self.cache_file).unwrap_or_default();
        self.states = match cached.filter(|(of, _)| *of == self.recorded) {
            Some((_, states)) => states,
            None => self.recorded.and_then(|digest| reader.value(digest).ok()).unwrap_or_default(),
        };
        if needs_check {
            self.doubt_copies();
        }
    }

    /// Has all their files be stored again.
    pub fn doubt_copies(&mut self) {
        self.recorded = None;
        self.states.iter_mut().for_each(|state| state.read_at = 0);
    }

    /// Those that are not as they were. With `files_too`, edits by hand are seen as well as git's own.
    pub fn changed(&self, root: &Path, files_too: bool) -> impl Iterator<Item = &GitState> {
        self.states.iter().filter(move |state| !git_state::is_current(state, root, files_too))
    }

    /// The tops of those that are new, or have changed.
    pub fn stale(&self, root: &Path, nested: &[RepoPathBuf], files_too: bool) -> BTreeSet<RepoPathBuf> {
        let is_new = |top: &RepoPathBuf| {
            self.states.iter().all(|it| it.place.top != *top) && Repository::at(&top.as_listed_in(root)).is_some()
        };
        let new = nested.iter().cloned().chain([RepoPathBuf::default()]).filter(is_new);
        new.chain(self.changed(root, files_too).map(|state| state.place.top.clone())).collect()
    }

    /// The repository at `top` if git can work in it, unless it has taken the place of the one that was `recorded`
    /// there. Otherwise, what went with that one.
    pub fn working_at(
        &self,
        root: &Path,
        top: &RepoPath,
        recorded: Option<&GitState>,
        chunks: &ChunkStore,
    ) -> Result<Repository, Vec<GitItem>> {
        let working = || Repository::at(&top.on_disk(root).ok()?).filter(git_state::is_sound);
        let Some(recorded) = recorded else { return working().filter(git_files::is_usable).ok_or_else(Vec::new) };
        let condition =
            if self.has_mirror { Condition::of(recorded, root, chunks, Depth::Glance) } else { Condition::Whole };
        match condition {
            Condition::Damaged(damage) if !damage.ruins.is_empty() => {
                Err(git_drops::of_damage(recorded, damage, chunks))
            }
            Condition::Replaced { other, .. } => Err(git_drops::of_replacement(recorded, &other.repository, chunks)),
            Condition::Whole => working().ok_or_else(|| git_drops::of_removal(recorded.clone())),
            _ => Err(git_drops::of_removal(recorded.clone())),
        }
    }

    /// Reads the repositories at `tops` again.
    pub fn read(
        &mut self,
        root: &Path,
        tops: BTreeSet<RepoPathBuf>,
        writer: &mut ChunkWriter,
        jobs: &mut Vec<CopyJob>,
    ) -> Result<GitNews> {
        let (mut news, mut removed) = (GitNews::default(), Vec::new());
        for top in tops {
            self.has_fresh_stamps = true;
            let before = self.states.extract_if(.., |it| it.place.top == top).next();
            let repository = match self.working_at(root, &top, before.as_ref(), &writer.chunks) {
                Ok(repository) => repository,
                Err(items) => {
                    self.recorded = self.recorded.filter(|_| before.is_none());
                    removed.extend(before.map(|before| (before, items)));
                    continue;
                }
            };
            let mut now = git_state::read(root, &top, &repository, before.as_ref(), writer);
            if self.has_mirror {
                jobs.extend(update_mirror(&mut now, before.as_ref(), &repository, writer)?);
            }
            if !before.as_ref().is_some_and(|before| differ_only_in_stamps(before, &now)) {
                self.recorded = None;
            }
            if let Some(before) = &before {
                news.dropped.extend(git_drops::between(before, &now, &repository, &writer.chunks));
                news.has_other_settings |= git_settings::differ(before, &now);
            }
            self.states.push(now);
        }

        let config = |state: &GitState| Some(state.entries.get(RepoPath::new("config"))?.0.identity());
        removed.retain(|(before, _)| self.states.iter().all(|moved| config(moved) != config(before)));
        news.dropped.extend(removed.into_iter().flat_map(|(_, items)| items));
        git_settings::keep_what_is_left(&mut news.dropped, root, writer);
        Ok(news)
    }

    /// The entry that a record needs for them, unless the present one has it.
    pub fn entry_if_changed(&mut self, writer: &mut ChunkWriter) -> Result<Option<Entry>> {
        if self.recorded.is_some() {
            return Ok(None);
        }
        self.recorded = Some(writer.store_value(&self.states)?);
        let index = self.states.iter().find(|state| state.place.top.is_root()).and_then(GitState::index);
        Ok(Some(Entry::Git(GitEntry { repositories: self.recorded, index })))
    }

    pub fn save(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_fresh_stamps) {
            files::write_packed(&self.cache_file, &(self.recorded, &self.states), Durability::Cached)?;
        }
        Ok(())
    }
}

fn differ_only_in_stamps(a: &GitState, b: &GitState) -> bool {
    let contents =
        |state: &'_ GitState| Vec::from_iter(state.entries.iter().map(|(path, (_, digest))| (path.clone(), *digest)));
    (&a.place, &a.pointer, &a.branch, a.head, &a.refs, &a.stashes, a.gap)
        == (&b.place, &b.pointer, &b.branch, b.head, &b.refs, &b.stashes, b.gap)
        && a.packs == b.packs
        && contents(a) == contents(b)
}
