//! A project in a sandbox, and the things that a user does to it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Finished, Run, Running, Sandbox, column, disk, disk::Tree, is_under_wine, items, text, wait_for};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Via {
    Scan,
    Watcher,
}

#[derive(Clone)]
pub struct Project {
    pub sandbox: Sandbox,
    pub root: PathBuf,
}

impl Project {
    pub fn new(sandbox: Sandbox, root: PathBuf) -> Self {
        Self { sandbox, root }
    }

    /// A repository in a sandbox of its own, with `a.txt` and `src/lib.rs` committed.
    pub fn seeded() -> Self {
        Self::with(&[("a.txt", "one\n"), ("src/lib.rs", "fn main() {}\n")])
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let sandbox = Sandbox::new();
        if super::is_on_exfat() {
            sandbox.mount_exfat("project");
        }
        sandbox.repository("project", files)
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        disk::write(&self.path(path), content);
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.path(path).metadata().unwrap().mode() & 0o777
    }

    pub fn disk(&self) -> Tree {
        disk::read(&self.root)
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.sandbox.command("sh");
        command.arg("-ec").arg(script).current_dir(&self.root);
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.shell(script).ok().stdout
    }

    #[track_caller]
    pub fn git(&self, arguments: &str) -> String {
        self.sh(&format!("git {arguments}"))
    }

    #[track_caller]
    pub fn commit(&self) {
        self.sh("git add -A && git commit -q --allow-empty -m work");
    }

    pub fn add_worktree(&self, name: &str) -> Self {
        let root = self.sandbox.path(name);
        self.git(&format!("worktree add -q '{}'", root.display()));
        Self::new(self.sandbox.clone(), root)
    }

    /// `wipsnap ARGUMENTS` in the project, or with `-C` once its directory is gone.
    pub fn wipsnap(&self, arguments: &str) -> Command {
        if !self.root.is_dir() {
            return self.sandbox.wipsnap(&format!("-C '{}' {arguments}", self.root.display()));
        }
        let mut command = self.sandbox.wipsnap(arguments);
        command.current_dir(&self.root);
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        self.wipsnap(arguments).ok()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("--json {arguments}")).json()
    }

    /// Takes a snapshot, and returns the newest one's id.
    #[track_caller]
    pub fn snapshot(&self) -> String {
        text(&self.json("snapshot")["id"])
    }

    /// As [`Self::snapshot`], and it must have gone the given way.
    #[track_caller]
    pub fn snapshot_via(&self, via: Via) -> String {
        let route = if via == Via::Watcher { "watcher" } else { "scan" };
        // Under Wine, a watcher may take so long over a large step that it is taken to be stuck.
        let is_answer = |taken: &Value| taken["via"] == route || !is_under_wine();
        let taken = wait_for("the watcher to answer", || Some(self.json("snapshot")).filter(is_answer));
        assert_eq!(taken["via"], route);
        text(&taken["id"])
    }

    /// The files of a snapshot taken now.
    #[track_caller]
    pub fn captured(&self, via: Via) -> Tree {
        self.files_of(&self.snapshot_via(via))
    }

    #[track_caller]
    pub fn files_of(&self, id: &str) -> Tree {
        disk::read_commit(&self.sandbox, &self.store(), id)
    }

    /// A watcher that is ready, and that takes snapshots only when asked, so that timelines are predictable.
    pub fn watch(&self) -> Running {
        self.watch_with(&[("WIPSNAP_IDLE_MS", "600000"), ("WIPSNAP_MAX_WAIT_MS", "600000")])
    }

    pub fn watch_with(&self, variables: &[(&str, &str)]) -> Running {
        let watcher = self.wipsnap("watch --json").envs(variables.iter().copied()).start();
        watcher.wait_for_line(&format!(r#""project":"{}","message":"ready""#, self.root.display()));
        watcher
    }

    /// Records the baseline, and leaves a watcher running if `via` asks for one.
    pub fn begin(&self, via: Via) -> Option<Running> {
        let watcher = (via == Via::Watcher).then(|| self.watch());
        self.run("snapshot");
        watcher
    }

    /// Oldest first.
    #[track_caller]
    pub fn subjects(&self) -> Vec<String> {
        column(&self.json("list"), "subject").into_iter().rev().map(str::to_owned).collect()
    }

    /// Every snapshot's id, oldest first.
    #[track_caller]
    pub fn ids(&self) -> Vec<String> {
        column(&self.json("list --all"), "id").into_iter().rev().map(str::to_owned).collect()
    }

    /// `STATUS PATH` for each change of a snapshot, with a `*` behind concurrent ones.
    #[track_caller]
    pub fn changes(&self, id: &str) -> Vec<String> {
        let describe = |change: &Value| {
            let dot = if change["concurrent"] == true { "*" } else { "" };
            format!("{} {}{dot}", text(&change["status"]), text(&change["path"]))
        };
        items(&self.json(&format!("show {id}"))["changes"]).iter().map(describe).collect()
    }

    /// `PATH REASON` for each skip that `status` names.
    #[track_caller]
    pub fn skipped(&self) -> Vec<String> {
        let describe = |skip: &Value| format!("{} {}", text(&skip["path"]), text(&skip["reason"]));
        items(&self.json("status")["skipped"]).iter().map(describe).collect()
    }

    #[track_caller]
    pub fn lost(&self) -> Vec<String> {
        column(&self.json("lost"), "path").into_iter().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn store(&self) -> PathBuf {
        text(&self.json("status")["store"]).into()
    }

    /// The folder with the timeline's caches and locks.
    #[track_caller]
    pub fn timeline_dir(&self) -> PathBuf {
        self.store().join("wipsnap/timelines").join(text(&self.json("status")["timeline"]))
    }

    #[track_caller]
    pub fn store_git(&self, arguments: &str) -> Finished {
        let mut git = self.sandbox.command("git");
        git.arg("--git-dir").arg(self.store()).args(shlex::split(arguments).unwrap()).ok()
    }

    /// Whether any object in the store, pinned or not, contains `needle`.
    pub fn store_holds(&self, needle: &str) -> bool {
        self.store_git("cat-file --batch-all-objects --batch").stdout.contains(needle)
    }

    #[track_caller]
    pub fn assert_store_is_sound(&self) {
        let fsck = self.store_git("fsck --strict --no-dangling").said();
        assert!(fsck.lines().all(|line| line.starts_with("notice:") || line.starts_with("hint:")), "{fsck}");
        self.run("verify");
    }
}
