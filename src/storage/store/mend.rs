//! Mending what a crash, the disk or another program has done to objects, refs and packs.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result};
use gix::odb::pack::index;

use super::{
    Store,
    journal::{Deleted, Grounds},
    refs::{CHECKPOINT_REFS, SNAPSHOT_REFS},
};
use crate::{
    model::Oid,
    platform::{
        base::{error::IfPresent, files, scratch},
        sys::{file::FileAt, stamp::Stamp},
    },
    storage::git::Git,
};

/// How hard to look for damage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scrutiny {
    /// Each index must open, and name the checksum that its pack ends in.
    Glance,
    /// Each pack must also have an index, which one that is being published does not yet.
    Complete,
    /// Every byte is read.
    Thorough,
}

impl Store {
    /// Gives each damaged pack a new index, or else saves what can be read of it. Returns whether
    /// there was any. A project's own repository is left to its owner.
    pub fn mend_packs(&self, scrutiny: Scrutiny) -> Result<bool> {
        if self.is_guest() {
            return Ok(false);
        }
        let mut packs = files::children(&self.pack_dir());
        packs.retain(|path| is_pack(path) && !self.is_sound_pack(path, scrutiny) && path.exists());
        for pack in &packs {
            self.mend_pack(pack, scrutiny)?;
        }
        Ok(!packs.is_empty())
    }

    /// Reads every pack to its end.
    pub fn has_damaged_pack(&self) -> bool {
        files::children(&self.pack_dir())
            .iter()
            .any(|path| is_pack(path) && !self.is_sound_pack(path, Scrutiny::Thorough))
    }

    /// Removes loose objects and refs that a power cut left truncated. They hold nothing, and git
    /// refuses to work around them. Returns the refs' names.
    pub fn remove_truncated_files(&self) -> Result<Vec<String>> {
        if !self.is_guest() {
            for id in self.loose_objects() {
                self.remove_if_unsound(id)?;
            }
        }
        let mut removed = Vec::new();
        for damaged in self.refs(&[SNAPSHOT_REFS, CHECKPOINT_REFS])?.into_iter().filter(|found| found.target.is_none())
        {
            self.remove_damaged(Deleted::Refs, &self.git_dir.join(&damaged.name))?;
            removed.push(damaged.name);
        }
        Ok(removed)
    }

    /// Removes the loose object `id` if it can be read and is not what its name says.
    fn remove_if_unsound(&self, id: Oid) -> Result<()> {
        let path = self.loose_path(id);
        let before = Stamp::at(&path);
        // The stamp guards against removing a sound copy that a writer has just put in its place.
        let is_unsound = fs::read(&path).is_ok_and(|compressed| !self.is_loose_form_of(id, compressed.as_slice()));
        if is_unsound && Stamp::at(&path) == before {
            self.remove_damaged(Deleted::Objects, &path)?;
        }
        Ok(())
    }

    /// Removes a file that has been read and found to hold nothing.
    pub fn remove_damaged(&self, what: Deleted, path: &Path) -> Result<()> {
        self.journal.warrant(&self.deletion(what, 1, Grounds::Damaged))?.remove_file(path)
    }

    fn is_sound_pack(&self, pack: &Path, scrutiny: Scrutiny) -> bool {
        let index_path = pack.with_extension("idx");
        let Ok(index) = index::File::at(&index_path, self.hash) else {
            return scrutiny == Scrutiny::Glance && !index_path.exists();
        };
        let ends_in = |path: &Path, expected: gix::ObjectId| -> Result<bool> {
            let (file, mut trailer) = (File::open(path)?, vec![0; self.hash.len_in_bytes()]);
            let length = file.metadata()?.len().saturating_sub(trailer.len() as u64);
            file.read_exact_at(&mut trailer, length)?;
            Ok(trailer == expected.as_slice()
                && (scrutiny != Scrutiny::Thorough || super::pack::checksum(&file, length, self.hash)?.0 == expected))
        };
        [(pack, index.pack_checksum()), (&index_path, index.index_checksum())]
            .into_iter()
            .all(|(path, expected)| ends_in(path, expected).unwrap_or(false))
    }

    fn mend_pack(&self, pack: &Path, scrutiny: Scrutiny) -> Result<()> {
        // Without git there is no way back from the next step.
        Git::local(&self.git_dir).args(["--version"]).run()?;
        // A pack that is merely out of reach is not damaged.
        for path in [pack, &pack.with_extension("idx")] {
            File::open(path).if_present().with_context(|| format!("cannot open {}", path.display()))?;
        }
        if pack.with_extension("idx").exists() {
            // A live writer may have published the index just now, and a snapshot may already rely on it.
            if self.is_sound_pack(pack, scrutiny) {
                return Ok(());
            }
            for suffix in ["idx", "rev"] {
                scratch::discard(&pack.with_extension(suffix))?;
            }
        }
        if Git::local(&self.git_dir).args(["index-pack".as_ref(), pack.as_os_str()]).run().is_ok() {
            return Ok(());
        }
        let Some(file) = File::open(pack).if_present()? else { return Ok(()) };
        // It reports failure even after it has saved every object that can be read.
        let _ = Git::local(&self.git_dir).args(["unpack-objects", "-q", "-r"]).reading(file).run();
        // Kept, because git may have stopped for another reason, such as a full disk.
        let kept = self.own("damaged");
        files::create_private_dir(&kept)?;
        fs::rename(pack, kept.join(pack.file_name().unwrap_or_default())).if_present()?;
        Ok(())
    }
}

fn is_pack(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"pack-") && name.ends_with(b".pack")
}
