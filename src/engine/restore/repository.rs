//! Giving git back what it had. Nothing that a repository has now is moved or replaced, but for its index.

use std::{
    fs::{self, File},
    io::{self, Write as _},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use bstr::{BString, ByteSlice};
use tempfile::NamedTempFile;

use crate::{
    engine::history::Contents,
    model::{GitItem, GitPart, GitState, Location, Oid, RepoPath, Stash},
    platform::{
        base::{files, paths},
        sys::{bytes, file, owner, stamp::Stamp},
    },
    scan::rescue::repository_of,
    storage::git::{Git, Repository},
};

/// Works on the repositories of one project.
pub struct Mender<'a> {
    pub contents: &'a Contents,
    pub root: &'a Path,
}

impl Mender<'_> {
    /// Where `item` would come back. `None` if it is there.
    pub fn plan(&self, item: &GitItem) -> Option<Location> {
        let GitItem { place, part } = item;
        let has_own_git = || place.top.on_disk(self.root).is_ok_and(|top| Repository::at(&top).is_some());
        match (part, repository_of(place, self.root)) {
            (GitPart::Staged { .. }, _) => None,
            (GitPart::Repository(_), Some(_)) if has_own_git() => None,
            (GitPart::Ref { name, tip }, Some(repository)) => {
                Some(place.dot_git().join(free_name(&repository, name, *tip)?))
            }
            (GitPart::Stash(stash), Some(repository)) if repository.stashes().contains(&stash.id) => None,
            _ => Some(item.location()),
        }
    }

    pub fn bring_back(&self, GitItem { place, part }: &GitItem) -> Result<()> {
        let repository = || {
            repository_of(place, self.root)
                .ok_or_else(|| anyhow!("its repository is gone; `wipsnap recover` brings that back too"))
        };
        match part {
            GitPart::Repository(state) => self.rebuild(state),
            GitPart::Ref { name, tip } => {
                let repository = repository()?;
                let Some(name) = free_name(&repository, name, *tip) else { return Ok(()) };
                self.copy_objects(&repository, &[*tip], &["--revs"])?;
                // The empty old value has git refuse if the name was taken just now.
                let arguments = [bytes::as_path(&name).as_os_str().to_owned(), tip.to_string().into(), "".into()];
                git_as_author(&repository)
                    .args(["update-ref", "-m", "recovered by wipsnap"])
                    .args(arguments)
                    .run()
                    .map(drop)
            }
            GitPart::Stash(Stash { id, message }) => {
                let repository = repository()?;
                self.copy_objects(&repository, &[*id], &["--revs"])?;
                let git = git_as_author(&repository)
                    .args(["update-ref", "--create-reflog", "-m"])
                    .args([bytes::as_path(message)]);
                git.args(["refs/stash", &id.to_string()]).run().map(drop)
            }
            GitPart::Staged { .. } => Ok(()),
        }
    }

    /// Gives `repository` the objects that it lacks: these, or with `--revs` all that these need.
    pub fn copy_objects(&self, repository: &Repository, ids: &[Oid], options: &[&str]) -> Result<()> {
        let list = |ids: &mut dyn Iterator<Item = Oid>, prefix: &str| {
            String::from_iter(ids.map(|id| format!("{prefix}{id}\n")))
        };
        let mut wanted = list(&mut ids.iter().copied(), "");
        if !options.is_empty() {
            wanted += &list(
                &mut repository
                    .refs("refs/heads/")
                    .into_iter()
                    .chain(repository.refs("refs/remotes/"))
                    .map(|(_, tip)| tip),
                "^",
            );
        }
        let git =
            self.contents.git_in(&repository.git_dir).args(["pack-objects", "--quiet", "--non-empty"]).args(options);
        git.args([repository.common_dir.join("objects/pack/pack")])
            .input(wanted.as_bytes(), &repository.common_dir)?
            .run()
            .map(drop)
    }

    /// Writes what is missing of a repository. What makes git see it comes last.
    fn rebuild(&self, state: &GitState) -> Result<()> {
        let place = &state.place;
        let (common_dir, git_dir) = (place.common_dir.on_disk(self.root)?, place.git_dir.on_disk(self.root)?);
        let top = place.top.on_disk(self.root)?;
        // The repository that a worktree was part of has gone on since.
        let part = if repository_of(place, self.root).is_some() { place.own_dir() } else { RepoPath::root() };
        let is_taken = fs::read(git_dir.join("gitdir"))
            .is_ok_and(|owner| paths::canonical(&git_dir.join(bytes::as_path(owner.trim()))) != top.join(".git"));
        ensure!(!is_taken, "another worktree has taken its name; `git worktree add` makes a new one");
        self.link_objects(&self.contents.mirror_of(place), &common_dir.join("objects"))?;
        let mut entries: Vec<_> = state.entries.iter().filter(|(path, _)| path.is_within(part)).collect();
        entries.sort_by_key(|(path, _)| path.name() == "HEAD" && !path.starts_with(b"logs/"));
        for (path, (stamp, copy)) in entries {
            let to = path.on_disk(&common_dir)?;
            match copy {
                None => create_dirs(&to)?,
                Some(copy) => write_if_missing(&to, *stamp, || self.contents.git_file(*copy))?,
            }
        }
        if let Some(pointer) = &state.pointer {
            write_if_missing(&top.join(".git"), Stamp { mode: 0o644, ..Stamp::default() }, || Ok(pointer.to_vec()))?;
        }
        let git = || Git::local(&git_dir);
        if state.head.is_some() && !git_dir.join("index").exists() {
            git().args(["read-tree", "HEAD"]).run()?;
        }
        git()
            .args(["rev-list", "--no-walk", "--quiet", "--all"])
            .run()
            .context("it is back, but git finds it incomplete")?;
        state.gap.map_or(Ok(()), |gap| Err(anyhow!("it is back, but may lack a part, since {}", gap.explanation())))
    }

    fn link_objects(&self, mirror: &Path, objects: &Path) -> Result<()> {
        ["info", "pack"].iter().try_for_each(|name| create_dirs(&objects.join(name)))?;
        for entry in files::descendants(mirror) {
            let to = objects.join(entry.path().strip_prefix(mirror)?);
            create_dirs(to.parent().unwrap_or(objects))?;
            if fs::hard_link(entry.path(), &to).is_err() && !to.exists() {
                let mut copy = NamedTempFile::with_prefix_in("tmp_obj_", objects)?;
                io::copy(&mut File::open(entry.path())?, copy.as_file_mut())?;
                finish(copy, 0o444, &to)?;
            }
        }
        Ok(())
    }
}

