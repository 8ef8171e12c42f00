//! The little that reading a command has to know of the machine that will run it.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use bstr::BString;

use crate::platform::{
    base::paths::user_home,
    sys::{bytes, file},
};

pub trait Machine {
    fn variable(&self, name: &str) -> Option<BString>;

    fn exists(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    /// At most `limit` of the names in a directory.
    fn names_in(&self, dir: &Path, limit: usize) -> Vec<BString> {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries.take(limit).map(|entry| bytes::of_name(entry.file_name())).collect()
    }

    /// The content of a regular file of at most `limit` bytes.
    fn content(&self, path: &Path, limit: u64) -> Option<BString> {
        let (opened, _) = file::open_regular_target(path).ok().filter(|(_, found)| found.len() <= limit)?;
        let mut content = Vec::new();
        opened.take(limit).read_to_end(&mut content).ok()?;
        Some(content.into())
    }
}

/// The real disk, and this process's environment, which a hook has from its agent.
pub struct ThisMachine;

impl Machine for ThisMachine {
    fn variable(&self, name: &str) -> Option<BString> {
        // Windows' shells have a home even where that variable is not set.
        let value = std::env::var_os(name).map(PathBuf::from).or_else(|| user_home().filter(|_| name == "HOME"))?;
        Some(bytes::of_path(&value))
    }
}
