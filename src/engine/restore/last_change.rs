//! Recovering a path that no loss has: it goes back to before its last change.

use anyhow::Result;

use super::goal::{Goal, Moment};
use crate::{
    engine::{
        history::{LastChange, nearest_path},
        loss::Losses,
    },
    model::{Change, Content, Location, NoCopyReason, Oid, Selection},
    platform::base::{error::problem, text},
};

/// So many snapshots are searched for why a path has no version.
const MAX_SEARCHED: usize = 200;

impl Goal<'_> {
    /// Has what is at `at` be as it was before its last change.
    pub(super) fn go_back_one_change(&mut self, all: &Losses, at: &Location) -> Result<()> {
        if at.parents().any(|folder| folder.name() == ".git")
            && let Some((_, item)) = self.history.last_dropped(|item| item.location() == *at)?
        {
            self.want(at, Content::Git(item.over_later_settings().into()), None);
            return Ok(());
        }
        let (step, state) = match self.history.last_change(&Selection::only(at).with_logs())? {
            Some(LastChange::By(step, state)) => (step, state),
            Some(LastChange::Recovery) => return Ok(()),
            None => return Err(self.nothing_earlier(at)?),
        };
        if let Some(restore) = self.last_restore_of(at).filter(|id| *id != step.id) {
            self.conclusion.last_restores.push((at.clone(), restore));
        }
        let earlier = self.contents.at(&state, at)?;
        let versions = match earlier.file() {
            Some(_) => vec![(at.clone(), earlier)],
            None => {
                let mut items = all.harm_of(step)?.items;
                items.retain(|item| item.at.is_within(at) || at.is_root());
                items.into_iter().map(|item| (item.at, item.content)).collect()
            }
        };
        for (at, earlier) in versions {
            // Even if it is there, its log may have to go.
            if !self.contents.are_the_same(&self.held(&at)?, &earlier) || self.contents.check(&earlier).is_ok() {
                self.want(&at, earlier, Some(Moment { state, reversed: None }));
            }
            self.conclusion.recovered.insert(at);
        }
        self.note_left_over(step, &Selection::only(at))?;
        let holder = step.base.sequence.and_then(|sequence| self.history.position_of(sequence));
        self.recovers.extend(holder.map(|position| self.history.pins()[position].id).or(Some(step.id)));
        Ok(())
    }

    /// The newest recorded row that changed `at`, if that is an undo, a rewind or a restore that took that file away.
    /// A folder gets none, since restoring all of it would replace later work.
    fn last_restore_of(&self, at: &Location) -> Option<Oid> {
        let (row, _) = self.history.rows_changing(Selection::only(at), true).next()?;
        let (step, selection) = (row.snapshot, Selection::only(at));
        let had_a_file = |changes: Vec<Change>| changes.iter().any(|it| it.at == *at && it.before.file().is_some());
        let has_taken = || self.contents.changes_of(step, &selection).is_ok_and(had_a_file);
        (step.restoration().is_some() && has_taken()).then_some(step.id)
    }

    /// Says what is known of a path that has no earlier version.
    fn nothing_earlier(&self, at: &Location) -> Result<anyhow::Error> {
        let (only, path) = (Selection::only(at), text::path_argument(at));
        if let Some(restore) = self.last_restore_of(at) {
            return Ok(problem(
                format!("an undo or a restore took {at} away, and `recover` does not take those back"),
                format!("`wipsnap restore {} {path}` gives it", text::shell_word(restore.short() + "^")),
            ));
        }
        let mut states = self.history.newest_first().map(|(_, step)| step.state).take(MAX_SEARCHED);
        let left_out = states.find_map(|state| self.contents.at(&state, at).ok().filter(Content::is_unseen));
        let has_had_it = self.history.has_ever_had(at)?;
        Ok(match left_out {
            _ if at.parents().chain([at.clone()]).any(|part| part.name() == ".git") => problem(
                format!("no step that is still kept took a branch, a stash, a hook or settings from {at}"),
                "`wipsnap lost` offers the latest steps that took anything away",
            ),
            Some(Content::Unseen(reason)) if !has_had_it => problem(
                format!("no version of {at} was kept: {}", NoCopyReason::Unseen(reason).explanation()),
                "`wipsnap status` says what is kept",
            ),
            _ if has_had_it || self.history.rows_changing(only, true).next().is_some() => problem(
                format!(
                    "{at} has no earlier version that `recover` takes: no step that is still kept has changed or removed it, undos and restores aside"
                ),
                format!("`wipsnap list -- {path}` shows what is known of it"),
            ),
            _ => problem(
                format!("no snapshot that is still kept has anything at {at}"),
                match nearest_path(&self.disk, at, self.contents) {
                    Some(near) => format!("did you mean {near}?"),
                    None => "`wipsnap lost` lists what is missing".to_owned(),
                },
            ),
        })
    }
}
