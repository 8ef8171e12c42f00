//! The log of deletions, and the warrant without which nothing that may hold work is deleted.
//!
//! A warrant comes only from writing the reason down, and clippy rejects every other way to remove a
//! file. Whoever asks for one must have positive evidence: a failed read is a reason to keep.

#![expect(clippy::disallowed_methods, reason = "this is the path for deleting work")]

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::TimelineId,
    platform::{
        base::{clock, error::IfPresent, lines, random_hex, scratch, text},
        sys::file,
    },
};

const MAX_LOG_BYTES: u64 = 1 << 20;

/// The log of every store under one `$WIPSNAP_HOME`.
#[derive(Clone, Debug)]
pub struct Journal {
    data: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deletion {
    pub time: Timestamp,
    pub what: Deleted,
    pub count: usize,
    pub reason: Grounds,
    /// The name of the store's folder.
    pub store: String,
    pub timeline: Option<TimelineId>,
    /// For the budget, the project paths that took most of the space.
    #[serde(default)]
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Deleted {
    Snapshots,
    Refs,
    Objects,
    RemoteRefs,
    Timeline,
    Store,
    /// Versions in the rescue store, or the content that only they had.
    Rescued,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grounds {
    /// Retention found it too old.
    Expired,
    /// The store is over `max_store_mb`.
    Budget,
    /// The user chose it.
    Requested,
    /// Something else holds all of it that was not pruned.
    Superseded,
    /// It was read to its end, and is not what its name promises.
    Damaged,
    /// It has no snapshot left.
    Empty,
}

/// The right to carry out one logged deletion.
pub struct Warrant<'a>(&'a Journal);

impl Journal {
    pub fn in_data_dir(data: &Path) -> Self {
        Self { data: data.to_owned() }
    }

    pub fn data_dir(&self) -> &Path {
        &self.data
    }

    pub fn path(&self) -> PathBuf {
        self.data.join("deletions")
    }

    /// The deletions so far, oldest first.
    pub fn entries(&self) -> Vec<Deletion> {
        lines::read(&self.path())
    }

    /// Logs `deletion`, and removes the `files` that it is about, if there are any.
    pub fn remove_files(&self, deletion: &Deletion, files: &[PathBuf]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let warrant = self.warrant(deletion)?;
        files.iter().try_for_each(|file| warrant.remove_file(file))
    }

    /// Logs `deletion`, which is about to happen.
    pub fn warrant(&self, deletion: &Deletion) -> Result<Warrant<'_>> {
        lines::append(&self.path(), MAX_LOG_BYTES, deletion).context("nothing is deleted that cannot be logged")?;
        let Deletion { what, count, reason, store, timeline, .. } = deletion;
        tracing::info!(?what, count, ?reason, %store, timeline = timeline.map(tracing::field::display), "deleting");
        Ok(Warrant(self))
    }
}

impl Deletion {
    /// A deletion from the store in `folder`.
    pub fn new(folder: &Path, what: Deleted, count: usize, reason: Grounds) -> Self {
        let store = text::path(Path::new(folder.file_name().unwrap_or_default()));
        Self { time: clock::now(), what, count, reason, store, timeline: None, paths: Vec::new() }
    }

    pub fn in_timeline(self, id: TimelineId) -> Self {
        Self { timeline: Some(id), ..self }
    }
}

impl Warrant<'_> {
    pub fn remove_file(&self, path: &Path) -> Result<()> {
        tracing::debug!("removing {}", text::path(path));
        file::remove_file(path).if_present().with_context(|| format!("cannot remove {}", path.display()))?;
        Ok(())
    }

    /// Moves the folder aside first, so that nobody ever finds half of it.
    pub fn remove_folder(&self, path: &Path) -> Result<()> {
        tracing::debug!("removing {}", text::path(path));
        let aside = scratch::folder_in(&self.0.data)?.join(random_hex(8)?);
        let removed = fs::rename(path, &aside).and_then(|()| fs::remove_dir_all(&aside).if_present());
        removed.map(drop).with_context(|| format!("cannot remove {}", path.display()))
    }
}
