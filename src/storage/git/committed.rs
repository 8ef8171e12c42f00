//! Asking the user's repository which versions of a file it has.

use std::{
    borrow::Cow,
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::{
    config::{GitSettings, Spelling},
    repository::{Move, Repository},
    tracked::read_index,
};
use crate::{
    model::{Digest, FileKind, HashKind, ObjectKind, Oid, RepoPath},
    platform::{base::files::Sources, sys::stamp::Stamp},
    storage::objects::Objects,
};

/// How far back from a commit its ancestors are looked at.
const MAX_ANCESTORS: usize = 64;
/// How many of `HEAD`'s last moves are looked at.
const MAX_MOVES: usize = 64;

pub struct Committed {
    pub repository: Repository,
    objects: Objects,
    safe_commits: OnceCell<Vec<Oid>>,
    refs: OnceCell<BTreeMap<BString, Oid>>,
    named: OnceCell<HashSet<Oid>>,
    moves: OnceCell<Vec<Move>>,
    index: OnceCell<Option<gix::index::File>>,
    spelling: OnceCell<Spelling>,
}

/// The ids that git may have given to one content: as it is, and after its usual filters.
pub struct BlobIds(Vec<Oid>);

impl BlobIds {
    pub fn contains(&self, id: Oid) -> bool {
        self.0.contains(&id)
    }
}

impl Committed {
    pub fn open(repository: Repository) -> Self {
        let objects = repository.objects();
        Self {
            repository,
            objects,
            safe_commits: OnceCell::new(),
            refs: OnceCell::new(),
            named: OnceCell::new(),
            moves: OnceCell::new(),
            index: OnceCell::new(),
            spelling: OnceCell::new(),
        }
    }

    fn spelled<'a>(&self, path: &'a RepoPath) -> Cow<'a, RepoPath> {
        let read = || GitSettings::read(self.repository.anchor(), Some(&self.repository), &mut Sources::default());
        if path.is_ascii() { Cow::Borrowed(path) } else { self.spelling.get_or_init(|| read().spelling).of(path) }
    }

    pub fn ids_of(&self, content: &[u8]) -> Result<BlobIds> {
        let id = |content: &[u8]| Oid::of(self.objects.hash, ObjectKind::Blob, content);
        let mut ids = vec![id(content)?];
        if content.contains_str("\r\n") {
            ids.push(id(&content.replace("\r\n", "\n"))?);
        }
        if self.repository.common_dir.join("lfs").is_dir() {
            ids.push(id(lfs_pointer(content)?.as_bytes())?);
        }
        Ok(BlobIds(ids))
    }

    /// The one of `ids` that git has stored, whether or not anything refers to it.
    pub fn stored(&self, ids: &BlobIds) -> Option<Oid> {
        ids.0.iter().copied().find(|id| self.objects.contains(*id))
    }

    /// Whether git has written the object, or found it needed again, after `time` on the clock of file times.
    pub fn is_newer_than(&self, id: Oid, time: i64) -> bool {
        self.objects.written_at(id).is_some_and(|written| written > time)
    }

    /// The blob at `path` in `commit`, if that can still be read.
    pub fn blob_at(&self, commit: Oid, path: &RepoPath) -> Option<Oid> {
        let (mode, id) = self.objects.entry(self.objects.commit(commit).ok()?.tree, &self.spelled(path)).ok()??;
        FileKind::of_tree_mode(mode).map(|_| id)
    }

    /// Whether `commit` has a file or a folder at `path`.
    pub fn has_entry(&self, commit: Oid, path: &RepoPath) -> bool {
        self.objects
            .commit(commit)
            .and_then(|it| self.objects.entry(it.tree, &self.spelled(path)))
            .is_ok_and(|entry| entry.is_some())
    }

    /// The blob that is staged at `path`.
    pub fn staged(&self, path: &RepoPath) -> Option<Oid> {
        let index = self.index.get_or_init(|| read_index(&self.repository)).as_ref()?;
        Some(Oid(index.entry_by_path(&self.spelled(path))?.id))
    }

    /// The blob that is staged at `path`, if git takes the file with this stamp to be unchanged from it.
    pub fn staged_as(&self, path: &RepoPath, file: Stamp) -> Option<Oid> {
        let entry =
            self.index.get_or_init(|| read_index(&self.repository)).as_ref()?.entry_by_path(&self.spelled(path))?;
        let times = [entry.stat.mtime, entry.stat.ctime]
            .map(|time| i64::from(time.secs) * 1_000_000_000 + i64::from(time.nsecs));
        // The index has only the low half of a size.
        (times == [file.mtime, file.ctime] && entry.stat.size == file.size as u32).then_some(Oid(entry.id))
    }

    /// As [`Self::staged_as`], unless git may have missed a change or was told not to look.
    pub(super) fn untouched(&self, path: &RepoPath, file: Stamp) -> Option<Oid> {
        use gix::index::entry::Flags;
        let blob = self.staged_as(path, file)?;
        let index = self.index.get()?.as_ref()?;
        let entry = index.entry_by_path(&self.spelled(path))?;
        let unchecked = Flags::ASSUME_VALID | Flags::SKIP_WORKTREE | Flags::INTENT_TO_ADD | Flags::STAGE_MASK;
        let written = index.timestamp().unix_seconds() * 1_000_000_000 + i64::from(index.timestamp().nanoseconds());
        let is_same_file = entry.stat.ino == u128::from(file.inode) as u32;
        (is_same_file && !entry.flags.intersects(unchecked) && !file.is_racy(written)).then_some(blob)
    }

    pub fn size(&self, blob: Oid) -> Option<u64> {
        self.objects.size(blob)
    }

    pub fn contains(&self, id: Oid) -> bool {
        self.objects.contains(id)
    }

    /// Whether one of `commits` has the content at `path`.
    pub fn holds(&self, commits: &[Oid], path: &RepoPath, ids: &BlobIds) -> bool {
        // Git has never seen most uncommitted content, which saves looking through its trees.
        self.stored(ids).is_some() && self.blobs_at(commits, path).iter().any(|id| ids.contains(*id))
    }

    /// The distinct blobs that `commits` have at `path`.
    pub fn blobs_at(&self, commits: &[Oid], path: &RepoPath) -> BTreeSet<Oid> {
        commits.iter().filter_map(|commit| self.blob_at(*commit, path)).collect()
    }

    /// `None` if it is missing, as in a partial clone, or is far larger than anything that a snapshot holds.
    pub fn content(&self, blob: Oid) -> Option<Vec<u8>> {
        self.objects.size(blob).filter(|size| *size < 64 << 20).and_then(|_| self.objects.blob(blob).ok())
    }

    /// The commits that keep content safe right now: `HEAD`, the stashes, and the tips of branches and remotes.
    pub fn safe_commits(&self) -> &[Oid] {
        self.safe_commits.get_or_init(|| {
            let mut commits = BTreeSet::from_iter(self.repository.head().commit);
            for stash in self.repository.stashes() {
                commits.insert(stash);
                // Its later parents hold what was staged and what was untracked.
                commits.extend(self.objects.commit(stash).into_iter().flat_map(|it| it.parents.into_iter().skip(1)));
            }
            for prefix in ["refs/heads/", "refs/remotes/"] {
                commits.extend(self.repository.refs(prefix).into_iter().map(|(_, tip)| tip));
            }
            Vec::from_iter(commits)
        })
    }

    /// `tip` and its nearest first parents.
    pub fn ancestors(&self, tip: Oid) -> impl Iterator<Item = Oid> {
        let parent = |commit: &Oid| self.objects.commit(*commit).ok()?.parents.first().copied();
        std::iter::successors(Some(tip), parent).take(MAX_ANCESTORS)
    }

    /// All refs, as they were when this was first asked.
    pub fn refs(&self) -> &BTreeMap<BString, Oid> {
        self.refs.get_or_init(|| self.repository.refs("refs/").into_iter().collect())
    }

    /// Whether `commit` is the tip of some ref, or is among the nearest ancestors of `HEAD`.
    pub fn has_named(&self, commit: Oid) -> bool {
        let on_head = || self.repository.head().commit.into_iter().flat_map(|head| self.ancestors(head));
        self.named.get_or_init(|| self.refs().values().copied().chain(on_head()).collect()).contains(&commit)
    }

    /// `name`, or one like it if another ref is in the way of that. `None` if `tip` has such a name already.
    pub fn free_name(&self, name: &BString, tip: Oid) -> Option<BString> {
        let taken = self.refs();
        // No ref can be named as if another were its folder.
        let name = match RepoPath::new(name).parents().find(|folder| taken.contains_key(folder.as_bstr())) {
            Some(folder) => [folder.as_bytes(), &name[folder.len()..].replace("/", "-")].concat().into(),
            None => name.clone(),
        };
        let is_a_folder = |name: &BString| {
            let folder = BString::from([name, b"/".as_slice()].concat());
            taken.range(folder.clone()..).next().is_some_and(|(other, _)| other.starts_with(&folder))
        };
        let suffixes = [String::new(), "-recovered".to_owned()]
            .into_iter()
            .chain((2..).map(|number| format!("-recovered-{number}")));
        let mut names = suffixes.map(|suffix| BString::from([&name, suffix.as_bytes()].concat()));
        // A symbolic ref is a file too, and is not listed.
        let is_unused = |name: &BString| !RepoPath::new(name).as_listed_in(&self.repository.common_dir).is_file();
        names
            .find(|name| taken.get(name).map_or_else(|| is_unused(name), |it| *it == tip) && !is_a_folder(name))
            .filter(|name| !taken.contains_key(name))
    }

    /// `tip`, and the commits that lead to it from `start` if a few do.
    pub fn since(&self, start: Option<Oid>, tip: Oid) -> Vec<Oid> {
        let mut line = Vec::new();
        for commit in self.ancestors(tip) {
            line.push(commit);
            if Some(commit) == start {
                return line;
            }
        }
        vec![tip]
    }

    /// Those of `HEAD`, newest first.
    pub fn recent_moves(&self) -> &[Move] {
        self.moves.get_or_init(|| self.repository.moves_of("HEAD".into()).into_iter().rev().take(MAX_MOVES).collect())
    }

    /// The hash and the size of the file that `blob` stands for, if it is an LFS pointer.
    pub fn lfs_target(&self, blob: Oid) -> Option<(Digest, u64)> {
        let pointer = self.content(blob)?;
        let field = |name: &str| pointer.lines().find_map(|line| line.strip_prefix(name.as_bytes())?.to_str().ok());
        Some((field("oid sha256:")?.parse().ok()?, field("size ")?.parse().ok()?))
    }
}

/// What git stores for `content` if LFS has it.
fn lfs_pointer(content: &[u8]) -> Result<String> {
    let mut hasher = gix::hash::hasher(HashKind::Sha256);
    hasher.update(content);
    let (hash, size) = (hasher.try_finalize()?, content.len());
    Ok(format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize {size}\n"))
}
