//! A hard link to each of a repository's object files. They never change, so a link is as good as a copy.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use bstr::ByteSlice;

use super::jobs::CopyJob;
use crate::{
    model::{GitState, NoCopyReason},
    platform::{
        base::{error::IfPresent, files},
        sys::{bytes, file, stamp::Stamp},
    },
    storage::{git::Repository, saved::ChunkWriter},
};

/// Where links are impossible, a larger file is copied by a job.
const MAX_COPIED_AT_ONCE: u64 = 8 << 20;

/// Whether a file in one of the folders of `objects` holds objects, or is needed to read them.
fn is_object_file(folder: &[u8], name: &[u8]) -> bool {
    match folder {
        b"pack" => {
            !name.starts_with(b".")
                && !name.starts_with(b"tmp")
                && [".pack", ".idx", ".promisor", ".mtimes"].iter().any(|it| name.ends_with_str(it))
        }
        _ => name.iter().all(u8::is_ascii_hexdigit),
    }
}

/// Adds what is new in the objects of `repository` to the mirror of `state`.
pub fn update_mirror(
    state: &mut GitState,
    before: Option<&GitState>,
    repository: &Repository,
    writer: &mut ChunkWriter,
) -> Result<Vec<CopyJob>> {
    let (mirror, mut jobs) = (writer.chunks.mirror_of(&state.place), Vec::new());
    for folder in files::children(&repository.common_dir.join("objects")) {
        let name = bytes::of_name(folder.file_name().unwrap_or_default().to_owned());
        let Some(stamp) = Stamp::at(&folder).filter(|_| name.len() == 2 || name == "pack") else { continue };
        // A job may have been cut short, so the few packs are always looked for.
        let is_known = |before: &GitState| before.mirrored.get(&name) == Some(&stamp) && !stamp.is_racy(before.read_at);
        let mut gap = None;
        if name == "pack" || !before.is_some_and(is_known) {
            let to = mirror.join(bytes::as_path(&name));
            files::create_private_dir(&to)?;
            for source in files::children(&folder) {
                let Some(own) = source.file_name().filter(|own| is_object_file(&name, own.as_encoded_bytes())) else {
                    continue;
                };
                gap = add(&source, to.join(own), writer, &mut jobs).err().or(gap);
            }
        }
        match gap {
            None => _ = state.mirrored.insert(name, stamp),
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
