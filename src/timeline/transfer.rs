//! Copying snapshots to and from a git remote, over git's own transport.
//!
//! Git sends only what is new when a pushed commit has a parent that the remote knows, and snapshots
//! have no such parent. So each timeline travels under one *carrier* commit, whose parents are the
//! previous carrier and the snapshots since. After a prune the chain starts afresh, which lets go of
//! the pruned snapshots on the remote. Carriers live outside the store's objects, so that they pin
//! nothing here.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::{About, Snapshot, Timeline, is_timeline_id, registry, snapshot::write_commit};
use crate::{
    base::{
        clock,
        error::problem,
        files::{self, Durability},
        git::{self, Git},
        lock::{Access, Lock, PATIENCE},
        oid::Oid,
        paths,
    },
    project::Dirs,
    store::{ObjectWriter, Store, WriterCache},
};

const REMOTE_REFS: &str = "refs/wipsnap/";
/// Where a chain that starts afresh waits for a moment; see [`push`].
const STAGED_REFS: &str = "refs/wipsnap-staged/";
const FETCHED_REFS: &str = "refs/wipsnap-fetched/";
const CARRIER_MESSAGE: &[u8] = b"wipsnap carrier\n";
/// A chain starts afresh after this many pushes, so that old carriers can be deleted.
const MAX_CHAIN: usize = 512;

#[derive(Default)]
pub struct Transferred {
    /// The timelines that were copied, new or not.
    pub timelines: Vec<Timeline>,
    pub new_snapshots: usize,
}

/// What one remote is known to hold of one timeline.
#[derive(Default, Serialize, Deserialize)]
struct Pushed {
    /// Oldest first.
    carriers: Vec<Oid>,
    snapshots: Vec<Oid>,
}

/// Keeps the carrier of a fetched timeline, so that the next fetch can say what it already has.
pub(super) fn fetched_ref(timeline: &str) -> String {
    format!("{FETCHED_REFS}{timeline}")
}

/// Makes the remote hold exactly this machine's snapshots of `store`. With a `limit`, git gets no
/// terminal to ask on and is ended after that time.
pub fn push(store: &Store, remote: &str, limit: Option<Duration>) -> Result<Transferred> {
    let outbox = store.outbox(&paths::key(Path::new(remote)))?;
    let _one_at_a_time = Lock::acquire(&outbox.own("push.lock"), Access::Exclusive, limit.unwrap_or(PATIENCE))?;
    let record = outbox.own("pushed.json");
    let mut before: BTreeMap<String, Pushed> = files::read_json(&record).unwrap_or_default();
    let known_to_remote = carriers_in(&before);
    let (mut after, mut transferred) = (BTreeMap::new(), Transferred::default());
    let (mut refspecs, mut moves) = (Vec::new(), Vec::new());
    let writer = ObjectWriter::open(&outbox, 0, WriterCache::default(), PATIENCE)?;
    for timeline in Timeline::all_in(store).into_iter().filter(is_own) {
        let snapshots: Vec<_> = timeline.pins()?.iter().map(|pin| pin.id).collect();
        if snapshots.is_empty() {
            continue;
        }
        let earlier = before.remove(&timeline.id).unwrap_or_default();
        let known: HashSet<_> = earlier.snapshots.iter().collect();
        transferred.new_snapshots += snapshots.iter().filter(|id| !known.contains(id)).count();
        let old_start = earlier.carriers.first().copied();
        let pushed = extend_chain(earlier, snapshots, &writer)?;
        let (id, tip) = (&timeline.id, pushed.carriers[pushed.carriers.len() - 1]);
        // Git needs the old chain to tell what the remote has. But before it replaces a ref, even by force, it
        // walks that ref's history and fails at a pruned snapshot. So a new chain travels under another name,
        // and takes the ref once the old chain is forgotten here.
        if old_start.is_some_and(|start| start != pushed.carriers[0]) {
            refspecs.push(format!("+{tip}:{STAGED_REFS}{id}"));
            moves.extend([format!("+{tip}:{REMOTE_REFS}{id}"), format!(":{STAGED_REFS}{id}")]);
        } else {
            refspecs.push(format!("+{tip}:{REMOTE_REFS}{id}"));
        }
        after.insert(id.clone(), pushed);
        transferred.timelines.push(timeline);
    }
    // What is left has been removed here.
    refspecs.extend(before.keys().map(|timeline| format!(":{REMOTE_REFS}{timeline}")));
    writer.flush()?;
    if !moves.is_empty() {
        outbox.keep_only_loose(&(&known_to_remote | &carriers_in(&after)))?;
    }
    send(store, &outbox, remote, &refspecs, limit)?;
    files::write_json(&record, &after, Durability::Synced)?;
    outbox.keep_only_loose(&carriers_in(&after))?;
    send(store, &outbox, remote, &moves, limit)?;
    Ok(transferred)
}

