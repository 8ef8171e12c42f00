//! Databases that a process has open. New files would not reach it, and it would write its old log over them. So
//! an SQLite database gets its rows through SQLite, and any other is refused.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Seek,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    goal::Goal,
    plan::{OpenDatabase, Plan},
    report::RefusalReason,
    trash::Trash,
};
use crate::{
    engine::history::{Contents, DatabaseChange},
    model::{
        Change, Content, Digest, Location, Secrecy, TableChanges, Version, database,
        database::{Engine, FolderEngine, LOG, LOG_INDEX},
    },
    platform::{
        base::{error::IfPresent, paths, scratch},
        sys::{
            file,
            openers::{self, Opener},
            process,
            stamp::Stamp,
        },
    },
    storage::databases::{Reload, engine_at},
};

impl Plan {
    /// Takes the files of each database that is open out of the edits.
    pub fn mind_open_databases(&mut self, goal: &Goal) -> Result<()> {
        let mut touched = BTreeMap::new();
        for edit in self.edits.iter().filter(|edit| edit.is_of_file()) {
            let whole = self.whole_of(&edit.at);
            if let Some(engine) = self.databases.get(&whole) {
                touched.insert(whole, *engine);
            } else if edit.before.file().is_some_and(|it| goal.contents.is_database(it)) {
                touched.insert(whole, None);
            }
        }
        let edited = self.edits.iter().map(|edit| &edit.at).filter(|at| touched.contains_key(&self.whole_of(at)));
        let files = Vec::from_iter(touched.keys().chain(edited).filter_map(|at| at.on_disk(goal.root).ok()));
        let open = if files.is_empty() { Vec::new() } else { openers::among(&files) };
        for (at, engine) in touched {
            let is_of_it = |it: &&Opener| self.whole_of(&Location::of(goal.root, &it.path)) == at;
            let mut openers = Vec::from_iter(open.iter().filter(is_of_it).cloned());
            openers.extend(engine.and_then(|engine| server_of(&at.on_disk(goal.root).ok()?, engine)));
            if !openers.is_empty() || (engine.is_none() && is_in_motion(&at.on_disk(goal.root)?)) {
                self.plan_open(goal, at, &openers)?;
            }
        }
        Ok(())
    }

    /// What applying it would do to the tables of the databases that may be shown.
    pub fn table_changes(&self, goal: &Goal) -> Vec<(Location, TableChanges)> {
        let (contents, edits) = (goal.contents, self.edits.iter().chain(self.reloads.iter().map(|it| &it.edit)));
        let replaced = edits.filter(|edit| edit.before.file().is_some()).map(|edit| database::main_file_of(&edit.at));
        let summary = |at: Location| {
            let (before, after) = (goal.held_database(&at)?, contents.database_from(&at, |file| goal.present(file))?);
            let is_secret = [before, after].iter().any(|it| contents.secrecy_of(it.file) > Secrecy::None);
            let change = (!is_secret).then(|| DatabaseChange { at: at.clone(), before, after })?;
            Some((at, contents.table_changes(&change)?))
        };
        BTreeSet::from_iter(replaced).into_iter().filter_map(summary).collect()
    }

    fn plan_open(&mut self, goal: &Goal, at: Location, openers: &[Opener]) -> Result<()> {
        let path = at.on_disk(goal.root)?;
        let wanted = goal.contents.database_from(&at, |file| goal.present(file));
        let (present, deleted): (Vec<_>, Vec<_>) = openers.iter().partition(|it| !it.is_deleted);
        let with_file = BTreeSet::from_iter(present.iter().filter(|it| it.path == path).map(|it| it.pid));
        // SQLite leaves a name alone that no longer leads to the file that it has open, but goes on with a log that is there.
        if let Some(opener) = openers.first().filter(|_| wanted.is_some() && present.is_empty()) {
            self.stranded.push((at, opener.clone()));
            return Ok(());
        }
        let user = openers.first().map_or_else(|| "a program".to_owned(), ToString::to_string);

        let edits = std::mem::take(&mut self.edits);
        self.edits = edits.into_iter().filter(|edit| self.whole_of(&edit.at) != at).collect();
        let is_sqlite = engine_at(&path) == Some(Engine::Sqlite) || fs::metadata(&path).is_ok_and(|it| it.len() == 0);
        let has_lost_its_log = deleted.iter().any(|it| with_file.contains(&it.pid));
        let has_only_its_log = present.iter().any(|it| !with_file.contains(&it.pid));
        match wanted.filter(|_| is_sqlite && !has_lost_its_log && !has_only_its_log) {
            Some(wanted) if goal.held_database(&at).is_some_and(|held| goal.contents.hold_the_same(&held, &wanted)) => {
            }
            Some(wanted) => {
                self.stranded.extend(deleted.first().map(|opener| (at.clone(), (*opener).clone())));
                let edit = Change::new(at.clone(), goal.held(&at)?, Content::File(wanted.file));
                self.reloads.push(OpenDatabase { edit, wanted, saved: None, user });
            }
            None => {
                let detail = format!("{user} has this database open; stop that, and run the command again");
                self.refuse(&at, RefusalReason::Open, detail);
            }
        }
        Ok(())
    }
}

