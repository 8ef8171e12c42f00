//! Telling what git and databases remove by themselves. They do so only when they have put the same in other files.

use std::{cell::RefCell, collections::HashMap};

use crate::{
    engine::history::{Contents, DatabaseFolders},
    model::{Change, Location, State},
};

/// Knows where one step wrote.
pub struct Upkeep<'a> {
    changes: &'a [Change],
    after: &'a State,
    contents: &'a Contents,
    folders: DatabaseFolders,
    written: RefCell<HashMap<Location, bool>>,
}

impl<'a> Upkeep<'a> {
    pub fn of(changes: &'a [Change], after: &'a State, contents: &'a Contents) -> Self {
        Self { changes, after, contents, folders: DatabaseFolders::default(), written: RefCell::default() }
    }

    /// Whether `at` is part of a database in a folder that was at work.
    pub fn is_of_database(&self, at: &Location) -> bool {
        self.folders.around(at, self.after, self.contents).is_some_and(|(folder, _)| self.has_written(folder))
    }

    /// Whether `change` removes an object or a ref that git has packed, in a bare repository.
    pub fn has_packed(&self, change: &Change) -> bool {
        let is_packed_from = |folder: Location| match &**folder.name() {
            b"objects" => self.has_written(folder.join("pack")),
            b"refs" => {
                self.has_written(folder.parents().next_back().unwrap_or_else(Location::root).join("packed-refs"))
            }
            _ => false,
        };
        change.after.is_absent() && change.at.parents().any(is_packed_from)
    }

    fn has_written(&self, place: Location) -> bool {
        let is_written =
            |place: &Location| self.changes.iter().any(|it| it.after.file().is_some() && it.at.is_within(place));
        *self.written.borrow_mut().entry(place).or_insert_with_key(is_written)
    }
}
