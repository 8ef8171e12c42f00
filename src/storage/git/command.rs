//! Running the `git` program, for the few jobs that gix cannot do. Never on the way to a snapshot.

use std::{
    ffi::OsStr,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bstr::{BString, ByteSlice};

use crate::platform::{
    base::{error::problem, lock::Lock, text},
    sys::{
        bytes,
        child::{self, ProcessGroup},
        names,
        owner::Owner,
    },
};

/// Variables that say how to reach a remote, and cannot redirect git to another repository.
const TRANSPORT_VARIABLES: [&str; 10] = [
    "GIT_SSH",
    "GIT_ASKPASS",
    "GIT_SSL_",
    "GIT_PROXY_",
    "GIT_HTTP_",
    "GIT_TERMINAL_PROMPT",
    "GIT_EXEC_PATH",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
];

/// One run of git, deaf to inherited `GIT_*` variables and running no hooks.
pub struct Git {
    command: Command,
    limit: Option<Duration>,
}

impl Git {
    /// For work on local files. The user's own configuration is not read, and root acts as their owner.
    pub fn local(git_dir: &Path) -> Self {
        let mut git = Self::with_transport(git_dir);
        git.command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_NO_LAZY_FETCH", "1");
        if let Some(owner) = Owner::served_at(git_dir) {
            child::run_as(&mut git.command, owner);
        }
        git
    }

    /// For talking to a remote, which needs the user's credential helpers and URL rules.
    pub fn with_transport(git_dir: &Path) -> Self {
        Self::in_dir(git_dir).env("GIT_DIR", bytes::as_path(&bytes::of_path(git_dir)))
    }

    /// Git as the user would run it in `dir`, where it finds the repository and decides whether to trust it.
    pub fn in_dir(dir: &Path) -> Self {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os() {
            let bytes = name.as_encoded_bytes();
            if bytes.starts_with(b"GIT_") && !TRANSPORT_VARIABLES.iter().any(|kept| bytes.starts_with(kept.as_bytes()))
            {
                command.env_remove(name);
            }
        }
        command.env("LC_ALL", "C").current_dir(dir).stdin(Stdio::null());
        for setting in [
            "core.hooksPath=/dev/null",
            "core.fsmonitor=false",
            "core.fsync=all",
            // On macOS the default leaves what is written in the drive's cache.
            "core.fsyncMethod=fsync",
            "core.longpaths=true",
            "gc.auto=0",
            "maintenance.auto=false",
        ] {
            command.args(["-c", setting]);
        }
        Self { command, limit: None }
    }

    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Adds settings through the environment, where other users cannot see a token among them.
    pub fn configured(mut self, settings: &[(BString, BString)]) -> Self {
        for (number, (key, value)) in settings.iter().enumerate() {
            self.command.env(format!("GIT_CONFIG_KEY_{number}"), bytes::as_path(key));
            self.command.env(format!("GIT_CONFIG_VALUE_{number}"), bytes::as_path(value));
        }
        self.env("GIT_CONFIG_COUNT", settings.len().to_string())
    }

    pub fn input(self, bytes: &[u8], scratch_dir: &Path) -> Result<Self> {
        let mut file = tempfile::tempfile_in(scratch_dir)?;
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(self.reading(file))
    }

    pub fn reading(mut self, file: std::fs::File) -> Self {
        self.command.stdin(file);
        self
    }

    /// Lets git inherit `lock`, so that it stays held if git outlives a killed wipsnap.
    pub fn holding(mut self, lock: &Lock) -> Result<Self> {
        child::pass_on(&mut self.command, lock.file().try_clone()?);
        Ok(self)
    }

    /// Runs with no terminal to prompt on, and ends git and its helpers after `limit`.
    pub fn unattended(mut self, limit: Duration) -> Self {
        self.command.env("GIT_TERMINAL_PROMPT", "0");
        child::start_in_own_session(&mut self.command);
        child::end_with_parent(&mut self.command);
        self.limit = Some(limit);
        self
    }

    /// Lets git also read the objects in `dirs`.
    pub fn borrowing_objects(self, dirs: &[PathBuf]) -> Self {
        let quoted =
            |dir: &PathBuf| [b"\"", &*bytes::of_path(dir).replace("\\", "\\\\").replace("\"", "\\\""), b"\""].concat();
        self.env(
            "GIT_ALTERNATE_OBJECT_DIRECTORIES",
            bytes::as_path(&bstr::join(names::LIST_SEPARATOR, dirs.iter().map(quoted))),
        )
    }

    /// Runs git, and passes what it prints on to `out`.
    pub fn run_into(mut self, out: &mut dyn Write) -> Result<()> {
        let mut child =
            self.command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().context("cannot start git")?;
        let copied = child.stdout.take().map(|mut printed| io::copy(&mut printed, out));
        let status = child.wait()?;
        copied.transpose()?;
        ensure!(status.success(), "git ended with {status}");
        Ok(())
    }

    /// Runs git and returns what it printed.
    pub fn run(self) -> Result<Vec<u8>> {
        let output = self.output()?;
        match output.stderr.trim() {
            _ if output.status.success() => Ok(output.stdout),
            [] => bail!("git ended with {}", output.status),
            message => bail!("git failed: {}", text::one_line(&message.to_str_lossy(), 600)),
        }
    }

    /// Whether git reports a failure, or crashes on what it reads.
    pub fn finds_fault(self) -> bool {
        self.output()
            .is_ok_and(|output| output.status.code().map_or(child::has_crashed(output.status), |code| code != 0))
    }

    fn output(mut self) -> Result<Output> {
        let child = match self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(problem(
                    "this needs the git program, which was not found",
                    "install git or add it to PATH",
                ));
            }
            spawned => spawned.context("cannot start git")?,
        };
        let (finished, waiting) = mpsc::channel::<()>();
        if let Some(limit) = self.limit {
            let group = ProcessGroup::led_by(&child);
            thread::spawn(move || {
                if waiting.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
                    group.kill();
                }
            });
        }
        let output = child.wait_with_output()?;
        drop(finished);
        Ok(output)
    }
}