/// Whether an SQLite database is being written to, by connections that are too short to be seen.
fn is_in_motion(database: &Path) -> bool {
    const REST: Duration = Duration::from_millis(300);
    let stamps = || ["", LOG].map(|suffix| Stamp::at(&paths::with_suffix(database, suffix)));
    let before = stamps();
    let rested = before.iter().flatten().map(|stamp| stamp.modified().elapsed().unwrap_or_default()).min();
    let Some(rested) = rested.filter(|it| *it < REST && engine_at(database) == Some(Engine::Sqlite)) else {
        return false;
    };
    std::thread::sleep(REST - rested);
    stamps() != before
}

/// An idle Postgres may have none of its files open.
fn server_of(folder: &Path, engine: FolderEngine) -> Option<Opener> {
    let path = (engine == FolderEngine::Postgres).then(|| folder.join("postmaster.pid"))?;
    let pid = fs::read_to_string(&path).ok()?.lines().next()?.parse().ok()?;
    (!process::has_ended(pid)).then(|| Opener { pid, program: "postgres".to_owned(), path, is_deleted: false })
}

impl OpenDatabase {
    /// What has been written to it since its copy was made goes to the trash first, as a whole database.
    pub fn reload(&self, root: &Path, contents: &Contents, trash: &mut Trash) -> Result<()> {
        let (at, path) = (&self.edit.at, self.edit.at.on_disk(root)?);
        let digest_of = |version: Option<Version>| {
            let mut hasher = blake3::Hasher::new();
            version.map_or(Ok(()), |it| contents.write_into(it, &mut hasher)).map(|()| Digest(hasher.finalize().into()))
        };
        let saved = [digest_of(self.saved.map(|it| it.file))?, digest_of(self.saved.and_then(|it| it.log))?];
        let is_secret = self.edit.before.file().is_some_and(|it| contents.secrecy_of(it) == Secrecy::Secret);

        // These are closed only after SQLite has let go of its locks.
        let mut files = Vec::<(&str, File)>::new();
        let unpacked = contents.unpack(&self.wanted)?;
        let keep_later_writes = || {
            let mut now = [Digest::of(b""); 2];
            for (suffix, digest) in ["", LOG].into_iter().zip(&mut now) {
                let Some((opened, _)) = file::open_regular(&paths::with_suffix(&path, suffix)).if_present()? else {
                    continue;
                };
                *digest = Digest::of_stream(&opened)?;
                files.push((suffix, opened));
            }
            for (suffix, opened) in files.iter_mut().filter(|_| now != saved) {
                ensure!(!is_secret, "it is being written to, and a secret is not put in the trash");
                opened.rewind()?;
                trash.copy(&database::beside(at, suffix), opened)?;
            }
            Ok(())
        };
        Reload::new(&unpacked, &path)
            .and_then(|reload| reload.run(keep_later_writes))
            .with_context(|| {
            format!("SQLite could not write into it while {} has it open, as when it is locked or has another page size; stop that, and run the command again", self.user)
        })
    }
}

/// Removes the index of a log that has been replaced. A process that still maps it would share it with new ones.
pub fn forget_log_index(database: &Path) -> Result<()> {
    Ok(scratch::discard(&paths::with_suffix(database, LOG_INDEX))?)
}
