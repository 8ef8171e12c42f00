//! Loose objects, one file each: the cheapest way to add a handful.
//!
//! gix's own writer takes an empty file for a stored object. Here a file counts only once its
//! content has been checked, because a power cut leaves exactly such files.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::{Compress, Compression, FlushCompress, Status, read::ZlibDecoder};
use parking_lot::Mutex;

use super::Store;
use crate::base::{
    files,
    oid::{ObjectKind, Oid},
    random_hex,
};

/// The prefix that `git fsck` and `git gc` know as an unfinished object.
const UNFINISHED: &str = "tmp_obj_";

impl Store {
    pub(super) fn loose_path(&self, id: Oid) -> PathBuf {
        let hex = id.to_string();
        self.git_dir.join(format!("objects/{}/{}", &hex[..2], &hex[2..]))
    }

    /// Whether the loose object `id` exists and has the content that its name promises.
    pub(super) fn is_sound_loose(&self, id: Oid) -> bool {
        let mut content = Vec::new();
        let read =
            fs::File::open(self.loose_path(id)).and_then(|file| ZlibDecoder::new(file).read_to_end(&mut content));
        read.is_ok() && {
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
        let path = self.loose_path(id);
        self.publish(path.parent().unwrap_or(&path), &path, &compressed)
    }

    /// Writes a file in `staging` and renames it to `path`, so that nobody sees half of it.
    pub(super) fn publish(&self, staging: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
        let (file_mode, dir_mode) = self.modes();
        // Git removes empty directories as it packs, so one may vanish again just after it is made.
        let in_dir = |path: &Path, action: &dyn Fn() -> io::Result<()>| {
            for _ in 0..4 {
                match action() {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && self.objects_dir().is_dir() => {
                        let _ = DirBuilder::new().recursive(true).mode(dir_mode).create(path.parent().unwrap_or(path));
                    }
                    result => return result,
                }
            }
            action()
        };
        let unfinished = staging.join(format!("{UNFINISHED}{}", random_hex(6)?));
        let create =
            || OpenOptions::new().write(true).create_new(true).mode(file_mode).open(&unfinished)?.write_all(bytes);
        let published = in_dir(&unfinished, &create).and_then(|()| {
            fail::fail_point!("store-before-rename");
            in_dir(path, &|| fs::rename(&unfinished, path))
        });
        if published.is_err() {
            let _ = fs::remove_file(&unfinished);
        }
        published.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Deletes every loose object but `kept`. Only for a store that has a single user.
    pub fn keep_only_loose(&self, kept: &HashSet<Oid>) -> Result<()> {
        let unwanted = self.loose_objects().into_iter().filter(|id| !kept.contains(id));
        Ok(unwanted.map(|id| self.loose_path(id)).try_for_each(fs::remove_file)?)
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
