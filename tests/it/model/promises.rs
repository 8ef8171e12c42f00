//! The model: which snapshots must exist, here and on the remote. It reads stores with stock git.

use std::path::PathBuf;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use crate::support::{Project, Run, Sandbox, disk, text};

pub const KEEP_DAYS: i64 = 2;
pub const KEEP_LAST: usize = 3;

struct Promise {
    project: Project,
    store: PathBuf,
    id: String,
    files: disk::Tree,
    /// When it was first taken. `None` if no prune may take it.
    time: Option<Timestamp>,
    is_pushed: bool,
}

pub struct Promises {
    sandbox: Sandbox,
    /// Oldest first.
    all: Vec<Promise>,
    /// Refs have been destroyed, so until a repair only the objects can be asked for.
    pub has_damaged_refs: bool,
}

impl Promises {
    pub fn new(sandbox: &Sandbox) -> Self {
        Self { sandbox: sandbox.clone(), all: Vec::new(), has_damaged_refs: false }
    }

    pub fn snapshot(&mut self, project: &Project) {
        self.acknowledge(project, "snapshot", true);
    }

    pub fn snapshot_for_good(&mut self, project: &Project, command: &str) {
        self.acknowledge(project, command, false);
    }

    fn acknowledge(&mut self, project: &Project, command: &str, may_expire: bool) {
        let id = text(&project.json(command)["id"]);
        let known = self.all.iter().find(|promise| promise.project.root == project.root);
        let store = known.map_or_else(|| project.store(), |promise| promise.store.clone());
        let files = disk::read_commit(&self.sandbox, &store, &id);
        let mut expected = project.disk();
        expected.retain(|path, _| !path.starts_with(b"ignored/"));
        assert_eq!(files, expected, "the snapshot is not the disk");

        let mut git = self.sandbox.command("git");
        let seconds = git.arg("--git-dir").arg(&store).args(["log", "-1", "--format=%ct", &id]).ok().stdout;
        let time = may_expire.then(|| Timestamp::from_second(seconds.trim().parse().unwrap()).unwrap());
        if self.all.iter().all(|promise| promise.id != id) {
            self.all.push(Promise { project: project.clone(), store, id, files, time, is_pushed: false });
        }
        // With nothing new to record, the answer is a snapshot that may be old already.
        self.allow_expiry();
    }

    /// Lets go of what the user allows `prune --keep COUNT` to take.
    pub fn allow_keeping(&mut self, project: &Project, count: usize) {
        let ids = project.ids();
        let older = &ids[..ids.len().saturating_sub(count)];
        self.all.retain(|promise| promise.time.is_none() || !older.contains(&promise.id));
    }

    /// Lets go of what has grown too old, since retention may run at any time.
    pub fn allow_expiry(&mut self) {
        let limit = self.sandbox.now() - SignedDuration::from_hours(24 * KEEP_DAYS - 1);
        self.all.retain(|promise| promise.time.is_none_or(|time| time > limit));
    }

    pub fn note_push(&mut self, project: &Project) {
        let store = project.store();
        self.all.iter_mut().filter(|promise| promise.store == store).for_each(|promise| promise.is_pushed = true);
    }

    pub fn check(&self) {
        let mut stores: Vec<_> = self.all.iter().map(|promise| &promise.store).collect();
        stores.sort();
        stores.dedup();
        for store in stores {
            self.check_in(store, !self.has_damaged_refs, self.all.iter().filter(|promise| promise.store == *store));
        }
        self.check_in(&self.sandbox.path("remote.git"), true, self.all.iter().filter(|promise| promise.is_pushed));
    }

    fn check_in<'a>(&self, git_dir: &PathBuf, needs_refs: bool, promises: impl Iterator<Item = &'a Promise>) {
        let ids: Vec<_> = promises.map(|promise| promise.id.as_str()).collect();
        if ids.is_empty() {
            return;
        }
        let mut git = self.sandbox.command("git");
        git.arg("--git-dir").arg(git_dir).args(["rev-list", "--objects", "--no-object-names"]);
        let reached = if needs_refs { git.arg("--all").ok() } else { git.args(&ids).ok() }.stdout;
        for id in ids {
            assert!(reached.contains(id), "{id} is gone from {}", git_dir.display());
        }
    }

    /// Has wipsnap itself give back a few of them.
    pub fn check_by_restoring(&self, random: &mut Rng) {
        for promise in random.choose_multiple(&self.all, 3) {
            let to = self.sandbox.path(format!("restored-{}", promise.id));
            promise.project.run("verify --repair");
            promise.project.run(&format!("restore {} --to {}", promise.id, to.display()));
            assert_eq!(disk::read(&to), promise.files);
        }
    }
}
