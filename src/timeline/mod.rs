//! One directory's snapshots: recording them, naming them, comparing them and letting them go.
//!
//! Nothing here knows about sockets or about any one agent.

mod about;
mod calls;
mod changes;
mod checkpoint;
mod delete;
mod event;
pub mod failures;
mod heal;
mod history;
mod id;
mod ledger;
mod links;
mod locate;
mod loss;
mod memo;
mod patch;
mod policy;
pub mod prune;
mod recorder;
mod registry;
mod risks;
mod session;
mod snapshot;
mod strays;
mod survey;
pub mod transfer;
pub mod verify;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::Result;

pub use self::{
    about::{About, Whereabouts},
    changes::{Change, ChangeStatus, Stat, net_differences},
    event::{Action, AgentEvent, Call, Trigger},
    history::{History, Row, StepSet},
    id::{check_checkpoint_name, parse_time},
    locate::Project,
    loss::{Loss, LossFinder, LostFile},
    patch::{diff_lines, write_patch},
    policy::Variables,
    recorder::{Outcome, Recorder, Unfinished},
    risks::{Risk, risks_of_deleting},
    session::{Draft, Session},
    snapshot::{Base, Checkpoint, DEFAULT_UNIT, Details, Kind, Snapshot},
    survey::Survey,
};
use crate::{
    base::{
        files::{self, Durability},
        lock::{Access, Lock},
        oid::Oid,
    },
    store::{CHECKPOINT_REFS, SNAPSHOT_REFS, Store},
};

/// Where one directory's snapshots and working files are.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub store: Store,
    pub id: String,
    pub dir: PathBuf,
}

/// A ref that pins a snapshot.
#[derive(Clone, Debug)]
pub struct Pin {
    pub sequence: u64,
    pub id: Oid,
    pub name: String,
}

impl Timeline {
    fn new(store: &Store, id: &str) -> Self {
        Self { store: store.clone(), id: id.to_owned(), dir: store.own("timelines").join(id) }
    }

    /// Every timeline in `store`, even one of which only the refs are left.
    pub fn all_in(store: &Store) -> Result<Vec<Self>> {
        let dirs = files::children_for_certain(&store.own("timelines"))?;
        let with_files = dirs.iter().filter_map(|dir| dir.file_name()?.to_str());
        let refs = store.refs(&[SNAPSHOT_REFS, CHECKPOINT_REFS])?;
        let with_refs = refs.iter().filter_map(|found| found.name.split('/').nth(2));
        let ids: BTreeSet<_> = with_files.chain(with_refs).filter(|id| is_timeline_id(id)).collect();
        Ok(ids.iter().map(|id| Self::new(store, id)).collect())
    }

    /// What the timeline is of. If that record is damaged, the newest snapshot still says.
    pub fn about(&self) -> Option<About> {
        files::read_json(&self.about_file()).or_else(|| {
            let objects = self.store.objects();
            let origin = self.pins().ok()?.iter().rev().find_map(|pin| Snapshot::read(&objects, pin).ok())?.origin;
            Some(About { project: origin.project, host: origin.host, ..About::default() })
        })
    }

    fn set_about(&self, about: &About) -> Result<()> {
        files::create_private_dir(&self.dir)?;
        files::write_json(&self.about_file(), about, Durability::Synced)
    }

    fn about_file(&self) -> PathBuf {
        self.dir.join("about.json")
    }

    /// The refs of its snapshots and checkpoints, oldest first.
    pub fn pins(&self) -> Result<Vec<Pin>> {
        Ok(self.pins_and_damage(0)?.0)
    }

    /// Those from sequence number `from` on, and the names of the refs that are damaged.
    fn pins_and_damage(&self, from: u64) -> Result<(Vec<Pin>, Vec<String>)> {
        let prefixes = [SNAPSHOT_REFS, CHECKPOINT_REFS].map(|namespace| format!("{namespace}{}/", self.id));
        let (mut pins, mut damaged) = (Vec::new(), Vec::new());
        let first = (from > 0).then(|| format!("{from:010}"));
        for found in self.store.refs_from(&[&prefixes[0], &prefixes[1]], first.as_deref())? {
            let sequence = found.name.rsplit('/').next().and_then(|digits| digits.parse().ok());
            match (sequence, found.target) {
                (Some(sequence), Some(id)) => pins.push(Pin { sequence, id, name: found.name }),
                (Some(_), None) => damaged.push(found.name),
                (None, _) => {}
            }
        }
        // A checkpoint that is being deleted has both kinds of ref for a moment.
        pins.sort_by_key(|pin| pin.sequence);
        pins.dedup_by_key(|pin| pin.sequence);
        Ok((pins, damaged))
    }

    fn ref_name(&self, kind: Kind, sequence: u64) -> String {
        let namespace = if kind == Kind::Checkpoint { CHECKPOINT_REFS } else { SNAPSHOT_REFS };
        format!("{namespace}{}/{sequence:010}", self.id)
    }

    /// Whoever changes the timeline holds this lock.
    fn lock(&self, patience: Duration) -> Result<Lock> {
        Lock::acquire(&self.dir.join("lock"), Access::Exclusive, patience)
    }

    fn try_lock(&self, patience: Duration) -> Result<Option<Lock>> {
        files::create_private_dir(&self.dir)?;
        Lock::try_for(&self.dir.join("lock"), Access::Exclusive, patience)
    }

    /// A watcher holds the lock on this file for as long as it runs.
    pub fn watcher_file(&self) -> PathBuf {
        self.dir.join("watcher")
    }

    pub fn is_watched(&self) -> bool {
        Lock::is_held(&self.watcher_file())
    }

    fn index_file(&self) -> PathBuf {
        self.dir.join("index")
    }
}

fn is_timeline_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
