//! Loose objects, one file each: the cheapest way to add a handful.
//!
//! gix's own writer takes an empty file for a stored object. Here a file counts only once its
//! content has been checked, because a power cut leaves exactly such files.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::{Compress, Compression, FlushCompress, Status, read::ZlibDecoder};
use parking_lot::Mutex;
use tempfile::TempPath;

use super::{Store, journal::Warrant};
use crate::{
    model::{ObjectKind, Oid},
    platform::{
        base::{error::IfPresent, fail, files, random_hex, scratch},
        sys::file,
    },
};

/// Git removes empty directories as it packs, so one may vanish again just after it is made.
const TRIES_TO_MAKE_DIR: usize = 4;

impl Store {
    pub(super) fn loose_path(&self, id: Oid) -> PathBuf {
        let hex = id.to_string();
        self.git_dir.join(format!("objects/{}/{}", &hex[..2], &hex[2..]))
    }

    /// Whether the loose object `id` exists and has the content that its name promises.
    pub(super) fn is_sound_loose(&self, id: Oid) -> bool {
        File::open(self.loose_path(id)).is_ok_and(|file| self.is_loose_form_of(id, file))
    }

    pub(super) fn is_loose_form_of(&self, id: Oid, compressed: impl Read) -> bool {
        let mut content = Vec::new();
        ZlibDecoder::new(compressed).read_to_end(&mut content).is_ok() && {
            let mut hasher = gix::hash::hasher(self.hash);
            hasher.update(&content);
            hasher.try_finalize().is_ok_and(|actual| actual == id.0)
        }
    }

    pub(super) fn write_loose(&self, id: Oid, kind: ObjectKind, data: &[u8]) -> Result<()> {
        let mut compressed = Vec::new();
        // Trees are mostly hashes, and commits are tiny: compressing them only costs time.
        let level = if kind == ObjectKind::Blob { Level::Fast } else { Level::Stored };
        deflate(&[&gix::objs::encode::loose_header(kind, data.len() as u64), data], level, &mut compressed)?;
        self.publish(&self.loose_path(id), &compressed)
    }

    /// Writes a temporary file and renames it to `path`, so that nobody sees half of it.
    pub(super) fn publish(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let write = || {
            let (mut file, mut unfinished) = self.temporary_file()?;
            file.write_all(bytes)?;
            fail::point("store-before-rename");
            self.making_dir_for(path, || file::rename(&unfinished, path))?;
            unfinished.disable_cleanup(true);
            anyhow::Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// A new file in the store's scratch folder, where git's gc leaves it alone. It goes with its path.
    pub(super) fn temporary_file(&self) -> Result<(File, TempPath)> {
        let path = self.objects_dir().join(scratch::FOLDER).join(random_hex(8)?);
        let (modes, removed_on_drop) = (self.modes()?, TempPath::try_from_path(&path)?);
        Ok((self.making_dir_for(&path, || modes.create_file(&path))?, removed_on_drop))
    }

    /// Runs `action`, and again after making the folder of `path` if that is missing.
    fn making_dir_for<T>(&self, path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
        for _ in 0..TRIES_TO_MAKE_DIR {
            match action() {
                // A store that was deleted must not come back in part.
                Err(error) if error.kind() == io::ErrorKind::NotFound && self.objects_dir().is_dir() => {
                    self.modes()?.create_dirs(path.parent().unwrap_or(path)).if_present()?;
                }
                result => return result,
            }
        }
        action()
    }

    /// Deletes every loose object but `kept`. Only for a store that has a single user.
    pub fn keep_only_loose(&self, kept: &HashSet<Oid>, warrant: &Warrant) -> Result<()> {
        let mut unwanted = self.loose_objects().into_iter().filter(|id| !kept.contains(id));
        unwanted.try_for_each(|id| warrant.remove_file(&self.loose_path(id)))
    }

    /// Every loose object, sound or not.
    pub(super) fn loose_objects(&self) -> Vec<Oid> {
        let id = |path: &Path| {
            let digits = [path.parent()?.file_name()?.as_encoded_bytes(), path.file_name()?.as_encoded_bytes()];
            Oid::from_hex(&digits.concat())
        };
        files::descendants(&self.objects_dir()).filter_map(|entry| id(entry.path())).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Level {
    Stored,
    Fast,
}

/// Appends `parts` to `out` as one zlib stream.
pub(super) fn deflate(parts: &[&[u8]], level: Level, out: &mut Vec<u8>) -> Result<()> {
    /// Setting up a compressor costs more than compressing a source file, and each takes 400 KB.
    /// So they are kept, and shared by all of a watcher's projects.
    static IDLE: [Mutex<Vec<Compress>>; 2] = [const { Mutex::new(Vec::new()) }; 2];
    let idle = IDLE[level as usize].lock().pop();
    let mut compressor = idle.unwrap_or_else(|| Compress::new(Compression::new(level as u32), true));
    compressor.reset();
    for (position, part) in parts.iter().enumerate() {
        let is_last = position + 1 == parts.len();
        let (mut rest, flush) = (*part, if is_last { FlushCompress::Finish } else { FlushCompress::None });
        loop {
            out.reserve(rest.len() / 2 + 1024);
            let consumed = compressor.total_in();
            let status = compressor.compress_vec(rest, out, flush)?;
            rest = &rest[(compressor.total_in() - consumed) as usize..];
            if status == Status::StreamEnd || (!is_last && rest.is_empty()) {
                break;
            }
        }
    }
    IDLE[level as usize].lock().push(compressor);
    Ok(())
}
