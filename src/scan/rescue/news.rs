//! What a scan's updates mean for the timeline: whether they call for a snapshot, and what it has to be told.

use std::{collections::HashSet, path::Path};

use super::{
    calls::Threats,
    compare::{Comparer, Update},
};
use crate::{
    model::{Class, Handling, Harm, Listing, Location, RepoPath, RepoPathBuf, SavedFolder, StepNotes, database},
    platform::{base::paths, sys::stamp::Identity},
    storage::saved::{Entry, SavedFile, Unkept, Urgency},
};

#[derive(Default)]
pub struct News {
    pub urgency: Urgency,
    pub notes: StepNotes,
    /// The files that are new to the record, each with a time by which it existed on the disk.
    pub arrivals: Vec<(RepoPathBuf, i64)>,
}

impl Comparer<'_> {
    /// `updates` have their copies by now.
    pub fn news(&self, updates: &[Update], threats: &Threats) -> News {
        let identities = |side: fn(&Update) -> Option<Entry>| {
            HashSet::<Identity>::from_iter(updates.iter().filter_map(|it| Some(side(it)?.stamp()?.identity())))
        };
        let (departed, arrived) = (identities(|it| it.before), identities(|it| it.after));

        let mut news = News::default();
        for Update { at, before, after, found } in updates {
            let urgency = match (before, after) {
                (Some(Entry::File(old)), Some(Entry::File(new))) if is_unchanged(old, new) => Urgency::None,
                (Some(Entry::File(_)), Some(Entry::PassedOver(_) | Entry::Unkept(_))) => Urgency::Quiet,
                (Some(Entry::File(old)), _) if old.version.class == Class::Incidental => Urgency::Quiet,
                (Some(Entry::File(old)), _) => {
                    let new = after.as_ref().and_then(Entry::file);
                    let is_renamed = new.is_none() && arrived.contains(&old.version.stamp.identity());
                    self.note_handling(at, old, new, threats, &mut news.notes);
                    if !is_renamed && is_destruction(at, old, new) { Urgency::Notable } else { Urgency::Quiet }
                }
                (Some(Entry::Folder(SavedFolder { listing: Listing::Missing(_), .. })), None | Some(Entry::Gone)) => {
                    Urgency::Notable
                }
                (Some(Entry::Folder(_)), None) if self.search.look_at(at, None).is_none() => Urgency::Quiet,
                (Some(Entry::Gone), Some(Entry::File(_)))
                | (Some(Entry::Unkept(_)), None)
                | (Some(Entry::Unkept(Unkept::OverBudget(_))), Some(Entry::Unkept(_))) => Urgency::Quiet,
                (None | Some(Entry::Folder(_)), Some(Entry::File(new)))
                    if self.is_followed(at) || new.version.class == Class::Written =>
                {
                    if let Some((path, found)) = at.in_project().zip(*found)
                        && found.class != Class::Incidental
                        && !departed.contains(&new.version.stamp.identity())
                    {
                        news.arrivals.push((path.to_owned(), found.existed_by));
                    }
                    Urgency::Quiet
                }
                _ => Urgency::None,
            };
            news.urgency = news.urgency.max(urgency);
        }
        news
    }

    fn note_handling(
        &self,
        at: &Location,
        old: &SavedFile,
        new: Option<&SavedFile>,
        threats: &Threats,
        notes: &mut StepNotes,
    ) {
        let Ok(on_disk) = at.on_disk(&self.search.root) else { return };
        // That a deleted file was named goes without saying, unless a database might have deleted it too.
        let may_be_spent = database::owner_of(at).is_some() || database::is_numbered(at.name());
        let is_telling = |handling: &Handling| new.is_some() || (*handling == Handling::Removed && may_be_spent);
        if let Some(handling) = threats.handling_of(&on_disk).filter(is_telling) {
            notes.named.insert(at.clone(), handling);
        }
        // Where files are followed, the history itself tells who made them.
        let is_of_own_turn = || !self.is_followed(at) && threats.is_of_own_turn(&on_disk, old.born);
        let may_be_a_loss = notes.named.contains_key(at) || is_destruction(at, old, new);
        if may_be_a_loss && (is_of_own_turn() || self.is_temporary(at, &on_disk)) {
            notes.scratch.insert(at.clone());
        }
    }

    fn is_temporary(&self, at: &Location, on_disk: &Path) -> bool {
        let is_in_temporary_folder = || {
            let temporary = paths::canonical(&std::env::temp_dir());
            on_disk.parent() == Some(&temporary)
                || (on_disk.starts_with(&temporary) && !self.search.root.starts_with(&temporary))
        };
        at.is_outside()
            && (is_in_temporary_folder() || self.search.classes.looks_like_output(RepoPath::new(at.name()), false))
    }

    /// The moves by name that have happened, and whose other end no record or snapshot has.
    pub fn moves(&self, threats: &Threats) -> impl Iterator<Item = (Location, Location)> {
        threats.all().filter_map(|danger| {
            let Harm::Move(to) = &danger.harm else { return None };
            let [from, destination] = [&danger.path, to].map(|path| Location::of(&self.search.root, path));
            let is_out_of_sight = |path: &RepoPath| {
                self.search.classes.looks_like_output(path, false) || path.components().any(|name| name == b".git")
            };
            let has_happened = danger.path.symlink_metadata().is_err() && to.symlink_metadata().is_ok();
            let is_unseen = !self.is_followed(&destination) || destination.in_project().is_some_and(is_out_of_sight);
            (is_unseen && has_happened).then_some((from, destination))
        })
    }
}

fn is_unchanged(old: &SavedFile, new: &SavedFile) -> bool {
    old.version.has_content_of(&new.version) && old.version.stamp.mode == new.version.stamp.mode
}

/// Whether the file went or lost much, and not in the way that SQLite's logs do all the time.
fn is_destruction(at: &Location, old: &SavedFile, new: Option<&SavedFile>) -> bool {
    let has_lost_much = |new: &SavedFile| {
        new.version.stamp.size <= old.version.stamp.size / 2
            || (new.version.is_committed() && !old.version.is_committed())
    };
    database::owner_of(at).is_none() && new.is_none_or(has_lost_much)
}
