//! The one way that snapshots, their objects, timelines and stores are deleted.
//!
//! A [`Deleter`] exists only once every ref in the store has been read and every snapshot is accounted
//! for. Each deletion is written down before it happens: in the journal with its reason, in the timeline
//! so that it is not taken for damage, and in each outbox so that a remote may follow.

use std::path::PathBuf;

use anyhow::Result;

use super::transfer;
use crate::{
    engine::room::Collector,
    model::Kind,
    platform::base::{files, lock::LOCK_TIMEOUT},
    scan::project::links,
    storage::{
        saved::ChunkStore,
        settings::Dirs,
        store::{Deleted, Deletion, Grounds, Maintenance, ObjectWriter, Store, WriterCache},
        timeline::{Pin, Timeline, strays},
    },
};

pub struct Deleter<'a> {
    store: &'a Store,
    maintenance: Maintenance<'a>,
    /// How many snapshots had lost their refs, and were given them back.
    pub reattached: usize,
}

impl<'a> Deleter<'a> {
    pub fn new(store: &'a Store, maintenance: Maintenance<'a>) -> Result<Self> {
        maintenance.check_refs()?;
        let reattached = if !store.is_guest() && strays::are_likely(store)? { reattach_all(store)? } else { 0 };
        Ok(Self { store, maintenance, reattached })
    }

    /// Deletes the refs of snapshots. `paths` are those that made them too large, if that is the reason.
    pub fn delete_snapshots(
        &self,
        timeline: &Timeline,
        pins: &[&Pin],
        reason: Grounds,
        paths: &[String],
    ) -> Result<()> {
        if pins.is_empty() {
            return Ok(());
        }
        let deletion = self.store.deletion(Deleted::Snapshots, pins.len(), reason).in_timeline(timeline.id);
        let warrant = self.store.journal.warrant(&Deletion { paths: paths.to_vec(), ..deletion })?;
        timeline.write_off(pins.iter().map(|pin| pin.sequence..=pin.sequence).collect())?;
        transfer::note_pruned(self.store, pins)?;
        let both_refs = |pin: &&Pin| [Kind::Manual, Kind::Checkpoint].map(|kind| timeline.ref_name(kind, pin.sequence));
        let mut names: Vec<_> = pins.iter().flat_map(both_refs).collect();
        names.extend(transfer::carriers_of(self.store, pins[0])?);
        self.maintenance.delete_refs(&names, &warrant)
    }

    /// Deletes files of the rescue store.
    pub fn delete_rescued(&self, files: &[PathBuf], reason: Grounds) -> Result<()> {
        self.store.journal.remove_files(&self.store.deletion(Deleted::Rescued, files.len(), reason), files)
    }

    /// The rescue store, unless there is none or a writer is at work in it.
    pub fn collector(&self) -> Result<Option<Collector<'a>>> {
        Collector::open(self.store)
    }

    /// Packs the store, and frees whatever no ref pins if anything was deleted.
    pub fn compact(&self) -> Result<()> {
        self.maintenance.compact()
    }

    /// As [`Self::compact`], and it also frees what killed snapshots have left.
    pub fn compact_thoroughly(&self) -> Result<()> {
        self.maintenance.suspect_orphans()?;
        self.compact()
    }

    pub fn is_worth_compacting(&self) -> bool {
        self.maintenance.is_worth_compacting()
    }

    /// Removes a timeline's files if it has no snapshot left and nobody is using it, and the store too if
    /// nothing else is in it.
    pub fn delete_if_empty(&self, dirs: &Dirs, timeline: &Timeline) -> Result<()> {
        let store = self.store;
        let _registry = links::lock_registry(dirs)?;
        let Some(_unused) = timeline.try_lock()? else { return Ok(()) };
        if timeline.is_watched() || !timeline.pins()?.is_empty() {
            return Ok(());
        }
        let is_last = Timeline::all_in(store)?.len() == 1
            && (store.is_guest() || store.refs(&["refs/"])?.is_empty())
            && files::children_for_certain(&store.own("damaged"))?.is_empty();
        let (what, folder) = if is_last { (Deleted::Store, &store.folder) } else { (Deleted::Timeline, &timeline.dir) };
        let warrant = store.journal.warrant(&store.deletion(what, 1, Grounds::Empty).in_timeline(timeline.id))?;
        let rescued = ChunkStore::beside(store).dir;
        if is_last && rescued.exists() {
            warrant.remove_folder(&rescued)?;
        }
        warrant.remove_folder(folder)?;
        links::remove_dangling(dirs)
    }
}

fn reattach_all(store: &Store) -> Result<usize> {
    let mut count = 0;
    let found = strays::find(store)?;
    for of_one in found.chunk_by(|a, b| a.origin.timeline == b.origin.timeline) {
        let timeline = Timeline::new(store, of_one[0].origin.timeline);
        let _lock = timeline.lock_for_deleting(LOCK_TIMEOUT)?;
        // One that was just being recorded has its ref by now.
        let pins = timeline.pins()?;
        let mut unpinned = of_one.to_vec();
        unpinned.retain(|stray| pins.binary_search_by_key(&stray.sequence, |pin| pin.sequence).is_err());
        let writer = ObjectWriter::open(store, 0, WriterCache::default(), LOCK_TIMEOUT)?;
        strays::reattach(store, &unpinned, &writer)?;
        writer.take_unsynced().sync()?;
        count += unpinned.len();
    }
    for timeline in Timeline::all_in(store)? {
        timeline.write_off(timeline.gaps(timeline.last_synced(), &timeline.pins()?))?;
    }
    Ok(count)
}
