//! Losing work on purpose, to see whether it comes back on this machine and this filesystem.
//!
//! The program is run as a user would run it, on a scratch project inside the real one, with a scratch
//! store beside the real ones.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use serde_json::Value;
use tempfile::TempDir;

use super::{caller::Caller, doctor::Finding};
use crate::{
    platform::{
        base::{files, scratch, text},
        sys::{file, platform::is_windows, process, signals},
    },
    scan::{capture::restore_temporary_name, project::Project},
    service::daemon::LEASH_FLAG,
    storage::git::Git,
};

const LOCK_TIMEOUT: Duration = Duration::from_secs(15);

/// The user's own rules might ignore the scratch files.
const NO_GIT_SETTINGS: [(&str, &str); 2] = [("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")];

pub struct Request;

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Vec<Finding>> {
        caller.check_dir_exists()?;
        // Ctrl-C then ends only the step under way, and the scratch folders are still removed.
        signals::note_interruptions()?;
        let project = caller.project();
        let trial = Trial::beside(&project).context("cannot make a scratch project")?;
        let mut findings = vec![
            Finding::of("capture", trial.capture()),
            Finding::of("watching", trial.watching()),
            Finding::of("recovery", trial.recovery()),
        ];
        findings.push(if project.settings().rescue {
            Finding::of("rescue", trial.rescue())
        } else {
            Finding::warning("rescue", "it is off, so ignored files and .git have no copy", "set rescue = true")
        });
        if is_windows() {
            findings.push(Finding::of("held files", trial.held_file()));
            findings.push(trial.links());
            findings.push(privacy(&trial.home.path().join("WIPSNAP_HOME").join("stores")));
        }
        Ok(findings)
    }
}

struct Trial {
    root: PathBuf,
    home: TempDir,
    polls: bool,
    _around_root: TempDir,
}

impl Trial {
    fn beside(project: &Project) -> Result<Self> {
        // No snapshot of the real project takes in a folder of this name.
        let name = restore_temporary_name()?;
        let around_root = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempdir_in(&project.root)?;
        files::hide_from_git(around_root.path())?;
        files::create_private_dir(&project.dirs.data)?;
        let trial = Self {
            root: around_root.path().join("project"),
            home: TempDir::new_in(scratch::folder_in(&project.dirs.data)?)?,
            polls: project.settings().poll,
            _around_root: around_root,
        };
        fs::create_dir(&trial.root)?;
        trial.write("tracked.txt", "committed")?;
        trial.write(".gitignore", "data.db")?;
        for command in
            ["init --quiet", "add .", "-c user.name=wipsnap -c user.email=wipsnap@localhost commit -qm first"]
        {
            trial.git(command)?;
        }
        Ok(trial)
    }

    fn capture(&self) -> Result<String> {
        // The same size, and as nearly the same time as can be.
        for content in ["draft one", "draft two"] {
            self.write("new.txt", content)?;
            self.wipsnap("snapshot")?;
            ensure!(self.newest_holds("new.txt", content), "a snapshot missed a write");
        }
        Ok("snapshots hold what was written".to_owned())
    }

    fn watching(&self) -> Result<String> {
        let mut watcher = self.command(&format!("watch --background --{LEASH_FLAG} ."));
        let mut watcher = watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let watched = self.write_under_watch();
        // This closes its standard input, which is its sign to stop.
        watcher.wait()?;
        watched
    }

    fn write_under_watch(&self) -> Result<String> {
        let status = || anyhow::Ok(serde_json::from_slice::<Value>(&self.wipsnap("status --json")?)?);
        wait_until(|| status().is_ok_and(|status| status["watching"] == true)).context("no watcher answers")?;
        self.write("tracked.txt", "written while idle")?;
        wait_until(|| self.newest_holds("tracked.txt", "written while idle"))
            .context("the watcher did not notice a write; set poll = true")?;
        self.write("tracked.txt", "written just before a request")?;
        self.wipsnap("snapshot")?;
        let is_complete = self.newest_holds("tracked.txt", "written just before a request");
        ensure!(is_complete, "the watcher missed a write; set poll = true");
        Ok(match status()?["polling_because"].as_str() {
            Some(reason) => format!("a watcher records changes, by polling, because {reason}"),
            None => "a watcher records changes".to_owned(),
        })
    }

    fn recovery(&self) -> Result<String> {
        let work = [("tracked.txt", "an edit that was never committed"), ("notes.txt", "a file that git never saw")];
        self.lose_and_recover(&work, || self.git("reset --hard --quiet").and_then(|()| self.git("clean -fdq")))?;
        Ok("work came back after `git reset --hard` and `git clean`".to_owned())
    }

