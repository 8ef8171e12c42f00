//! Mending a repository, or making it again, from its recorded files and its mirror.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use tempfile::NamedTempFile;

use super::trash::Trash;
use crate::{
    engine::history::Contents,
    model::{
        GitState, HashKind, Head, LFS_OBJECTS, Location, NoCopyReason, Oid, RepoPath, RepoPathBuf, StoredCopy,
        in_git_dir,
    },
    platform::{
        base::{files, paths, scratch, text},
        sys::{bytes, file, owner, stamp::Stamp, sync},
    },
    scan::rescue::{Condition, Damage, repository_of},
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
    /// Returns what it lacks now that it is back, if anything.
    pub fn run(&self, trash: &mut Trash) -> Result<Option<String>> {
        let place = &self.state.place;
        let is_removed_worktree = place.is_linked_worktree() && !place.dot_git().on_disk(self.root)?.exists();
        self.write_pointer(trash)?;
        // One ruin can hide another.
        let (mut mended, mut is_rebuilt, mut is_whole) = (BTreeSet::new(), false, true);
        let mut left_out = None;
        loop {
            match self.contents.condition_of(self.state, self.root) {
                Condition::Whole => break,
                Condition::Gone if !is_rebuilt => {
                    self.rebuild(trash)?;
                    is_rebuilt = true;
                }
                Condition::Damaged(damage) | Condition::Replaced { other: damage, .. }
                    if !damage.ruins.is_subset(&mended) =>
                {
                    self.mend(damage, &mut mended, trash)?
                }
                Condition::Replaced { other, lack } if other.ruins.is_empty() => {
                    left_out = lack;
                    break;
                }
                Condition::Gone | Condition::Damaged(_) | Condition::Replaced { .. } => {
                    is_whole = false;
                    break;
                }
            }
        }
        let (git_dir, common_dir) = (place.git_dir.on_disk(self.root)?, place.common_dir.on_disk(self.root)?);
        let was_wanted = |path: &RepoPath| is_rebuilt || mended.iter().any(|ruin| path.is_within(ruin));
        let expired = self.expired_among(|path| was_wanted(path) && !path.as_listed_in(&common_dir).exists());
        ensure!(is_whole || expired.is_some(), "what is kept of it is back, but git finds it incomplete");
        if is_removed_worktree {
            Self::leave_branch_in_use(git_dir.clone(), &common_dir, |_| self.state.head)?;
        }
        for folder in mended.iter().filter(|path| path.parent() == RepoPath::new("worktrees")) {
            let tip_of = |branch: &[u8]| self.state.refs.get([b"refs/heads/", branch].concat().as_bstr()).copied();
            Self::leave_branch_in_use(folder.on_disk(&common_dir)?, &common_dir, |head| tip_of(head.branch.as_ref()?))?;
        }
        if is_rebuilt && self.state.head.is_some() && !git_dir.join("index").exists() {
            Git::local(&git_dir).args(["read-tree", "HEAD"]).run()?;
        }
        if let Some(lack) = left_out {
            return Ok(Some(why_not_whole(&lack)));
        }
        let gap = || Some(format!("a file of which there is no copy: {}", self.state.gap?.explanation()));
        Ok(expired.or_else(gap).map(|files| format!("it lacks {files}")))
    }

    fn copies_among(&self, is_meant: impl Fn(&RepoPath) -> bool) -> impl Iterator<Item = (&RepoPathBuf, StoredCopy)> {
        let entries = self.state.entries.iter().filter(move |(path, _)| is_meant(path));
        entries.filter_map(|(path, (_, copy))| Some((path, (*copy)?)))
    }

    /// Names the files that can never come back.
    fn expired_among(&self, is_meant: impl Fn(&RepoPath) -> bool) -> Option<String> {
        let expired = self.copies_among(is_meant).filter(|(_, copy)| !self.contents.has_git_file(*copy));
        let names = Vec::from_iter(expired.map(|(path, _)| text::printable(path.as_bytes())));
        Some(format!("{} ({})", text::first_and_more(names.iter())?, NoCopyReason::Expired.explanation()))
    }

    /// Comes before anything is touched, so that a key which is put back still gives all of it.
    fn check_copies(&self, is_wanted: impl Fn(&RepoPath) -> bool) -> Result<()> {
        for (path, copy) in self.copies_among(is_wanted).filter(|(_, copy)| self.contents.has_git_file(*copy)) {
            let name = || format!("its {} cannot be read", text::printable(path.as_bytes()));
            self.contents.git_file(copy).with_context(name)?;
        }
        Ok(())
    }

    /// Replaces only what is ruined, so that whatever git has done since stays. Adds that to what has been `mended`.
    fn mend(&self, damage: Damage, mended: &mut BTreeSet<RepoPathBuf>, trash: &mut Trash) -> Result<()> {
        let (common_dir, mut ruins) = (&damage.repository.common_dir, &damage.ruins - mended);
        let on_disk = |path: &RepoPath| path.as_listed_in(common_dir);
        let is_as_left = |(path, left): &(&RepoPathBuf, &Stamp)| Stamp::at(&on_disk(path)) == Some(**left);
        ruins.extend(self.state.rewritten.iter().filter(is_as_left).map(|(path, _)| path.clone()));
        // These raise no alarm by themselves, since git works without them.
        let lesser = ["hooks", "info", "logs"].map(RepoPath::new);
        ruins
            .extend(lesser.into_iter().filter(|path| on_disk(path).symlink_metadata().is_err()).map(ToOwned::to_owned));
        self.check_copies(|path| ruins.iter().any(|ruin| path.is_within(ruin)))?;
        for path in ruins.iter().filter(|path| ***path != *RepoPath::new("objects") && on_disk(path).exists()) {
            trash.take_from(&Location::of(self.root, &on_disk(path)))?;
        }
        if ruins.contains(RepoPath::new("refs/heads")) {
            ruins.insert(RepoPath::new("refs").to_owned());
        }
        let are_all_ruined = ["refs", "packed-refs"].iter().any(|name| ruins.contains(RepoPath::new(name)));
        let mut logged = logged_tips(&damage.repository);
        logged.retain(|(name, _)| !on_disk(name).exists() && (are_all_ruined || ruins.contains(name)));
        self.fill(common_dir, |path| ruins.iter().any(|ruin| path.is_within(ruin)))?;
        // The call that ruined a ref may have moved it first.
        let objects = damage.repository.objects();
        for (name, tip) in logged
            .into_iter()
            .filter(|(name, tip)| damage.repository.resolve(name.as_bstr()) != Some(*tip) && objects.contains(*tip))
        {
            let to = on_disk(&name);
            scratch::discard(&to)?;
            point_at(&to, tip)?;
        }
        mended.append(&mut ruins);
        Ok(())
    }

    /// Whatever is in its place has nothing of its own, and goes to the trash.
    fn rebuild(&self, trash: &mut Trash) -> Result<()> {
        let (state, place) = (self.state, &self.state.place);
        let (common_dir, git_dir) = (place.common_dir.on_disk(self.root)?, place.git_dir.on_disk(self.root)?);
        self.check_copies(|_| true)?;
        let is_mirrored = |head: Oid| Objects::at(self.contents.mirror_of(place), head.hash_kind()).contains(head);
        let can_be_whole = place.is_linked_worktree() || state.borrows_objects() || state.head.is_none_or(is_mirrored);
        // Submodules and other worktrees have gone on since, and are mended by themselves.
        let is_own = |entry: &PathBuf| !["modules", "worktrees"].iter().any(|name| entry.ends_with(name));
        if can_be_whole {
            for entry in files::children(&git_dir).into_iter().filter(is_own) {
                trash.take_from(&Location::of(self.root, &entry))?;
            }
        }
        // The repository that a worktree was part of has gone on since.
        let has_main = place.is_linked_worktree() && repository_of(place, self.root).is_some();
        let part = if has_main { place.own_dir() } else { RepoPath::root() };
        self.fill(&common_dir, |path| path.is_within(part))
    }

    /// On a branch that has gone on without it or that another worktree has, its files would look like undoing that work.
    fn leave_branch_in_use(
        git_dir: PathBuf,
        common_dir: &Path,
        former_commit: impl Fn(&Head) -> Option<Oid>,
    ) -> Result<()> {
        let repository = Repository { git_dir, common_dir: common_dir.to_owned() };
        let now = repository.head();
        let Some(then) = former_commit(&now) else { return Ok(()) };
        let worktrees = repository.worktrees().into_iter().filter_map(|top| Repository::at(&top));
        let is_shared = now.branch.is_some() && worktrees.filter(|it| it.head().branch == now.branch).count() > 1;
        if !is_shared && now.commit.is_none_or(|now| now == then) {
            return Ok(());
        }
        let head = repository.git_dir.join("HEAD");
        scratch::discard(&head)?;
        point_at(&head, then)
    }

    /// Makes `.git` the file that it was, unless it leads to a repository with commits.
    fn write_pointer(&self, trash: &mut Trash) -> Result<()> {
        let (place, Some(pointer)) = (&self.state.place, &self.state.pointer) else { return Ok(()) };
        let (git_dir, dot_git) = (place.git_dir.on_disk(self.root)?, place.dot_git().on_disk(self.root)?);
        let is_ours = |owner: Vec<u8>| paths::canonical(&git_dir.join(bytes::as_path(owner.trim()))) == dot_git;
        let is_free = fs::read(git_dir.join("gitdir")).ok().is_none_or(is_ours);
        ensure!(is_free, "another worktree has taken its name; `git worktree add` makes a new one");
        let has_commits = || Repository::at(&place.top.on_disk(self.root).ok()?)?.head().commit;
        if dot_git.exists() && fs::read(&dot_git).ok().as_deref() != Some(pointer) && has_commits().is_none() {
            trash.take_from(&place.dot_git())?;
        }
        write_if_missing(&dot_git, Stamp { mode: 0o644, ..Stamp::default() }, pointer.to_vec())
    }

    /// Gives `common_dir` the objects that it lacks, and those of its other files that are wanted. What makes git see
    /// it comes last.
    fn fill(&self, common_dir: &Path, is_wanted: impl Fn(&RepoPath) -> bool) -> Result<()> {
        let state = self.state;
        ["objects/info", "objects/pack"].iter().try_for_each(|name| create_dirs(&common_dir.join(name)))?;
        // Earlier repositories in the same place may have had another kind of hash.
        let digits = state.tips().next().map(|tip| tip.hash_kind().len_in_hex() - 2);
        let is_foreign = |path: &RepoPath| {
            let is_loose = path.starts_with(b"objects/") && path.parent().name() != "pack";
            is_loose && digits.is_some_and(|digits| path.name().len() != digits)
        };
        link_from_mirror(&self.contents.mirror_of(&state.place), common_dir, |path| {
            state.had(path) && !is_foreign(path)
        })?;
        let mut entries = Vec::from_iter(state.entries.iter().filter(|(path, _)| is_wanted(path)));
        entries.sort_by_key(|(path, _)| path.name() == "HEAD" && !path.starts_with(b"logs/"));
        for (path, (stamp, copy)) in entries {
            let to = path.on_disk(common_dir)?;
            match copy {
                None => create_dirs(&to)?,
                // One that has expired is named, and must not cost the commits.
                Some(copy) if !self.contents.has_git_file(*copy) => {}
                Some(copy) => write_if_missing(&to, *stamp, self.contents.git_file(*copy)?)?,
            }
        }
        Ok(())
    }
}

