//! What a repository had at one look and lacks at the next. Whether that is a loss is decided elsewhere.

use std::{collections::HashSet, fs, path::Path};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{
    git_state::{GitPlace, GitState, Stash},
    kept::Digest,
    vault::Vault,
};
use crate::{
    model::{Oid, RepoPath, RepoPathBuf},
    platform::sys::bytes,
    storage::git::{Committed, Repository, parse_index, read_index},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitTurnover {
    pub place: GitPlace,
    /// The index as it was, if it has changed.
    pub former_index: Option<Digest>,
    pub dropped: Vec<Dropped>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Dropped {
    /// It is gone, or git can no longer work in it.
    Repository(Box<GitState>),
    /// A branch or tag was deleted, or a branch was set back.
    Ref {
        name: BString,
        tip: Oid,
    },
    Stash(Stash),
    /// It was staged, and has been neither committed nor staged again.
    Staged {
        path: RepoPathBuf,
        blob: Oid,
        is_executable: bool,
        committed: Option<Oid>,
    },
}

impl Dropped {
    /// The project path that stands for it.
    pub fn path(&self, place: &GitPlace) -> RepoPathBuf {
        let dot_git = place.top.join(".git");
        match self {
            Self::Repository(_) => dot_git,
            Self::Ref { name, .. } => dot_git.join(name),
            Self::Stash(_) => dot_git.join("refs/stash"),
            Self::Staged { path, .. } => place.top.join(path),
        }
    }
}

impl GitTurnover {
    pub fn of_removal(before: GitState) -> Self {
        let own_branch = before.branch.as_ref().map(|branch| [b"refs/heads/", branch.as_slice()].concat());
        let is_affected = |name: &BString| !before.place.is_linked_worktree() || own_branch.as_deref() == Some(name);
        let refs = before.refs.iter().filter(|(name, _)| is_affected(name));
        let mut dropped = Vec::from_iter(refs.map(|(name, tip)| Dropped::Ref { name: name.clone(), tip: *tip }));
        dropped
            .extend(before.stashes.iter().filter(|_| !before.place.is_linked_worktree()).cloned().map(Dropped::Stash));
        let (place, former_index) = (before.place.clone(), before.index());
        dropped.insert(0, Dropped::Repository(Box::new(before)));
        Self { place, former_index, dropped }
    }

    /// `None` if nothing that matters differs. `now` need not have its files.
    pub fn between(before: &GitState, now: &GitState, repository: &Repository, vault: &Vault) -> Option<Self> {
        let git = Committed::open(repository.clone());
        let mut dropped = Vec::new();
        for (name, &tip) in before.refs.iter().filter(|(name, tip)| now.refs.get(*name) != Some(tip)) {
            let leads_to = |from: Oid, to: Oid| git.ancestors(from).any(|it| it == to);
            // A branch that was amended or rebased has gone on, and one that was set back has not.
            let has_gone_on = now.refs.get(name).is_some_and(|&new| {
                git.contains(tip)
                    && !leads_to(tip, new)
                    && !has_jumped(&repository.common_dir.join("logs").join(bytes::as_path(name)), tip)
            });
            if !has_gone_on
                && !now.refs.values().any(|it| *it == tip)
                && !now.head.is_some_and(|head| leads_to(head, tip))
            {
                dropped.push(Dropped::Ref { name: name.clone(), tip });
            }
        }

        let is_left_behind = |tip: &Oid| {
            let has_name = now.head == Some(*tip) || now.refs.values().any(|it| it == tip);
            before.branch.is_none()
                && !has_name
                && (!git.contains(*tip) || has_jumped(&repository.git_dir.join("logs/HEAD"), *tip))
        };
        let name_for = |tip: Oid| Dropped::Ref { name: format!("refs/heads/detached-{}", tip.short()).into(), tip };
        dropped.extend(before.head.filter(is_left_behind).map(name_for));
        // Worktrees share their stashes, and only the one that made a stash can tell where its work went.
        let is_ours = |stash: &&Stash| {
            let is_on = |branch: &BString| stash.message.contains_str([b"n ", branch.as_slice(), b":"].concat());
            before.branch.iter().chain(&now.branch).any(is_on) || repository.worktrees().len() <= 1
        };
        let is_gone = |stash: &&Stash| now.stashes.iter().all(|it| it.id != stash.id);
        dropped.extend(before.stashes.iter().filter(is_gone).filter(is_ours).cloned().map(Dropped::Stash));

        let former_index = before.index().filter(|index| Some(*index) != now.index());
        dropped.extend(
            former_index.and_then(|index| unstaged(&vault.read(index).ok()?, before.head, &git)).into_iter().flatten(),
        );
        (former_index.is_some() || !dropped.is_empty()).then(|| Self {
            place: now.place.clone(),
            former_index,
            dropped,
        })
    }
}

/// Whether a ref's log says that it jumped away from `tip`.
fn has_jumped(log: &Path, tip: Oid) -> bool {
    let Ok(log) = fs::read(log) else { return false };
    let leaving = log.lines().rev().find(|line| line.starts_with(tip.to_string().as_bytes()));
    let why = leaving.and_then(|line| line.split_once_str("\t")).unwrap_or_default().1;
    ["reset:", "branch: Reset", "checkout:"].iter().any(|start| why.starts_with_str(start))
}

/// What the index `former` had staged on top of `former_head`, and the repository no longer has.
fn unstaged(former: &[u8], former_head: Option<Oid>, git: &Committed) -> Option<Vec<Dropped>> {
    let (former, now) = (parse_index(former, git.repository.hash_kind())?, read_index(&git.repository)?);
    let staged: HashSet<_> = now.entries().iter().map(|entry| entry.id).collect();
    let head = git.repository.head().commit;
    let has_committed = head != former_head
        && git.recent_moves().iter().take_while(|it| Some(it.to) != former_head).any(|it| it.is_commit);
    let is_plain =
        |entry: &&gix::index::Entry| entry.stage_raw() == 0 && !entry.mode.is_submodule() && !entry.mode.is_sparse();
    let dropped =
        former.entries().iter().filter(is_plain).filter(|it| !staged.contains(&it.id) && !it.id.is_empty_blob());
    let describe = |entry: &gix::index::Entry| {
        let (path, blob) = (RepoPath::new(entry.path(&former)), Oid(entry.id));
        let [before, committed] = [former_head, head].map(|head| git.blob_at(head?, path));
        let is_superseded =
            git.staged(path).is_some_and(|it| Some(it) != committed) || (has_committed && committed != before);
        let is_executable = entry.mode == gix::index::entry::Mode::FILE_EXECUTABLE;
        (before != Some(blob) && committed != Some(blob) && !is_superseded).then(|| Dropped::Staged {
            path: path.to_owned(),
            blob,
            is_executable,
            committed,
        })
    };
    Some(dropped.filter_map(describe).collect())
}
