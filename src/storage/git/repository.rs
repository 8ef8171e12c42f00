//! Finding a worktree's git directory and reading its refs.
//!
//! gix reads the files that point to other files. Its repository and ref store are not used, since they fail
//! on a bad configuration, a damaged line of `packed-refs` or a half-deleted `.git`, when snapshots matter most.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use bstr::{BStr, BString, ByteSlice};
use gix::config::{File as Config, Source};

use super::command::Git;
use crate::{
    model::{HashKind, Head, ObjectKind, Oid, RepoPath},
    platform::{
        base::{files, paths},
        sys::{bytes, names, stamp::Stamp},
    },
    storage::objects::Objects,
};

/// Git follows no longer chain of symbolic refs.
const MAX_SYMBOLIC_DEPTH: usize = 5;

/// The git repository of one worktree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// Holds this worktree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds the objects and refs that all worktrees share.
    pub common_dir: PathBuf,
}

/// One line of a ref's log.
pub struct Move {
    pub from: Option<Oid>,
    pub to: Oid,
    pub message: BString,
}

impl Move {
    /// The commit was made from the working tree, and not by a merge, a rebase or a jump.
    pub fn is_commit(&self) -> bool {
        self.message.starts_with(b"commit")
    }
}

impl Repository {
    /// The repository whose worktree has its top at `dir`.
    pub fn at(dir: &Path) -> Option<Self> {
        let dot_git = dir.join(".git");
        let git_dir = if fs::metadata(&dot_git).ok()?.is_dir() {
            dot_git
        } else {
            paths::normalized(&dir.join(gix::discover::parse::gitdir(&read_line(&dot_git)?).ok()?))
        };
        git_dir.join("HEAD").symlink_metadata().ok()?;
        let common_dir = match read_line(&git_dir.join("commondir")) {
            Some(common) => paths::canonical(&git_dir.join(bytes::as_path(&common))),
            None => git_dir.clone(),
        };
        Some(Self { git_dir, common_dir })
    }

    /// The repository in `common_dir`, as its main worktree sees it, if it is still there.
    pub fn in_git_dir(common_dir: &Path) -> Option<Self> {
        common_dir.join("HEAD").exists().then(|| Self::with_git_dir(common_dir.to_owned()))
    }

    /// As [`Self::in_git_dir`], whether or not it is there.
    pub fn with_git_dir(common_dir: PathBuf) -> Self {
        Self { git_dir: common_dir.clone(), common_dir }
    }

    /// Whether a git command wrote `content` to the file with this stamp, and not a person: git had the
    /// content before, and has written its index since.
    pub fn checked_out(&self, content: &[u8], file: Stamp) -> bool {
        let Ok(id) = Oid::of(self.hash_kind(), ObjectKind::Blob, content) else { return false };
        let is_not_older = |path: PathBuf| Stamp::at(&path).is_some_and(|stamp| stamp.mtime >= file.mtime);
        let objects = self.objects();
        let was_added_since = objects.written_at(id).is_some_and(|written| written >= file.mtime);
        let has_run = is_not_older(self.git_dir.join("index")) || self.git_dir.join("index.lock").exists();
        has_run && !was_added_since && objects.contains(id)
    }

    pub fn objects(&self) -> Objects {
        Objects::at(self.common_dir.join("objects"), self.hash_kind())
    }

