//! What one step threw away, judged by the repository as it was then.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Result;
use bstr::ByteSlice;

use super::{LossFinder, LostFile};
use crate::{
    base::files::{self, Durability},
    git::Committed,
    history::{Change, History},
    model::{Oid, RepoPath, Snapshot},
};

/// How far back the version before a conflict is looked for.
const MAX_STEPS_IN_CONFLICT: usize = 200;

impl LossFinder<'_> {
    /// Works out and remembers what the step at `position` dropped, while the repository is as it was.
    pub fn dropped_by(&mut self, position: usize) -> Result<Vec<LostFile>> {
        let (Some(step), Some(before)) = (self.history.at(position), self.history.before(position)) else {
            return Ok(Vec::new());
        };
        let file =
            self.history.timeline.as_ref().map(|timeline| timeline.dir.join("dropped").join(step.id.to_string()));
        match self.memo.get(step) {
            Some([0, ..]) => return Ok(Vec::new()),
            Some(_) => {
                if let Some(dropped) = file.as_deref().and_then(files::read_json) {
                    return Ok(dropped);
                }
            }
            None => {}
        }
        let dropped = self.find_dropped(before, step)?;
        let save = |file: &PathBuf| {
            files::create_private_dir(file.parent().unwrap_or(file))
                .and_then(|()| files::write_json(file, &dropped, Durability::Cached))
        };
        if !step.is_pending() && (dropped.is_empty() || file.as_ref().is_some_and(|file| save(file).is_ok())) {
            self.memo.set(step, [u32::from(!dropped.is_empty()), 0, 0]);
        }
        Ok(dropped)
    }

    fn find_dropped(&mut self, before: &Snapshot, step: &Snapshot) -> Result<Vec<LostFile>> {
        let objects = &self.history.objects;
        let differences = self.differences(before, step)?;
        let arrived: HashSet<_> =
            differences.iter().filter_map(|difference| Some(difference.after.file()?.blob)).collect();
        let renamed: HashSet<_> =
            Change::all_in(differences.clone(), objects)?.into_iter().filter_map(|change| change.old_path).collect();
        let mut step_commits = None;
        let mut dropped = Vec::new();
        for mut file in differences.into_iter().filter_map(|difference| LostFile::of(difference, before, step)) {
            file.has_twin = arrived.contains(&file.version.blob);
            // Bringing back the old name of a renamed file would help nobody.
            if renamed.contains(&file.path)
                || (file.has_twin && file.replacement.is_none() && !file.version.blob.0.is_empty_blob())
            {
                continue;
            }
            let Some((top, git)) =
                self.repository_around(&file.path).filter(|(top, _)| *top > 0 || step.checkout.is_some())
            else {
                dropped.extend(file.replacement.is_none().then_some(file));
                continue;
            };
            let nested;
            let commits = if top == 0 {
                &*step_commits.get_or_insert_with(|| StepCommits::between(&git, before, step))
            } else {
                nested = StepCommits::of_nested(&git);
                &nested
            };
            let holds = |commits: &[Oid], blob| {
                anyhow::Ok(git.holds(commits, RepoPath::new(&file.path[top..]), &git.ids_of(&objects.blob(blob)?)?))
            };
            let is_thrown_away =
                file.replacement.map_or(Ok(true), |replacement| holds(&commits.reverted_to, replacement.blob))?;
            if is_thrown_away
                && !holds(&commits.all, file.version.blob)?
                && !self.is_untouched_conflict(&file, before)?
            {
                dropped.push(file);
            }
        }
        if dropped.iter().any(|file| !file.has_twin) {
            let mut absent: HashSet<_> = dropped.iter().map(|file| file.version.blob).collect();
            objects.for_each_blob(step.state.files, &mut |blob| _ = absent.remove(&blob))?;
            dropped.iter_mut().for_each(|file| file.has_twin = !absent.contains(&file.version.blob));
        }
        Ok(dropped)
    }

    /// Whether the version is the first to have conflict markers, and so is git's work and not anyone's.
    fn is_untouched_conflict(&self, file: &LostFile, holder: &Snapshot) -> Result<bool> {
        let objects = &self.history.objects;
        let has_markers = |blob| {
            let content = objects.blob(blob)?;
            let mut lines = content.lines();
            anyhow::Ok(
                ["<<<<<<< ", "=======", ">>>>>>> "].iter().all(|marker| lines.any(|line| line.starts_with_str(marker))),
            )
        };
        if file.replacement.is_none() || !has_markers(file.version.blob)? {
            return Ok(false);
        }
        // The finder may have been given only the last few steps.
        let whole = self.history.timeline.as_ref().map(History::of).transpose()?;
        let earlier = whole
            .as_ref()
            .unwrap_or(self.history)
            .newest_first()
            .skip_while(|(_, step)| step.sequence >= holder.sequence);
        for (_, step) in earlier.take(MAX_STEPS_IN_CONFLICT) {
            match objects.slot(&step.state, &file.path)?.file() {
                Some(version) if version.blob == file.version.blob => {}
                Some(version) => return Ok(!has_markers(version.blob)?),
                None => break,
            }
        }
        Ok(false)
    }
}

/// The commits that were in play during one step.
struct StepCommits {
    /// Content from one of these is old content. That of a commit made in the step is new.
    reverted_to: Vec<Oid>,
    all: Vec<Oid>,
}

impl StepCommits {
    fn between(git: &Committed, before: &Snapshot, step: &Snapshot) -> Self {
        let jumped_to = step
            .head()
            .filter(|head| before.head() != Some(*head) && git.jumped(before.head(), *head, before.time.as_second()));
        let made = step.head().into_iter().chain(step.left_tip).flat_map(|tip| git.since(before.head(), tip));
        Self {
            reverted_to: before.head().into_iter().chain(jumped_to).collect(),
            all: before.head().into_iter().chain(made).collect(),
        }
    }

    /// Snapshots do not record what a nested repository had checked out, so its present stands in.
    fn of_nested(git: &Committed) -> Self {
        let head = git.repository.head().commit;
        Self { reverted_to: head.into_iter().collect(), all: head.into_iter().chain(git.earlier_heads()).collect() }
    }
}
