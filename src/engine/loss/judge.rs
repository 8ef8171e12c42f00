//! Gathering what the rule needs to know of one step.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use anyhow::Result;
use bstr::ByteSlice;
use jiff::SignedDuration;

use super::{
    beyond::add_rescued,
    record::{Held, LostFile, Record, Standing, Unsaved},
    rule::{self, After, Case, Content, How},
    step::{MadeBy, Step},
    surroundings::{Doer, Earlier, InGit, Surroundings},
};
use crate::{
    engine::history::History,
    model::{Difference, Kind, Oid, RepoPath, Selection, SkipReason, Slot, Snapshot, Version, is_binary},
    platform::base::error::damage,
    scan::rescue::sqlite,
};

/// Work may have been copied to files that this many steps before have written.
const STEPS_OF_A_MOVE: usize = 20;
const MAX_ELSEWHERE_BYTES: usize = 16 << 20;
/// The deletion of a worktree is taken to span at most this many steps.
const MAX_STEPS_OF_REMOVAL: usize = 100;
/// Steps that are closer together than this can belong to one loss.
pub const SAME_LOSS: SignedDuration = SignedDuration::from_secs(30);
/// A step that takes this much out of a project is worth a mention, even if none of it is lost.
const MUCH_BYTES: i64 = 1024;

pub struct Judge<'a> {
    history: &'a History,
    around: &'a Surroundings,
    /// The first sequence number that will be judged.
    first: u64,
    earlier: OnceCell<Earlier>,
}

pub struct Judgement {
    pub record: Record,
    pub has_removed_much: bool,
}

impl<'a> Judge<'a> {
    pub fn new(history: &'a History, around: &'a Surroundings, first: u64) -> Self {
        Self { history, around, first, earlier: OnceCell::new() }
    }

    /// `None` if the step at `position` is a restore. That is a decision, and `undo` takes it back.
    pub fn judge(&self, position: usize) -> Result<Option<Judgement>> {
        let after = self.history.at(position).ok_or_else(|| damage("a snapshot cannot be read"))?;
        if after.kind() == Kind::Restore {
            return Ok(None);
        }
        let Some(before) = self.history.before(position) else {
            let mut record = Record::of(after);
            add_rescued(&mut record, after, Held::of(after), self.history, self.around)?;
            return Ok(Some(Judgement { record, has_removed_much: false }));
        };
        let objects = &self.history.objects;
        let step = Step {
            differences: objects.differences(&before.state, &after.state, &Selection::default())?,
            began: objects.written_at(before.id).unwrap_or(before.time.as_nanosecond() as i64),
            before,
            after,
            commits: OnceCell::new(),
            elsewhere: OnceCell::new(),
        };
        let is_removal = after.checkout.is_none() && (before.checkout.is_some() || self.follows_removal(before)?);
        let mut files = self.discarded_files(&step, is_removal)?;
        if is_removal && before.checkout.is_some() {
            files.extend(self.deleted_on_the_way_to(&step)?);
        }
        let unsaved = self.unsaved(&step)?;
        let mut record = Record { files, unsaved, is_removal, ..Record::of(after) };
        add_rescued(&mut record, after, Held::of(before), self.history, self.around)?;
        record.is_tidy = !is_removal && !record.is_empty() && self.is_tidy(&step, &record)?;
        Ok(Some(Judgement { record, has_removed_much: self.has_removed_much(&step) }))
    }

    fn earlier(&self) -> Result<&Earlier> {
        if let Some(earlier) = self.earlier.get() {
            return Ok(earlier);
        }
        let earlier = self.around.earlier_than(self.first)?;
        Ok(self.earlier.get_or_init(|| earlier))
    }

