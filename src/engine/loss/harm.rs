//! All that one row took away, whether or not the rule calls any of it lost.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    context::LossContext,
    item::{LostItem, SnapshotRef, Standing},
    rule::{self, How, Lines},
    upkeep::Upkeep,
};
use crate::{
    engine::history::{Contents, DatabaseChange, History},
    model::{
        Change, Content, GitItem, GitPart, Handling, Location, Oid, Selection, Snapshot, StepNotes, Version, database,
    },
};

/// Larger versions are compared by their sizes alone.
const MAX_COMPARED_BYTES: u64 = 8 << 20;

/// The changes of one call, or of one step outside any call.
pub struct Harm<'a> {
    contents: &'a Contents,
    context: &'a LossContext,
    step: &'a Snapshot,
    holder: SnapshotRef,
    /// The commit that was checked out at its start.
    start_commit: Option<Oid>,
    notes: StepNotes,
    changes: Vec<Change>,
    /// A file that has only grown counts as edited.
    counts_additions: bool,
}

impl<'a> Harm<'a> {
    /// What others did while it ran is included only `with_concurrent`.
    pub fn of(
        step: &'a Snapshot,
        history: &'a History,
        context: &'a LossContext,
        with_concurrent: bool,
    ) -> Result<Self> {
        let contents = &history.contents;
        let start = step.base.sequence.and_then(|sequence| history.numbered(sequence));
        let mut changes = contents.changes_of(step, &Selection::with_incidental())?;
        changes
            .retain(|change| !change.is_concurrent() || (with_concurrent && !history.is_in_another_row(step, change)));
        Ok(Self {
            contents,
            context,
            step,
            holder: SnapshotRef::of(start.unwrap_or(step)),
            start_commit: start.and_then(Snapshot::head),
            notes: history.notes_of_row(step)?,
            changes,
            counts_additions: false,
        })
    }

    /// What else it did, apart from these places. Beside a loss, even an addition is worth naming.
    pub fn besides(mut self, known: &HashSet<&Location>) -> Self {
        let is_known =
            |at: &Location| known.contains(at) || database::owner_of(at).is_some_and(|it| known.contains(&it));
        self.changes.retain(|change| !is_known(&change.at));
        self.changes.shrink_to_fit();
        self.notes.dropped.retain(|item| !known.contains(&item.location()));
        Self { counts_additions: true, ..self }
    }

    /// Past `most_read` files that are still there, the others are taken to be edited.
    pub fn items(mut self, mut most_read: usize) -> Result<Vec<LostItem>> {
        let is_gone = |change: &mut Change| change.before.is_folder() && self.context.is_missing(&change.at);
        let folders = Vec::from_iter(self.changes.extract_if(.., is_gone));
        let files = self.contents.with_renames(std::mem::take(&mut self.changes))?;
        let renamed =
            HashSet::<_>::from_iter(files.iter().filter_map(|it| it.from.as_ref()).flat_map(Location::parents));
        let mut items = Vec::new();
        for change in
            folders.iter().filter(|it| !renamed.contains(&it.at) && self.notes.destination_of(&it.at).is_none())
        {
            items.push(LostItem::deleted(change.at.clone(), change.before.clone(), Standing::Along, self.holder));
        }
        let upkeep = Upkeep::of(&files, &self.step.state, self.contents);
        for change in &files {
            let (Some(old), new) = (change.before.file(), change.after.file()) else { continue };
            let how = match new {
                _ if self.is_no_harm(change, old) => None,
                None if change.after.is_unseen() => None,
                _ if upkeep.is_of_database(&change.at) => new.map(|_| How::Edited),
                _ if upkeep.has_packed(change) => None,
                None => Some(How::Deleted),
                Some(_) if most_read == 0 => Some(How::Edited),
                Some(new) => {
                    most_read -= 1;
                    self.how_changed(change, old, new)
                }
            };
            let item = LostItem::deleted(change.at.clone(), change.before.clone(), Standing::Along, self.holder);
            items.extend(how.map(|how| LostItem { how, replacement: new, ..item }));
        }
        // A database can change in its log alone.
        for DatabaseChange { at, before, after } in
            self.contents.database_changes(&files, [&self.step.base.state, &self.step.state])
        {
            let has_only_folded_its_log = || {
                let is_small = self.contents.size(after.file) <= MAX_COMPARED_BYTES;
                before.log.is_some()
                    && before.file.has_mode_of(&after.file)
                    && is_small
                    && self.contents.hold_the_same(&before, &after)
            };
            if has_only_folded_its_log() {
                items.retain(|item| database::main_file_of(&item.at) != at);
            } else if items.iter().all(|item| item.at != at) && before.file.id() == after.file.id() {
                let item = LostItem::deleted(at, Content::File(before.file), Standing::Along, self.holder);
                items.push(LostItem { how: How::Edited, replacement: Some(after.file), ..item });
            }
        }
        for item in &mut items {
            item.no_copy = self.contents.check(&item.content).err();
        }
        items.extend(self.notes.dropped.iter().filter_map(|item| self.dropped_from_git(item)));
        items.sort_by(|a, b| a.at.cmp(&b.at));
        Ok(items)
    }

