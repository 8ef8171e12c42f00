//! Where a path really leads, whatever it is called in this container or mount namespace.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::paths;
use crate::platform::sys::{bytes, mounts::Mount};

/// A path within one filesystem. It stays the same when a directory is deleted and made again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    volume: String,
    #[serde(with = "paths::serde_path")]
    path: PathBuf,
    /// The filesystem goes with its container, or at the next restart.
    pub is_transient: bool,
}

impl Place {
    /// The place of the canonical `path`, which need not exist.
    pub fn of(path: &Path) -> Self {
        match Mount::holding(path) {
            Some(mount) => Self {
                volume: mount.volume(),
                path: paths::normalized(&mount.inner.join(path.strip_prefix(&mount.point).unwrap_or(path))),
                is_transient: mount.is_transient(),
            },
            None => Self { volume: String::new(), path: path.to_owned(), is_transient: false },
        }
    }

    /// A short name that stands for it in a file name.
    pub fn key(&self) -> String {
        paths::key(bytes::as_path(&[self.volume.as_bytes(), b"\0", &bytes::of_path(&self.path)].concat()))
    }
}