    fn discarded_files(&self, step: &Step, is_removal: bool) -> Result<Vec<LostFile>> {
        let arrived: HashSet<_> = step.differences.iter().filter_map(|it| Some(it.after.file()?.blob)).collect();
        let mut files = Vec::new();
        for Difference { path, before, after } in &step.differences {
            let (Some(version), replacement) = (before.file(), after.file()) else { continue };
            let is_empty = version.blob.0.is_empty_blob();
            let was_renamed = *after == Slot::Absent && arrived.contains(&version.blob) && !is_empty;
            // SQLite removes these once it has moved their content into the database.
            let is_spent = sqlite::database_of(path).is_some_and(|it| sqlite::is_database(&self.around.on_disk(it)));
            if was_renamed || is_spent || replacement.is_some_and(|new| new.blob == version.blob) {
                continue;
            }
            let verdict = match after {
                // Whether git still has it is asked later, since the repository may be going too.
                Slot::Absent if is_removal && !is_empty => Some((How::Deleted, Standing::Lost)),
                Slot::Absent if is_empty => Some((How::Deleted, Standing::Along)),
                Slot::Skipped(_) => self.apply_rule(step, path, version, None)?.map(|how| (how, Standing::OutOfSight)),
                _ => self.apply_rule(step, path, version, replacement)?.map(|how| (how, Standing::Lost)),
            };
            if let Some((how, standing)) = verdict {
                tracing::debug!(%how, ?standing, "{path} was discarded");
                files.push(LostFile {
                    path: path.clone(),
                    version,
                    replacement,
                    how,
                    standing,
                    holder: Held::of(step.before),
                    hidden_at: None,
                });
            }
        }
        self.find_twins(step, &mut files)?;
        // What was moved over a lost file has to go back to where it came from.
        let replacements: HashSet<_> = files.iter().filter_map(|file| Some(file.replacement?.blob)).collect();
        for Difference { path, before, .. } in step.differences.iter().filter(|it| it.after == Slot::Absent) {
            files.extend(before.file().filter(|it| replacements.contains(&it.blob) && !it.blob.0.is_empty_blob()).map(
                |version| LostFile {
                    path: path.clone(),
                    version,
                    replacement: None,
                    how: How::Deleted,
                    standing: Standing::Along,
                    holder: Held::of(step.before),
                    hidden_at: None,
                },
            ));
        }
        Ok(files)
    }

    /// Asks the rule with the worst assumed, and looks further only for as long as it says that work is gone.
    fn apply_rule(&self, step: &Step, path: &RepoPath, version: Version, new: Option<Version>) -> Result<Option<How>> {
        let objects = &self.history.objects;
        let in_git = self.around.in_git(path).filter(|it| it.is_nested || step.before.checkout.is_some());
        let commits = in_git.as_ref().map(|it| step.commits_in(it)).unwrap_or_default();
        let mut blobs = in_git.as_ref().map(|it| it.git.blobs_at(&commits, it.path)).unwrap_or_default();
        if blobs.contains(&version.blob) {
            return Ok(None);
        }
        let bytes = objects.blob(version.blob)?;
        if let Some(it) = &in_git
            && it.git.ids_of(&bytes).is_ok_and(|ids| blobs.iter().any(|blob| ids.contains(*blob)))
        {
            return Ok(None);
        }
        let new_bytes = new.map(|new| objects.blob(new.blob)).transpose()?;
        let origin = match (&in_git, &new_bytes) {
            (Some(in_git), Some(new_bytes)) => step.made_by_git(in_git, &commits, &bytes, new_bytes)?,
            _ => MadeBy::Writing,
        };
        if let MadeBy::Git(Some(blob)) = origin {
            blobs.insert(blob);
        }
        let read = |blob: &Oid| Some(Content::of(&in_git.as_ref()?.git.content(*blob)?));
        let versions_in_git: Vec<_> = blobs.iter().filter_map(read).collect();
        let (old, replacement) = (Content::of(&bytes), new_bytes.as_deref().map(Content::of));
        let ask = |after, elsewhere| rule::judge(Case { version: &old, in_git: &versions_in_git, after, elsewhere });

        let nowhere = Content::default();
        let after = match (new, &replacement) {
            (Some(new), Some(content)) => {
                let is_old = origin != MadeBy::Writing
                    || (ask(After::Old(content), &nowhere).is_some() && self.is_rolled_back(step, path, new)?);
                if is_old { After::Old(content) } else { After::Written(content) }
            }
            _ => After::Nothing,
        };
        if ask(after, &nowhere).is_none() {
            return Ok(None);
        }
        Ok(ask(after, self.elsewhere(step)?))
    }

    /// Whether the file had `new` before, and has been edited more than once since.
    fn is_rolled_back(&self, step: &Step, path: &RepoPath, new: Version) -> Result<bool> {
        if self.history.objects.written_at(new.blob).is_some_and(|written| written > step.began) {
            return Ok(false);
        }
        let earlier = self.earlier()?.changes_of(path, step.after.sequence);
        Ok(earlier.map(|(_, slot)| slot.file().map(|it| it.blob)).position(|blob| blob == Some(new.blob)) > Some(0))
    }

