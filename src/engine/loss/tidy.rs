//! Telling a tidy-up from a loss.

use anyhow::Result;

use super::{
    context::{Doer, Earlier, InGit},
    item::{LostItem, Standing},
    rule::How,
    step::Step,
};
use crate::model::{Class, GitItem, Kind, Location, RepoPath, Snapshot, Version};

struct Tidying<'a> {
    step: &'a Step<'a>,
    earlier: &'a Earlier<'a>,
}

/// Whether all that `step` discarded looks like a tool's output or was made in the same turn, and git did not do it.
pub fn is_tidy(step: &Step, items: &[LostItem], earlier: &Earlier) -> Result<bool> {
    let tidying = Tidying { step, earlier };
    for item in items {
        let is_tidied = match item.standing {
            Standing::Along => true,
            Standing::OutOfSight => false,
            Standing::Lost if let Some(git) = item.content.git_item() => {
                git.is_settings() && tidying.has_made_on_its_turn(git)?
            }
            Standing::Lost if tidying.is_back_to_git(item) => false,
            Standing::Lost => tidying.is_scratch(&item.at)? || tidying.has_tidied(item)?,
        };
        if !is_tidied {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Tidying<'_> {
    /// A file that has been put back is young on the disk, and was wanted.
    fn is_scratch(&self, at: &Location) -> Result<bool> {
        let is_restore = |(step, _): (&Snapshot, _)| step.kind() == Kind::Restore;
        Ok(self.step.notes.scratch.contains(at)
            && !self.earlier.changes_of(at, self.step.after.sequence)?.any(is_restore))
    }

    fn has_made_on_its_turn(&self, item: &GitItem) -> Result<bool> {
        let (history, at) = (self.earlier.history()?, item.location());
        let Some(doer) = self.earlier.doer(self.step.after, &at)? else { return Ok(false) };
        let mut earlier =
            history.newest_first().map(|(_, step)| step).filter(|step| step.sequence < self.step.after.sequence);
        let making = earlier.find(|step| step.call().is_some() && history.has_made(step, item));
        making.map_or(Ok(false), |step| self.is_of_the_turn(&doer, step, &at))
    }

    fn has_tidied(&self, LostItem { at, content, .. }: &LostItem) -> Result<bool> {
        match self.earlier.doer(self.step.after, at)? {
            Some(doer) if doer.discards_with_git => Ok(false),
            _ if content.class() != Class::Written
                && at.in_project().is_some_and(|path| self.looks_like_output(path)) =>
            {
                Ok(true)
            }
            Some(doer) => self.was_made_on(&doer, at),
            None => Ok(false),
        }
    }

    /// What git tracks is somebody's work whatever it is called, and so is what lies beside that in a `build`.
    fn looks_like_output(&self, path: &RepoPath) -> bool {
        let (context, classes) = (self.earlier.context, self.earlier.context.classes());
        let entry = if classes.looks_like_output(RepoPath::new(path.name()), false) { path } else { path.parent() };
        let is_tracked = |it: InGit| self.step.commits_in(&it).iter().any(|commit| it.git.has_entry(*commit, it.path));
        classes.looks_like_output(path, false) && !context.in_git(entry).is_some_and(is_tracked)
    }

    fn is_back_to_git(&self, item: &LostItem) -> bool {
        let is_stored = |new: Version| {
            let in_git = self.earlier.context.in_git(item.at.in_project()?)?;
            new.git_blob()
                .filter(|_| new.is_committed())
                .or_else(|| in_git.git.stored(&in_git.git.ids_of(&self.step.contents.read(new).ok()?).ok()?))
        };
        item.how == How::Reverted && item.replacement.and_then(is_stored).is_some()
    }

    /// Whether every change to the file at `at`, since it was absent or as git has it, was made in `doer`'s turn.
    fn was_made_on(&self, doer: &Doer, at: &Location) -> Result<bool> {
        let in_git = at.in_project().and_then(|path| self.earlier.context.in_git(path));
        let committed = in_git.as_ref().and_then(|it| it.git.blob_at(self.step.before.head()?, it.path));
        for (step, before) in self.earlier.changes_of(at, self.step.after.sequence)? {
            if !self.is_of_the_turn(doer, step, at)? || step.has_moved_in(at) {
                return Ok(false);
            }
            if before.is_absent() || before.file().is_some_and(|it| committed.is_some() && it.git_blob() == committed) {
                return Ok(!self.may_have_been_renamed(step, doer)?);
            }
        }
        Ok(false)
    }

    fn is_of_the_turn(&self, doer: &Doer, step: &Snapshot, at: &Location) -> Result<bool> {
        Ok(self.earlier.doer(step, at)?.is_some_and(|it| it.turn == doer.turn))
    }

    /// Whether `step` took away a file that is older than the turn, so that what it made may be that file.
    fn may_have_been_renamed(&self, step: &Snapshot, doer: &Doer) -> Result<bool> {
        let Some((_, changes)) = self.earlier.steps_before(step.sequence + 1)?.next() else { return Ok(false) };
        for change in changes.iter().filter(|change| change.is_of_file() && change.after.is_absent()) {
            match self.earlier.changes_of(&change.at, step.sequence)?.find(|(_, before)| before.is_absent()) {
                Some((made, _)) if self.is_of_the_turn(doer, made, &change.at)? => {}
                _ => return Ok(true),
            }
        }
        Ok(false)
    }
}
