//! Bringing back what was staged: into its file, or into the index.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{
    goal::{Goal, Merged},
    report::{Conclusion, RefusalReason, Report},
    repository::Mender,
};
use crate::{
    engine::{
        history::History,
        record::{Draft, Recorder},
    },
    model::{
        Cause, FileKind, Kind, ObjectKind, Oid, RepoPath, RepoPathBuf, Restoration, Selection, Snapshot, State, Version,
    },
    platform::base::{error::problem, lock::PATIENCE},
    scan::{
        capture::{Dirty, Observer, looks_secret, secret_paths},
        project::Project,
        rescue::{Digest, Dropped, Rescue},
    },
    storage::git::{Git, Repository, parse_index, read_index},
};

/// A path's modes and blobs, by their stages.
type Entries = BTreeMap<RepoPathBuf, Vec<(u32, u32, Oid)>>;

impl Goal {
    /// Merges each version that was only staged into its file.
    pub fn unstage(&mut self, project: &Project, history: &History, rescue: &Rescue, disk: &State) -> Result<()> {
        let is_secret_path = secret_paths(&project.root, &project.dirs.data, project.settings());
        for (place, dropped) in self.in_git.clone() {
            let (path, Dropped::Staged { blob, is_executable, committed, .. }) = (dropped.path(&place), dropped) else {
                continue;
            };
            let repository = place.repository(&project.root);
            let read = |blob| rescue.blob(&place, repository.as_ref(), blob);
            if self.edits.contains_key(&path) || self.revivals.contains_key(&path) {
                continue;
            }
            let present = history.objects.slot(disk, &path)?;
            let may_be_captured = |content: &Vec<u8>| {
                let is_small = content.len() as u64 <= project.settings().max_file_bytes;
                is_small && present.skip_reason().is_none() && !is_secret_path(&path) && !looks_secret(&path, content)
            };
            let is_merged = match read(blob).filter(may_be_captured) {
                Some(content) => {
                    let kind = if is_executable { FileKind::Executable } else { FileKind::Regular };
                    let (ours, theirs) = (present.file(), self.version_of(content, kind, history)?);
                    let base = committed
                        .and_then(read)
                        .filter(|_| ours.is_some())
                        .map(|it| self.version_of(it, kind, history))
                        .transpose()?;
                    self.merge(&history.objects, &path, base, ours, Some(theirs))? != Merged::Conflict
                }
                None => false,
            };
            if is_merged {
                self.conclusion.recovered.insert(path);
            } else {
                self.refuse(
                    &path,
                    RefusalReason::Conflict,
                    format!("what was staged cannot be merged into it; that is `git cat-file blob {blob}`"),
                );
            }
        }
        Ok(())
    }

    fn version_of(&mut self, content: Vec<u8>, kind: FileKind, history: &History) -> Result<Version> {
        let blob = Oid::of(history.objects.hash, ObjectKind::Blob, &content)?;
        self.merged.insert(blob, content);
        Ok(Version { blob, kind, private: false })
    }
}

/// How git's index has to change to be as it was at some snapshot.
pub struct Restaging {
    repository: Repository,
    /// What each path that differs is to have.
    wanted: Entries,
}

impl Restaging {
    pub fn new(project: &Project, rescue: &Rescue, target: &Snapshot, selection: &Selection) -> Result<Self> {
        let no_repository =
            || problem("there is no repository here", "`wipsnap recover` brings back one that was deleted");
        let repository = project.repository().ok_or_else(no_repository)?;
        let now = entries_of(&*read_index(&repository).context("git's index cannot be read")?);
        let unknown = || {
            problem(
                format!("git's index as of {} was not kept", target.id.short()),
                "it is kept for keep_days, while `rescue` is on",
            )
        };
        let then = rescue.vault.read(index_at(rescue, target)?.ok_or_else(unknown)?)?;
        let then = entries_of(&parse_index(&then, repository.hash_kind()).ok_or_else(unknown)?);
        let differing =
            now.keys().chain(then.keys()).filter(|path| selection.contains(path) && now.get(*path) != then.get(*path));
        let wanted = differing.map(|path| (path.clone(), then.get(path).cloned().unwrap_or_default())).collect();
        Ok(Self { repository, wanted })
    }

