//! Wishing for a database as one thing. A log would be applied to whatever database is beside it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{
    goal::{Goal, Merged, Moment},
    report::RefusalReason,
};
use crate::{
    engine::history::Database,
    model::{
        Content, Location, Selection, Snapshot, State,
        database::{self, FolderEngine, LOG_INDEX},
    },
    platform::base::files,
};

impl Goal<'_> {
    /// Has all the files of each database that is wished be of one moment.
    pub fn complete_databases(&mut self) -> Result<()> {
        let mut moments = BTreeMap::new();
        for (at, wish) in self.wishes() {
            let Some(&moment) = wish.moment.as_deref() else { continue };
            let main = database::main_file_of(at);
            let is_one = |content: Content| content.file().is_some_and(|version| self.contents.is_database(version));
            if let Some((folder, engine)) = self.known_folders.around(at, &moment.state, self.contents) {
                moments.entry(folder).or_insert((Some(engine), moment));
            } else if is_one(self.contents.at(&moment.state, &main)?) || (main == *at && is_one(wish.content.clone())) {
                // The database's own wish comes before those of its logs.
                moments.entry(main).or_insert((None, moment));
            }
        }
        for (at, (engine, moment)) in moments {
            let files = match engine {
                Some(engine) => self.files_in_folder(&at, engine, &moment.state)?,
                None => database::set_of(&at).into(),
            };
            self.complete(&at, files, moment)?;
            let log_index = database::beside(&at, LOG_INDEX);
            self.withdraw(|file, _| *file == log_index);
            self.databases.insert(at, engine);
        }
        Ok(())
    }

    /// The parts of the database in `folder`, now and in `state`.
    fn files_in_folder(&self, folder: &Location, engine: FolderEngine, state: &State) -> Result<BTreeSet<Location>> {
        let mut all = BTreeSet::new();
        for state in [state, &self.disk] {
            all.extend(self.contents.all_in(state, &Selection::only(folder))?.into_iter().map(|(at, _)| at));
        }
        if self.contents.is_seen_on_demand(&self.disk, &folder.join("file")) {
            all.extend(files::descendants(&folder.on_disk(self.root)?).map(|it| Location::of(self.root, it.path())));
        }
        all.retain(|at| at.below(folder).is_some_and(|path| engine.owns(path)));
        Ok(all)
    }

    fn complete(&mut self, database: &Location, files: BTreeSet<Location>, moment: Moment) -> Result<()> {
        for at in files {
            let then =
                Some(self.contents.at(&moment.state, &at)?).filter(|it| !it.is_unseen()).unwrap_or(Content::Absent);
            let now = self.present(&at)?;
            if self.contents.are_the_same(&then, &now)
                || self.refused.contains_key(&at)
                || (now.is_unseen() && !at.on_disk(self.root)?.exists())
                || (now.is_folder() && then.is_absent())
            {
                continue;
            }
            let left =
                moment.reversed.filter(|_| self.wish_for(&at).is_none()).map(|left| self.contents.at(&left, &at));
            if left.transpose()?.is_some_and(|left| !self.contents.are_the_same(&left, &now)) {
                let refusal = self.changed_since(database, &moment.state);
                self.give_up(refusal);
            } else {
                let has_copy = self.contents.check(&then).is_ok();
                self.want(&at, then, Some(moment));
                if !has_copy {
                    self.do_without(&at, database);
                }
            }
        }
        Ok(())
    }

    /// A database comes back without a log that has no copy. One in a folder that works now is not made one that lacks a part.
    fn do_without(&mut self, part: &Location, database: &Location) {
        if database::owner_of(part).is_some() {
            self.want(part, Content::Absent, None);
        } else if self.known_folders.around(part, &self.disk, self.contents).is_some() {
            self.refuse(database, RefusalReason::Exists, format!("there is no copy of {part}, which is a part of it"));
        }
    }

    /// The SQLite database that is at `at` now.
    pub(super) fn held_database(&self, at: &Location) -> Option<Database> {
        self.contents.database_from(at, |file| self.held(file))
    }

    /// Takes the SQLite database at `at` back through `spans`, which come newest first, each as its end and its start.
    /// `None` if it is not such a database all the way.
    pub(super) fn merge_database(&self, at: &Location, spans: &[[State; 2]]) -> Option<Merged> {
        let (contents, held) = (self.contents, self.held_database(at)?);
        let mut present = None;
        for span in spans {
            let [left, found] = [contents.database_at(&span[0], at)?, contents.database_at(&span[1], at)?];
            if !left.file.has_mode_of(&found.file) {
                return None;
            }
            if contents.hold_the_same(&present.unwrap_or(held), &left) {
                present = Some(found);
            } else if !contents.hold_the_same(&present.unwrap_or(held), &found) {
                return Some(Merged::Conflict);
            }
        }
        Some(present.map_or(Merged::AlreadySo, |it| Merged::Into(Some(it.file))))
    }

    /// Takes back what `steps`, which come newest first, did to the SQLite database at `at`. Says whether it is one.
    pub(super) fn reverse_database(&mut self, at: &Location, steps: &[&Snapshot]) -> Result<bool> {
        let (files, mut spans) = (Selection::of(database::set_of(at).into()), Vec::new());
        for step in steps {
            if !self.contents.own_changes_of(step, &files)?.is_empty() {
                spans.push([step.state, step.base.state]);
            }
        }
        let Some((merged, [_, start])) = self.merge_database(at, &spans).zip(spans.last()) else { return Ok(false) };
        match merged {
            Merged::Into(_) => {
                self.want(at, self.contents.at(start, at)?, Some(Moment { state: *start, reversed: None }))
            }
            Merged::AlreadySo => {}
            Merged::Conflict => self.give_up(self.changed_since(at, start)),
        }
        Ok(true)
    }
}
