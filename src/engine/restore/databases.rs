//! Keeping the files of one SQLite database together. A log would be applied to whatever database is beside it.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::{
    goal::{Goal, Moment},
    plan::Plan,
    report::{Refusal, RefusalReason},
};
use crate::model::{Content, Location, NoCopy, sqlite};

impl Goal<'_> {
    /// Has all the files of each database that is wished be of one moment.
    pub fn complete_databases(&mut self) -> Result<()> {
        let mut moments = BTreeMap::new();
        for (at, wish) in self.wishes() {
            let Some(&moment) = wish.moment.as_deref() else { continue };
            let (database, content) = match sqlite::database_of(at) {
                Some(database) => (database.clone(), self.contents.at(&moment.state, &database)?),
                None => (at.clone(), wish.content.clone()),
            };
            if content.file().is_some_and(|version| self.contents.is_database(version)) {
                // The database's own wish comes before those of its logs.
                moments.entry(database).or_insert(moment);
            }
        }
        moments.into_iter().try_for_each(|(database, moment)| self.complete_database(&database, moment))
    }

    fn complete_database(&mut self, database: &Location, moment: Moment) -> Result<()> {
        for at in sqlite::set_of(database) {
            let then =
                Some(self.contents.at(&moment.state, &at)?).filter(|it| !it.is_unseen()).unwrap_or(Content::Absent);
            let now = self.present(&at)?;
            if self.contents.are_the_same(&then, &now)
                || self.refused.contains_key(&at)
                || (now.is_unseen() && !at.on_disk(self.root)?.exists())
            {
                continue;
            }
            let left =
                moment.reversed.filter(|_| self.wish_for(&at).is_none()).map(|left| self.contents.at(&left, &at));
            if left.transpose()?.is_some_and(|left| !self.contents.are_the_same(&left, &now)) {
                let refusal = self.changed_since(database, &moment.state);
                self.give_up(refusal);
            } else {
                self.want(&at, then, Some(moment));
            }
        }
        Ok(())
    }
}

impl Plan {
    /// Leaves alone the log and journal of a database that stays as it is, and a database whose log does.
    pub fn keep_databases_whole(&mut self, unrecoverable: &[NoCopy]) {
        let database = |at: &Location| sqlite::database_of(at).unwrap_or_else(|| at.clone());
        let mut staying = HashSet::<_>::from_iter(self.refused.iter().map(|refusal| database(&refusal.at)));
        // An earlier version of a file may come back in place of one that has no copy.
        let written = HashSet::<_>::from_iter(self.edits.iter().map(|edit| &edit.at));
        staying.extend(unrecoverable.iter().map(|it| it.at.clone()).filter(|at| !written.contains(at)));

        for edit in self.edits.extract_if(.., |edit| edit.is_of_file() && staying.contains(&database(&edit.at))) {
            self.refused.push(Refusal::new(
                &edit.at,
                RefusalReason::Exists,
                "it belongs to a database of which another file stays",
            ));
        }
    }
}
