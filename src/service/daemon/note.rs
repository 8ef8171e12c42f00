//! What a watcher says as it runs.

use std::path::Path;

use crate::{
    engine::{history::Stat, loss::LostCount},
    model::Snapshot,
    platform::base::text,
};

/// Something that a watcher has to say about one project.
pub enum Note<'a> {
    Watching,
    Progress { done: usize, total: usize },
    Snapshot { snapshot: &'a Snapshot, stat: Option<Stat>, lost: LostCount },
    Warning(&'a str),
    Info(&'a str),
}

/// Gets each note with its project's root. It is called from several threads.
pub type Log = std::sync::Arc<dyn Fn(&Path, Note) + Send + Sync>;

/// Passes `note` to whoever listens. What a watcher in the background says goes to the log.
pub fn say(log: Option<&Log>, root: &Path, note: Note) {
    match (log, note) {
        (Some(log), note) => log(root, note),
        (None, Note::Warning(message)) => tracing::warn!(project = %text::path(root), "{}", text::printable(message)),
        (None, Note::Info(message)) => tracing::info!(project = %text::path(root), "{}", text::printable(message)),
        (None, _) => {}
    }
}
