//! What a repository had at one scan and lacks at the next. Whether that is a loss is decided elsewhere.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

use super::{git_damage::Damage, git_settings, git_state};
use crate::{
    model::{GitItem, GitPart, GitPlace, GitState, Oid, RepoPath, Stash},
    storage::{
        git::{Committed, Move, Repository, parse_index, read_index},
        saved::ChunkStore,
    },
};

/// All that went with a repository, which itself comes first.
pub fn of_removal(before: GitState) -> Vec<GitItem> {
    let own_branch = before.branch.as_ref().map(|branch| [b"refs/heads/", branch.as_slice()].concat());
    let is_affected = |name: &BString| !before.place.is_linked_worktree() || own_branch.as_deref() == Some(name);
    let refs = before.refs.iter().filter(|(name, _)| is_affected(name));
    let mut dropped = Vec::from_iter(refs.map(|(name, tip)| GitPart::Ref { name: name.clone(), tip: *tip }));
    dropped.extend(before.stashes.iter().filter(|_| !before.place.is_linked_worktree()).cloned().map(GitPart::Stash));
    let settings = git_settings::all_of(&before).filter(|_| !before.place.is_linked_worktree());
    dropped.extend(settings.map(|file| GitPart::Settings(file.into())));
    let place = before.place.clone();
    dropped.insert(0, GitPart::Repository(Box::new(before)));
    items_in(&place, dropped)
}

/// A repository that is damaged, and after it what it has dropped besides.
pub fn of_damage(before: &GitState, damage: Damage, chunks: &ChunkStore) -> Vec<GitItem> {
    let now = git_state::of_refs(before.place.clone(), &damage.repository);
    let is_mended = |path: &RepoPath| damage.ruins.contains(path) || damage.rewritten.contains_key(path);
    let mut besides = between(before, &now, &damage.repository, chunks);
    besides.retain(|item| !matches!(&item.part, GitPart::Settings(file) if is_mended(&file.path)));
    let whole = GitPart::Repository(Box::new(GitState { rewritten: damage.rewritten, ..before.clone() }));
    [items_in(&before.place, vec![whole]), besides].concat()
}

/// A repository that `other` has replaced, and after it what that lacks.
pub fn of_replacement(before: &GitState, other: &Repository, chunks: &ChunkStore) -> Vec<GitItem> {
    let mut dropped = between(before, &git_state::of_refs(before.place.clone(), other), other, chunks);
    for item in &mut dropped {
        if let GitPart::Settings(file) = &mut item.part {
            file.is_edit = false;
        }
    }
    [items_in(&before.place, vec![GitPart::Repository(before.clone().into())]), dropped].concat()
}

/// `now` need not have its files.
pub fn between(before: &GitState, now: &GitState, repository: &Repository, chunks: &ChunkStore) -> Vec<GitItem> {
    let git = Committed::open(repository.clone());
    let mut dropped = Vec::new();
    for (name, &tip) in before.refs.iter().filter(|(name, tip)| now.refs.get(*name) != Some(tip)) {
        let leads_to = |from: Oid, to: Oid| git.ancestors(from).any(|it| it == to);
        let is_dropped = match now.refs.get(name) {
            None => true,
            Some(_) if name.starts_with(b"refs/tags/") => true,
            Some(&new) => {
                // A branch that was amended or rebased has gone on, and one that was set back has not.
                let has_gone_on =
                    git.contains(tip) && !leads_to(tip, new) && !has_jumped(&repository.moves_of(name.as_ref()), tip);
                !has_gone_on
                    && !now.refs.values().any(|it| *it == tip)
                    && !now.head.is_some_and(|head| leads_to(head, tip))
            }
        };
        dropped.extend(is_dropped.then(|| GitPart::Ref { name: name.clone(), tip }));
    }

    let is_left_behind = |tip: &Oid| {
        let has_name = now.head == Some(*tip) || now.refs.values().any(|it| it == tip);
        before.branch.is_none()
            && !has_name
            && (!git.contains(*tip) || has_jumped(&repository.moves_of("HEAD".into()), *tip))
    };
    let name_for = |tip: Oid| GitPart::Ref { name: format!("refs/heads/detached-{}", tip.short()).into(), tip };
    dropped.extend(before.head.filter(is_left_behind).map(name_for));
    // Worktrees share their stashes, and only the one that made a stash can tell where its work went.
    let is_ours = |stash: &&Stash| {
        let is_on = |branch: &BString| stash.message.contains_str([b"n ", branch.as_slice(), b":"].concat());
        before.branch.iter().chain(&now.branch).any(is_on) || repository.worktrees().len() <= 1
    };
    let is_gone = |stash: &&Stash| now.stashes.iter().all(|it| it.id != stash.id);
    dropped.extend(before.stashes.iter().filter(is_gone).filter(is_ours).cloned().map(GitPart::Stash));

    let read = |name: &str| chunks.read(before.own_file(name)?.digest).ok();
    let has_other_index = before.index() != now.index();
    let former = has_other_index.then(|| parse_index(&read("index")?, repository.hash_kind(), read)).flatten();
    dropped.extend(former.and_then(|former| unstaged(&former, before.head, &git)).into_iter().flatten());
    dropped
        .extend(git_settings::dropped(before, repository, chunks).into_iter().map(|it| GitPart::Settings(it.into())));
    items_in(&now.place, dropped)
}

fn items_in(place: &GitPlace, parts: Vec<GitPart>) -> Vec<GitItem> {
    parts.into_iter().map(|part| GitItem { place: place.clone(), part }).collect()
}

/// Whether a ref's log says that it jumped away from `tip`.
fn has_jumped(log: &[Move], tip: Oid) -> bool {
    let leaving = log.iter().rfind(|it| it.from == Some(tip));
    leaving.is_some_and(|it| {
        ["reset:", "branch: Reset", "checkout:"].iter().any(|start| it.message.starts_with_str(start))
    })
}

/// What the index `former` had staged on top of `former_head`, and the repository no longer has.
fn unstaged(former: &gix::index::State, former_head: Option<Oid>, git: &Committed) -> Option<Vec<GitPart>> {
    let now = read_index(&git.repository)?;
    let staged: HashSet<_> = now.entries().iter().map(|entry| entry.id).collect();
    let head = git.repository.head().commit;
    let has_committed = head != former_head
        && git.recent_moves().iter().take_while(|it| Some(it.to) != former_head).any(Move::is_commit);
    let is_plain =
        |entry: &&gix::index::Entry| entry.stage_raw() == 0 && !entry.mode.is_submodule() && !entry.mode.is_sparse();
    let dropped =
        former.entries().iter().filter(is_plain).filter(|it| !staged.contains(&it.id) && !it.id.is_empty_blob());
    let describe = |entry: &gix::index::Entry| {
        let (path, blob) = (RepoPath::new(entry.path(former)), Oid(entry.id));
        let [before, committed] = [former_head, head].map(|head| git.blob_at(head?, path));
        let is_superseded =
            git.staged(path).is_some_and(|it| Some(it) != committed) || (has_committed && committed != before);
        let is_executable = entry.mode == gix::index::entry::Mode::FILE_EXECUTABLE;
        (before != Some(blob) && committed != Some(blob) && !is_superseded).then(|| GitPart::Staged {
            path: path.to_owned(),
            blob,
            is_executable,
            committed,
        })
    };
    Some(dropped.filter_map(describe).collect())
}
