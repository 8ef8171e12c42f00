//! What went wrong where nobody could be told: in hooks, and in work in the background.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Project;
use crate::base::{clock, files, paths, text};

const RECENT: SignedDuration = SignedDuration::from_hours(24);
const MAX_SHOWN: usize = 10;
const MAX_LOG_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub time: Timestamp,
    /// What was running: `hook`, `watcher`, `index`, `retention`, `push` or `verify`.
    pub source: String,
    pub error: String,
    /// The work went on, but the agent did not wait for it.
    pub late: bool,
}

/// Notes a failure for `status` to show. If even that fails, there is nobody left to tell.
pub fn report(project: &Project, source: &str, error: &str) {
    append(
        project,
        &Failure { time: clock::now(), source: source.to_owned(), error: text::one_line(error, 600), late: false },
    );
}

pub fn report_late_hook(project: &Project) {
    let error = format!(
        "late: not done after {} ms, so it went on in the background",
        project.settings().hook_timeout.as_millis()
    );
    append(project, &Failure { time: clock::now(), source: "hook".to_owned(), error, late: true });
}

/// The last day's failures, newest first.
pub fn recent(project: &Project) -> Vec<Failure> {
    let logs: Vec<_> = logs(project)
        .flat_map(|log| [log.with_extension("old"), log])
        .filter_map(|log| std::fs::read(log).ok())
        .collect();
    let mut failures: Vec<Failure> =
        logs.iter().flat_map(|log| log.lines()).filter_map(|line| serde_json::from_slice(line).ok()).collect();
    failures.retain(|failure| clock::now().duration_since(failure.time) < RECENT);
    failures.reverse();
    failures.sort_by_key(|failure| std::cmp::Reverse(failure.time));
    failures.truncate(MAX_SHOWN);
    failures
}

fn append(project: &Project, failure: &Failure) {
    let write = |log: PathBuf| -> Result<()> {
        files::create_private_dir(log.parent().unwrap_or(&log))?;
        if log.metadata().is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES) {
            std::fs::rename(&log, log.with_extension("old"))?;
        }
        let line = serde_json::to_string(failure)? + "\n";
        Ok(OpenOptions::new().append(true).create(true).mode(0o600).open(log)?.write_all(line.as_bytes())?)
    };
    let _ = logs(project).map(write).find(Result::is_ok);
}

/// The second place is for when the first one is the problem.
fn logs(project: &Project) -> impl Iterator<Item = PathBuf> {
    let dirs = std::iter::once(&project.dirs.data).chain(&project.dirs.state);
    dirs.map(|dir| dir.join("failures").join(paths::key(&project.root)))
}
