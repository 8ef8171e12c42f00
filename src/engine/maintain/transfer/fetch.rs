//! Copying other machines' snapshots from a remote.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::{
    CARRIER_MESSAGE, REMOTE_REFS, Transferred, is_own,
    outbox::Outbox,
    remote::{Remote, hand_back},
};
use crate::{
    model::{Oid, Snapshot, TimelineId},
    platform::base::{clock, lock::LOCK_TIMEOUT},
    scan::project::{Project, links},
    storage::{
        git::Git,
        store::{ObjectWriter, Store, WriterCache},
        timeline::{About, Pin, Timeline, commit},
    },
};

/// These keep a fetched timeline's carriers, so that the next fetch can say what it already has.
const FETCHED_REFS: &str = "refs/wipsnap-fetched/";

pub fn is_carrier_ref(name: &str) -> bool {
    name.starts_with(FETCHED_REFS)
}

/// The refs of the fetched carriers that may lead to `pin`.
pub fn carriers_of(store: &Store, pin: &Pin) -> Result<Vec<String>> {
    let timeline = pin.read(&store.objects())?.origin.timeline;
    Ok(store.refs(&[&format!("{FETCHED_REFS}{timeline}/")])?.into_iter().map(|found| found.name).collect())
}

/// Copies into `store` every chain on the remote that has something which `store` did not send, or has lost.
pub fn fetch(project: &Project, store: &Store, remote: &Remote) -> Result<Transferred> {
    links::lock_registry(&project.dirs).and_then(|_registry| store.prepare())?;
    let outbox = Outbox::open(store, remote, None)?;
    let mut own = outbox.own_chains()?;
    let present = store.refs(&["refs/"])?.into_iter().filter_map(|found| found.target).collect();
    let pruned = outbox.pruned();
    own.retain(|_, tip| pruned.count_missing(&outbox.load_of(*tip), &present) == 0);
    // No compaction may run while objects are here and their refs are not.
    let maintenance = store.maintenance(LOCK_TIMEOUT)?;
    let git = remote
        .prepare(maintenance.git(Git::with_transport)?)
        .args(["-c", "fetch.fsckObjects=true", "-c", "fetch.unpackLimit=1", "fetch", "--quiet", "--prune", "--no-tags"])
        .args(["--no-write-fetch-head", "--no-recurse-submodules", "--", &remote.url])
        .args([format!("+{REMOTE_REFS}*:{FETCHED_REFS}*")])
        .args(own.keys().map(|name| format!("^{name}")));
    let fetched = remote.run(git);
    hand_back(&store.git_dir)?;
    fetched?;

    let writer = ObjectWriter::open(store, 0, WriterCache::default(), LOCK_TIMEOUT)?;
    let mut transferred = Transferred::default();
    for carrier in store.refs(&[FETCHED_REFS])? {
        let Some((id, tip)) = carrier.name.split('/').nth(2).and_then(|id| id.parse().ok()).zip(carrier.target) else {
            continue;
        };
        let snapshots = carried(store, tip, id).with_context(|| format!("cannot read the remote's timeline {id}"))?;
        let Some(Snapshot { origin, .. }) = snapshots.iter().max_by_key(|snapshot| snapshot.sequence) else { continue };
        let (timeline, known) = place_for(store, id, &snapshots)?;
        // Marked as fetched first, so that it can never pass for this machine's own.
        let (root, host, fetched) = (origin.project.clone(), origin.host.clone(), Some(clock::now()));
        timeline.set_about(&About { project: root, host, fetched, ..About::default() })?;
        project.note_environment(&timeline)?;
        for snapshot in snapshots.iter().filter(|snapshot| !known.contains_key(&snapshot.sequence)) {
            writer.pin(&timeline.ref_name(snapshot.kind(), snapshot.sequence), snapshot.id)?;
            transferred.new_snapshots += 1;
        }
        writer.take_unsynced().sync()?;
        let pins = timeline.pins()?;
        timeline.write_off(timeline.gaps(0, &pins))?;
        timeline.mark_synced(timeline.last_sequence(&pins))?;
        transferred.timelines.push(timeline);
    }
    Ok(transferred)
}

/// The timeline to put `snapshots` on, with what it holds. If another history has `id`, that is a stand-in.
fn place_for(store: &Store, id: TimelineId, snapshots: &[Snapshot]) -> Result<(Timeline, HashMap<u64, Oid>)> {
    let timeline = Timeline::new(store, id);
    let known: HashMap<_, _> = timeline.pins()?.iter().map(|pin| (pin.sequence, pin.id)).collect();
    let agrees = |snapshot: &Snapshot| known.get(&snapshot.sequence).is_none_or(|known| *known == snapshot.id);
    if !is_own(&timeline) && snapshots.iter().all(agrees) {
        return Ok((timeline, known));
    }
    place_for(store, id.stand_in(), snapshots)
}

/// The snapshots of `timeline` that the chain from `tip` leads to.
fn carried(store: &Store, tip: Oid, timeline: TimelineId) -> Result<Vec<Snapshot>> {
    let objects = store.objects();
    let (mut pending, mut seen, mut snapshots) = (vec![tip], HashSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            let commit = objects.commit(id)?;
            match commit::decode(id, &commit) {
                Err(_) if commit.message.starts_with(CARRIER_MESSAGE) => pending.extend(commit.parents),
                snapshot => snapshots.push(snapshot?),
            }
        }
    }
    snapshots.retain(|snapshot| snapshot.origin.timeline == timeline);
    Ok(snapshots)
}