/// For a repository that another has replaced, which cannot be given the `lack`.
pub fn why_not_whole(lack: &str) -> String {
    format!(
        "another repository is in its place, and cannot be given {lack}; to have it back whole, move that .git away and \
         `wipsnap undo` the step that lost it"
    )
}

/// Gives the git directory `common_dir` those files of `mirror` that it lacks, and for whose paths there `is_wanted`.
pub fn link_from_mirror(mirror: &Path, common_dir: &Path, is_wanted: impl Fn(&RepoPath) -> bool) -> Result<()> {
    for entry in files::descendants(mirror) {
        let Some(path) =
            RepoPath::within(mirror, entry.path()).as_deref().map(in_git_dir).filter(|path| is_wanted(path))
        else {
            continue;
        };
        let (to, dir) = (path.on_disk(common_dir)?, path.parent().on_disk(common_dir)?);
        // Unlike git, LFS would hand out a damaged file without a word.
        if to.exists() || (path.contains_str(LFS_OBJECTS) && !is_named_for_its_bytes(entry.path())) {
            continue;
        }
        create_dirs(&dir)?;
        if fs::hard_link(entry.path(), &to).is_err() && !to.exists() {
            let mut copy = NamedTempFile::with_prefix_in("tmp_obj_", dir)?;
            io::copy(&mut File::open(entry.path())?, copy.as_file_mut())?;
            finish(copy, 0o444, &to)?;
        }
    }
    Ok(())
}