    /// The files that this step and the last few have written, as they are now. A file whose version this
    /// step took away is left out, or a wipe would pass for a move into itself.
    fn elsewhere<'s>(&self, step: &'s Step) -> Result<&'s Content> {
        if let Some(content) = step.elsewhere.get() {
            return Ok(content);
        }
        let (objects, mut content) = (&self.history.objects, Content::default());
        let own: BTreeMap<_, _> = step.differences.iter().map(|it| (&it.path, it)).collect();
        for difference in own.values().filter(|_| !step.is_large()) {
            let read = |slot: Slot| slot.file().map_or(Ok(Vec::new()), |version| objects.blob(version.blob));
            if difference.after.file().is_some() && content.size() < MAX_ELSEWHERE_BYTES {
                content.add(&added_lines(&read(difference.before)?, read(difference.after)?));
            }
        }
        let recent = self.earlier()?.steps_before(step.after.sequence).take(STEPS_OF_A_MOVE);
        let paths: BTreeSet<_> =
            recent.flat_map(|(_, it)| Vec::from_iter(it.iter().map(|it| it.path.clone()))).collect();
        for path in paths.iter().filter(|path| !own.contains_key(path)).take(200) {
            if let Some(version) =
                objects.slot(&step.after.state, path)?.file().filter(|_| content.size() < MAX_ELSEWHERE_BYTES)
            {
                content.add(&objects.blob(version.blob)?);
            }
        }
        Ok(step.elsewhere.get_or_init(|| content))
    }

    /// Marks the lost files whose very content is still somewhere in the project.
    fn find_twins(&self, step: &Step, files: &mut [LostFile]) -> Result<()> {
        let mut absent: HashSet<_> =
            files.iter().filter(|it| it.standing == Standing::Lost).map(|it| it.version.blob).collect();
        if !absent.is_empty() {
            self.history.objects.for_each_blob(step.after.state.files, &mut |blob| _ = absent.remove(&blob))?;
        }
        for file in files.iter_mut().filter(|it| it.standing == Standing::Lost && !absent.contains(&it.version.blob)) {
            file.standing = Standing::Along;
        }
        Ok(())
    }

    /// Whether the worktree's `.git` went a moment before `snapshot`, or in it.
    fn follows_removal(&self, snapshot: &Snapshot) -> Result<bool> {
        let Some(previous) = snapshot.previous.filter(|_| self.around.in_git(RepoPath::root()).is_some()) else {
            return Ok(false);
        };
        let earlier = self.earlier()?.history.newest_first().map(|(_, step)| step);
        Ok(earlier.skip_while(|it| it.sequence > previous).take(MAX_STEPS_OF_REMOVAL).any(|it| it.checkout.is_some()))
    }

    /// A worktree that is being deleted loses its files and its `.git` in any order, over any number of steps.
    /// These are the files that the steps just before the loss of `.git` deleted, and that git had then.
    fn deleted_on_the_way_to(&self, last: &Step) -> Result<Vec<LostFile>> {
        let (earlier, mut later, mut files) = (self.earlier()?, last.after, Vec::new());
        for (step, differences) in earlier.steps_before(last.after.sequence).take(MAX_STEPS_OF_REMOVAL) {
            let position = earlier.history.position_of(step.sequence).ok();
            let Some(before) = position.and_then(|position| earlier.history.before(position)) else { break };
            // Nobody saw when a directory went that was found missing later. A watcher's last step is the best guess.
            let is_unseen = later.kind() == Kind::PreRestore && step.kind() == Kind::Idle;
            let is_soon_before = later.time.duration_since(step.time).abs() < SAME_LOSS;
            let has_moved_head = step.head().is_some_and(|head| before.head() != Some(head));
            let deleted = || differences.iter().filter(|difference| difference.after == Slot::Absent);
            if !(is_soon_before || is_unseen) || has_moved_head || step.checkout.is_none() || deleted().next().is_none()
            {
                break;
            }
            files.extend(deleted().filter_map(|difference| {
                let (path, version, holder) = (difference.path.clone(), difference.before.file()?, Held::of(before));
                let standing = if version.blob.0.is_empty_blob() { Standing::Along } else { Standing::Lost };
                Some(LostFile {
                    path,
                    version,
                    replacement: None,
                    how: How::Deleted,
                    standing,
                    holder,
                    hidden_at: None,
                })
            }));
            later = step;
        }
        Ok(files)
    }

    /// What went that snapshots had left out, unless it is rebuildable or only has another name now.
    fn unsaved(&self, step: &Step) -> Result<Vec<Unsaved>> {
        let differences = self.history.objects.skip_differences(&step.before.state, &step.after.state)?;
        let (mut arrivals, mut unsaved): (Vec<_>, _) =
            (differences.iter().filter(|it| it.before == Slot::Absent).collect(), Vec::new());
        for Difference { path, before, .. } in differences.iter().filter(|it| it.after == Slot::Absent) {
            let is_precious = |path: &RepoPath, reason| self.around.rebuildable().is_precious(path, reason, None);
            let Some(reason) = before.skip_reason().filter(|reason| is_precious(path, *reason)) else { continue };
            let is_new_name = |new: &&Difference| {
                let is_near = new.path.name() == path.name() || new.path.parent() == path.parent();
                is_near && new.after == *before && is_precious(&new.path, reason)
            };
            if let Some(position) = arrivals.iter().position(is_new_name) {
                arrivals.swap_remove(position);
                continue;
            }
            let is_committed =
                self.around.in_git(path).is_some_and(|it| !it.git.blobs_at(&step.commits_in(&it), it.path).is_empty());
            let is_worktree = || reason == SkipReason::Ignored && self.around.has_own_timeline(path);
            if !is_committed && !is_worktree() {
                unsaved.push(Unsaved::skipped(path.clone(), reason));
            }
        }
        Ok(unsaved)
    }

    /// Whether all that it discarded is rebuildable or was made in the same turn, and git did not do it.
    fn is_tidy(&self, step: &Step, record: &Record) -> Result<bool> {
        let earlier = self.earlier()?;
        let lost = record.files.iter().filter(|file| file.standing == Standing::Lost);
        let is_tidied = |path: &RepoPath| {
            let doer = self.around.doer(earlier, step.after, path);
            if doer.as_ref().is_some_and(|doer| doer.discards_with_git) {
                return false;
            }
            self.is_rebuildable(step, path) || doer.is_some_and(|doer| self.was_made_on(&doer, earlier, step, path))
        };
        let has_hidden_work = record.files.iter().any(|file| file.standing == Standing::OutOfSight);
        Ok(!has_hidden_work
            && record.in_git.iter().all(|it| it.standing == Standing::Along)
            && record.rescued.iter().all(|it| it.standing == Standing::Along || it.is_scratch)
            && lost.clone().all(|file| !self.is_back_to_git(file) && is_tidied(&file.path))
            && record.unsaved.iter().all(|unsaved| is_tidied(&unsaved.path)))
    }

    /// What git tracks is somebody's work whatever it is called, and so is what lies beside that in a `build`.
    fn is_rebuildable(&self, step: &Step, path: &RepoPath) -> bool {
        let rebuildable = self.around.rebuildable();
        let entry = if rebuildable.covers(RepoPath::new(path.name()), false) { path } else { path.parent() };
        let is_tracked = |it: InGit| step.commits_in(&it).iter().any(|commit| it.git.has_entry(*commit, it.path));
        rebuildable.covers(path, false) && !self.around.in_git(entry).is_some_and(is_tracked)
    }

    fn is_back_to_git(&self, file: &LostFile) -> bool {
        let is_stored = |in_git: InGit| {
            let content = self.history.objects.blob(file.replacement?.blob).ok()?;
            in_git.git.stored(&in_git.git.ids_of(&content).ok()?)
        };
        file.how == How::Reverted && self.around.in_git(&file.path).and_then(is_stored).is_some()
    }

    /// Whether every change to `path`, since it was absent or as git has it, was made in `doer`'s turn.
    fn was_made_on(&self, doer: &Doer, earlier: &Earlier, last: &Step, path: &RepoPath) -> bool {
        let in_git = self.around.in_git(path);
        let committed = in_git.as_ref().and_then(|it| it.git.blob_at(last.before.head()?, it.path));
        for (step, before) in earlier.changes_of(path, last.after.sequence) {
            let is_own = self.around.doer(earlier, step, path).is_some_and(|it| it.occasion == doer.occasion);
            if !is_own || step.moved_in.contains(path) {
                return false;
            }
            if before == Slot::Absent || before.file().is_some_and(|version| Some(version.blob) == committed) {
                return !self.may_have_been_renamed(earlier, step, doer);
            }
        }
        false
    }

    /// Whether `step` took away a file that is older than the turn, so that what it made may be that file.
    fn may_have_been_renamed(&self, earlier: &Earlier, step: &Snapshot, doer: &Doer) -> bool {
        let is_older = |path: &RepoPath| {
            let mut changes = earlier.changes_of(path, step.sequence);
            let creation = changes.find(|(_, before)| *before == Slot::Absent);
            creation
                .and_then(|(made, _)| self.around.doer(earlier, made, path))
                .is_none_or(|it| it.occasion != doer.occasion)
        };
        let own = earlier.steps_before(step.sequence + 1).next();
        own.is_some_and(|(_, all)| all.iter().any(|it| it.after == Slot::Absent && is_older(&it.path)))
    }

    fn has_removed_much(&self, step: &Step) -> bool {
        let size = |slot: Slot| slot.file().and_then(|it| self.history.objects.size(it.blob)).unwrap_or(0) as i64;
        let changes = step.differences.iter().filter(|it| it.after.skip_reason().is_none());
        step.before.head() == step.after.head()
            && changes.map(|it| size(it.before) - size(it.after)).sum::<i64>() >= MUCH_BYTES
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
