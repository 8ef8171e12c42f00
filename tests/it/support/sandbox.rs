//! A scratch machine: its own home, stores and processes.

use std::{
    ffi::{CString, OsStr},
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use bstr::ByteSlice;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Project, Run, disk, exfat::Exfat, is_under_wine, wait_until};

const NOBODY: u32 = 65534;
const GIT_CONFIG: &str = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n\
                          [gc]\nauto = 0\n[maintenance]\nauto = false\n[protocol \"file\"]\nallow = always\n";

#[derive(Clone)]
pub struct Sandbox(Arc<Inner>);

struct Inner {
    root: PathBuf,
    /// Who runs the commands, if not the user who runs the tests.
    user: Option<u32>,
    /// How far the commands' clock is ahead of the real one.
    clock_offset: Mutex<SignedDuration>,
    disks: Mutex<Vec<Exfat>>,
    _folder: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::run_by(None)
    }

    /// A sandbox in which permissions bind, which they do not for root.
    pub fn unprivileged() -> Self {
        Self::run_by(geteuid().is_root().then_some(NOBODY))
    }

    fn run_by(user: Option<u32>) -> Self {
        let folder = tempfile::Builder::new().prefix("wipsnap-").tempdir().unwrap();
        let sandbox = Self(Arc::new(Inner {
            root: folder.path().canonicalize().unwrap(),
            user,
            clock_offset: Mutex::default(),
            disks: Mutex::default(),
            _folder: folder,
        }));
        disk::write(&sandbox.home().join(".gitconfig"), GIT_CONFIG);
        disk::write(&sandbox.path("processes"), "");
        fs::create_dir(sandbox.path("bin")).unwrap();
        let built = std::env::var_os("TESTED_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_wipsnap").into());
        let installed = sandbox.path("bin/wipsnap");
        if let Some(user) = user {
            // Another user may not reach the build folder. `cp`, since a file that we have open for writing
            // is busy in every child that another test forks meanwhile.
            Command::new("cp").arg(built).arg(installed).ok();
            Command::new("chown").arg("-R").arg(user.to_string()).arg(&sandbox.0.root).ok();
        } else {
            std::os::unix::fs::symlink(built, installed).unwrap();
        }
        fs::set_permissions(&sandbox.0.root, fs::Permissions::from_mode(0o755)).unwrap();
        sandbox
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.root.join(relative)
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// The default `WIPSNAP_HOME`.
    pub fn data(&self) -> PathBuf {
        self.0.data()
    }

    pub fn configure(&self, settings: &str) {
        disk::write(&self.home().join(".config/wipsnap/config.toml"), settings);
    }

    /// Moves the clock of every later command.
    pub fn skip_hours(&self, hours: i64) {
        *self.0.clock_offset.lock() += SignedDuration::from_hours(hours);
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now() + *self.0.clock_offset.lock()
    }

    /// Has the next snapshot start the hourly retention.
    pub fn make_retention_due(&self) {
        self.settle();
        disk::write(&self.data().join("maintained"), r#""2001-01-01T00:00:00Z""#);
    }

    /// Puts a disk that ignores case at `name`, if that is possible here.
    pub fn mount_exfat(&self, name: &str) -> bool {
        Exfat::mount(&self.folder(name).root).map(|disk| self.0.disks.lock().push(disk)).is_some()
    }

    /// A project that is not in git.
    pub fn folder(&self, name: &str) -> Project {
        self.command("mkdir").arg("-p").arg(self.path(name)).ok();
        Project::new(self.clone(), self.path(name))
    }

    /// A repository with `files` in its first commit.
    pub fn repository(&self, name: &str, files: &[(&str, &str)]) -> Project {
        let project = self.folder(name);
        project.git("init -q");
        files.iter().for_each(|(path, content)| project.write(path, content));
        project.commit();
        project
    }

    /// A command that sees nothing of the real environment but `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([self.path("bin")].into_iter().chain(std::env::split_paths(&inherited)));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path.unwrap()).env("HOME", self.home()).current_dir(&self.0.root);
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("TZ", "UTC");
        command.envs(std::env::var_os("LIKE_MACOS").map(|value| ("LIKE_MACOS", value)));
        if !self.0.clock_offset.lock().is_zero() {
            command.env("WIPSNAP_NOW", self.now().to_string());
        }
        if let Some(user) = self.0.user {
            command.uid(user).gid(user);
        }
        // Every descendant inherits this shared lock, which is how `settle` knows of detached ones.
        let roll = CString::new(self.path("processes").as_os_str().as_bytes()).unwrap();
        // SAFETY: `open` and `flock` are allowed between fork and exec, and `roll` outlives them.
        unsafe {
            command.pre_exec(move || {
                libc::flock(libc::open(roll.as_ptr(), libc::O_RDONLY), libc::LOCK_SH);
                Ok(())
            })
        };
        command
    }

    pub fn wipsnap(&self, arguments: &str) -> Command {
        let mut command = self.command(self.path("bin/wipsnap"));
        command.args(shlex::split(arguments).expect("balanced quotes"));
        command
    }

    /// Waits until every process that was started here has ended, detached ones too.
    pub fn settle(&self) {
        wait_until("detached processes to end", || self.0.is_quiet());
    }

    /// Ends the watchers that hooks have started, and waits for all else.
    pub fn stop_watchers(&self) {
        wait_until("the watchers to end", || {
            self.0.stop_background_watchers();
            self.0.is_quiet() && !self.0.is_inhabited()
        });
    }

    /// Whether the tests run as root, and the commands as somebody else.
    pub fn has_other_user(&self) -> bool {
        self.0.user.is_some()
    }

    /// Whether `unshare -rm` gives a script mounts of its own.
    pub fn can_mount(&self) -> bool {
        let can = self.command("sh").args(["-c", "unshare -rm mount -t tmpfs tmpfs ."]).finish().code == 0;
        if !can {
            eprintln!("skipped: mount namespaces are not allowed here");
        }
        can
    }

    pub fn stores(&self) -> Vec<PathBuf> {
        disk::children(&self.data().join("stores"))
    }
}

