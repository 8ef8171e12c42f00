//! A database as one thing, though a state has it as several files: its tables, and how they changed.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, VecDeque},
    io::BufWriter,
};

use anyhow::Result;

use super::contents::Contents;
use crate::{
    model::{
        Change, Content, ContentId, Location, Secrecy, State, TableChanges, Tables, Version,
        database::{self, Engine, FolderEngine, JOURNAL, LOG},
    },
    platform::base::files::{self, Durability},
    storage::databases::{Outline, Unpacked},
};

/// A larger database is not unpacked to count its rows.
const MAX_COUNTED_BYTES: u64 = 1 << 30;
/// Up to this size, counting is as quick as guessing.
const QUICKLY_COUNTED_BYTES: u64 = 2 << 20;
const MAX_REMEMBERED: usize = 64;

/// The tables of the databases that were counted last. `None` is one that SQLite cannot read.
type Remembered = VecDeque<([Option<ContentId>; 3], Option<Tables>)>;

/// An SQLite database at one moment.
#[derive(Clone, Copy)]
pub struct Database {
    pub file: Version,
    pub log: Option<Version>,
    pub journal: Option<Version>,
}

/// A database that is one before and after.
pub struct DatabaseChange {
    pub at: Location,
    pub before: Database,
    pub after: Database,
}

/// Finds the folders that are databases, and remembers what it has asked.
#[derive(Default)]
pub struct DatabaseFolders(RefCell<HashMap<Location, (State, Option<FolderEngine>)>>);

impl Database {
    /// Each with the suffix of its name.
    pub fn files(&self) -> [(&'static str, Option<Version>); 3] {
        [("", Some(self.file)), (LOG, self.log), (JOURNAL, self.journal)]
    }

    fn ids(&self) -> [Option<ContentId>; 3] {
        self.files().map(|(_, version)| Some(version?.id()))
    }
}

impl DatabaseFolders {
    /// The folder of the database that `at` is a part of in `state`.
    pub fn around(&self, at: &Location, state: &State, contents: &Contents) -> Option<(Location, FolderEngine)> {
        let engine_of = |dir: &Location| {
            let mut known = self.0.borrow_mut();
            if let Some((_, engine)) = known.get(dir).filter(|(then, _)| then == state) {
                return *engine;
            }
            let engine =
                FolderEngine::of(|name| Some(contents.size(contents.at(state, &dir.join(name)).ok()?.file()?)));
            known.insert(dir.clone(), (*state, engine));
            engine
        };
        at.parents().find_map(|dir| {
            let engine = engine_of(&dir).filter(|engine| at.below(&dir).is_some_and(|path| engine.owns(path)))?;
            Some((dir, engine))
        })
    }
}

impl Contents {
    /// The SQLite database that `state` has at `at`.
    pub fn database_at(&self, state: &State, at: &Location) -> Option<Database> {
        self.database_from(at, |file| self.at(state, file))
    }

    /// The SQLite database at `at`, given what is at each place.
    pub fn database_from(&self, at: &Location, content_at: impl Fn(&Location) -> Result<Content>) -> Option<Database> {
        let file = content_at(at).ok()?.file().filter(|it| self.engine_of(*it) == Some(Engine::Sqlite))?;
        let beside = |suffix| content_at(&database::beside(at, suffix)).ok()?.file().filter(|it| !it.is_empty());
        Some(Database { file, log: beside(LOG), journal: beside(JOURNAL) })
    }

    /// The databases that `changes` are of, which lead from one of two states to the other.
    pub fn database_changes<'c>(
        &self,
        changes: impl IntoIterator<Item = &'c Change>,
        [before, after]: [&State; 2],
    ) -> Vec<DatabaseChange> {
        let may_be_one = |change: &&Change| {
            let has_pages = |side: &Content| side.file().is_some_and(|it| Engine::may_have_size(self.size(it)));
            database::owner_of(&change.at).is_some() || (has_pages(&change.after) && has_pages(&change.before))
        };
        let places =
            BTreeSet::from_iter(changes.into_iter().filter(may_be_one).map(|it| database::main_file_of(&it.at)));
        let change_at = |at| {
            Some(DatabaseChange { before: self.database_at(before, &at)?, after: self.database_at(after, &at)?, at })
        };
        places.into_iter().filter_map(change_at).filter(|it| it.before.ids() != it.after.ids()).collect()
    }

    /// `None` if either side cannot be read.
    pub fn table_changes(&self, change: &DatabaseChange) -> Option<TableChanges> {
        Some(TableChanges::between(&self.tables_of(&change.before)?, &self.tables_of(&change.after)?))
    }

    /// A quick guess. In a large database it misses the deletion of rows that did not fill a page.
    pub fn may_have_lost_rows(&self, DatabaseChange { before, after, .. }: &DatabaseChange) -> bool {
        let outline = |it: &Database| {
            let log = it.log.map_or(Ok(Vec::new()), |log| self.read(log)).ok()?;
            Outline::of(&self.start_of(it.file), &log)
        };
        let by_outlines =
            || outline(before).zip(outline(after)).is_none_or(|(before, after)| before.may_have_lost_to(after));
        self.size(before.file) <= QUICKLY_COUNTED_BYTES || by_outlines()
    }

    /// `None` if it is too large, has no copy, or is damaged.
    pub fn tables_of(&self, database: &Database) -> Option<Tables> {
        let (cache, ids) = (self.store.own("tables"), database.ids());
        let mut remembered: Remembered = files::read_packed(&cache).ok().flatten().unwrap_or_default();
        if let Some((_, tables)) = remembered.iter().find(|(of, _)| *of == ids) {
            return tables.clone();
        }
        let unpacked = (self.size(database.file) <= MAX_COUNTED_BYTES).then(|| self.unpack(database).ok())??;
        let tables = unpacked.tables().inspect_err(|error| tracing::debug!("a database cannot be read: {error}")).ok();
        if self.secrecy_of(database.file) != Secrecy::Secret {
            remembered.push_front((ids, tables.clone()));
            remembered.truncate(MAX_REMEMBERED);
            let _ = files::write_packed(&cache, &remembered, Durability::Cached);
        }
        tables
    }

    /// Whether two databases hold the same, though one may have in its log what the other has in its file.
    pub fn hold_the_same(&self, a: &Database, b: &Database) -> bool {
        let has_same_bytes = |((_, a), (_, b))| match (a, b) {
            (Some(a), Some(b)) => self.have_same_bytes(a, b),
            (a, b) => a.is_none() && b.is_none(),
        };
        let fingerprint = |it| self.unpack(it).and_then(|unpacked| unpacked.fingerprint()).ok();
        a.files().into_iter().zip(b.files()).all(has_same_bytes)
            || fingerprint(a).is_some_and(|it| Some(it) == fingerprint(b))
    }

    pub fn unpack(&self, database: &Database) -> Result<Unpacked> {
        let unpacked = Unpacked::new()?;
        for (suffix, version) in database.files().into_iter().filter_map(|(suffix, it)| Some((suffix, it?))) {
            let mut out = BufWriter::with_capacity(256 << 10, unpacked.create(suffix)?);
            self.write_into(version, &mut out)?;
            out.into_inner()?;
        }
        Ok(unpacked)
    }
}
