//! One directory's snapshots: recording them, naming them, comparing them and letting them go.
//!
//! Nothing here knows about sockets or about any one agent.

mod calls;
mod changes;
mod checkpoint;
mod event;
pub mod failures;
mod heal;
mod history;
mod id;
mod ledger;
mod locate;
mod loss;
mod memo;
mod patch;
pub mod prune;
mod recorder;
mod registry;
mod risks;
mod session;
mod snapshot;
mod survey;
pub mod transfer;
pub mod verify;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    changes::{Change, ChangeStatus, Stat, net_differences},
    event::{Action, AgentEvent, Call, Trigger},
    history::{History, Row, StepSet},
    id::{check_checkpoint_name, parse_time},
    locate::Project,
    loss::{Loss, LossFinder, LostFile},
    patch::{diff_lines, write_patch},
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
        paths,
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

/// What a timeline is of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    #[serde(with = "paths::serde_path")]
    pub project: PathBuf,
    pub host: String,
    /// The top of the filesystem that the project is on, to tell an unmounted drive from a deletion.
    #[serde(default, with = "paths::serde_path")]
    pub mount_point: PathBuf,
    /// When the directory was first found to be missing.
    pub gone_since: Option<Timestamp>,
    /// When it was last fetched, if it is another machine's.
    pub fetched: Option<Timestamp>,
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
    pub fn all_in(store: &Store) -> Vec<Self> {
        let with_files = files::children(&store.own("timelines"))
            .into_iter()
            .filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned()));
        let refs = store.refs(&[SNAPSHOT_REFS, CHECKPOINT_REFS]).unwrap_or_default();
        let with_refs = refs.iter().filter_map(|found| Some(found.name.split('/').nth(2)?.to_owned()));
        let ids: std::collections::BTreeSet<_> = with_files.chain(with_refs).filter(|id| is_timeline_id(id)).collect();
        ids.iter().map(|id| Self::new(store, id)).collect()
    }

    /// What the timeline is of. If that record is damaged, the newest snapshot still says.
    pub fn about(&self) -> Option<About> {
        files::read_json(&self.dir.join("about.json")).or_else(|| {
            let objects = self.store.objects();
            let origin = self.pins().ok()?.iter().rev().find_map(|pin| Snapshot::read(&objects, pin).ok())?.origin;
            Some(About {
                project: origin.project,
                host: origin.host,
                mount_point: PathBuf::new(),
                gone_since: None,
                fetched: None,
            })
        })
    }

    fn set_about(&self, about: &About) -> Result<()> {
        files::create_private_dir(&self.dir)?;
        files::write_json(&self.dir.join("about.json"), about, Durability::Synced)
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

impl About {
    fn of_project(root: &Path) -> Self {
        let mount_point = root.ancestors().find(|dir| is_mount_point(dir)).unwrap_or(root).to_owned();
        Self { project: root.to_owned(), host: crate::base::host_name(), mount_point, gone_since: None, fetched: None }
    }

    /// Whether the directory is on this machine and there to be seen.
    pub fn exists(&self) -> bool {
        self.fetched.is_none() && self.project.is_dir()
    }

    /// Whether the directory has been deleted or moved, as opposed to being out of reach.
    fn is_gone(&self) -> bool {
        let is_missing =
            self.project.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        self.fetched.is_none() && is_missing && is_mount_point(&self.mount_point)
    }
}

fn is_mount_point(dir: &Path) -> bool {
    let device = |dir: &Path| fs::metadata(dir).ok().map(|metadata| std::os::unix::fs::MetadataExt::dev(&metadata));
    device(dir).is_some_and(|own| dir.parent().and_then(device) != Some(own))
}

fn is_timeline_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
