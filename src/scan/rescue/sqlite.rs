//! The files that make up one SQLite database. Each is worthless without the others of its moment.

use std::{io::Read, path::Path};

use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::sys::file,
};

const SUFFIXES: [&str; 2] = ["-wal", "-journal"];

/// The database that `path` is the log or journal of, if it has such a name.
pub fn database_of(path: &RepoPath) -> Option<&RepoPath> {
    SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes())).map(RepoPath::new)
}

/// `path`, with the files that belong to it if it is part of a database. The database comes first.
pub fn set_of(path: &RepoPath) -> [RepoPathBuf; 3] {
    let database: &[u8] = database_of(path).unwrap_or(path);
    ["", SUFFIXES[0], SUFFIXES[1]].map(|suffix| [database, suffix.as_bytes()].concat().into())
}

pub fn is_database(file: &Path) -> bool {
    let mut start = [0; 16];
    file::open_regular(file).and_then(|(mut opened, _)| opened.read_exact(&mut start)).is_ok()
        && start == *b"SQLite format 3\0"
}
