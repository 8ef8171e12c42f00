//! What only SQLite itself can do: reading a copy's tables, and writing into a database that is open.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use rusqlite::{
    Connection, OpenFlags,
    backup::{Backup, StepResult},
};
use tempfile::TempDir;

use super::pages::{BOOKKEEPING, HEADER_BYTES};
use crate::{
    model::{Digest, Tables},
    platform::{base::paths, sys::file},
};

/// How long another process's transaction is waited for.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A copy of a database and its logs in an owner-only temporary folder, where SQLite may do as it likes.
pub struct Unpacked(TempDir);

/// A database that others have open, with the copy that is to be written into it.
pub struct Reload {
    source: Connection,
    live: Connection,
}

impl Unpacked {
    pub fn new() -> Result<Self> {
        Ok(Self(file::temporary_with_mode(0o700).prefix("wipsnap-database-").tempdir()?))
    }

    /// Makes the file that has this suffix.
    pub fn create(&self, suffix: &str) -> Result<File> {
        Ok(File::create_new(paths::with_suffix(&self.path(), suffix))?)
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("copy")
    }

    fn open(&self) -> rusqlite::Result<Connection> {
        let connection = open(&self.path())?;
        connection.execute_batch("pragma synchronous = off; pragma trusted_schema = off")?;
        Ok(connection)
    }

    /// The tables that a person has made, as opposed to those that SQLite keeps for itself and for its indexes.
    pub fn tables(&self) -> rusqlite::Result<Tables> {
        let connection = self.open()?;
        let mut listing = connection.prepare(
            r"select name, type = 'virtual' from pragma_table_list
              where type in ('table', 'virtual') and name not like 'sqlite\_%' escape '\'",
        )?;
        let mut tables = Tables::new();
        for row in listing.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, bool>(1)?)))? {
            let (name, is_virtual) = row?;
            let count = format!("select count(*) from \"{}\"", name.replace('"', "\"\""));
            match connection.query_row(&count, [], |row| row.get::<_, i64>(0)) {
                // It may need an extension.
                Err(_) if is_virtual => {}
                rows => _ = tables.insert(name, rows?.unsigned_abs()),
            }
        }
        Ok(tables)
    }

    /// The same for two copies that have the same pages, whatever of them was in their logs.
    pub fn fingerprint(&self) -> Result<Digest> {
        self.open()?.execute_batch("pragma journal_mode = delete")?;
        let (mut folded, mut header) = (File::open(self.path())?, [0; HEADER_BYTES]);
        folded.read_exact(&mut header)?;
        BOOKKEEPING.into_iter().for_each(|field| header[field].fill(0));
        Ok(Digest::of_stream(header.chain(folded))?)
    }
}

impl Reload {
    /// Closing any descriptor of the file at `live` would drop this process's locks on it, until this is dropped.
    pub fn new(source: &Unpacked, live: &Path) -> Result<Self> {
        let live = open(live)?;
        live.busy_timeout(BUSY_TIMEOUT)?;
        Ok(Self { source: source.open()?, live })
    }

    /// Replaces all that the database has, in one transaction. `before` runs once nobody else can write to it.
    pub fn run(mut self, before: impl FnOnce() -> Result<()>) -> Result<()> {
        let backup = Backup::new(&self.source, &mut self.live)?;
        let copy = |pages| match backup.step(pages)? {
            StepResult::Done | StepResult::More => Ok(()),
            _ => bail!("a transaction kept it locked"),
        };
        copy(0)?;
        before()?;
        copy(-1)
    }
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}
