//! Sending new snapshots to a remote, and letting go of pruned ones there.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    CARRIER_MESSAGE, REMOTE_REFS, Transferred, blobs_ahead, is_own,
    outbox::{Load, Outbox},
    remote::{Remote, hand_back},
};
use crate::{
    engine::maintain::verify,
    model::{Oid, TimelineId},
    platform::base::{
        clock,
        files::{self, Durability},
        lock::{Access, LOCK_TIMEOUT, Lock},
        random_hex, text,
    },
    storage::{
        objects::Sink,
        store::{Deleted, Grounds, ObjectWriter, Store, WriterCache},
        timeline::Timeline,
    },
};

/// A chain starts afresh after this many pushes, so that old carriers can be deleted.
const MAX_CHAIN: usize = 512;
const DAMAGED_REFS: &str =
    "some refs here are damaged or missing, so the remote loses nothing; run `wipsnap verify --repair`";

/// What has been pushed of one timeline.
#[derive(Default, Serialize, Deserialize)]
struct Chain {
    /// Oldest first.
    carriers: Vec<Oid>,
    snapshots: Vec<Oid>,
}

impl Chain {
    fn ref_name(&self, timeline: TimelineId) -> Option<String> {
        Some(format!("{REMOTE_REFS}{timeline}/{}", self.carriers.first()?.short()))
    }

    fn refspec(&self, timeline: TimelineId) -> Option<String> {
        Some(format!("{}:{}", self.carriers.last()?, self.ref_name(timeline)?))
    }

    /// Whether it can be continued to `snapshots`.
    fn can_lead_to(&self, snapshots: &[Oid], outbox: &ObjectWriter) -> bool {
        snapshots.starts_with(&self.snapshots)
            && self.carriers.len() < MAX_CHAIN
            && self.carriers.iter().all(|carrier| outbox.holds(*carrier))
    }

    fn lead_to(&mut self, snapshots: Vec<Oid>, outbox: &ObjectWriter) -> Result<()> {
        if snapshots != self.snapshots {
            // The last snapshot that the remote has is a parent again, for git to compare trees with.
            let carried = &snapshots[self.snapshots.len().saturating_sub(1)..];
            self.add_carrier(Oid::empty_tree(outbox.hash()), carried, outbox)?;
            self.snapshots = snapshots;
        }
        Ok(())
    }

    fn add_carrier(&mut self, tree: Oid, snapshots: &[Oid], outbox: &ObjectWriter) -> Result<()> {
        // The first carrier names the chain, so no two may be alike.
        let nonce = if self.carriers.is_empty() { format!("\n{}\n", random_hex(8)?) } else { String::new() };
        let parents = Vec::from_iter(self.carriers.last().into_iter().chain(snapshots).copied());
        let message = [CARRIER_MESSAGE, nonce.as_bytes()].concat();
        self.carriers.push(outbox.put_commit(tree, &parents, clock::now().as_second(), &message)?);
        Ok(())
    }
}

/// Gathers the chains that are to go into one push, and sends them before that would be too large.
struct Dispatch<'a> {
    outbox: &'a Outbox<'a>,
    writer: ObjectWriter,
    refspecs: Vec<String>,
    /// The files that go with them, and their size. Worktrees have most of theirs in common.
    blobs: HashSet<Oid>,
    bytes: u64,
    pushes: u32,
}

impl Dispatch<'_> {
    /// Continues `chain` to `snapshots`, of which the remote has those that are `known`.
    fn add(&mut self, id: TimelineId, chain: &mut Chain, snapshots: Vec<Oid>, known: &HashSet<Oid>) -> Result<()> {
        let (parcels, max_bytes) =
            (blobs_ahead::parcels(self.outbox, &snapshots, known)?, self.outbox.remote.max_push_bytes);
        let bytes_beyond = |blobs: &HashSet<Oid>| -> u64 {
            parcels.iter().filter(|parcel| !blobs.contains(&parcel.blob)).map(|parcel| parcel.bytes).sum()
        };
        if self.bytes + bytes_beyond(&self.blobs) > max_bytes {
            self.send()?;
        }
        let bytes = bytes_beyond(&self.blobs);
        if bytes > max_bytes {
            for tree in blobs_ahead::trees(&parcels, max_bytes, &self.writer)? {
                chain.add_carrier(tree, &[], &self.writer)?;
                self.refspecs.extend(chain.refspec(id));
                self.send()?;
            }
        } else {
            self.bytes += bytes;
            self.blobs.extend(parcels.iter().map(|parcel| parcel.blob));
        }
        chain.lead_to(snapshots, &self.writer)?;
        self.refspecs.extend(chain.refspec(id));
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        self.writer.flush()?;
        self.writer.take_unsynced().sync()?;
        self.pushes += u32::from(!self.refspecs.is_empty());
        (self.blobs, self.bytes) = Default::default();
        send(self.outbox, &std::mem::take(&mut self.refspecs))
    }
}

