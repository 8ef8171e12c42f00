//! A hard link to each of a repository's object files and LFS files. They never change, so a link is as good as a copy.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::jobs::CopyJob;
use crate::{
    model::{GitState, LFS_OBJECTS, NoCopyReason, RepoPath, in_mirror},
    platform::{
        base::{error::IfPresent, files},
        sys::{file, stamp::Stamp},
    },
    storage::{git::Repository, saved::ChunkWriter},
};

/// Where links are impossible, a larger file is copied by a job.
const MAX_COPIED_AT_ONCE: u64 = 8 << 20;

/// The files in a mirrored folder that hold objects, or are needed to read them.
pub fn object_files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let has_packs = folder.ends_with("pack");
    files::children(folder).into_iter().filter(move |file| {
        match file.file_name().unwrap_or_default().as_encoded_bytes() {
            name if has_packs => {
                let is_temporary = name.starts_with(b".") || name.starts_with(b"tmp");
                !is_temporary && [".pack", ".idx", ".promisor", ".mtimes"].iter().any(|it| name.ends_with_str(it))
            }
            name => name.iter().all(u8::is_ascii_hexdigit),
        }
    })
}

/// The folders in the git directory of `state` whose files never change, its idle submodules' included.
fn folders_of(state: &GitState, common_dir: &Path) -> Vec<PathBuf> {
    let is_module = |dir: &&RepoPath| dir.components().any(|name| name == b"modules");
    let modules = state.entries.keys().filter(|path| path.name() == "HEAD").map(|path| path.parent()).filter(is_module);
    let mut folders = Vec::new();
    for git_dir in modules.chain([RepoPath::root()]).map(|dir| dir.as_listed_in(common_dir)) {
        let has_objects = |folder: &PathBuf| folder.file_name().is_some_and(|name| name.len() == 2 || name == "pack");
        folders.extend(files::children(&git_dir.join("objects")).into_iter().filter(has_objects));
        folders.extend(files::children(&git_dir.join(LFS_OBJECTS)).iter().flat_map(|outer| files::children(outer)));
    }
    folders
}

/// Adds what is new in the objects of `repository` to the mirror of `state`.
pub fn update_mirror(
    state: &mut GitState,
    before: Option<&GitState>,
    repository: &Repository,
    writer: &mut ChunkWriter,
) -> Result<Vec<CopyJob>> {
    let (mirror, mut jobs) = (writer.chunks.mirror_of(&state.place), Vec::new());
    for folder in folders_of(state, &repository.common_dir) {
        let Some((path, stamp)) =
            RepoPath::within(&repository.common_dir, &folder).as_deref().map(in_mirror).zip(Stamp::at(&folder))
        else {
            continue;
        };
        let key = BString::from(path.as_bytes());
        // A job may have been cut short, so the few packs are always looked for.
        let is_known = |before: &GitState| before.mirrored.get(&key) == Some(&stamp) && !stamp.is_racy(before.read_at);
        let mut gap = None;
        if path.name() == "pack" || !before.is_some_and(is_known) {
            let to = path.as_listed_in(&mirror);
            files::create_private_dir(&to)?;
            for source in object_files_in(&folder) {
                let name = source.file_name().unwrap_or_default();
                gap = add(&source, to.join(name), writer, &mut jobs).err().or(gap);
                if path.name() == "pack" {
                    state.packs.get_or_insert_default().insert(path.join(name.as_encoded_bytes()));
                }
            }
        }
        match gap {
            None => _ = state.mirrored.insert(key, stamp),
            gap => state.gap = gap,
        }
    }
    Ok(jobs)
}

fn add(source: &Path, place: PathBuf, writer: &mut ChunkWriter, jobs: &mut Vec<CopyJob>) -> Result<(), NoCopyReason> {
    if fs::hard_link(source, &place).is_ok() || place.exists() {
        return Ok(());
    }
    match file::open_regular(source).if_present()? {
        None => {}
        Some((opened, metadata)) if metadata.len() <= MAX_COPIED_AT_ONCE => writer.copy_to(opened, place)?,
        Some((_, metadata)) if !writer.has_budget_for(metadata.len()) => return Err(NoCopyReason::NoRoom),
        Some((opened, _)) => jobs.push(CopyJob::Mirror { source: opened, to: place }),
    }
    Ok(())
}