fn is_own(timeline: &Timeline) -> bool {
    timeline.about().is_some_and(|about| about.fetched.is_none())
}

fn carriers_in(record: &BTreeMap<String, Pushed>) -> HashSet<Oid> {
    record.values().flat_map(|pushed| pushed.carriers.iter().copied()).collect()
}

fn send(store: &Store, outbox: &Store, remote: &str, refspecs: &[String], limit: Option<Duration>) -> Result<()> {
    if refspecs.is_empty() {
        return Ok(());
    }
    let git = Git::with_transport(&store.git_dir)
        .env("GIT_OBJECT_DIRECTORY", outbox.objects_dir())
        .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", git::quoted(&store.objects_dir()))
        // Sparse packing goes by paths that changed, and sends again what a new chain's parents already hold.
        .args(["-c", "pack.useSparse=false", "push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed"])
        .args(["--recurse-submodules=no", "--", remote])
        .args(refspecs);
    let git = match limit {
        Some(limit) => git.unattended(limit),
        None => git,
    };
    git.run().map(drop).map_err(|error| unreachable_remote("push to", remote, &error))
}

fn extend_chain(mut earlier: Pushed, snapshots: Vec<Oid>, writer: &ObjectWriter) -> Result<Pushed> {
    let can_extend = snapshots.starts_with(&earlier.snapshots) && earlier.carriers.len() < MAX_CHAIN;
    let parents = match earlier
        .carriers
        .last()
        .filter(|_| can_extend && earlier.carriers.iter().all(|carrier| writer.holds(*carrier)))
    {
        Some(_) if snapshots == earlier.snapshots => return Ok(earlier),
        // The last snapshot that the remote has is a parent again, for git to compare trees with.
        Some(carrier) => [&[*carrier], &snapshots[earlier.snapshots.len().saturating_sub(1)..]].concat(),
        None => {
            earlier.carriers.clear();
            snapshots.clone()
        }
    };
    let tree = Oid::empty_tree(parents[0].hash_kind());
    earlier.carriers.push(write_commit(writer, tree, &parents, clock::now().as_second(), CARRIER_MESSAGE)?);
    Ok(Pushed { carriers: earlier.carriers, snapshots })
}

