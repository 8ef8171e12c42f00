//! The rule, applied to what a repository dropped: whether the changes in it are anywhere else.

use std::iter;

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    rule::{self, Content},
    surroundings::Surroundings,
};
use crate::{
    model::{Oid, RepoPath, RepoPathBuf},
    scan::rescue::{Dropped, GitPlace, Rescue},
    storage::git::{Committed, Repository},
};

/// Of a larger change, only so many files are looked at.
const MAX_FILES: usize = 500;
/// How many of git's versions of one file are searched for its lines.
const MAX_VERSIONS: usize = 32;

/// A file as the working tree has it, by its project path.
pub type Worktree<'a> = &'a dyn Fn(&RepoPath) -> Option<Vec<u8>>;

/// What has become of the work in something that was dropped.
pub enum Whereabouts {
    /// It is there again, just as it was.
    Back,
    Elsewhere,
    /// With the blobs that hold it, as far as those are known.
    Nowhere(Vec<Oid>),
}

/// One file's change.
struct Work {
    path: RepoPathBuf,
    base: Option<Oid>,
    blob: Oid,
}

impl Work {
    /// Whether most of it is neither in the blobs `holders` nor in its file, which has `in_file`.
    fn is_beyond(
        &self,
        holders: impl Iterator<Item = Oid>,
        in_file: Option<Vec<u8>>,
        read: impl Fn(Oid) -> Option<Vec<u8>>,
    ) -> bool {
        let Some(version) = read(self.blob).map(|it| Content::of(&it)) else { return true };
        let versions = holders.chain(self.base).filter_map(&read).chain(in_file);
        let others = Vec::from_iter(versions.map(|it| Content::of(&it)));
        let base = self.base.and_then(read).map(|it| Content::of(&it)).unwrap_or_default();
        rule::is_mostly_beyond(&version, &base, &others)
    }
}

struct Search<'a> {
    place: &'a GitPlace,
    git: Committed,
    rescue: &'a Rescue,
    worktree: Worktree<'a>,
}

pub fn whereabouts(place: &GitPlace, dropped: &Dropped, around: &Surroundings, worktree: Worktree) -> Whereabouts {
    let root = around.on_disk(RepoPath::root());
    let Some(repository) = place.repository(&root) else {
        return without_repository(place, dropped, &around.rescue, worktree);
    };
    let changes = |search: &Search| match dropped {
        Dropped::Repository(_) => Ok(Vec::new()),
        Dropped::Ref { tip, .. } => search.own_changes(*tip),
        Dropped::Stash(stash) => search.stashed_changes(stash.id),
        Dropped::Staged { path, blob, committed, .. } => {
            Ok(vec![Work { path: path.clone(), base: *committed, blob: *blob }])
        }
    };
    let is_back = match dropped {
        Dropped::Repository(_) => Repository::at(&place.top.on_disk(&root)).is_some(),
        Dropped::Ref { name, tip } => repository.resolve(name.as_ref()) == Some(*tip),
        Dropped::Stash(stash) => repository.stashes().contains(&stash.id),
        Dropped::Staged { .. } => false,
    };
    if is_back {
        return Whereabouts::Back;
    }
    let search = Search { place, git: Committed::open(repository), rescue: &around.rescue, worktree };
    let Ok(changes) = changes(&search) else { return Whereabouts::Nowhere(Vec::new()) };
    let mut commits = search.git.safe_commits().to_vec();
    commits.extend(search.git.repository.head().commit.into_iter().flat_map(|head| search.git.ancestors(head)));
    let gone = changes.iter().take(MAX_FILES).filter(|work| search.is_gone(work, &commits));
    Some(Vec::from_iter(gone.map(|work| work.blob)))
        .filter(|it| !it.is_empty())
        .map_or(Whereabouts::Elsewhere, Whereabouts::Nowhere)
}

/// Refs and stashes went with the repository, but what was once staged may be in its file.
fn without_repository(place: &GitPlace, dropped: &Dropped, rescue: &Rescue, worktree: Worktree) -> Whereabouts {
    let Dropped::Staged { path, blob, committed, .. } = dropped else { return Whereabouts::Nowhere(Vec::new()) };
    let work = Work { path: path.clone(), base: *committed, blob: *blob };
    if work.is_beyond(iter::empty(), worktree(&dropped.path(place)), |blob| rescue.blob(place, None, blob)) {
        Whereabouts::Nowhere(vec![work.blob])
    } else {
        Whereabouts::Elsewhere
    }
}

impl Search<'_> {
    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.rescue.git_in(&self.git.repository.git_dir).args(arguments).run()
    }

    /// What the commits changed that only `tip` leads to.
    fn own_changes(&self, tip: Oid) -> Result<Vec<Work>> {
        let (tip, head) = (tip.to_string(), self.git.repository.head().commit.map(|it| it.to_string()));
        let others = ["--not", "--branches", "--tags", "--remotes"].into_iter().chain(head.as_deref());
        let listed = self.run(&Vec::from_iter(["rev-list", "--boundary", &tip].into_iter().chain(others)))?;
        let fork = listed.lines().find_map(|line| line.strip_prefix(b"-")?.to_str().ok());
        if listed.is_empty() { Ok(Vec::new()) } else { self.changes(fork, &tip) }
    }

    /// A stash's parents are its base, what was staged, and what was untracked if that was stashed too.
    fn stashed_changes(&self, stash: Oid) -> Result<Vec<Work>> {
        let mut changes = self.changes(Some(&format!("{stash}^")), &stash.to_string())?;
        changes.extend(self.changes(None, &format!("{stash}^3")).unwrap_or_default());
        Ok(changes)
    }

    fn changes(&self, from: Option<&str>, to: &str) -> Result<Vec<Work>> {
        let nothing = Oid::empty_tree(self.git.repository.hash_kind()).to_string();
        let filter = ["-r", "-z", "--no-renames", "--ignore-submodules", "--diff-filter=AMT"];
        let listed = self.run(&[&["diff-tree"], filter.as_slice(), &[from.unwrap_or(&nothing), to]].concat())?;
        let parse = |entry: &[&[u8]]| {
            let mut blobs = entry[0].fields().skip(2).map(Oid::from_hex);
            let base = blobs.next()?.filter(|base| !base.0.is_null());
            Some(Work { path: RepoPath::new(entry[1]).to_owned(), base, blob: blobs.next()?? })
        };
        Ok(listed.split_str("\0").collect::<Vec<_>>().chunks_exact(2).filter_map(parse).collect())
    }

    /// Whether most of `work` is in none of `commits`, not staged, and not in the working tree.
    fn is_gone(&self, work: &Work, commits: &[Oid]) -> bool {
        let mut holders = self.git.blobs_at(commits, &work.path);
        holders.extend(self.git.staged(&work.path));
        if holders.contains(&work.blob) {
            return false;
        }
        let read = |blob| self.rescue.blob(self.place, Some(&self.git.repository), blob);
        work.is_beyond(holders.into_iter().take(MAX_VERSIONS), (self.worktree)(&self.place.top.join(&work.path)), read)
    }
}
