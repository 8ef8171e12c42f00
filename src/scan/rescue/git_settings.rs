//! Finding what a repository's hooks, settings and lists of patterns have lost.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;

use super::git_state::{self, bytes_of};
use crate::{
    model::{
        GitItem, GitPart, GitPlace, GitState, Left, RepoPath, SettingsFile, SettingsForm, SettingsMerge, SettingsScope,
        SettingsVersions,
    },
    platform::base::files,
    storage::{
        git::Repository,
        saved::{ChunkStore, ChunkWriter},
    },
};

/// All such files of a repository that is gone. Another may take its place that lacks what they had.
pub fn all_of(state: &GitState) -> impl Iterator<Item = SettingsFile> {
    state.entries.iter().filter(|(path, _)| form_of(path, &state.place).is_some()).filter_map(
        |(path, &(stamp, copy))| {
            Some(SettingsFile {
                path: path.clone(),
                stamp,
                had: copy?,
                left: Left::Nothing,
                is_edit: false,
                replaces_later_work: false,
            })
        },
    )
}

pub fn differ(a: &GitState, b: &GitState) -> bool {
    let version = |file: SettingsFile| (file.path, file.had);
    all_of(a).map(version).ne(all_of(b).map(version))
}

/// Those of `before` that have lost something in `repository`.
pub fn dropped(before: &GitState, repository: &Repository, chunks: &ChunkStore) -> Vec<SettingsFile> {
    let as_changed = |file: SettingsFile| match git_state::stamp_of(&file.path, &repository.common_dir)
        .filter(|_| !is_behind_link(&file, repository))
    {
        None => Some(SettingsFile { is_edit: has_twin(&file, repository, chunks), ..file }),
        Some(now) if now == file.stamp && !now.is_racy(before.read_at) => None,
        Some(now) => Some(SettingsFile { left: Left::Present, is_edit: now.mtime >= file.stamp.mtime, ..file }),
    };
    let has_lost = |file: &SettingsFile| {
        merge_settings(file, &before.place, repository, chunks).is_ok_and(|it| it.lacks_anything())
    };
    all_of(before).filter_map(as_changed).filter(has_lost).collect()
}

/// Keeps what the step has left of those among `items`, by which later work is told from it.
pub fn keep_what_is_left(items: &mut [GitItem], root: &Path, writer: &mut ChunkWriter) {
    for GitItem { place, part } in items {
        if let GitPart::Settings(file) = part
            && file.left == Left::Present
            && let Ok(on_disk) = place.common_dir.join(&file.path).on_disk(root)
            && let Ok(Some(copy)) = git_state::store(&file.path, &on_disk, writer)
        {
            file.left = Left::File(copy);
        }
    }
}

/// The settings of `repository` with those that its `branch` had in `before`, if it lacks any.
pub fn with_settings_of_branch(
    branch: &[u8],
    before: &GitState,
    repository: &Repository,
    chunks: &ChunkStore,
) -> Result<Option<Vec<u8>>> {
    let Some(file) = all_of(before).find(|file| file.path.as_bytes() == b"config") else { return Ok(None) };
    Ok(merge(&file, &before.place, repository, chunks, SettingsScope::Branch(branch))?.content)
}

/// How what `file` lost, in the repository at `place`, would come back into `repository`.
pub fn merge_settings(
    file: &SettingsFile,
    place: &GitPlace,
    repository: &Repository,
    chunks: &ChunkStore,
) -> Result<SettingsMerge> {
    let has_branch = |name: &[u8]| repository.resolve([b"refs/heads/", name].concat().as_bstr()).is_some();
    merge(file, place, repository, chunks, SettingsScope::All(&has_branch))
}

fn merge(
    file: &SettingsFile,
    place: &GitPlace,
    repository: &Repository,
    chunks: &ChunkStore,
    scope: SettingsScope,
) -> Result<SettingsMerge> {
    let on_disk = file.path.on_disk(&repository.common_dir)?;
    let (had, now) = (bytes_of(file.had, chunks)?, git_state::content_of(&on_disk)?.unwrap_or_default());
    let now = if now != had && is_behind_link(file, repository) { Vec::new() } else { now };
    let left = match file.left {
        Left::Nothing => Vec::new(),
        Left::File(copy) => bytes_of(copy, chunks).unwrap_or_default(),
        Left::Present => now.clone(),
    };
    let is_link = file.stamp.is_symlink() || on_disk.is_symlink();
    let form = form_of(&file.path, place).filter(|_| !is_link).unwrap_or(SettingsForm::Whole);
    SettingsVersions { had: &had, left: &left, now: &now, replaces_later_work: file.replaces_later_work }
        .merge(form, scope)
}

/// Whether its folder has become a symlink. What lies behind that is not the repository's own.
pub fn is_behind_link(file: &SettingsFile, repository: &Repository) -> bool {
    file.path.parents().any(|folder| folder.as_listed_in(&repository.common_dir).is_symlink())
}

fn form_of(path: &RepoPath, place: &GitPlace) -> Option<SettingsForm> {
    match path.as_bytes() {
        b"config" => Some(SettingsForm::Keys),
        b"info/exclude" | b"info/attributes" => Some(SettingsForm::Lines),
        _ if path.starts_with(b"hooks/") => Some(SettingsForm::Whole),
        _ => (path.name() == "config.worktree" && path.parent() == place.own_dir()).then_some(SettingsForm::Keys),
    }
}

/// Whether its content is still there under its name with another suffix, as when an installer has put a hook aside.
fn has_twin(file: &SettingsFile, repository: &Repository, chunks: &ChunkStore) -> bool {
    let on_disk = file.path.as_listed_in(&repository.common_dir);
    let Some((folder, had)) = on_disk.parent().zip(bytes_of(file.had, chunks).ok()) else { return false };
    let is_twin = |other: &PathBuf| {
        other.file_prefix() == on_disk.file_prefix()
            && git_state::content_of(other).is_ok_and(|it| it.as_ref() == Some(&had))
    };
    files::children(folder).iter().any(is_twin)
}