/// Copies every other machine's timelines from the remote into `store`.
pub fn fetch(dirs: &Dirs, store: &Store, remote: &str) -> Result<Transferred> {
    registry::lock(dirs).and_then(|_registry| store.prepare())?;
    // No compaction may run while objects are here and their refs are not.
    let maintenance = store.maintenance(PATIENCE)?;

    let own: Vec<_> = Timeline::all_in(store)
        .into_iter()
        .filter(is_own)
        .map(|timeline| format!("^{REMOTE_REFS}{}", timeline.id))
        .collect();
    let git = maintenance.git(Git::with_transport)?.args(["-c", "fetch.fsckObjects=true", "-c", "fetch.unpackLimit=1"]);
    let git = git.args(["fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head"]);
    let git = git.args(["--no-recurse-submodules", "--", remote]);
    git.args([format!("+{REMOTE_REFS}*:{FETCHED_REFS}*")])
        .args(own)
        .run()
        .map_err(|error| unreachable_remote("fetch from", remote, &error))?;

    let writer = ObjectWriter::open(store, 0, WriterCache::default(), PATIENCE)?;
    let mut transferred = Transferred::default();
    for carrier in store.refs(&[FETCHED_REFS])? {
        let (Some(id), Some(tip)) =
            (carrier.name.strip_prefix(FETCHED_REFS).filter(|id| is_timeline_id(id)), carrier.target)
        else {
            continue;
        };
        let timeline = Timeline::new(store, id);
        let snapshots = carried(store, tip, id).with_context(|| format!("cannot read the remote's timeline {id}"))?;
        let Some(newest) = snapshots.iter().max_by_key(|snapshot| snapshot.sequence).filter(|_| !is_own(&timeline))
        else {
            continue;
        };
        // Marked as fetched first, so that it can never pass for this machine's own.
        let (project, host) = (newest.origin.project.clone(), newest.origin.host.clone());
        timeline.set_about(&About {
            project,
            host,
            mount_point: PathBuf::new(),
            gone_since: None,
            fetched: Some(clock::now()),
        })?;
        let known: HashSet<_> = timeline.pins()?.iter().map(|pin| pin.id).collect();
        for snapshot in snapshots.iter().filter(|snapshot| !known.contains(&snapshot.id)) {
            writer.pin(&timeline.ref_name(snapshot.kind, snapshot.sequence), snapshot.id)?;
            transferred.new_snapshots += 1;
        }
        transferred.timelines.push(timeline);
    }
    writer.take_unsynced().sync()?;
    Ok(transferred)
}

/// The snapshots of `timeline` that the chain from `tip` leads to.
fn carried(store: &Store, tip: Oid, timeline: &str) -> Result<Vec<Snapshot>> {
    let objects = store.objects();
    let (mut pending, mut seen, mut snapshots) = (vec![tip], HashSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            let commit = objects.commit(id)?;
            if commit.message == CARRIER_MESSAGE {
                pending.extend(commit.parents);
            } else {
                snapshots.push(Snapshot::decode(id, &commit)?);
            }
        }
    }
    snapshots.retain(|snapshot| snapshot.origin.timeline == timeline);
    Ok(snapshots)
}

fn unreachable_remote(verb: &str, remote: &str, error: &anyhow::Error) -> anyhow::Error {
    let shown = without_credentials(remote);
    let cause = format!("cannot {verb} {shown}: {}", format!("{error:#}").replace(remote, &shown));
    problem(cause, "check that `git ls-remote` reaches it; nothing here is lost, and the next try catches up")
}

/// `remote` as it may be shown and logged.
pub fn without_credentials(remote: &str) -> String {
    match remote.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.split('/').next()?.rfind('@')?, rest)))
    {
        Some((scheme, at, rest)) => format!("{scheme}://{}", &rest[at + 1..]),
        None => remote.to_owned(),
    }
}

/// What to hand to git for a remote as the user named it: by URL, by path, or as one of the project's.
pub fn resolve_remote(project: &super::Project, name: &str, relative_to: &Path) -> String {
    let configured = project.repository().and_then(|repository| {
        let url =
            Git::local(&repository.git_dir).args(["config", "--get", &format!("remote.{name}.url")]).run().ok()?;
        Some(url.trim_end().to_str_lossy().into_owned())
    });
    let (remote, base) = configured.map_or((name.to_owned(), relative_to), |url| (url, &project.root));
    let is_path = remote.split('/').next().is_some_and(|start| !start.contains(':'));
    if is_path { paths::canonical(&base.join(remote)).to_string_lossy().into_owned() } else { remote }
}
