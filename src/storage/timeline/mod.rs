//! One directory's line of snapshots as it is stored: its refs, its commits, and the small files beside them.

mod about;
mod added_records;
pub mod commit;
mod conversations;
mod ledger;
mod lock;
mod memo;
mod policy;
mod secret_contents;
pub mod strays;
mod synced;
mod trailers;
mod visits;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::Result;

use self::added_records::FIRST_FORMAT_WITH_RECORDS;
pub use self::{
    about::{About, Identity, Whereabouts},
    added_records::{AddedRecords, Records},
    ledger::{Actor, Ledger, OpenCall, RecordedCall, Turn},
    lock::{TimelineLock, Token},
    memo::Memo,
    policy::Variables,
    secret_contents::SecretContents,
    visits::Visit,
};
use crate::{
    model::{Cause, Kind, Oid, Snapshot, TimelineId},
    platform::{
        base::{
            files::{self, Durability},
            lock::{LOCK_TIMEOUT, Lock},
        },
        sys::resources,
    },
    storage::{
        objects::Objects,
        settings::Dirs,
        store::{CHECKPOINT_REFS, Deleted, Grounds, ObjectWriter, SNAPSHOT_REFS, Store, WriterCache},
    },
};

/// Where one directory's snapshots and working files are.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub store: Store,
    pub id: TimelineId,
    pub dir: PathBuf,
    added_records: Arc<OnceLock<AddedRecords>>,
}

/// A ref that pins a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Pin {
    pub sequence: u64,
    pub id: Oid,
    pub is_checkpoint: bool,
}

impl Pin {
    /// The snapshot as its commit has it. [`Timeline::read`] knows more.
    pub fn read(&self, objects: &Objects) -> Result<Snapshot> {
        let mut snapshot = commit::decode(self.id, &objects.commit(self.id)?)?;
        snapshot.sequence = self.sequence;
        // A deleted checkpoint lives on as an ordinary snapshot.
        if snapshot.kind() == Kind::Checkpoint && !self.is_checkpoint {
            snapshot.cause = Cause::Manual { has_message: false };
        }
        Ok(snapshot)
    }
}

impl Timeline {
    pub fn new(store: &Store, id: TimelineId) -> Self {
        Self {
            store: store.clone(),
            id,
            dir: store.own("timelines").join(id.to_string()),
            added_records: Arc::default(),
        }
    }

    /// Every timeline in every store that can be read from here.
    pub fn all(dirs: &Dirs) -> Vec<Self> {
        let stores = Store::folders(dirs).into_iter().filter_map(|folder| Store::open(&folder).ok());
        stores.filter(Store::is_within_reach).flat_map(|store| Self::all_in(&store).unwrap_or_default()).collect()
    }

    /// Every timeline in `store`, even one of which only the refs are left.
    pub fn all_in(store: &Store) -> Result<Vec<Self>> {
        let dirs = files::children_for_certain(&store.own("timelines"))?;
        let with_files = dirs.iter().filter_map(|dir| dir.file_name()?.to_str());
        let refs = store.refs(&[SNAPSHOT_REFS, CHECKPOINT_REFS])?;
        let with_refs = refs.iter().filter_map(|found| found.name.split('/').nth(2));
        let ids: BTreeSet<_> = with_files.chain(with_refs).filter_map(|id| id.parse().ok()).collect();
        Ok(ids.into_iter().map(|id| Self::new(store, id)).collect())
    }

    /// What the timeline is of. If that record is damaged, the newest snapshot still says.
    pub fn about(&self) -> Option<About> {
        files::read_json(&self.about_file()).or_else(|| {
            let objects = self.store.objects();
            let origin = self.pins().ok()?.iter().rev().find_map(|pin| pin.read(&objects).ok())?.origin;
            Some(About { project: origin.project, host: origin.host, ..About::default() })
        })
    }

    pub fn set_about(&self, about: &About) -> Result<()> {
        self.create_folders()?;
        files::write_json(&self.about_file(), about, Durability::Synced)
    }

    pub fn about_file(&self) -> PathBuf {
        self.dir.join("about.json")
    }

    /// The refs of its snapshots and checkpoints, oldest first.
    pub fn pins(&self) -> Result<Vec<Pin>> {
        Ok(self.pins_and_damage(0)?.0)
    }

