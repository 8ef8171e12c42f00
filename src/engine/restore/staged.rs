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
        loss::lacks_work_of,
        record::{Draft, Recorder},
    },
    model::{
        Cause, Content, FileKind, GitItem, GitPart, Kind, Location, Oid, RepoPath, RepoPathBuf, Restoration, Selection,
        Snapshot, State, Version, looks_secret,
    },
    platform::base::{error::problem, lock::LOCK_TIMEOUT},
    scan::{
        capture::{Dirty, Observer, secret_paths},
        project::Project,
        rescue::repository_of,
    },
    storage::git::{Git, Repository, read_index},
};

/// A path's modes and blobs, by their stages.
type Entries = BTreeMap<RepoPathBuf, Vec<(u32, u32, Oid)>>;

impl Goal<'_> {
    /// Merges each version that was only staged into its file.
    pub fn unstage(&mut self, project: &Project) -> Result<()> {
        let is_secret_path = secret_paths(&project.root, &project.dirs.data, project.settings());
        for (at, wish) in self.withdraw(|_, wish| wish.content.git_item().is_some_and(GitItem::is_staged)) {
            let Some((GitItem { place, part: GitPart::Staged { blob, is_executable, committed, .. } }, path)) =
                wish.content.git_item().zip(at.in_project())
            else {
                continue;
            };
            let (contents, repository, held) = (self.contents, repository_of(place, &project.root), self.held(&at)?);
            let read = |blob| contents.git_blob(place, repository.as_ref(), blob);
            if let Some(wished) = self.wish_for(&at).map(|wish| wish.content.file()) {
                // The file comes back as it was, so it cannot take in what was staged besides.
                let wished = wished.and_then(|version| contents.read(version).ok()).unwrap_or_default();
                if read(*blob).is_some_and(|staged| {
                    lacks_work_of(&wished, &staged, &committed.and_then(read).unwrap_or_default())
                }) {
                    let detail = format!("another version of {at} was only staged; that is `git cat-file blob {blob}`");
                    self.refuse(&place.dot_git().join("index"), RefusalReason::Conflict, detail);
                }
                continue;
            }
            let may_be_captured = |bytes: &Vec<u8>| {
                let is_small = bytes.len() as u64 <= project.settings().max_file_bytes;
                is_small && held.skip_reason().is_none() && !is_secret_path(path) && !looks_secret(path, bytes)
            };

            let kind = if *is_executable { FileKind::Executable } else { FileKind::Regular };
            let preview = |bytes: Vec<u8>| contents.preview(Version::of_blob(*blob, kind.usual_mode(false)), &bytes);
            let base = held.file().and(*committed).and_then(read).map(preview).transpose()?;
            let merged = match read(*blob).filter(may_be_captured).map(preview).transpose()? {
                Some(theirs) => self.merge(&at, [base, held.file(), Some(theirs)])?,
                None => Merged::Conflict,
            };
            match merged {
                Merged::Into(version) => {
                    self.want(&at, Content::of_file(version), None);
                    self.conclusion.recovered.insert(at);
                }
                Merged::AlreadySo => {}
                Merged::Conflict => {
                    let detail =
                        format!("what was staged cannot be merged into it; that is `git cat-file blob {blob}`");
                    self.refuse(&at, RefusalReason::Conflict, detail);
                }
            }
        }
        Ok(())
    }
}

/// How git's index has to change to be as it was at some snapshot.
pub struct Restaging {
    repository: Repository,
    /// What each path that differs is to have.
    wanted: Entries,
}

impl Restaging {
    pub fn new(project: &Project, history: &History, target: &Snapshot, selection: &Selection) -> Result<Self> {
        let no_repository =
            || problem("there is no repository here", "`wipsnap recover` brings back one that was deleted");
        let repository = project.repository().ok_or_else(no_repository)?;
        let now = entries_of(&*read_index(&repository).context("git's index cannot be read")?);
        let unknown = || {
            problem(
                format!("git's index as of {} was not kept", target.id.short()),
                "it is kept with each snapshot, while `rescue` is on",
            )
        };
        let then = history.contents.git_index(&state_of_index(history, target), repository.hash_kind())?;
        let then = entries_of(&then.ok_or_else(unknown)?);
        let differing = now
            .keys()
            .chain(then.keys())
            .filter(|path| selection.contains(&Location::from(&***path)) && now.get(*path) != then.get(*path));
        let wanted = differing.map(|path| (path.clone(), then.get(path).cloned().unwrap_or_default())).collect();
        Ok(Self { repository, wanted })
    }

    pub fn paths(&self) -> Vec<Location> {
        self.wanted.keys().cloned().map(Location::from).collect()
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
fn state_of_index(history: &History, target: &Snapshot) -> State {
    if matches!(target.kind(), Kind::Checkpoint | Kind::PreRestore | Kind::Restore) {
        return target.state;
    }
    let next = history.numbered(target.sequence + 1);
    let next = next.or_else(|| Some(history.pending()?.1)).filter(|next| next.base.sequence == Some(target.sequence));
    next.map_or(target.state, |next| next.base.state)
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
    let mut conclusion = Conclusion { source: Some(target.clone()), ..Conclusion::default() };
    // The index as it was last seen, before this command looks at it.
    let mut history = History::of(&recorder.timeline)?;
    history.add_disk(project, observer)?;
    let plan = || Restaging::new(project, &history, &target, selection);
    if dry_run {
        return Ok(Report { staged: plan()?.paths(), conclusion, ..Report::default() });
    }

    let staged = recorder.while_locked(LOCK_TIMEOUT, |locked| {
        locked.capture(Dirty::everything(), observer)?;
        let restaging = plan()?;
        if !restaging.wanted.is_empty() {
            let before = locked.commit(Draft {
                subject: Some("Before restoring the index".to_owned()),
                ..Draft::new(Cause::PreRestore)
            })?;
            locked.sync()?;
            restaging.apply(&Mender { history: &history, root: &project.root })?;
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
