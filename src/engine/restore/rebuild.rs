//! Making a whole repository again from its recorded files and its mirror.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use bstr::{BString, ByteSlice};
use tempfile::NamedTempFile;

use super::trash::Trash;
use crate::{
    engine::history::Contents,
    model::{GitState, Location, Oid, RepoPath, in_git_dir, in_mirror},
    platform::{
        base::{files, paths},
        sys::{bytes, file, owner, stamp::Stamp},
    },
    scan::rescue::{Inspection, has_damaged_files, repository_of},
    storage::{
        git::{Git, Repository},
        objects::Objects,
    },
};

pub struct Rebuilder<'a> {
    pub contents: &'a Contents,
    pub root: &'a Path,
    pub state: &'a GitState,
}

impl Rebuilder<'_> {
    /// Moves a ruined repository in its place to the trash. Returns the refs that have changed in that one since.
    pub fn clear_the_way(&self, trash: &mut Trash) -> Result<Vec<(BString, Oid)>> {
        let (recorded, place) = (self.state, &self.state.place);
        let found =
            Repository { git_dir: place.git_dir.on_disk(self.root)?, common_dir: place.common_dir.on_disk(self.root)? };
        let (dot_git, mirror) = (place.dot_git().on_disk(self.root)?, self.contents.mirror_of(place));
        let is_taken = fs::read(found.git_dir.join("gitdir"))
            .is_ok_and(|owner| paths::canonical(&found.git_dir.join(bytes::as_path(owner.trim()))) != dot_git);
        ensure!(!is_taken, "another worktree has taken its name; `git worktree add` makes a new one");

        let mut in_the_way = Vec::new();
        if dot_git.exists() && fs::read(&dot_git).ok().as_deref() != recorded.pointer.as_ref().map(|it| it.as_slice()) {
            in_the_way.push(dot_git);
        }
        let mut later = Vec::new();
        if found.git_dir.is_dir() && (Inspection { recorded, found: &found, mirror: &mirror }).finds_it_ruined() {
            // Submodules and other worktrees have gone on since, and are mended by themselves.
            let is_own = |entry: &_| !["modules", "worktrees"].iter().any(|name| Path::ends_with(entry, name));
            in_the_way.extend(files::children(&found.git_dir).into_iter().filter(|entry| is_own(entry)));
            let is_damaged = |dir: &Path| {
                let is_recorded =
                    RepoPath::within(&found.common_dir, dir).is_some_and(|it| recorded.entries.contains_key(it));
                is_recorded && has_damaged_files(&Repository { git_dir: dir.to_owned(), ..found.clone() })
            };
            in_the_way
                .extend(files::children(&found.git_dir.join("worktrees")).into_iter().filter(|dir| is_damaged(dir)));
            later.extend(found.refs("refs/heads/").into_iter().chain(found.refs("refs/tags/")));
            later.retain(|(name, tip)| recorded.refs.get(name) != Some(tip) && !found.is_linked_worktree());
        }

        let is_mirrored = |head: Oid| Objects::at(mirror.clone(), head.hash_kind()).contains(head);
        let can_be_whole =
            found.is_linked_worktree() || recorded.borrows_objects() || recorded.head.is_none_or(is_mirrored);
        for entry in in_the_way.iter().filter(|_| can_be_whole) {
            trash.take_from(&Location::of(self.root, entry))?;
        }
        Ok(later)
    }

    /// Writes what is missing of it. What makes git see it comes last.
    pub fn rebuild(&self) -> Result<()> {
        let (state, place) = (self.state, &self.state.place);
        let (common_dir, git_dir) = (place.common_dir.on_disk(self.root)?, place.git_dir.on_disk(self.root)?);
        // The repository that a worktree was part of has gone on since.
        let part = if repository_of(place, self.root).is_some() { place.own_dir() } else { RepoPath::root() };

        ["objects/info", "objects/pack"].iter().try_for_each(|name| create_dirs(&common_dir.join(name)))?;
        // The mirror may still have the objects of a submodule from when that was not checked out.
        let is_wanted = |path: &RepoPath| {
            !path.starts_with(b"modules/") || state.mirrored.contains_key(in_mirror(path.parent()).as_bstr())
        };
        link_from_mirror(&self.contents.mirror_of(place), &common_dir, is_wanted)?;
        let mut entries = Vec::from_iter(state.entries.iter().filter(|(path, _)| path.is_within(part)));
        entries.sort_by_key(|(path, _)| path.name() == "HEAD" && !path.starts_with(b"logs/"));
        for (path, (stamp, copy)) in entries {
            let to = path.on_disk(&common_dir)?;
            match copy {
                None => create_dirs(&to)?,
                Some(copy) => write_if_missing(&to, *stamp, || self.contents.git_file(*copy))?,
            }
        }
        if let Some(pointer) = &state.pointer {
            let stamp = Stamp { mode: 0o644, ..Stamp::default() };
            write_if_missing(&place.dot_git().on_disk(self.root)?, stamp, || Ok(pointer.to_vec()))?;
        }

        let git = || Git::local(&git_dir);
        if state.head.is_some() && !git_dir.join("index").exists() {
            git().args(["read-tree", "HEAD"]).run()?;
        }
        git()
            .args(["rev-list", "--no-walk", "--quiet", "--all"])
            .run()
            .context("it is back, but git finds it incomplete")?;
        state.gap.map_or(Ok(()), |gap| {
            Err(anyhow!("it is back, but lacks a file of which there is no copy: {}", gap.explanation()))
        })
    }
}

/// Gives the git directory `common_dir` those files of `mirror` that it lacks, and for whose paths there `is_wanted`.
pub fn link_from_mirror(mirror: &Path, common_dir: &Path, is_wanted: impl Fn(&RepoPath) -> bool) -> Result<()> {
    for entry in files::descendants(mirror) {
        let Some(path) = RepoPath::within(mirror, entry.path()).map(in_git_dir).filter(|path| is_wanted(path)) else {
            continue;
        };
        let (to, dir) = (path.on_disk(common_dir)?, path.parent().on_disk(common_dir)?);
        create_dirs(&dir)?;
        if fs::hard_link(entry.path(), &to).is_err() && !to.exists() {
            let mut copy = NamedTempFile::with_prefix_in("tmp_obj_", dir)?;
            io::copy(&mut File::open(entry.path())?, copy.as_file_mut())?;
            finish(copy, 0o444, &to)?;
        }
    }
    Ok(())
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
    let content = read().with_context(|| format!("cannot write {}", to.display()))?;
    if stamp.is_symlink() {
        return Ok(file::symlink(bytes::as_path(&content), to).and_then(|()| owner::inherit(to))?);
    }
    let mut new = NamedTempFile::with_suffix_in(".lock", dir)?;
    new.write_all(&content)?;
    // Git tells by the time of its index which files it has to read again.
    new.as_file().set_modified(stamp.modified())?;
    finish(new, stamp.mode & 0o777, to)
}

fn finish(new: NamedTempFile, mode: u32, to: &Path) -> Result<()> {
    let _ = new.as_file().set_permissions(file::permissions(mode));
    owner::inherit(new.path())?;
    Ok(new.persist_noclobber(to).map(drop)?)
}
