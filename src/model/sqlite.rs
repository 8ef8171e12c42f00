//! The files that make up one SQLite database. Each is worthless without the others of its moment.

use super::location::Location;

const SUFFIXES: [&str; 2] = ["-wal", "-journal"];

/// What every database begins with.
pub const HEADER: &[u8; 16] = b"SQLite format 3\0";

/// The database that `at` is the log or journal of, if it has such a name.
pub fn database_of(at: &Location) -> Option<Location> {
    SUFFIXES.iter().find_map(|suffix| at.as_bytes().strip_suffix(suffix.as_bytes())).map(|name| at.respelled(name))
}

/// `at`, with the files that belong to it if it is part of a database. The database comes first.
pub fn set_of(at: &Location) -> [Location; 3] {
    let database = database_of(at).unwrap_or_else(|| at.clone());
    ["", SUFFIXES[0], SUFFIXES[1]].map(|suffix| at.respelled(&[database.as_ref(), suffix.as_bytes()].concat()))
}