/// Makes the remote hold this machine's snapshots of `store`, and none that it has pruned.
pub fn push(store: &Store, remote: &Remote, limit: Option<Duration>) -> Result<Transferred> {
    // Git refuses to work beside a line that it cannot read.
    if !store.has_whole_packed_refs()? {
        return Ok(Transferred { problems: vec![DAMAGED_REFS.to_owned()], ..Transferred::default() });
    }
    let outbox = Outbox::open(store, remote, limit)?;
    let record = outbox.carriers.own("pushed.json");
    let _one_at_a_time =
        Lock::acquire(&outbox.carriers.own("push.lock"), Access::Exclusive, limit.unwrap_or(LOCK_TIMEOUT))?;
    let mut outdated = outbox.own_chains()?;
    let mut before: BTreeMap<TimelineId, Chain> = files::read_json(&record).unwrap_or_default();
    let (mut after, mut transferred) = (BTreeMap::new(), Transferred::default());
    let writer = ObjectWriter::open(&outbox.carriers, 0, WriterCache::default(), LOCK_TIMEOUT)?;
    let mut dispatch =
        Dispatch { outbox: &outbox, writer, refspecs: Vec::new(), blobs: HashSet::new(), bytes: 0, pushes: 0 };
    for timeline in Timeline::all_in(store)?.into_iter().filter(is_own) {
        let snapshots: Vec<_> = timeline.pins()?.iter().map(|pin| pin.id).collect();
        if snapshots.is_empty() {
            continue;
        }
        let is_as_left = |chain: &Chain| {
            let tip = chain.ref_name(timeline.id).and_then(|name| outdated.get(&name));
            tip.is_some() && tip == chain.carriers.last()
        };
        let earlier = before.remove(&timeline.id).filter(is_as_left).unwrap_or_default();
        let known: HashSet<_> = earlier.snapshots.iter().copied().collect();
        transferred.new_snapshots += snapshots.iter().filter(|id| !known.contains(id)).count();
        let mut chain = Some(earlier).filter(|it| it.can_lead_to(&snapshots, &dispatch.writer)).unwrap_or_default();
        dispatch.add(timeline.id, &mut chain, snapshots, &known)?;
        chain.ref_name(timeline.id).and_then(|name| outdated.remove(&name));
        after.insert(timeline.id, chain);
        transferred.timelines.push(timeline);
    }
    dispatch.send()?;
    transferred.pushes = dispatch.pushes + u32::from(!outdated.is_empty());
    files::write_json(&record, &after, Durability::Synced)?;

    // An old chain goes only once the new one has arrived.
    let sent = Load {
        carriers: after.values().flat_map(|chain| &chain.carriers).copied().collect(),
        snapshots: after.into_values().flat_map(|chain| chain.snapshots).collect(),
    };
    transferred.problems = retire(store, &outbox, outdated, sent)?;
    Ok(transferred)
}

/// Deletes each outdated chain whose snapshots have all been sent again or pruned. Says why others stay.
fn retire(store: &Store, outbox: &Outbox, outdated: BTreeMap<String, Oid>, sent: Load) -> Result<Vec<String>> {
    if !verify::lost_refs(store)?.is_empty() {
        return Ok(vec![DAMAGED_REFS.to_owned()]);
    }
    let (pruned, mut doomed, mut problems) = (outbox.pruned(), Vec::new(), Vec::new());
    for (name, tip) in &outdated {
        match pruned.count_missing(&outbox.load_of(*tip), &sent.snapshots) {
            0 => doomed.push(format!(":{name}")),
            missing => problems.push(format!(
                "the remote's {name} stays, since it has {} that this store lacks and did not prune; \
                 `wipsnap fetch` gets what it holds",
                text::count(missing, "snapshot")
            )),
        }
    }
    if !outdated.is_empty() {
        let warrant = store.journal.warrant(&store.deletion(Deleted::RemoteRefs, doomed.len(), Grounds::Superseded))?;
        send(outbox, &doomed)?;
        // Without its carriers, a chain that stays counts as another machine's from now on.
        let empty_tree = Oid::empty_tree(store.hash);
        outbox.carriers.keep_only_loose(&sent.carriers.into_iter().chain([empty_tree]).collect(), &warrant)?;
    }
    pruned.forget_all_but(&sent.snapshots)?;
    Ok(problems)
}

fn send(outbox: &Outbox, refspecs: &[String]) -> Result<()> {
    if refspecs.is_empty() {
        return Ok(());
    }
    // Sparse packing goes by paths that changed, and sends again what a new chain's parents already hold.
    let git = outbox.git().args(["-c", "pack.useSparse=false", "push", "--quiet", "--no-verify", "--no-follow-tags"]);
    let git = git.args(["--no-signed", "--recurse-submodules=no", "--", &outbox.remote.url]).args(refspecs);
    let pushed = outbox.remote.run(git);
    if let Some(folder) = outbox.remote.local_git_dir() {
        hand_back(&folder)?;
    }
    pushed.map(drop)
}
