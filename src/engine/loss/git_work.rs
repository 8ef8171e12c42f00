//! The rule, applied to what a repository dropped: whether the changes in it are anywhere else.

use std::iter;

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    context::LossContext,
    rule::{self, Lines},
};
use crate::{
    engine::history::Contents,
    model::{GitItem, GitPart, GitPlace, Location, Oid, RepoPath, RepoPathBuf, SettingsMerge},
    storage::git::{Committed, Repository},
};

/// Of a larger change, only so many files are looked at.
const MAX_FILES: usize = 500;
/// How many of git's versions of one file are searched for its lines.
const MAX_VERSIONS: usize = 32;

/// A file as the working tree has it, by where it is.
pub type Worktree<'a> = &'a dyn Fn(&Location) -> Option<Vec<u8>>;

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
        let Some(version) = read(self.blob).map(|it| Lines::of(&it)) else { return true };
        let versions = holders.chain(self.base).filter_map(&read).chain(in_file);
        let others = Vec::from_iter(versions.map(|it| Lines::of(&it)));
        let base = self.base.and_then(read).map(|it| Lines::of(&it)).unwrap_or_default();
        rule::is_mostly_beyond(&version, &base, &others)
    }
}

struct Search<'a> {
    place: &'a GitPlace,
    git: &'a Committed,
    contents: &'a Contents,
    worktree: Worktree<'a>,
}

pub fn whereabouts(item: &GitItem, contents: &Contents, context: &LossContext, worktree: Worktree) -> Whereabouts {
    let GitItem { place, part: dropped } = item;
    if let GitPart::Repository(state) = dropped
        && contents.condition_of(state, context.root()).needs_no_mending()
    {
        return Whereabouts::Back;
    }
    let Some(git) = context.git_at(place) else {
        return without_repository(item, contents, worktree);
    };
    let changes = |search: &Search| match dropped {
        GitPart::Repository(_) | GitPart::Settings(_) => Ok(Vec::new()),
        GitPart::Ref { tip, .. } => search.own_changes(*tip),
        GitPart::Stash(stash) => search.stashed_changes(stash.id),
        GitPart::Staged { path, blob, committed, .. } => {
            Ok(vec![Work { path: path.clone(), base: *committed, blob: *blob }])
        }
    };
    // Git itself removes a linked worktree, or that of a submodule, and keeps the repository.
    let is_put_away = || {
        let has_none = place.top.on_disk(context.root()).is_ok_and(|top| Repository::at(&top).is_none());
        has_none && (place.is_linked_worktree() || !place.top.is_root())
    };
    let is_back = match dropped {
        GitPart::Repository(_) if !is_put_away() => return Whereabouts::Nowhere(Vec::new()),
        GitPart::Repository(_) => false,
        GitPart::Ref { name, tip } => git.refs().get(name) == Some(tip),
        GitPart::Stash(stash) => git.repository.stashes().contains(&stash.id),
        GitPart::Staged { .. } => false,
        GitPart::Settings(file) => match contents.merge_settings(file, place, &git.repository) {
            Ok(merge) if !merge.lacks_anything() => true,
            // What somebody has set anew is not missed.
            Ok(SettingsMerge { content: None, .. }) => false,
            _ if file.is_edit => false,
            _ => return Whereabouts::Nowhere(Vec::new()),
        },
    };
    if is_back {
        return Whereabouts::Back;
    }
    let search = Search { place, git: &git, contents, worktree };
    if matches!(dropped, GitPart::Ref { tip, .. } if search.git.has_named(*tip)) {
        return Whereabouts::Elsewhere;
    }
    let Ok(changes) = changes(&search) else { return Whereabouts::Nowhere(Vec::new()) };
    let mut commits = search.git.safe_commits().to_vec();
    commits.extend(search.git.repository.head().commit.into_iter().flat_map(|head| search.git.ancestors(head)));
    let gone = changes.iter().take(MAX_FILES).filter(|work| search.is_gone(work, &commits));
    Some(Vec::from_iter(gone.map(|work| work.blob)))
        .filter(|it| !it.is_empty())
        .map_or(Whereabouts::Elsewhere, Whereabouts::Nowhere)
}

/// Refs and stashes went with the repository, but what was once staged may be in its file.
fn without_repository(item: &GitItem, contents: &Contents, worktree: Worktree) -> Whereabouts {
    let GitPart::Staged { path, blob, committed, .. } = &item.part else { return Whereabouts::Nowhere(Vec::new()) };
    let work = Work { path: path.clone(), base: *committed, blob: *blob };
    if work.is_beyond(iter::empty(), worktree(&item.location()), |blob| contents.git_blob(&item.place, None, blob)) {
        Whereabouts::Nowhere(vec![work.blob])
    } else {
        Whereabouts::Elsewhere
    }
}

impl Search<'_> {
    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.contents.git_in(&self.git.repository.git_dir).args(arguments).run()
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
        let read = |blob| self.contents.git_blob(self.place, Some(&self.git.repository), blob);
        work.is_beyond(
            holders.into_iter().take(MAX_VERSIONS),
            (self.worktree)(&self.place.top.join(&work.path).into()),
            read,
        )
    }
}
