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

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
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
        paths, random_hex,
    },
    project::Dirs,
    store::{ObjectWriter, Store, WriterCache},
};

const REMOTE_REFS: &str = "refs/wipsnap/";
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

/// What has been pushed of one timeline.
#[derive(Default, Serialize, Deserialize)]
struct Chain {
    /// Oldest first.
    carriers: Vec<Oid>,
    snapshots: Vec<Oid>,
}

impl Chain {
    fn ref_name(&self, timeline: &str) -> Option<String> {
        Some(format!("{REMOTE_REFS}{timeline}/{}", self.carriers.first()?.short()))
    }

    /// This chain continued to `snapshots`, or a new one if it cannot be.
    fn leading_to(mut self, snapshots: Vec<Oid>, outbox: &ObjectWriter) -> Result<Self> {
        let can_extend = snapshots.starts_with(&self.snapshots)
            && self.carriers.len() < MAX_CHAIN
            && self.carriers.iter().all(|carrier| outbox.holds(*carrier));
        let (parents, message) = match self.carriers.last().filter(|_| can_extend) {
            Some(_) if snapshots == self.snapshots => return Ok(self),
            // The last snapshot that the remote has is a parent again, for git to compare trees with.
            Some(carrier) => {
                ([&[*carrier], &snapshots[self.snapshots.len().saturating_sub(1)..]].concat(), String::new())
            }
            None => {
                self.carriers.clear();
                // The first carrier names the chain, so no two may be alike.
                (snapshots.clone(), format!("\n{}\n", random_hex(8)?))
            }
        };
        let (tree, message) = (Oid::empty_tree(parents[0].hash_kind()), [CARRIER_MESSAGE, message.as_bytes()].concat());
        self.carriers.push(write_commit(outbox, tree, &parents, clock::now().as_second(), &message)?);
        Ok(Self { carriers: self.carriers, snapshots })
    }
}

/// One store's dealings with one remote.
struct Connection<'a> {
    store: &'a Store,
    outbox: Store,
    remote: &'a str,
    /// With a limit, git gets no terminal to ask on, and is ended after that time.
    limit: Option<Duration>,
}

impl<'a> Connection<'a> {
    fn new(store: &'a Store, remote: &'a str, limit: Option<Duration>) -> Result<Self> {
        Ok(Self { store, outbox: store.outbox(&paths::key(Path::new(remote)))?, remote, limit })
    }

    fn git(&self) -> Git {
        let git = Git::with_transport(&self.store.git_dir)
            .env("GIT_OBJECT_DIRECTORY", self.outbox.objects_dir())
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", git::quoted(&self.store.objects_dir()));
        match self.limit {
            Some(limit) => git.unattended(limit),
            None => git,
        }
    }

    /// The ref and tip of each chain on the remote that this store was the last to write.
    fn own_chains(&self) -> Result<BTreeMap<String, Oid>> {
        let listing = self.git().args(["ls-remote", "--", self.remote, &format!("{REMOTE_REFS}*")]).run()?;
        let carriers = self.outbox.objects();
        let own = |(tip, name): (&[u8], &[u8])| {
            let name = name.to_str().ok().filter(|name| name.starts_with(REMOTE_REFS))?;
            Some((name.to_owned(), Oid::from_hex(tip).filter(|tip| carriers.contains(*tip))?))
        };
        Ok(listing.lines().filter_map(|line| own(line.split_once_str("\t")?)).collect())
    }

    fn send(&self, refspecs: &[String]) -> Result<()> {
        // Sparse packing goes by paths that changed, and sends again what a new chain's parents already hold.
        let git = self.git().args(["-c", "pack.useSparse=false", "push", "--quiet", "--no-verify", "--no-follow-tags"]);
        git.args(["--no-signed", "--recurse-submodules=no", "--", self.remote]).args(refspecs).run().map(drop)
    }
}

/// Makes the remote hold this machine's snapshots of `store`, and none that it has pruned.
pub fn push(store: &Store, remote: &str, limit: Option<Duration>) -> Result<Transferred> {
    let (connection, unreachable) =
        (Connection::new(store, remote, limit)?, |error| unreachable_remote("push to", remote, &error));
    let outbox = &connection.outbox;
    let _one_at_a_time = Lock::acquire(&outbox.own("push.lock"), Access::Exclusive, limit.unwrap_or(PATIENCE))?;
    let tips = connection.own_chains().map_err(unreachable)?;
    let mut outdated: BTreeSet<_> = tips.keys().collect();
    let mut before: BTreeMap<String, Chain> = files::read_json(&outbox.own("pushed.json")).unwrap_or_default();
    let (mut after, mut refspecs, mut transferred) = (BTreeMap::new(), Vec::new(), Transferred::default());
    let writer = ObjectWriter::open(outbox, 0, WriterCache::default(), PATIENCE)?;
    for timeline in Timeline::all_in(store).into_iter().filter(is_own) {
        let snapshots: Vec<_> = timeline.pins()?.iter().map(|pin| pin.id).collect();
        if snapshots.is_empty() {
            continue;
        }
        let is_as_left = |chain: &Chain| {
            let tip = chain.ref_name(&timeline.id).and_then(|name| tips.get(&name));
            tip.is_some() && tip == chain.carriers.last()
        };
        let earlier = before.remove(&timeline.id).filter(is_as_left).unwrap_or_default();
        let known: HashSet<_> = earlier.snapshots.iter().collect();
        transferred.new_snapshots += snapshots.iter().filter(|id| !known.contains(id)).count();
        let chain = earlier.leading_to(snapshots, &writer)?;
        if let Some((tip, name)) = chain.carriers.last().zip(chain.ref_name(&timeline.id)) {
            refspecs.push(format!("{tip}:{name}"));
            outdated.remove(&name);
        }
        after.insert(timeline.id.clone(), chain);
        transferred.timelines.push(timeline);
    }
    writer.flush()?;
    writer.take_unsynced().sync()?;
    // An old chain goes only once the new one has arrived.
    for refspecs in [refspecs, outdated.iter().map(|name| format!(":{name}")).collect()] {
        if !refspecs.is_empty() {
            connection.send(&refspecs).map_err(unreachable)?;
        }
    }
    files::write_json(&outbox.own("pushed.json"), &after, Durability::Synced)?;
    outbox.keep_only_loose(&after.into_values().flat_map(|chain| chain.carriers).collect())?;
    Ok(transferred)
}