fn is_named_for_its_bytes(file: &Path) -> bool {
    let hash = gix::hash::bytes_of_file(
        file,
        Stamp::at(file).map_or(0, |it| it.size),
        HashKind::Sha256,
        &mut gix::progress::Discard,
        &AtomicBool::new(false),
    );
    hash.is_ok_and(|hash| file.ends_with(hash.to_string()))
}

fn create_dirs(dir: &Path) -> Result<()> {
    owner::create_dirs(dir, 0o777, &owner::inherit).with_context(|| format!("cannot create {}", dir.display()))
}

/// Each ref that has a log, with where that says it was last.
fn logged_tips(repository: &Repository) -> Vec<(RepoPathBuf, Oid)> {
    let logs = repository.common_dir.join("logs");
    let tip_in = |log: walkdir::DirEntry| {
        let name = RepoPath::within(&logs, log.path())?;
        Some((name.to_owned(), repository.moves_of(name.as_bstr()).pop()?.to))
    };
    // A remote's `HEAD` is symbolic.
    files::descendants(&logs.join("refs")).filter_map(tip_in).filter(|(name, _)| name.name() != "HEAD").collect()
}

/// Writes a ref, unless it is there.
fn point_at(file: &Path, commit: Oid) -> Result<()> {
    write_if_missing(file, Stamp { mode: 0o644, ..Stamp::default() }, format!("{commit}\n").into())
}