    /// The present tip of the branch that was checked out `before`, if another is `now`.
    pub fn tip_if_left(&self, before: &Head, now: &Head) -> Option<Oid> {
        let left = before.branch.as_ref().filter(|branch| now.branch.as_ref() != Some(branch))?;
        self.resolve([b"refs/heads/", left.as_slice()].concat().as_bstr())
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// The path that stands for the whole repository: its main worktree, else its git directory.
    pub fn anchor(&self) -> &Path {
        match self.common_dir.parent() {
            Some(main_worktree) if self.common_dir.ends_with(".git") => main_worktree,
            _ => &self.common_dir,
        }
    }

    /// The tops of all worktrees that exist.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let linked = files::children(&self.common_dir.join("worktrees")).into_iter().filter_map(|admin| {
            // `git worktree add` holds a lock until the checkout, which ends by writing the index, is complete.
            if admin.join("locked").exists() && !admin.join("index").exists() {
                return None;
            }
            names::canonicalize(admin.join(bytes::as_path(&read_line(&admin.join("gitdir"))?)).parent()?).ok()
        });
        std::iter::once(self.anchor().to_owned()).chain(linked).filter(|top| Self::at(top).is_some()).collect()
    }

    pub fn uses_reftable(&self) -> bool {
        self.common_dir.join("reftable").is_dir()
    }

    pub fn hash_kind(&self) -> HashKind {
        let config = Config::from_path_no_includes(self.common_dir.join("config"), Source::Local);
        match config.ok().and_then(|config| config.string("extensions.objectFormat")) {
            Some(format) if format.eq_ignore_ascii_case(b"sha256") => HashKind::Sha256,
            _ => HashKind::Sha1,
        }
    }

    pub fn head(&self) -> Head {
        let line = read_line(&self.git_dir.join("HEAD")).unwrap_or_default();
        let Some(name) = line.strip_prefix(b"ref: ") else {
            return Head { branch: None, commit: Oid::from_hex(&line) };
        };
        // A reftable repository's `HEAD` file is a decoy, and only git reads the real one.
        if name == b"refs/heads/.invalid" {
            return Head {
                branch: self.ask_git(&["symbolic-ref", "--short", "HEAD"]),
                commit: self.resolve("HEAD".into()),
            };
        }
        let (name, commit) = self.follow_symbolic(name.into());
        Head { branch: name.strip_prefix(b"refs/heads/").map(BString::from), commit }
    }

    /// The ref that `name` stands for, which is itself unless it is symbolic, and its commit.
    fn follow_symbolic(&self, mut name: BString) -> (BString, Option<Oid>) {
        for _ in 1..MAX_SYMBOLIC_DEPTH {
            let Some(line) = self.loose_ref(name.as_ref()) else { break };
            match line.strip_prefix(b"ref: ") {
                Some(target) => name = target.into(),
                None => return (name, Oid::from_hex(&line)),
            }
        }
        let commit = self.resolve(name.as_ref());
        (name, commit)
    }

    fn loose_ref(&self, name: &BStr) -> Option<BString> {
        read_line(&self.common_dir.join(bytes::as_path(name))).filter(|_| name != "HEAD")
    }

    /// The commit that the ref with this full name points at.
    pub fn resolve(&self, name: &BStr) -> Option<Oid> {
        if let Some(line) = self.loose_ref(name) {
            return Oid::from_hex(&line);
        }
        if self.uses_reftable() {
            return Oid::from_hex(&self.ask_git(&["rev-parse", "--verify", "--quiet", name.to_str().ok()?])?);
        }
        let packed = fs::read(self.common_dir.join("packed-refs")).ok()?;
        read_packed_refs(&packed, name).find(|(found, _)| *found == name).map(|(_, id)| id)
    }

    /// The refs beneath `prefix`, which ends in a slash.
    pub fn refs(&self, prefix: &str) -> Vec<(BString, Oid)> {
        if self.uses_reftable() {
            let listed =
                self.ask_git(&["for-each-ref", "--format=%(objectname) %(refname)", prefix]).unwrap_or_default();
            return read_packed_refs(&listed, prefix).map(|(name, id)| (name.into(), id)).collect();
        }
        let mut refs: BTreeMap<_, _> = files::descendants(&self.common_dir.join(prefix))
            .filter_map(|entry| {
                let name = bytes::of_path(entry.path().strip_prefix(&self.common_dir).ok()?).to_owned();
                Some((name, Oid::from_hex(&read_line(entry.path())?)?))
            })
            .collect();
        let packed = fs::read(self.common_dir.join("packed-refs")).unwrap_or_default();
        for (name, id) in read_packed_refs(&packed, prefix) {
            refs.entry(name.into()).or_insert(id);
        }
        refs.into_iter().collect()
    }

    /// The repository that git keeps for the submodule at `top`, also while that is not checked out.
    pub fn submodule(&self, top: &RepoPath) -> Option<Self> {
        Self::in_git_dir(&top.on_disk(&self.git_dir.join("modules")).ok()?)
    }

    /// The commit of every stash entry, oldest first.
    pub fn stashes(&self) -> Vec<Oid> {
        self.moves_of("refs/stash".into()).into_iter().map(|it| it.to).collect()
    }

    /// The log of the ref with this full name, oldest first.
    pub fn moves_of(&self, name: &BStr) -> Vec<Move> {
        if self.uses_reftable() {
            let ask =
                |name| self.ask_git(&["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", name, "--"]);
            let (listed, mut from) = (name.to_str().ok().and_then(ask).unwrap_or_default(), None);
            let parse = |line: &[u8]| {
                let (id, message) = line.split_once_str(" ").unwrap_or((line, b""));
                let to = Oid::from_hex(id)?;
                Some(Move { from: from.replace(to), to, message: message.into() })
            };
            return listed.lines().rev().filter_map(parse).collect();
        }
        let dir = if name == "HEAD" { &self.git_dir } else { &self.common_dir };
        let parse = |line: &[u8]| {
            let mut ids = line.split_str(" ").map(Oid::from_hex);
            let message = line.split_once_str("\t").unwrap_or_default().1.into();
            Some(Move { from: ids.next()?, to: ids.next()??, message })
        };
        fs::read(dir.join("logs").join(bytes::as_path(name))).unwrap_or_default().lines().filter_map(parse).collect()
    }

    fn ask_git(&self, args: &[&str]) -> Option<BString> {
        Some(Git::local(&self.git_dir).args(args).run().ok()?.trim_end().into())
    }
}

/// The refs beneath `prefix` in a `packed-refs` file. A damaged line costs only its own ref.
pub fn read_packed_refs<'a>(
    packed: &'a [u8],
    prefix: &'a (impl AsRef<[u8]> + ?Sized),
) -> impl Iterator<Item = (&'a BStr, Oid)> {
    packed_lines(packed)
        .filter(|(name, _)| name.starts_with(prefix.as_ref()))
        .filter_map(|(name, id)| Some((name.as_bstr(), Oid::from_hex(id)?)))
}

/// The name and the id, in hex, on each line of a `packed-refs` file.
pub fn packed_lines(packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', packed).chain([packed.len()]).filter_map(move |end| {
        let line = &packed[std::mem::replace(&mut start, end + 1)..end];
        let digits = [HashKind::Sha1, HashKind::Sha256].map(|kind| kind.len_in_hex());
        let space = digits.into_iter().find(|digits| line.get(*digits) == Some(&b' '))?;
        let name = &line[space + 1..];
        Some((name.strip_suffix(b"\r").unwrap_or(name), &line[..space]))
    })
}

fn read_line(path: &Path) -> Option<BString> {
    Some(files::read_limited(path, 8192).ok()?.lines().next()?.into())
}