impl Inner {
    fn data(&self) -> PathBuf {
        self.root.join("home/.local/share/wipsnap")
    }

    fn is_quiet(&self) -> bool {
        // Unlocked by hand, as a child that another test forks would keep the descriptor's lock alive.
        let roll = File::open(self.root.join("processes")).unwrap();
        roll.try_lock().is_ok() && roll.unlock().is_ok()
    }

    /// The processes that still have this home. A watcher closes what it inherits, and so is not on the roll.
    fn inhabitants(&self) -> Vec<PathBuf> {
        let home = [b"HOME=", self.root.as_os_str().as_bytes()].concat();
        let lives_here = |process: &PathBuf| fs::read(process.join("environ")).is_ok_and(|all| all.contains_str(&home));
        disk::children(Path::new("/proc")).into_iter().filter(lives_here).collect()
    }

    fn is_inhabited(&self) -> bool {
        !self.inhabitants().is_empty()
    }

    /// Their ids are Wine's own, which mean nothing here.
    fn stop_watchers_under_wine(&self) {
        let is_watcher =
            |it: &PathBuf| fs::read(it.join("cmdline")).is_ok_and(|it| it.contains_str("watch\0--background"));
        for process in self.inhabitants().into_iter().filter(is_watcher) {
            let pid = process.file_name().and_then(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
            let _ = pid.map(|pid| kill_process(pid, Signal::KILL));
        }
    }

    /// Watchers that hooks have started hold a lock on a file with their pid.
    fn stop_background_watchers(&self) {
        if is_under_wine() {
            return self.stop_watchers_under_wine();
        }
        for timeline in disk::children(&self.data().join("projects")) {
            let path = timeline.join("run/watcher");
            let is_held = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
            // It is written in place, so the end of a longer one may follow.
            let written = fs::read(&path).unwrap_or_default();
            let holder: Value = serde_json::Deserializer::from_slice(&written)
                .into_iter()
                .map_while(Result::ok)
                .next()
                .unwrap_or_default();
            let pid = holder["pid"].as_i64().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
            if let Some(pid) = pid.filter(|_| is_held) {
                let _ = kill_process(pid, Signal::TERM);
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        wait_until("the sandbox's processes to end", || {
            self.stop_background_watchers();
            (self.is_quiet() && !self.is_inhabited()) || std::thread::panicking()
        });
        let _ = Command::new("chmod").arg("-R").arg("u+rwX").arg(&self.root).output();
    }
}
