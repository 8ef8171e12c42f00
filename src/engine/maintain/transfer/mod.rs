//! Copying snapshots to and from a git remote, over git's own transport.
//!
//! Git sends only what is new when a pushed commit has a parent that the remote knows, and snapshots
//! have no such parent. So each timeline travels under a chain of *carrier* commits, whose parents are
//! the previous carrier and the snapshots since. After a prune a new chain takes the old one's place,
//! which lets go of the pruned snapshots on the remote. Carriers live in an *outbox* beside the store's
//! objects, so that they pin nothing here.
//!
//! Each chain has a ref of its own, and nothing is forced. A ref whose tip is not in the outbox was
//! written by a clone of this machine, or before a backup was put back, and is left alone.

mod blobs_ahead;
mod fetch;
mod outbox;
mod push;
mod remote;

pub use self::{
    fetch::{carriers_of, fetch, is_carrier_ref},
    outbox::note_pruned,
    push::push,
    remote::{Direction, Remote},
};
use crate::storage::timeline::Timeline;

const REMOTE_REFS: &str = "refs/wipsnap/";
const CARRIER_MESSAGE: &[u8] = b"wipsnap carrier\n";

#[derive(Default)]
pub struct Transferred {
    /// The timelines that were copied, new or not.
    pub timelines: Vec<Timeline>,
    pub new_snapshots: usize,
    /// How often `git push` ran.
    pub pushes: u32,
    /// What is wrong here, for the sake of which the remote was left with more than this store has.
    pub problems: Vec<String>,
}

fn is_own(timeline: &Timeline) -> bool {
    timeline.about().is_some_and(|about| about.fetched.is_none())
}
