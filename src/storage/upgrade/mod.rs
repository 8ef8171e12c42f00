//! Bringing a store of format 1 to format 2.
//!
//! The format is raised first, which keeps older programs out. A marker stays until all is done, each step can be
//! taken twice, and the old records go last. So a kill at any moment costs only time.

mod folders;
mod format_1;
mod records;
mod versions;

use std::{fs, time::Duration};

use anyhow::Result;

use crate::{
    model::{Digest, FORMAT_VERSION, StoredCopy},
    platform::{
        base::{
            error::with_hint,
            fail,
            files::{self, Durability},
            lock::{Access, LOCK_TIMEOUT, Lock},
            scratch, text,
        },
        sys::sync,
    },
    storage::{
        saved::{ChunkStore, write_link},
        store::{Deleted, Grounds, Store},
        timeline::Timeline,
    },
};

/// Another process that is upgrading is waited for this long.
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(600);

/// Upgrades `store`, unless it has the current format.
pub fn ensure(store: &Store) -> Result<()> {
    if !is_due(store) {
        return Ok(());
    }
    upgrade(store).map_err(|error| {
        let error =
            error.context(format!("cannot bring the store {} to format {FORMAT_VERSION}", text::path(&store.folder)));
        with_hint(error, "nothing in it is lost; give it room and write access, and any command goes on from there")
    })
}

/// Whether upgrading would stop a watcher of an older version.
pub fn would_stop_a_watcher(store: &Store) -> Result<bool> {
    Ok(is_due(store) && Timeline::all_in(store)?.iter().any(folders::has_old_watcher))
}

fn is_due(store: &Store) -> bool {
    store.stored_format().is_some_and(|format| format < FORMAT_VERSION) || store.own("upgrading").exists()
}

fn upgrade(store: &Store) -> Result<()> {
    let _alone = Lock::acquire(&store.own("upgrade.lock"), Access::Exclusive, UPGRADE_TIMEOUT)?;
    if !is_due(store) {
        return Ok(());
    }
    files::replace(&store.own("upgrading"), b"", Durability::Synced)?;
    fail::point("upgrade-before-format");
    store.write_format()?;
    let chunks = ChunkStore::beside(store);
    let old_records = chunks.dir.join("timelines");
    for timeline in Timeline::all_in(store)? {
        folders::stop_old_watcher(&timeline)?;
        fail::point("upgrade-before-folders");
        folders::move_lock(&timeline)?;
        let _lock = timeline.lock_for_deleting(LOCK_TIMEOUT)?;
        folders::sort_files(&timeline)?;
        fail::point("upgrade-before-records");
        let own = old_records.join(timeline.id.to_string());
        let record = own.is_dir().then(|| records::convert(&timeline, &format_1::Records::read(&own)?)).transpose()?;
        folders::convert_ledger(&timeline, record)?;
    }
    fail::point("upgrade-before-links");
    respell_links(&chunks)?;
    if old_records.is_dir() {
        store
            .journal
            .warrant(&store.deletion(Deleted::Rescued, 1, Grounds::Superseded))?
            .remove_folder(&old_records)?;
    }
    fail::point("upgrade-before-end");
    scratch::discard(&store.own("upgrading"))?;
    Ok(sync::path(&store.own(""))?)
}

/// Format 1 wrote the digests that are filed under keys in hex.
fn respell_links(chunks: &ChunkStore) -> Result<()> {
    let links = files::children_for_certain(&chunks.keyed_folder())?;
    for link in &links {
        if let Some(digest) = fs::read_link(link).ok().and_then(|target| target.to_str()?.parse::<Digest>().ok()) {
            write_link(link, &StoredCopy::plain(digest))?;
        }
    }
    if !links.is_empty() {
        sync::path(&chunks.keyed_folder())?;
    }
    Ok(())
}
