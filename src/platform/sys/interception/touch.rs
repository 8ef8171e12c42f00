//! What a process is about to do to a file.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use crate::platform::sys::{bytes, metadata::Metadata};

pub struct Touch {
    /// As this process knows it, with no symlink on the way.
    pub path: PathBuf,
    pub metadata: Metadata,
    pub act: Act,
}

#[derive(PartialEq, Eq)]
pub enum Act {
    /// It loses this name, perhaps to another file.
    Remove,
    /// It is emptied.
    Overwrite,
    /// It is opened for writing, or cut.
    Write,
    Append,
    Move {
        to: PathBuf,
        replaces: bool,
    },
}

pub enum Verdict {
    Allow,
    /// The call fails for lack of permission.
    Refuse,
}

pub trait Handler: Send + 'static {
    /// The process waits meanwhile. Work that takes a while has to call `pulse`, or the stand-in lets it go on.
    fn before(&mut self, touch: &Touch, process: Process, pulse: &dyn Fn()) -> Verdict;

    /// The process does not let itself be looked into.
    fn unseen(&mut self, process: Process);
}

/// A thread that is under the filter, or an ancestor of one.
#[derive(Clone, Copy)]
pub struct Process(pub(super) u32);

impl Process {
    pub(super) fn own(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn program(self) -> Option<PathBuf> {
        let path = fs::read_link(self.own("exe")).ok()?;
        Some(bytes::of_path(&path).strip_suffix(b" (deleted)").map_or(&*path, bytes::as_path).to_owned())
    }

    /// The path that it was started by, or that of its script if it is an interpreter.
    pub fn started_as(self) -> PathBuf {
        let line = fs::read(self.own("cmdline")).unwrap_or_default();
        let mut words = line.split_str("\0").filter(|word| !word.starts_with(b"-")).map(bytes::as_path);
        let program = words.next().unwrap_or(Path::new(""));
        let name = program.file_name().unwrap_or_default().as_encoded_bytes();
        let is_interpreter = ["node", "bun", "python"].iter().any(|it| name.starts_with_str(it));
        words.next().filter(|_| is_interpreter).unwrap_or(program).to_owned()
    }

    /// `None` once that is this process.
    pub fn parent(self) -> Option<Self> {
        let status = fs::read(self.own("status")).ok()?;
        let id = status.lines().find_map(|line| line.strip_prefix(b"PPid:"))?.to_str().ok()?.trim().parse().ok()?;
        (id > 1 && id != std::process::id()).then_some(Self(id))
    }
}