    /// Those from sequence number `from` on, and the names of the refs that are damaged.
    pub fn pins_and_damage(&self, from: u64) -> Result<(Vec<Pin>, Vec<String>)> {
        let prefixes = [SNAPSHOT_REFS, CHECKPOINT_REFS].map(|namespace| format!("{namespace}{}/", self.id));
        let (mut pins, mut damaged) = (Vec::new(), Vec::new());
        if from == 0 {
            resources::reserve_mapped(&mut pins, self.likely_length());
        }
        self.store.for_each_numbered_ref(
            &[&prefixes[0], &prefixes[1]],
            from,
            |prefix, sequence, target| match target {
                Some(id) => pins.push(Pin { sequence, id: Oid(*id), is_checkpoint: prefix == 1 }),
                None => damaged.push((sequence, format!("{}{sequence:010}", prefixes[prefix]))),
            },
        )?;
        // The last of a number counts. A checkpoint that is being deleted has both kinds of ref for a moment.
        if !pins.is_sorted_by(|a, b| a.sequence < b.sequence) {
            pins.sort_by_key(|pin| (pin.sequence, pin.is_checkpoint));
            pins.dedup_by(|later, kept| {
                let is_same = later.sequence == kept.sequence;
                if is_same {
                    *kept = *later;
                }
                is_same
            });
        }
        damaged.retain(|(sequence, _)| pins.binary_search_by_key(sequence, |pin| pin.sequence).is_err());
        Ok((pins, damaged.into_iter().map(|(_, name)| name).collect()))
    }

    /// The snapshot that `pin` keeps.
    pub fn read(&self, pin: &Pin, objects: &Objects) -> Result<Snapshot> {
        let mut snapshot = pin.read(objects)?;
        if snapshot.format < FIRST_FORMAT_WITH_RECORDS {
            if self.added_records.get().is_none() {
                let _ = self.added_records.set(AddedRecords::of(self)?);
            }
            self.added_records.get().iter().for_each(|added| added.attach_to(&mut snapshot));
        }
        Ok(snapshot)
    }

    pub fn ref_of(&self, pin: &Pin) -> String {
        self.ref_name(if pin.is_checkpoint { Kind::Checkpoint } else { Kind::Manual }, pin.sequence)
    }

    pub fn ref_name(&self, kind: Kind, sequence: u64) -> String {
        let namespace = if kind == Kind::Checkpoint { CHECKPOINT_REFS } else { SNAPSHOT_REFS };
        format!("{namespace}{}/{sequence:010}", self.id)
    }

    /// Takes a checkpoint's name and protection away. It may be the only copy of its state, so it
    /// stays as an ordinary snapshot until retention removes it.
    pub fn release_checkpoint(&self, checkpoint: &Snapshot) -> Result<()> {
        let maintenance = self.store.maintenance(LOCK_TIMEOUT)?;
        let writer = ObjectWriter::open(&self.store, 0, WriterCache::default(), LOCK_TIMEOUT)?;
        writer.pin(&self.ref_name(Kind::Manual, checkpoint.sequence), checkpoint.id)?;
        writer.take_unsynced().sync()?;
        let deletion = self.store.deletion(Deleted::Refs, 1, Grounds::Superseded).in_timeline(self.id);
        let name = self.ref_name(Kind::Checkpoint, checkpoint.sequence);
        maintenance.delete_refs(&[name], &self.store.journal.warrant(&deletion)?)
    }

    /// A watcher holds the lock on this file for as long as it runs.
    pub fn watcher_file(&self) -> PathBuf {
        self.run("watcher")
    }

    pub fn is_watched(&self) -> bool {
        Lock::is_held(&self.watcher_file())
    }

    pub fn dismissed_file(&self) -> PathBuf {
        self.state("dismissed")
    }

    /// The removal of the directory is a step that is recorded only if the directory is made again.
    pub fn dismissed_removals_file(&self) -> PathBuf {
        self.state("dismissed-removals")
    }

    /// Which files are secrets though their names do not show it.
    pub fn secrets_file(&self) -> PathBuf {
        self.state("known-secrets")
    }

    /// While it exists, hooks and watchers record nothing.
    pub fn paused_file(&self) -> PathBuf {
        self.state("paused")
    }

    /// It has the time at which the last pause ended.
    pub fn resumed_file(&self) -> PathBuf {
        self.state("resumed")
    }

    pub fn is_paused(&self) -> bool {
        self.paused_file().exists()
    }

    pub fn index_file(&self) -> PathBuf {
        self.cache("index")
    }

    /// A file that holds what was decided or seen, and that cannot be made again.
    pub fn state(&self, name: &str) -> PathBuf {
        self.dir.join("state").join(name)
    }

    /// A file that only saves work.
    pub fn cache(&self, name: &str) -> PathBuf {
        self.dir.join("cache").join(name)
    }

    /// A file that means something only to processes that are running.
    pub fn run(&self, name: &str) -> PathBuf {
        self.dir.join("run").join(name)
    }

    pub fn folders(&self) -> [PathBuf; 3] {
        [self.state(""), self.cache(""), self.run("")]
    }

    pub fn create_folders(&self) -> Result<()> {
        self.folders().iter().try_for_each(|folder| files::create_private_dir(folder))
    }

    /// Makes the folders again that somebody has cleared away, unless the whole timeline has been deleted.
    pub fn mend_folders(&self) -> Result<()> {
        if self.folders().iter().all(|folder| folder.is_dir()) || !self.dir.is_dir() {
            Ok(())
        } else {
            self.create_folders()
        }
    }
}