    pub fn paths(&self) -> Vec<RepoPathBuf> {
        self.wanted.keys().cloned().collect()
    }

    /// Git does it, under its own lock.
    pub fn apply(&self, mender: &Mender) -> Result<()> {
        let Self { repository, wanted } = self;
        let objects = repository.objects();
        let blobs = wanted.values().flatten().filter(|(_, mode, blob)| *mode != 0o160_000 && !objects.contains(*blob));
        mender.copy_objects(repository, &Vec::from_iter(blobs.map(|(.., blob)| *blob)), &[])?;
        let none = Oid(repository.hash_kind().null());
        let mut lines = Vec::new();
        for (path, stages) in wanted {
            for (stage, mode, blob) in [(0, 0, none)].iter().chain(stages) {
                lines.extend([format!("{mode:o} {blob} {stage}\t").as_bytes(), path, b"\0"].concat());
            }
        }
        let git = Git::local(&repository.git_dir).env("GIT_WORK_TREE", mender.root).current_dir(mender.root);
        git.args(["update-index", "-z", "--index-info"]).input(&lines, &repository.git_dir)?.run().map(drop)
    }
}

/// A snapshot that was asked for stands for its moment. Any other stands for the time until the next step,
/// since staging causes no snapshot.
fn index_at(rescue: &Rescue, target: &Snapshot) -> Result<Option<Digest>> {
    let is_of_its_moment = matches!(target.kind(), Kind::Checkpoint | Kind::PreRestore | Kind::Restore);
    let notes = rescue.notes()?;
    if target.sequence < notes.known_since {
        return Ok(None);
    }
    let later = rescue
        .looks(|look| look.step > target.sequence)?
        .filter(|look| is_of_its_moment || look.is_at_step || look.step > target.sequence + 1);
    let former = later.flat_map(|look| look.git).filter(|it| it.place.top.is_root()).find_map(|it| it.former_index);
    Ok(former.or_else(|| notes.repositories.iter().find(|it| it.place.top.is_root())?.index()))
}

fn entries_of(index: &gix::index::State) -> Entries {
    let mut entries = Entries::new();
    for entry in index.entries().iter().filter(|it| !it.flags.contains(gix::index::entry::Flags::INTENT_TO_ADD)) {
        entries.entry(RepoPath::new(entry.path(index)).to_owned()).or_default().push((
            entry.stage_raw(),
            entry.mode.bits(),
            Oid(entry.id),
        ));
    }
    entries
}

/// `restore --staged`. The snapshot that is taken first stands for the index as it was.
pub fn restore_index(
    project: &Project,
    target: Snapshot,
    selection: &Selection,
    dry_run: bool,
    observer: &dyn Observer,
) -> Result<Report> {
    project.check_capturable()?;
    let mut recorder = Recorder::open(project.clone())?;
    let rescue = Rescue::of(&recorder.timeline);
    let mut conclusion = Conclusion { source: Some(target.clone()), ..Conclusion::default() };
    let plan = || Restaging::new(project, &rescue, &target, selection);
    if dry_run {
        return Ok(Report { staged: plan()?.paths(), conclusion, ..Report::default() });
    }
    let staged = recorder.while_locked(PATIENCE, |locked| {
        locked.capture(Dirty::everything(), observer)?;
        let restaging = plan()?;
        if !restaging.wanted.is_empty() {
            let before = locked.commit(Draft {
                subject: Some("Before restoring the index".to_owned()),
                ..Draft::new(Cause::PreRestore)
            })?;
            locked.sync()?;
            restaging.apply(&Mender { rescue: &rescue, root: &project.root })?;
            conclusion.former_index = Some(before.id);
            locked.capture(Dirty::everything(), observer)?;
            let subject = Some(format!("Restore the index of {}", target.id.short()));
            locked.commit(Draft { subject, ..Draft::new(Cause::Restore(Restoration::default().into())) })?;
        }
        Ok(restaging.paths())
    })?;
    recorder.take_backlog().sync()?;
    recorder.save_index()?;
    Ok(Report { staged, conclusion, ..Report::default() })
}