/// `name`, or one like it if a ref with another tip has that. `None` if `tip` has such a name already.
fn free_name(repository: &Repository, name: &BString, tip: Oid) -> Option<BString> {
    let suffixes =
        [String::new(), "-recovered".to_owned()].into_iter().chain((2..).map(|number| format!("-recovered-{number}")));
    let names = suffixes.map(|suffix| BString::from([name, suffix.as_bytes()].concat()));
    let (name, taken) = names
        .map(|name| (name.clone(), repository.resolve(name.as_ref())))
        .find(|(_, it)| it.is_none_or(|it| it == tip))?;
    taken.is_none().then_some(name)
}

/// A ref's log names who moved it, and the user's own configuration is not read.
fn git_as_author(repository: &Repository) -> Git {
    Git::local(&repository.git_dir).env("GIT_COMMITTER_NAME", "wipsnap").env("GIT_COMMITTER_EMAIL", "wipsnap@localhost")
}

fn create_dirs(dir: &Path) -> Result<()> {
    owner::create_dirs(dir, 0o777, &owner::inherit).with_context(|| format!("cannot create {}", dir.display()))
}

fn write_if_missing(to: &Path, stamp: Stamp, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
    if to.symlink_metadata().is_ok() {
        return Ok(());
    }
    let dir = to.parent().unwrap_or(to);
    create_dirs(dir)?;
    let mut new = NamedTempFile::with_suffix_in(".lock", dir)?;
    new.write_all(&read().with_context(|| format!("cannot write {}", to.display()))?)?;
    // Git tells by the time of its index which files it has to read again.
    new.as_file().set_modified(stamp.modified())?;
    finish(new, stamp.mode & 0o777, to)
}

fn finish(new: NamedTempFile, mode: u32, to: &Path) -> Result<()> {
    let _ = new.as_file().set_permissions(file::permissions(mode));
    owner::inherit(new.path())?;
    Ok(new.persist_noclobber(to).map(drop)?)
}
