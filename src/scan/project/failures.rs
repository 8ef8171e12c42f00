//! What went wrong where nobody could be told: in hooks, and in work in the background.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Project;
use crate::{
    platform::base::{clock, files, lines, paths, scratch, text},
    storage::settings::Dirs,
};

const RECENT: SignedDuration = SignedDuration::from_hours(24);
const MAX_SHOWN: usize = 10;
const MAX_LOG_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub time: Timestamp,
    pub source: Source,
    pub error: String,
    /// The work went on, but the agent did not wait for it.
    pub late: bool,
}

/// What was running.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Source {
    Hook,
    Watcher,
    Index,
    Rescue,
    Retention,
    Push,
    Verify,
}

/// Notes a failure for `status` to show. If even that fails, there is nobody left to tell.
pub fn report(project: &Project, source: Source, error: &str) {
    append(project, &Failure { time: clock::now(), source, error: text::one_line(error, 600), late: false });
}

pub fn report_late_hook(project: &Project) {
    let error = format!(
        "late: not done after {} ms, so it went on in the background",
        project.settings().hook_timeout.as_millis()
    );
    append(project, &Failure { time: clock::now(), source: Source::Hook, error, late: true });
}

/// The last day's failures, newest first.
pub fn recent(project: &Project) -> Vec<Failure> {
    let mut failures: Vec<Failure> = logs(project).flat_map(|log| lines::read(&log)).collect();
    failures.retain(|failure| clock::now().duration_since(failure.time) < RECENT);
    failures.reverse();
    failures.sort_by_key(|failure| std::cmp::Reverse(failure.time));
    failures.truncate(MAX_SHOWN);
    failures
}

/// Removes the log of a project that has just been made again, whose absence is what recording failed of.
pub fn forget(project: &Project) {
    logs(project).for_each(|log| _ = scratch::discard(&log));
}

/// Removes the logs that nothing has been added to for a week.
pub fn forget_old(dirs: &Dirs) {
    let is_log = |path: &PathBuf| path.file_stem().is_some_and(|name| paths::is_key(name.as_encoded_bytes()));
    for log in files::children(&dirs.data.join("failures")).into_iter().filter(is_log) {
        if scratch::is_older(&log, Duration::from_secs(7 * 86_400)) {
            let _ = scratch::discard(&log);
        }
    }
}

fn append(project: &Project, failure: &Failure) {
    tracing::warn!(project = %text::path(&project.root), source = %failure.source, "{}", failure.error);
    let _ = logs(project).map(|log| lines::append(&log, MAX_LOG_BYTES, failure)).find(Result::is_ok);
}

/// The second place is for when the first one is the problem.
fn logs(project: &Project) -> impl Iterator<Item = PathBuf> {
    let dirs = std::iter::once(&project.dirs.data).chain(&project.dirs.state);
    dirs.map(|dir| dir.join("failures").join(paths::key(&project.root)))
}
