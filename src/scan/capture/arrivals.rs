//! Noticing files that are new to the snapshots but not to the disk, as after `mv ignored/notes.md .`.
//!
//! Taking such a file away again would not bring back the state before: it would leave it nowhere.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::index::Node;
use crate::{
    model::RepoPathBuf,
    platform::sys::{
        identity::birth,
        metadata::{self, Metadata},
        stamp::{FileId, Stamp},
    },
};

/// A file that a capture has found for the first time.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub path: RepoPathBuf,
    /// It existed by this time, on the clock of file times.
    pub existed_by: i64,
    inode: FileId,
    links: u64,
}

/// The files that came and went in one walk.
#[derive(Default)]
pub(super) struct Traffic {
    arrivals: Mutex<Vec<Arrival>>,
    departed_inodes: Mutex<HashSet<FileId>>,
}

impl Traffic {
    /// `seen_by` is a time by which the file is known to have been there, though it was left out.
    pub fn note_arrival(&self, path: RepoPathBuf, metadata: &Metadata, seen_by: Option<i64>) {
        let stamp = Stamp::of(metadata);
        let existed_by = existed_by(metadata).min(seen_by.unwrap_or(i64::MAX));
        self.arrivals.lock().push(Arrival {
            path,
            existed_by,
            inode: stamp.inode,
            links: metadata::link_count(metadata),
        });
    }

    pub fn note_departure(&self, node: &Node) {
        match node {
            Node::File(file) => _ = self.departed_inodes.lock().insert(file.stamp.inode),
            Node::Dir(dir) => dir.entries.iter().for_each(|entry| self.note_departure(&entry.node)),
            Node::Absent | Node::Skipped(_) => {}
        }
    }

    /// The arrivals that are not captured files under a new name.
    pub fn into_arrivals(self) -> Vec<Arrival> {
        let (mut arrivals, departed) = (self.arrivals.into_inner(), self.departed_inodes.into_inner());
        let mut names = HashMap::<FileId, u64>::new();
        arrivals.iter().for_each(|arrival| *names.entry(arrival.inode).or_default() += 1);
        // A file that has a name besides these stays somewhere without them.
        arrivals.retain(|arrival| !departed.contains(&arrival.inode) && names[&arrival.inode] >= arrival.links);
        arrivals
    }
}

/// A time by which the file existed, on the clock of file times.
pub fn existed_by(metadata: &Metadata) -> i64 {
    let created = birth(metadata).unwrap_or(Stamp::of(metadata).mtime);
    created.saturating_add(coarseness(created))
}

/// By how much a filesystem may have rounded `time` down, to judge by its last digits.
fn coarseness(time: i64) -> i64 {
    const SECOND: i64 = 1_000_000_000;
    match time {
        _ if time % SECOND == 0 => 2 * SECOND,
        _ if time % (SECOND / 100) == 0 => SECOND / 100,
        _ => 0,
    }
}
