//! Giving a repository's packs hard links in the store, so that a first snapshot need not copy their files.
//!
//! The store is whole from that moment, whatever is deleted from the repository. But it shares those bytes, and
//! has the repository's history too, until a compaction has copied out what snapshots pin and dropped the links.

use std::{fs, path::PathBuf};

use anyhow::Result;

use super::Store;
use crate::{
    platform::{
        base::{files, scratch},
        sys::{metadata, sync},
    },
    storage::git::Repository,
};

const PREFIX: &str = "pack-borrowed-";

impl Store {
    pub fn is_borrowing(&self) -> bool {
        !self.borrowed_files().is_empty()
    }

    pub(super) fn borrowed_bytes(&self) -> u64 {
        self.borrowed_files()
            .iter()
            .filter_map(|path| metadata::at(path).ok())
            .map(|it| metadata::bytes_on_disk(&it))
            .sum()
    }

    fn borrowed_files(&self) -> Vec<PathBuf> {
        let mut paths = files::children(&self.pack_dir());
        paths
            .retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes())));
        paths
    }

    /// A pack that cannot be linked, as from another filesystem, is passed over.
    pub(super) fn borrow_packs(&self, lender: &Repository) -> Result<()> {
        let mut linked = Vec::new();
        for index in files::children(&lender.common_dir.join("objects/pack")) {
            let name = index.file_name().and_then(|name| name.to_str()?.strip_prefix("pack-")?.strip_suffix(".idx"));
            let Some(name) = name else { continue };
            let [pack_link, index_link] =
                ["pack", "idx"].map(|it| self.pack_dir().join(format!("{PREFIX}{name}.{it}")));
            // Git finds a pack by its index, so that comes last.
            if fs::hard_link(index.with_extension("pack"), &pack_link).is_ok() {
                match fs::hard_link(&index, &index_link) {
                    Ok(()) => linked.extend([pack_link, index_link]),
                    Err(_) => scratch::discard(&pack_link)?,
                }
            }
        }
        tracing::debug!(packs = linked.len() / 2, "borrowed from the repository");
        // Git can be told not to sync its packs.
        Ok(sync::paths(linked.iter().chain([&self.pack_dir()]).map(PathBuf::as_path))?)
    }
}