    fn rescue(&self) -> Result<String> {
        self.lose_and_recover(&[("data.db", "an ignored file")], || {
            self.git("clean -fdxq")?;
            Ok(fs::rename(self.root.join(".git"), self.root.with_extension("git"))?)
        })?;
        self.git("--git-dir=.git rev-parse --verify HEAD:tracked.txt").context("`.git` did not come back")?;
        Ok("an ignored file and `.git` came back".to_owned())
    }

    fn held_file(&self) -> Result<String> {
        self.write("held.txt", "held")?;
        let held = file::open_alone(&self.root.join("held.txt"))?;
        self.wipsnap("snapshot")?;
        ensure!(self.wipsnap("status")?.contains_str("held.txt"), "a file that could not be read was not named");
        drop(held);
        self.wipsnap("snapshot")?;
        ensure!(self.newest_holds("held.txt", "held"), "a file was missed after it had become free");
        Ok("a file that another program has to itself is named, and is taken later".to_owned())
    }

    fn links(&self) -> Finding {
        let (link, target) = (self.root.join("link"), self.root.with_extension("linked"));
        let made = fs::create_dir(&target).and_then(|()| fs::write(target.join("file"), "beyond"));
        if let Err(error) = made.and_then(|()| file::symlink(&target, &link)) {
            return Finding::warning("links", error.to_string(), "a restore names each link that it cannot make");
        }
        let try_out = || {
            self.wipsnap("snapshot")?;
            ensure!(!self.newest_holds("link/file", "beyond"), "a snapshot followed a link");
            self.wipsnap("undo")?;
            ensure!(!link.exists() && target.join("file").exists(), "an undo did not remove the link alone");
            Ok("a link to a folder is kept and removed as a link".to_owned())
        };
        Finding::of("links", try_out())
    }

    fn lose_and_recover(&self, work: &[(&str, &str)], destroy: impl FnOnce() -> Result<()>) -> Result<()> {
        work.iter().try_for_each(|(name, content)| self.write(name, content))?;
        self.wipsnap("snapshot")?;
        destroy()?;
        self.wipsnap("recover")?;
        for (name, content) in work {
            ensure!(
                fs::read(self.root.join(name)).is_ok_and(|it| it == content.as_bytes()),
                "{name} did not come back"
            );
        }
        Ok(())
    }

    fn write(&self, name: &str, content: &str) -> Result<()> {
        Ok(fs::write(self.root.join(name), content)?)
    }

    fn newest_holds(&self, name: &str, content: &str) -> bool {
        self.wipsnap(&format!("cat latest {name}")).is_ok_and(|held| held == content.as_bytes())
    }

    fn git(&self, arguments: &str) -> Result<()> {
        // Named outright, so that git can never take the real project for the one to reset.
        let git = Git::in_dir(&self.root).env("GIT_DIR", self.root.join(".git")).env("GIT_WORK_TREE", &self.root);
        let git = NO_GIT_SETTINGS.iter().fold(git, |git, (name, value)| git.env(name, value));
        let git = git.env("XDG_CONFIG_HOME", self.home.path());
        git.args(arguments.split(' ')).run().map(drop)
    }

    fn wipsnap(&self, arguments: &str) -> Result<Vec<u8>> {
        let output = self.command(arguments).stdin(Stdio::null()).output()?;
        let said = text::one_line(&output.stderr.to_str_lossy(), 400);
        ensure!(output.status.success(), "`wipsnap {arguments}` failed: {said}");
        Ok(output.stdout)
    }

    /// With default settings, so that nothing is pushed, and nothing is written outside the scratch folders.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(process::own_program());
        let is_setting =
            |name: &OsStr| ["WIPSNAP_", "GIT_"].iter().any(|start| name.as_encoded_bytes().starts_with_str(start));
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_setting(name))).envs(NO_GIT_SETTINGS);
        for variable in ["WIPSNAP_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"] {
            command.env(variable, self.home.path().join(variable));
        }
        command.env("WIPSNAP_POLL", self.polls.to_string()).env("WIPSNAP_IDLE_MS", "100").env_remove("NOTIFY_SOCKET");
        command.args(arguments.split(' ')).current_dir(&self.root);
        command
    }
}

/// Windows' own tool is asked, which prints a line for each of those who have access.
fn privacy(stores: &Path) -> Finding {
    let listed = Command::new("icacls").arg(stores).output().map(|output| output.stdout).unwrap_or_default();
    match listed.find_iter(":(").count() {
        2 => Finding::ok("privacy", "only you and the system can read the stores"),
        _ => Finding::warning("privacy", "others may be able to read the stores", "keep WIPSNAP_HOME on NTFS or ReFS"),
    }
}

fn wait_until(condition: impl Fn() -> bool) -> Option<()> {
    let give_up = Instant::now() + LOCK_TIMEOUT;
    while !condition() {
        (Instant::now() < give_up).then(|| thread::sleep(Duration::from_millis(30)))?;
    }
    Some(())
}
