//! The rule, applied to one file of a step: gathering what it needs to know.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashSet},
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    context::{Earlier, InGit, LossContext},
    harm::comparable,
    item::Standing,
    rule::{self, After, Case, How, Lines},
    step::{MadeBy, Step},
    upkeep::Upkeep,
};
use crate::{
    model::{Change, Content, Handling, Kind, Location, NoCopyReason, Oid, Version, is_binary},
    platform::{base::paths, sys::stamp::Stamp},
};

/// Work may have been copied to files that this many steps before have written.
const STEPS_OF_A_MOVE: usize = 20;
const MAX_ELSEWHERE_BYTES: usize = 16 << 20;
const COMPRESSED: [&str; 3] = [".gz", ".xz", ".zst"];

pub struct FileJudge<'a> {
    pub step: &'a Step<'a>,
    pub context: &'a LossContext,
    pub earlier: &'a Earlier<'a>,
    pub is_removal: bool,
    pub elsewhere: OnceCell<Lines>,
    pub upkeep: Upkeep<'a>,
}

impl FileJudge<'_> {
    /// How `change` discarded what was there, if it did.
    pub fn judge(&self, change: &Change) -> Result<Option<(How, Standing)>> {
        let contents = self.step.contents;
        if change.before.is_incidental() {
            let has_gone =
                change.after.is_absent() && change.before.file().is_none_or(|old| !self.has_moved(&change.at, old));
            return Ok(has_gone.then_some((How::Deleted, Standing::Along)));
        }
        let old = match &change.before {
            Content::File(old) => *old,
            Content::Folder(folder) if !change.after.is_unseen() && !self.step.has_moved_folder(&change.at, folder) => {
                let is_known = contents.check(&change.before).is_ok();
                return Ok(Some((How::Deleted, if is_known { Standing::Along } else { Standing::Lost })));
            }
            _ => return Ok(None),
        };
        if self.is_routine(change) {
            return Ok(None);
        }
        let out_of_sight =
            || anyhow::Ok(self.apply_rule(&change.at, old, None)?.map(|how| (how, Standing::OutOfSight)));

        match change.after {
            Content::Unseen(_) => out_of_sight(),
            Content::File(new) if contents.have_same_bytes(old, new) => Ok(None),
            Content::File(new) => match self.apply_rule(&change.at, old, Some(new))? {
                Some(how) if self.has_moved(&change.at, old) => Ok(Some((how, Standing::Along))),
                Some(how) => Ok(Some((how, Standing::Lost))),
                None if self.is_last_with_copy(old, change) => out_of_sight(),
                None => Ok(None),
            },
            _ if old.is_empty() => Ok(Some((How::Deleted, Standing::Along))),
            _ if self.has_moved(&change.at, old) || self.was_compressed(&change.at, old) => Ok(None),
            _ if old.is_committed() => Ok(Some((How::Deleted, Standing::Along))),
            // Whether git still has it is asked later, since the repository may be going too.
            _ if self.is_removal => Ok(Some((How::Deleted, Standing::Lost))),
            _ => Ok(self.apply_rule(&change.at, old, None)?.map(|how| (how, Standing::Lost))),
        }
    }

    /// Git and databases replace and remove files of their own all the time.
    fn is_routine(&self, change: &Change) -> bool {
        let (contents, after) = (self.step.contents, &self.step.after.state);
        let is_of_database = || {
            let database = contents.database_beside(after, &change.at);
            database.is_unseen()
                || database.file().is_some_and(|version| !version.is_empty())
                || self.upkeep.is_of_database(&change.at)
        };
        let is_named = self.step.notes.named.get(&change.at).is_some_and(|handling| *handling != Handling::Edited);
        self.context.is_in_live_repository(&change.at)
            || (!is_named && (is_of_database() || self.upkeep.has_packed(change)))
    }

    fn is_last_with_copy(&self, old: Version, change: &Change) -> bool {
        let will_get_none =
            self.step.contents.check(&change.after).is_err_and(|reason| reason != NoCopyReason::Pending);
        will_get_none && self.step.contents.has_copy(old)
    }

    /// Whether the step has put the very same bytes somewhere else.
    fn has_moved(&self, from: &Location, version: Version) -> bool {
        let is_there =
            |to: Location| self.context.on_disk(&to).is_some_and(|path| self.step.contents.is_on_disk(version, &path));
        self.step.arrivals_of(version).any(|at| at != from)
            || self.step.notes.destination_of(from).is_some_and(is_there)
    }

    /// Whether a compressor has left its output in the file's place. They give that the time of their input.
    fn was_compressed(&self, at: &Location, old: Version) -> bool {
        let Some((on_disk, then)) = self.context.on_disk(at).zip(old.stamp()) else { return false };
        let mut outputs = COMPRESSED.iter().filter_map(|suffix| Stamp::of_entry(&paths::with_suffix(&on_disk, suffix)));
        outputs.any(|it| it.size > 0 && it.mtime == then.mtime && it.ctime >= then.ctime)
    }

    /// Asks the rule with the worst assumed, and looks further only for as long as it says that work is gone.
    fn apply_rule(&self, at: &Location, old: Version, new: Option<Version>) -> Result<Option<How>> {
        let (step, handling) = (self.step, self.step.handling_of(at));
        if old.is_committed()
            || (old.is_empty() && !old.is_captured())
            || new.is_some_and(|new| self.is_everyday_write(old, new, handling))
        {
            return Ok(None);
        }
        let in_git = at.in_project().map_or_else(|| self.context.in_git_outside(at), |path| self.context.in_git(path));
        let in_git = in_git.filter(|it| it.is_nested || step.before.checkout.is_some());
        let commits = in_git.as_ref().map(|it| step.commits_in(it)).unwrap_or_default();
        let mut blobs = in_git.as_ref().map(|it| it.git.blobs_at(&commits, it.path)).unwrap_or_default();
        if old.git_blob().is_some_and(|blob| blobs.contains(&blob)) {
            return Ok(None);
        }
        if new.is_none() && blobs.is_empty() && !old.is_captured() {
            return Ok(Some(How::Deleted));
        }

        let Some(bytes) = comparable(old, step.contents)? else { return Ok(self.judge_by_size(old, new, handling)) };
        if in_git
            .as_ref()
            .is_some_and(|it| it.git.ids_of(&bytes).is_ok_and(|ids| blobs.iter().any(|blob| ids.contains(*blob))))
        {
            return Ok(None);
        }
        let new_bytes = match new.map(|new| comparable(new, step.contents)).transpose()? {
            Some(None) => return Ok(self.judge_by_size(old, new, handling)),
            readable => readable.flatten(),
        };
        let origin = match (&in_git, &new_bytes) {
            (Some(in_git), Some(new_bytes)) => match step.made_by_git(in_git, &commits, &bytes, new_bytes)? {
                MadeBy::Writing if new.is_some_and(|new| self.is_checked_out_again(at, new, in_git)) => {
                    MadeBy::Git(None)
                }
                origin => origin,
            },
            _ => MadeBy::Writing,
        };
        if let MadeBy::Git(Some(blob)) = origin {
            blobs.insert(blob);
        }

        let read = |blob: &Oid| Some(Lines::of(&in_git.as_ref()?.git.content(*blob)?));
        let versions_in_git = Vec::from_iter(blobs.iter().filter_map(read));
        let (version, replacement) = (Lines::of(&bytes), new_bytes.as_deref().map(Lines::of));
        let ask =
            |after, elsewhere| rule::judge(Case { version: &version, in_git: &versions_in_git, after, elsewhere });
        let nowhere = Lines::default();
        let after = match new.zip(replacement.as_ref()) {
            None => After::Nothing,
            Some((_, lines)) if origin != MadeBy::Writing => After::Old(lines),
            Some((new, lines)) if ask(After::Old(lines), &nowhere).is_some() && self.is_rolled_back(at, new)? => {
                After::Old(lines)
            }
            Some((_, lines)) => After::Written(lines),
        };

        if ask(after, &nowhere).is_some() {
            return Ok(ask(after, if old.is_captured() { self.elsewhere()? } else { &nowhere }));
        }
        // The rule's 20 lines are not asked of a file that a call removed and made again, nor of what a call put
        // something else in the place of that no agent wrote. A secret or a file outside the project is such a file.
        let Some((new_bytes, lines)) = new_bytes.as_ref().zip(replacement.as_ref()) else { return Ok(None) };
        let is_as_deleted = match handling {
            Some(Handling::Removed) => true,
            Some(Handling::WrittenAnew) if old.is_secret() || at.is_outside() => true,
            _ => {
                // Without its repository, nothing tells what git had of it.
                (in_git.is_some() || step.before.checkout.is_none() || at.is_outside())
                    && origin == MadeBy::Writing
                    && rule::is_replaced(&bytes, new_bytes)
                    && self.is_a_call_on_a_persons_file(at, &blobs)?
            }
        };
        let is_nowhere = is_as_deleted
            && ask(After::Nothing, lines).is_some()
            && (!old.is_captured() || ask(After::Nothing, self.elsewhere()?).is_some());
        Ok(is_nowhere.then_some(How::Overwritten))
    }

    /// Programs rewrite their data all the time, so that is judged only if it takes half away, or a call names it.
    fn is_everyday_write(&self, old: Version, new: Version, handling: Option<Handling>) -> bool {
        let contents = self.step.contents;
        !old.is_captured() && handling.is_none() && !new.is_committed() && contents.size(new) > contents.size(old) / 2
    }

    /// Whether a call of an agent has just changed the file at `at`, and no agent wrote all that it had beyond git.
    fn is_a_call_on_a_persons_file(&self, at: &Location, blobs: &BTreeSet<Oid>) -> Result<bool> {
        if self.earlier.doer(self.step.after, at)?.is_none() {
            return Ok(false);
        }
        for (step, before) in self.earlier.changes_of(at, self.step.after.sequence)? {
            let is_an_agents =
                step.kind() == Kind::Turn || step.is_approximate() || self.earlier.doer(step, at)?.is_some();
            if !is_an_agents || step.has_moved_in(at) {
                return Ok(true);
            }
            let has_nothing_of_its_own =
                |version: Version| version.is_empty() || version.git_blob().is_some_and(|it| blobs.contains(&it));
            if before.file().is_none_or(has_nothing_of_its_own) {
                return Ok(before.is_unseen());
            }
        }
        Ok(true)
    }

    /// Whether git itself has put its version back, which a filter makes look like any other content.
    fn is_checked_out_again(&self, at: &Location, new: Version, InGit { git, path, .. }: &InGit) -> bool {
        let step = self.step;
        let Some(on_disk) = self.context.on_disk(at) else { return false };
        let staged = Stamp::of_entry(&on_disk).and_then(|stamp| git.staged_as(path, stamp));
        let is_as_committed = staged.is_some() && staged == step.after.head().and_then(|head| git.blob_at(head, path));
        let has_stashed =
            || git.repository.stashes().first().is_some_and(|stash| git.is_newer_than(*stash, step.began));
        is_as_committed
            && step.before.head() == step.after.head()
            && !has_stashed()
            && step.contents.is_on_disk(new, &on_disk)
    }

    fn judge_by_size(&self, old: Version, new: Option<Version>, handling: Option<Handling>) -> Option<How> {
        let Some(new) = new else { return Some(How::Deleted) };
        if new.is_committed() {
            return Some(How::Reverted);
        }
        let [before, after] = [old, new].map(|version| self.step.contents.size(version));
        let is_overwritten = match handling {
            Some(Handling::WrittenAnew) => true,
            Some(Handling::Removed) => !old.is_secret() || after <= before / 2,
            Some(Handling::Edited) | None => after <= before / 10,
        };
        is_overwritten.then_some(How::Overwritten)
    }

    /// Whether the file had `new` before, and has been edited more than once since. A program's own state does that
    /// all the time.
    fn is_rolled_back(&self, at: &Location, new: Version) -> Result<bool> {
        let step = self.step;
        let is_fresh = step.contents.stored_at(new).is_some_and(|stored| stored > step.began);
        if is_fresh || !(new.is_captured() || step.notes.named.contains_key(at)) {
            return Ok(false);
        }
        let mut earlier = self.earlier.changes_of(at, step.after.sequence)?;
        Ok(earlier.position(|(_, before)| before.file().is_some_and(|it| it.id() == new.id())) > Some(0))
    }

    /// The source files that this step and the last few have written, as they are now. A file whose version this
    /// step took away is left out, or a wipe would pass for a move into itself. So is what snapshots leave out,
    /// since a bundle or a cache that quotes a file is no place for it to live on.
    fn elsewhere(&self) -> Result<&Lines> {
        if let Some(lines) = self.elsewhere.get() {
            return Ok(lines);
        }
        let (step, contents, mut lines) = (self.step, self.step.contents, Lines::default());
        let read = |content: &Content| {
            content.file().filter(Version::is_captured).map_or(Ok(Vec::new()), |it| contents.read(it))
        };
        let written = if step.is_large() { &[] } else { step.changes.as_slice() };
        for change in written {
            if change.after.is_captured() && lines.size() < MAX_ELSEWHERE_BYTES {
                lines.add(&added_lines(&read(&change.before)?, read(&change.after)?));
            }
        }

        let own = HashSet::<_>::from_iter(step.changes.iter().map(|change| &change.at));
        let mut recent = BTreeSet::new();
        for (_, changes) in
            self.earlier.steps_before(step.after.sequence)?.filter(|(it, _)| !it.is_quiet).take(STEPS_OF_A_MOVE)
        {
            recent.extend(
                changes.iter().filter(|it| it.after.is_captured() && !own.contains(&it.at)).map(|it| it.at.clone()),
            );
        }
        for at in recent.iter().take(200) {
            if lines.size() < MAX_ELSEWHERE_BYTES {
                lines.add(&read(&contents.at(&step.after.state, at)?)?);
            }
        }
        Ok(self.elsewhere.get_or_init(|| lines))
    }
}

/// The lines of `after` that `before` lacks. Of a binary file, all of it.
fn added_lines(before: &[u8], after: Vec<u8>) -> Vec<u8> {
    if before.is_empty() || is_binary(&after) {
        return after;
    }
    let known: HashSet<_> = before.lines().collect();
    bstr::join("\n", after.lines().filter(|line| !known.contains(line)))
}
