//! Packs: finding objects in those that exist, and streaming many new objects into one.
//!
//! gix indexes a pack by reading and inflating all of it again. The writer here knows each object's
//! id and offset as it goes, so it writes the index itself.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use gix::odb::pack::{data::entry::Header, index};
use tempfile::NamedTempFile;

use super::{
    Store,
    foreign_gc::KEEP_NOTE,
    loose::{Level, deflate},
};
use crate::{
    model::{HashKind, ObjectKind, Oid},
    platform::{
        base::{fail, files},
        sys::{
            file::{self, FileAt},
            sync,
        },
    },
};

/// The indexes of the packs that a store had at one moment.
#[derive(Clone, Default)]
pub struct Packs(Vec<(PathBuf, Arc<index::File>)>);

impl Packs {
    /// The store's packs now. Indexes that `self` has open are not opened again.
    pub fn refreshed(&self, store: &Store) -> Self {
        let listed = files::children(&store.pack_dir());
        let is_whole = |path: &&PathBuf| {
            path.extension().is_some_and(|suffix| suffix == "idx") && listed.contains(&path.with_extension("pack"))
        };
        let open = |path: &PathBuf| match self.0.iter().find(|(known, _)| known == path) {
            Some(known) => Some(known.clone()),
            None => Some((path.clone(), Arc::new(index::File::at(path, store.hash).ok()?))),
        };
        Self(listed.iter().filter(is_whole).filter_map(open).collect())
    }

    pub(super) fn contains(&self, id: Oid) -> bool {
        self.0.iter().any(|(_, index)| index.lookup(id.0).is_some())
    }

    pub(super) fn index_paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(path, _)| path.as_path())
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Path) -> bool) {
        self.0.retain(|(path, _)| keep(path));
    }
}

impl Store {
    pub(super) fn pack_dir(&self) -> PathBuf {
        self.git_dir.join("objects/pack")
    }
}

/// One object, compressed and ready to be appended. Making it is the part that runs on all cores.
pub(super) struct PackEntry {
    id: Oid,
    bytes: Vec<u8>,
    crc: u32,
}

impl PackEntry {
    pub fn new(id: Oid, kind: ObjectKind, data: &[u8]) -> Result<Self> {
        let header = match kind {
            ObjectKind::Blob => Header::Blob,
            ObjectKind::Tree => Header::Tree,
            ObjectKind::Commit => Header::Commit,
            ObjectKind::Tag => Header::Tag,
        };
        let mut bytes = Vec::with_capacity(data.len() / 2 + 1040);
        header.write_to(data.len() as u64, &mut bytes)?;
        deflate(&[data], Level::Fast, &mut bytes)?;
        Ok(Self { id, crc: crc32fast::hash(&bytes), bytes })
    }
}

/// A pack under construction. Dropped unfinished, it leaves nothing behind.
pub(super) struct PackWriter {
    file: BufWriter<NamedTempFile>,
    length: u64,
    /// Each object's offset and checksum.
    entries: HashMap<Oid, (u64, u32)>,
}