    /// What it took from a repository that is still there. A branch that it set back counts if its commits have no name.
    fn dropped_from_git(&self, item: &GitItem) -> Option<LostItem> {
        let root = self.context.root();
        let git = self.context.git_at(&item.place)?;
        let how = match &item.part {
            GitPart::Ref { name, tip } => match git.refs().get(name) {
                None => git.free_name(name, *tip).map(|_| How::Deleted)?,
                Some(_) => (!git.has_named(*tip)).then_some(How::Reverted)?,
            },
            GitPart::Settings(file) => {
                let merge = self.contents.merge_settings(file, &item.place, &git.repository);
                merge.map_or(true, |it| it.lacks_anything()).then(|| How::of_settings(file))?
            }
            GitPart::Repository(state) => {
                (!self.contents.condition_of(state, root).needs_no_mending()).then_some(How::Deleted)?
            }
            GitPart::Stash(_) | GitPart::Staged { .. } => return None,
        };
        let lost = LostItem::deleted(item.location(), Content::Git(item.clone().into()), Standing::Along, self.holder);
        Some(LostItem { how, no_copy: self.contents.why_no_copy_of(item, root), ..lost })
    }

    /// Git changed it by moving `HEAD`, it is a file that git or SQLite looks after, or it has only been moved away.
    fn is_no_harm(&self, change: &Change, old: Version) -> bool {
        let has_moved_head = self.step.head().is_some_and(|head| Some(head) != self.start_commit);
        let is_spent_log = || !self.contents.database_beside(&self.step.state, &change.at).is_absent();
        let has_moved = || {
            // What it took the place of comes back, and would then be in the place of its only copy.
            let was_free =
                |to: &Location| self.contents.at(&self.step.base.state, to).is_ok_and(|it| it.file().is_none());
            change.after.is_absent()
                && self.notes.destination_of(&change.at).is_some_and(|to| self.context.is_on_disk(&to) && was_free(&to))
        };
        (has_moved_head && self.was_committed(change.from.as_ref().unwrap_or(&change.at), old))
            || self.context.is_in_live_repository(&change.at)
            || is_spent_log()
            || has_moved()
    }

    fn was_committed(&self, at: &Location, version: Version) -> bool {
        self.start_commit.is_some_and(|commit| self.context.is_in_commit(at, version, commit, self.contents))
    }

    /// Whether `after` has a committed line again that `before` had cut.
    fn puts_back_a_cut(&self, at: &Location, before: &[u8], after: &[u8]) -> bool {
        let committed = self.start_commit.and_then(|commit| self.context.read_from_commit(at, commit));
        committed.is_some_and(|it| rule::lacks_cut_of(&Lines::of(after), &Lines::of(before), &Lines::of(&it)))
    }

    fn how_changed(&self, change: &Change, old: Version, new: Version) -> Option<How> {
        let contents = self.contents;
        if contents.have_same_bytes(old, new) {
            return (change.from.is_none() && !old.has_mode_of(&new)).then_some(How::Mode);
        }
        let read = |version| comparable(version, contents).ok().flatten();
        let is_replaced = match read(old).zip(read(new)) {
            _ if contents.is_database(old) && contents.is_database(new) => false,
            Some((before, after)) if rule::has_only_grown(&before, &after) => {
                // Cutting a file is work too, which git takes away by putting the rest back.
                let is_uncut = self.was_committed(&change.at, new) || self.puts_back_a_cut(&change.at, &before, &after);
                return (is_uncut || (self.counts_additions && old.is_captured())).then_some(How::Edited);
            }
            _ if old.is_empty() => return self.was_committed(&change.at, new).then_some(How::Edited),
            Some((old, new)) => rule::is_replaced(&old, &new),
            None => {
                self.notes.named.get(&change.at) == Some(&Handling::WrittenAnew)
                    || contents.size(new) <= contents.size(old) / 2
            }
        };
        Some(if is_replaced && change.from.is_none() { How::Overwritten } else { How::Edited })
    }
}

/// The bytes of `version`, unless it is too large to compare.
pub fn comparable(version: Version, contents: &Contents) -> Result<Option<Vec<u8>>> {
    if version.is_captured() {
        return contents.read(version).map(Some);
    }
    // A copy that is damaged, or whose key is away, must not keep a loss from being seen.
    let is_readable = contents.size(version) <= MAX_COMPARED_BYTES && contents.has_copy(version);
    Ok(is_readable.then(|| contents.read(version).ok()).flatten())
}