fn is_own(timeline: &Timeline) -> bool {
    timeline.about().is_some_and(|about| about.fetched.is_none())
}

/// The refs that keep a fetched timeline's carriers, so that the next fetch can say what it already has.
pub(super) fn fetched_refs(store: &Store, timeline: &str) -> Result<Vec<String>> {
    Ok(store.refs(&[&format!("{FETCHED_REFS}{timeline}/")])?.into_iter().map(|found| found.name).collect())
}

/// Copies every chain that `store` did not write from the remote into it.
pub fn fetch(dirs: &Dirs, store: &Store, remote: &str) -> Result<Transferred> {
    registry::lock(dirs).and_then(|_registry| store.prepare())?;
    let unreachable = |error| unreachable_remote("fetch from", remote, &error);
    let own = Connection::new(store, remote, None)?.own_chains().map_err(unreachable)?;
    // No compaction may run while objects are here and their refs are not.
    let maintenance = store.maintenance(PATIENCE)?;
    maintenance
        .git(Git::with_transport)?
        .args(["-c", "fetch.fsckObjects=true", "-c", "fetch.unpackLimit=1", "fetch", "--quiet", "--prune", "--no-tags"])
        .args(["--no-write-fetch-head", "--no-recurse-submodules", "--", remote])
        .args([format!("+{REMOTE_REFS}*:{FETCHED_REFS}*")])
        .args(own.keys().map(|name| format!("^{name}")))
        .run()
        .map_err(unreachable)?;

    let writer = ObjectWriter::open(store, 0, WriterCache::default(), PATIENCE)?;
    let mut transferred = Transferred::default();
    for carrier in store.refs(&[FETCHED_REFS])? {
        let Some((id, tip)) = carrier.name.split('/').nth(2).filter(|id| is_timeline_id(id)).zip(carrier.target) else {
            continue;
        };
        let snapshots = carried(store, tip, id).with_context(|| format!("cannot read the remote's timeline {id}"))?;
        let Some(Snapshot { origin, .. }) = snapshots.iter().max_by_key(|snapshot| snapshot.sequence) else { continue };
        let (timeline, known) = place_for(store, id, &snapshots)?;
        // Marked as fetched first, so that it can never pass for this machine's own.
        let (project, host, fetched) = (origin.project.clone(), origin.host.clone(), Some(clock::now()));
        timeline.set_about(&About { project, host, mount_point: PathBuf::new(), gone_since: None, fetched })?;
        for snapshot in snapshots.iter().filter(|snapshot| !known.contains_key(&snapshot.sequence)) {
            writer.pin(&timeline.ref_name(snapshot.kind, snapshot.sequence), snapshot.id)?;
            transferred.new_snapshots += 1;
        }
        transferred.timelines.push(timeline);
    }
    writer.take_unsynced().sync()?;
    Ok(transferred)
}

/// The timeline to put `snapshots` on, with what it holds. If another history has `id`, that is a stand-in.
fn place_for(store: &Store, id: &str, snapshots: &[Snapshot]) -> Result<(Timeline, HashMap<u64, Oid>)> {
    let timeline = Timeline::new(store, id);
    let known: HashMap<_, _> = timeline.pins()?.iter().map(|pin| (pin.sequence, pin.id)).collect();
    let agrees = |snapshot: &Snapshot| known.get(&snapshot.sequence).is_none_or(|known| *known == snapshot.id);
    if !is_own(&timeline) && snapshots.iter().all(agrees) {
        return Ok((timeline, known));
    }
    place_for(store, &blake3::hash(id.as_bytes()).to_hex()[..id.len()], snapshots)
}

/// The snapshots of `timeline` that the chain from `tip` leads to.
fn carried(store: &Store, tip: Oid, timeline: &str) -> Result<Vec<Snapshot>> {
    let objects = store.objects();
    let (mut pending, mut seen, mut snapshots) = (vec![tip], HashSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            let commit = objects.commit(id)?;
            match Snapshot::decode(id, &commit) {
                Err(_) if commit.message.starts_with(CARRIER_MESSAGE) => pending.extend(commit.parents),
                snapshot => snapshots.push(snapshot?),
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