impl PackWriter {
    pub fn create(store: &Store) -> Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 18, temporary(store)?);
        let header = b"PACK\0\0\0\x02\0\0\0\0";
        file.write_all(header)?;
        Ok(Self { file, length: header.len() as u64, entries: HashMap::new() })
    }

    pub fn append(&mut self, entry: &PackEntry) -> Result<()> {
        if !self.entries.contains_key(&entry.id) {
            self.file.write_all(&entry.bytes).context("cannot write to the store")?;
            self.entries.insert(entry.id, (self.length, entry.crc));
            self.length += entry.bytes.len() as u64;
        }
        Ok(())
    }

    /// Publishes the pack. It is synced first, so a pack that can be seen is always whole.
    pub fn finish(self, store: &Store) -> Result<()> {
        let pack = self.file.into_inner().map_err(|error| error.into_error())?;
        let file = pack.as_file();
        file.write_all_at(&u32::try_from(self.entries.len())?.to_be_bytes(), 8)?;
        sync::start_writeback(file);
        let checksum = checksum(file, self.length, store.hash)?;
        file.write_all_at(checksum.as_bytes(), self.length)?;

        let mut index = temporary(store)?;
        index.write_all(&encode_index(self.entries, checksum)?)?;
        let name = store.pack_dir().join(format!("pack-{checksum}"));
        if store.is_guest() {
            store.publish(&name.with_extension("keep"), KEEP_NOTE)?;
        }
        sync::paths([pack.path(), index.path()].into_iter())?;
        // Git finds a pack by its index, so that comes last.
        for (temporary, suffix) in [(pack, "pack"), (index, "idx")] {
            fail::point("pack-before-rename");
            file::persist(temporary.into_temp_path(), &name.with_extension(suffix))?;
        }
        Ok(sync::path(&store.pack_dir())?)
    }
}

fn temporary(store: &Store) -> Result<NamedTempFile> {
    let (file, path) =
        store.temporary_file().with_context(|| format!("cannot write to {}", store.git_dir.display()))?;
    Ok(NamedTempFile::from_parts(file, path))
}

pub(super) fn checksum(file: &File, length: u64, hash: HashKind) -> Result<Oid> {
    let mut hasher = gix::hash::hasher(hash);
    let mut buffer = vec![0; 1 << 18];
    for offset in (0..length).step_by(buffer.len()) {
        let chunk = &mut buffer[..(length - offset).min(1 << 18) as usize];
        file.read_exact_at(chunk, offset)?;
        hasher.update(chunk);
    }
    Ok(Oid(hasher.try_finalize()?))
}

/// Version 2 of git's pack index.
fn encode_index(entries: HashMap<Oid, (u64, u32)>, pack_checksum: Oid) -> Result<Vec<u8>> {
    const LARGE_OFFSET: u32 = 1 << 31;
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_unstable();
    let mut index = b"\xfftOc\0\0\0\x02".to_vec();
    for first_byte in 0..=u8::MAX {
        index.extend((entries.partition_point(|(id, _)| id.as_bytes()[0] <= first_byte) as u32).to_be_bytes());
    }
    index.extend(entries.iter().flat_map(|(id, _)| id.as_bytes()));
    index.extend(entries.iter().flat_map(|(_, (_, crc))| crc.to_be_bytes()));
    let mut large_offsets = Vec::new();
    for (_, (offset, _)) in &entries {
        let field = u32::try_from(*offset).ok().filter(|offset| *offset < LARGE_OFFSET).unwrap_or_else(|| {
            large_offsets.push(*offset);
            LARGE_OFFSET | (large_offsets.len() as u32 - 1)
        });
        index.extend(field.to_be_bytes());
    }
    index.extend(large_offsets.into_iter().flat_map(u64::to_be_bytes));
    index.extend(pack_checksum.as_bytes());
    let mut hasher = gix::hash::hasher(pack_checksum.hash_kind());
    hasher.update(&index);
    index.extend(hasher.try_finalize()?.as_slice());
    Ok(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_past_two_gigabytes_survive_the_index() {
        let id = |text: &str| Oid::of(HashKind::Sha1, ObjectKind::Blob, text.as_bytes()).unwrap();
        let entries = HashMap::from([(id("a"), (12, 1)), (id("b"), (3 << 30, 2)), (id("c"), (9 << 30, 3))]);
        let encoded = encode_index(entries.clone(), id("pack")).unwrap();
        let index = index::File::from_data(encoded, PathBuf::new(), HashKind::Sha1).unwrap();
        let decoded: HashMap<_, _> =
            index.iter().map(|entry| (Oid(entry.oid), (entry.pack_offset, entry.crc32.unwrap()))).collect();
        assert_eq!(decoded, entries);
    }
}
