//! The files that make up one database. Each is worthless without the others of its moment.

use bstr::ByteSlice;

use super::{location::Location, path::RepoPath};

/// SQLite's write-ahead log.
pub const LOG: &str = "-wal";
/// SQLite's rollback journal.
pub const JOURNAL: &str = "-journal";
/// SQLite's index of its log, which it makes again.
pub const LOG_INDEX: &str = "-shm";
const DUCKDB_LOG: &str = ".wal";
pub const SUFFIXES: [&str; 3] = [LOG, JOURNAL, DUCKDB_LOG];

/// So many bytes of a file tell whether it is a database.
pub const START_BYTES: usize = 16;

/// A database that is one file, and its logs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Sqlite,
    DuckDb,
}

/// A database that is a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FolderEngine {
    /// RocksDB names its files in the same way.
    LevelDb,
    Postgres,
}

impl Engine {
    /// A database is made of pages, which spares nearly all other files from being read.
    pub fn may_have_size(size: u64) -> bool {
        size > 0 && size.is_multiple_of(512)
    }

    /// That of the file which begins with `start`.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            _ if start.starts_with(b"SQLite format 3\0") => Some(Self::Sqlite),
            [_, _, _, _, _, _, _, _, b'D', b'U', b'C', b'K', ..] => Some(Self::DuckDb),
            _ => None,
        }
    }
}

impl FolderEngine {
    /// That of a folder, given the size of the file at each path in it.
    pub fn of(size_of: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        // `CURRENT` has one line, which names a manifest by a number of six digits or more.
        if size_of("CURRENT").is_some_and(|size| (16..=24).contains(&size)) && size_of("LOCK").is_some() {
            return Some(Self::LevelDb);
        }
        (size_of("PG_VERSION").is_some() && size_of("global/pg_control").is_some()).then_some(Self::Postgres)
    }

    /// Whether `path`, in its folder, is a part of the database.
    pub fn owns(self, path: &RepoPath) -> bool {
        let is_named = || ["CURRENT", "LOCK", "LOG", "IDENTITY"].iter().any(|name| path.starts_with(name.as_bytes()));
        match self {
            Self::LevelDb => path.parent().is_root() && (is_numbered(path.name()) || is_named()),
            Self::Postgres => !path.is_root(),
        }
    }
}

/// Whether a file is named like those that a database in a folder makes and removes all the time.
pub fn is_numbered(name: &[u8]) -> bool {
    let number = name.strip_prefix(b"MANIFEST-").or_else(|| name.strip_prefix(b"OPTIONS-")).unwrap_or(name);
    number.first_chunk::<4>().is_some_and(|start| start.iter().all(u8::is_ascii_digit))
}

/// Whether a file is named like `dev.db-shm`.
pub fn is_log_index(name: &[u8]) -> bool {
    name.strip_suffix(LOG_INDEX.as_bytes()).is_some_and(|owner| owner.contains_str("."))
}

/// The database that `at` is the log or journal of, if it has such a name.
pub fn owner_of(at: &Location) -> Option<Location> {
    owner_by_name(at.name())?;
    owner_by_name(at.as_bytes()).map(|name| at.respelled(name))
}

/// The name of the database that a file of this name would be the log or journal of.
pub fn owner_by_name(name: &[u8]) -> Option<&[u8]> {
    let strip = |suffix: &&str| {
        let owner = name.strip_suffix(suffix.as_bytes()).filter(|owner| !owner.is_empty())?;
        (*suffix != DUCKDB_LOG || owner.contains_str(".")).then_some(owner)
    };
    SUFFIXES.iter().find_map(strip)
}

/// The database that `at` would be, or be a log of.
pub fn main_file_of(at: &Location) -> Location {
    owner_of(at).unwrap_or_else(|| at.clone())
}

/// The file beside `database` that has this suffix.
pub fn beside(database: &Location, suffix: &str) -> Location {
    database.respelled(&[database.as_ref(), suffix.as_bytes()].concat())
}

/// `at`, with the files that belong to it if it is part of a database. The database comes first.
pub fn set_of(at: &Location) -> [Location; 4] {
    let main = main_file_of(at);
    ["", LOG, JOURNAL, DUCKDB_LOG].map(|suffix| beside(&main, suffix))
}
