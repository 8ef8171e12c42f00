//! The little that reading a command has to know of the machine that will run it.

use std::{fs, path::Path};

use bstr::BString;

use crate::platform::sys::bytes;

pub trait Machine {
    fn variable(&self, name: &str) -> Option<BString>;

    fn is_dir(&self, path: &Path) -> bool;

    /// At most `limit` of the names in a directory.
    fn names_in(&self, dir: &Path, limit: usize) -> Vec<BString>;
}

/// The real disk, and this process's environment, which a hook has from its agent.
pub struct ThisMachine;

impl Machine for ThisMachine {
    fn variable(&self, name: &str) -> Option<BString> {
        std::env::var_os(name).map(bytes::of_name)
    }

    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn names_in(&self, dir: &Path, limit: usize) -> Vec<BString> {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries.take(limit).map(|entry| bytes::of_name(entry.file_name())).collect()
    }
}