fn write_if_missing(to: &Path, stamp: Stamp, content: Vec<u8>) -> Result<()> {
    if to.symlink_metadata().is_ok() {
        return Ok(());
    }
    let Some(new) = prepare(to, stamp, content)? else { return Ok(()) };
    // Git tells by the time of its index which files it has to read again.
    new.as_file().set_modified(stamp.modified())?;
    finish(new, stamp.mode & 0o777, to)
}

/// Replaces what is at `to` in one go, so that git never misses it.
pub fn write_git_file(to: &Path, mode: u32, content: Vec<u8>) -> Result<()> {
    let Some(new) = prepare(to, Stamp { mode, ..Stamp::default() }, content)? else { return Ok(()) };
    let _ = file::set_mode(new.as_file(), mode & 0o777);
    owner::inherit(new.path())?;
    sync::file(new.as_file())?;
    Ok(new.persist(to).map(drop)?)
}

/// A file beside `to` with `content`. `None` for a symlink, which is made at once.
fn prepare(to: &Path, stamp: Stamp, content: Vec<u8>) -> Result<Option<NamedTempFile>> {
    let dir = to.parent().unwrap_or(to);
    create_dirs(dir)?;
    if stamp.is_symlink() {
        file::symlink(bytes::as_path(&content), to).and_then(|()| owner::inherit(to))?;
        return Ok(None);
    }
    let mut new = NamedTempFile::with_suffix_in(".lock", dir)?;
    new.write_all(&content)?;
    Ok(Some(new))
}

fn finish(new: NamedTempFile, mode: u32, to: &Path) -> Result<()> {
    let _ = file::set_mode(new.as_file(), mode);
    owner::inherit(new.path())?;
    Ok(new.persist_noclobber(to).map(drop)?)
}
