//! The goal of `restore`: the files as one snapshot has them.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{
    goal::{Goal, Moment},
    report::{Refusal, RefusalReason},
};
use crate::{
    engine::history::missing_file,
    model::{
        Change, Content, FileKind, Location, NoCopy, NoCopyReason, RepoPathBuf, Secrecy, Selection, Snapshot, State,
        database,
    },
    platform::{
        base::{error::is_damage, paths},
        sys::stamp::Stamp,
    },
};

impl Goal<'_> {
    /// Data is often meant to outlive the code. So a file that snapshots leave out goes back only if it is named or the
    /// restore is `exact`, and it is never removed.
    pub fn restore(&mut self, target: &Snapshot, selection: &Selection, exact: bool) -> Result<()> {
        let (contents, moment) = (self.contents, Some(Moment { state: target.state, reversed: None }));
        let selection = &selection.with_logs();
        let named = contents.named_in(&[target.state], selection);
        let mut changes = contents.changes(&self.disk, &target.state, selection)?;
        changes.retain(|change| !change.at.is_outside());
        if let Some(named) = &named {
            let known = HashSet::<_>::from_iter(changes.iter().map(|change| change.at.clone()));
            for (at, wanted) in contents.all_in(&target.state, named)?.into_iter().filter(|(at, _)| !known.contains(at))
            {
                let held = self.held(&at)?;
                changes.extend((!contents.are_the_same(&held, &wanted)).then(|| Change::new(at, held, wanted)));
            }
        }

        let missing = changes.iter().filter(|change| change.before.is_absent() && change.after.file().is_some());
        let went_private = self.private_when_last_seen(missing.map(|change| &change.at).collect(), target.sequence)?;

        for Change { at, before: held, after: wanted, .. } in changes {
            let database =
                database::owner_of(&at).map(|at| anyhow::Ok((contents.at(&target.state, &at)?, at))).transpose()?;
            let (wanted, at) =
                database.filter(|(it, _)| it.file().is_some_and(|it| contents.is_database(it))).unwrap_or((wanted, at));
            // Whoever made a file private had a reason that an older snapshot knows nothing of.
            let is_private = held.file().map_or_else(|| went_private.contains(&at), |held| held.is_private());
            let wanted = match wanted.file() {
                Some(version) if is_private => Content::File(version.made_private()),
                _ => wanted,
            };
            let takes_data = exact || named.as_ref().is_some_and(|named| named.contains(&at));
            match (&held, &wanted) {
                (_, Content::File(_)) if wanted.is_captured() || takes_data => self.want(&at, wanted, moment),
                (_, Content::Folder(_)) if takes_data && !held.is_captured() => self.want(&at, wanted, None),
                (_, Content::Absent | Content::Folder(_)) if exact && held.is_captured() => {
                    self.want(&at, Content::Absent, None)
                }
                (_, Content::File(_)) => _ = self.conclusion.differing.insert(at),
                _ => {}
            }
        }
        if exact {
            self.note_outputs_unlike(&target.state, selection)?;
        }
        self.displaces = true;
        self.target = Some(target.state);
        self.subject = format!("Restore {}: {}", target.id.short(), target.subject);
        self.conclusion.source = Some(target.clone());
        Ok(())
    }

    /// Those of the `missing` files that were private when they were last there, from the snapshot `sequence` on.
    fn private_when_last_seen(&self, mut missing: HashSet<&Location>, sequence: u64) -> Result<HashSet<Location>> {
        let mut later = self.history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence >= sequence);
        let (mut private, mut newer) = (HashSet::new(), self.disk);
        // Those that are missing from another directory may be in the project, with modes that no snapshot has seen.
        if let Some(about) = self.history.about().filter(|about| about.fetched.is_none() && about.project != self.root)
        {
            missing.retain(|at| {
                let stamp = at.on_disk(&about.project).ok().and_then(|path| Stamp::at(&path)).filter(Stamp::is_regular);
                private.extend(stamp.filter(|it| FileKind::is_private(it.mode)).map(|_| (*at).clone()));
                stamp.is_none()
            });
        }
        // Nothing else says that a file is private.
        let may_tell = |older: State, newer: State| (older.marks, older.record) != (newer.marks, newer.record);
        while !missing.is_empty()
            && let Some(older) = later.find(|step| may_tell(step.state, newer))
        {
            let changes = match self.contents.changes(&older.state, &newer, &Selection::with_incidental()) {
                Err(error) if is_damage(&error) => continue,
                changes => changes?,
            };
            for Change { at, before, .. } in changes {
                if before.file().is_some_and(|version| missing.remove(&at) && version.is_private()) {
                    private.insert(at);
                }
            }
            newer = older.state;
        }
        Ok(private)
    }

    /// Has the files be as in `target`, but for the paths that `home` leaves out, which may be live data.
    pub fn visit(&mut self, target: &Snapshot, home: &State) -> Result<()> {
        self.restore(target, &Selection::default(), true)?;
        let contents = self.contents;
        self.withdraw(|at, wish| {
            let is_source = wish.content.is_captured() || wish.content.is_absent();
            !is_source || !contents.at(home, at).is_ok_and(|it| it.skip_reason().is_none())
        });
        self.conclusion.unrecoverable.clear();
        self.conclusion.outputs_left.clear();
        self.target = None;
        Ok(())
    }

    /// Fails if a path that the user named is neither in `target` nor gets anything else.
    pub fn check_named_paths(&self, target: &Snapshot, selection: &Selection) -> Result<()> {
        for path in selection.paths.iter().filter(|path| !path.is_root()) {
            let has_a_copy = |(at, content): &(Location, Content)| {
                self.contents.check(content).is_ok()
                    || self.held(at).is_ok_and(|held| self.contents.are_the_same(&held, content))
            };
            let is_covered = self.wishes().any(|(at, _)| at.is_within(path))
                || self.contents.all_in(&target.state, &Selection::only(path))?.iter().any(has_a_copy)
                || self.conclusion.unrecoverable.iter().any(|it| it.at.is_within(path));
            if !is_covered {
                return Err(missing_file(target, path, self.contents));
            }
        }
        Ok(())
    }

    /// Keeps only what may be written to another directory.
    pub fn confine_to_project_files(&mut self, target: &State, selection: &Selection, with_secrets: bool) {
        let contents = self.contents;
        let stays_home = |at: &Location, content: &Content| {
            at.is_outside()
                || (!with_secrets && content.file().is_some_and(|it| contents.secrecy_of(it) == Secrecy::Secret))
                || content.git_item().is_some()
        };
        for (at, wish) in self.withdraw(|at, wish| stays_home(at, &wish.content)) {
            if wish.content.file().is_some() {
                self.conclusion.unrecoverable.push(NoCopy::of(&at, &wish.content, NoCopyReason::Confined));
            }
        }
        // These are not wished, since they are data that was not named, or are as they were.
        for at in self.conclusion.differing.iter().chain(selection.paths.iter().filter(|at| at.is_outside())) {
            let content = contents.at(target, at).ok().filter(|it| it.file().is_some() && stays_home(at, it));
            self.conclusion.unrecoverable.extend(content.map(|it| NoCopy::of(at, &it, NoCopyReason::Confined)));
        }
    }

    /// Leaves each file that is to be removed if it was moved in from where no snapshot saw it, since the
    /// snapshot being restored says nothing of that place. `unrecorded` are those moved in just now.
    pub fn spare_moved_in(&mut self, unrecorded: &BTreeSet<RepoPathBuf>) -> Result<()> {
        let Some(target) = self.conclusion.source.as_ref().filter(|_| self.target.is_some()) else { return Ok(()) };
        if !self.wishes().any(|(_, wish)| wish.content.is_absent()) {
            return Ok(());
        }
        let mut places = self.moved_in_since(target.sequence)?;
        places.extend(unrecorded.iter().cloned().map(Location::from));
        for at in places {
            let is_renamed = || {
                self.wishes().any(|(new, wish)| {
                    wish.content.file().is_some() && paths::may_be_one_name(new.as_ref(), at.as_ref())
                })
            };
            if self.wish_for(&at).is_some_and(|wish| wish.content.is_absent())
                && !is_renamed()
                && !self.goes_back_elsewhere(&at)?
            {
                self.give_up(moved_in(&at));
            }
        }
        Ok(())
    }

    /// Whether the bytes of the file at `at` are wished at another place, as when it came from an ignored folder.
    fn goes_back_elsewhere(&self, at: &Location) -> Result<bool> {
        let Some(held) = self.held(at)?.file() else { return Ok(false) };
        let data = self.wishes().filter_map(|(_, wish)| wish.content.file()).filter(|version| !version.is_captured());
        Ok(data.into_iter().any(|version| self.contents.have_same_bytes(version, held)))
    }

    /// The files that were moved in after the snapshot `sequence`, under every name that they have had since.
    fn moved_in_since(&self, sequence: u64) -> Result<BTreeSet<Location>> {
        let later = self.history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > sequence);
        let mut places = BTreeSet::new();
        for step in Vec::from_iter(later).into_iter().rev() {
            if !places.is_empty() {
                let mut renames = self.contents.files_changed_by(step, &Selection::default())?;
                renames.retain(|change| change.from.as_ref().is_some_and(|old| places.contains(old)));
                places.extend(renames.into_iter().map(|change| change.at));
            }
            places.extend(step.moved_in.iter().cloned().map(Location::from));
        }
        Ok(places)
    }
}

pub fn moved_in(at: &Location) -> Refusal {
    Refusal::new(
        at,
        RefusalReason::MovedIn,
        "it came from a place that no snapshot holds, and would then be in neither",
    )
}
