//! Carrying out a plan. Each file appears by rename, and only if what it replaces is still what the
//! plan saw.

#![expect(clippy::disallowed_methods, reason = "a synced snapshot holds each file that is removed here")]

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Write as _},
    path::Path,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    disk::{Entry, Root},
    goal::Goal,
    plan::{Plan, Write},
    report::RefusalReason,
    trash::Trash,
};
use crate::{
    model::{FileKind, Oid, RepoPath, RepoPathBuf, Version},
    platform::{
        base::{fail, on_all_cores, on_threads, text},
        sys::{
            file,
            folder::{Folder, Rename, Status},
        },
    },
    scan::capture::restore_temporary_name,
    storage::{objects::Objects, settings::Dirs, store::Store},
};

/// Each thread opens the store once for so many files.
const BATCH: usize = 256;
/// Freeing a replaced file can wait for the disk, so writers may outnumber the cores.
const MAX_WRITERS: usize = 12;
/// Beyond this, contents are read from the store a second time.
const MAX_KEPT_BYTES: usize = 128 << 20;

/// Where the contents come from.
pub struct Source<'a> {
    store: &'a Store,
    goal: &'a Goal,
    /// Contents that the check has read, kept for the writing, and their total size.
    checked: Mutex<(HashMap<Oid, Vec<u8>>, usize)>,
}

/// Why one file was left as it was.
pub enum Stopped {
    Changed,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stopped {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl<'a> Source<'a> {
    pub fn new(store: &'a Store, goal: &'a Goal) -> Self {
        Self { store, goal, checked: Mutex::default() }
    }

    /// Fails unless every object that `plan` needs is sound.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        let wanted = plan.writes.iter().map(|write| (&write.path, write.version)).collect();
        self.read_all("cannot restore", wanted, |blob, content| {
            let (kept, bytes) = &mut *self.checked.lock();
            *bytes += content.len();
            if *bytes <= MAX_KEPT_BYTES {
                kept.insert(blob, content);
            }
        })
    }

    /// Fails unless the store has a sound copy of everything that `plan` overwrites or removes.
    pub fn check_copies(&self, plan: &Plan) -> Result<()> {
        let replaced = plan.writes.iter().filter_map(|write| Some((&write.path, write.replaces?)));
        let removed = plan.removals.iter().map(|(path, version)| (path, *version));
        self.read_all("there is no sound copy of", replaced.chain(removed).collect(), |_, _| {})
    }

    fn read_all(
        &self,
        failure: &str,
        versions: Vec<(&RepoPathBuf, Version)>,
        take: impl Fn(Oid, Vec<u8>) + Sync,
    ) -> Result<()> {
        let check = |batch: &[(&RepoPathBuf, Version)]| {
            let objects = self.store.objects();
            batch.iter().try_for_each(|(path, version)| {
                let checked = self.read(&objects, *version).map(|content| take(version.blob, content));
                checked.with_context(|| format!("{failure} {}, so nothing was changed", text::printable(path)))
            })
        };
        on_all_cores(|| versions.par_chunks(BATCH).try_for_each(check))?
    }

    fn content(&self, objects: &Objects, version: Version) -> Result<Vec<u8>> {
        let kept = self.checked.lock().0.remove(&version.blob);
        kept.map_or_else(|| self.read(objects, version), Ok)
    }

    fn read(&self, objects: &Objects, version: Version) -> Result<Vec<u8>> {
        self.goal.merged.get(&version.blob).cloned().map_or_else(|| objects.blob(version.blob), Ok)
    }
}

/// Returns the plan as it was really carried out. One file's failure does not stop the rest.
pub fn apply(plan: Plan, root_path: &Path, source: &Source, dirs: &Dirs) -> Result<Plan> {
    let mut root = Root::open(root_path, source.store.hash)?;
    let mut done = Plan { refused: plan.refused, ..Plan::default() };
    for (path, name) in &plan.respellings {
        let result = root.respell(path, name).map_err(Stopped::from);
        done.note(path, result);
    }
    let was_refused = |path: &RepoPath| done.refused.iter().any(|refusal| path.is_within(&refusal.path));
    done.renamed = plan.renamed.into_iter().filter(|(from, _)| !was_refused(from)).collect();
    let mut trash = Trash::new(dirs, root_path);
    for path in plan.to_trash {
        let result = trash.take(&path).map_err(Stopped::Failed);
        if done.note(&path, result) {
            done.to_trash.push(path);
        }
    }
    done.trash = trash.folder();
    for (path, version) in plan.removals {
        if done.note(&path, remove(&mut root, &path, version)) {
            done.removals.insert(path, version);
        }
        fail::point("restore-after-removal");
    }
    let write_batch = |batch: &[Write]| {
        let (objects, mut root) = (source.store.objects(), Root::open(root_path, source.store.hash)?);
        anyhow::Ok(
            batch
                .iter()
                .map(|planned| write(&mut root, root_path, planned, &source.content(&objects, planned.version)?))
                .collect::<Vec<_>>(),
        )
    };
    let writers = plan.writes.len().div_ceil(BATCH).clamp(1, MAX_WRITERS);
    let results = on_threads(writers, || plan.writes.par_chunks(BATCH).map(write_batch).collect::<Result<Vec<_>>>())??;
    for (planned, result) in plan.writes.into_iter().zip(results.into_iter().flatten()) {
        if done.note(&planned.path, result) {
            done.writes.push(planned);
        }
    }
    remove_emptied_dirs(root_path, done.removals.keys(), &mut Root::open(root_path, source.store.hash)?);
    Ok(done)
}

impl Plan {
    /// Whether `result` is a success. If not, the path joins the refused.
    pub fn note(&mut self, path: &RepoPath, result: Result<(), Stopped>) -> bool {
        match result {
            Ok(()) => return true,
            Err(Stopped::Changed) => {
                self.refuse(path, RefusalReason::Changed, "it changed during the restore; run the command again")
            }
            Err(Stopped::Failed(error)) => self.refuse(path, RefusalReason::Failed, format!("{error:#}")),
        }
        false
    }
}

/// The file's metadata, if it still is `expected`.
fn confirm(root: &mut Root, path: &RepoPath, expected: Version) -> Result<Status, Stopped> {
    match root.entry(path)? {
        Entry::File(Some(found), stat) if found == expected => Ok(stat),
        _ => Err(Stopped::Changed),
    }
}

fn remove(root: &mut Root, path: &RepoPath, expected: Version) -> Result<(), Stopped> {
    let confirmed = confirm(root, path, expected)?;
    remove_confirmed(root.dir(path.parent(), false)?, path, &confirmed)
}

/// Removes the file at `path`, which is in `dir`, unless it has changed since it was `confirmed`.
pub fn remove_confirmed(dir: &Folder, path: &RepoPath, confirmed: &Status) -> Result<(), Stopped> {
    let (name, aside) = (path.name(), restore_temporary_name()?);
    let aside = aside.as_bytes();
    // Moved aside first, so that a save in the last instant can be seen and put back.
    dir.rename(name, aside)?;
    if !is_unchanged(dir, aside, confirmed) {
        put_in_place(dir, aside, name, None)?;
        return Err(Stopped::Changed);
    }
    tracing::debug!(%path, "removing a file of which there is a copy");
    Ok(dir.remove_file(aside)?)
}

fn write(root: &mut Root, root_path: &Path, planned: &Write, content: &[u8]) -> Result<(), Stopped> {
    let replaced = planned.replaces.map(|expected| confirm(root, &planned.path, expected)).transpose()?;
    if replaced.is_none() && matches!(root.glance(&planned.path)?, Entry::Dir) {
        remove_empty_tree(root, root_path, &planned.path)?;
    }
    let dir = root.dir(planned.path.parent(), true)?;
    let replaces_link = planned.replaces.is_some_and(|old| old.kind == FileKind::Symlink);
    let old_mode = replaced.filter(|_| !replaces_link).map(|status| status.mode());
    replace(dir, planned.path.name(), replaced, |temporary| {
        Ok(create(dir, temporary, planned.version, old_mode, content)?)
    })
}

/// Has `create` make a file under a temporary name, and gives it `name` if that still leads to `replaced`.
pub fn replace(
    dir: &Folder,
    name: &[u8],
    replaced: Option<Status>,
    create: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<(), Stopped> {
    let temporary = restore_temporary_name()?;
    let temporary = temporary.as_bytes();
    let created = create(temporary).and_then(|()| Ok(dir.hand_over(temporary, replaced.as_ref())?));
    let written = dir.status(temporary).ok();
    let result = created.map_err(Stopped::from).and_then(|()| {
        fail::point("restore-before-rename");
        put_in_place(dir, temporary, name, replaced.as_ref())
    });
    // After an exchange this is the old file, and after a failure the new one. Anything else was saved just now.
    if [written, replaced].iter().flatten().any(|known| is_unchanged(dir, temporary, known)) {
        let _ = dir.remove_file(temporary);
    }
    result
}

fn create(dir: &Folder, name: &[u8], version: Version, old_mode: Option<u32>, content: &[u8]) -> io::Result<()> {
    if version.kind == FileKind::Symlink {
        return dir.create_link(name, content);
    }
    let is_executable = version.kind == FileKind::Executable;
    let widest = if is_executable { 0o777 } else { 0o666 } & if version.private { 0o700 } else { 0o777 };
    // A snapshot knows only "executable" and "private". The finer bits stay as the user had them.
    let kept = old_mode.filter(|old| (old & 0o077 == 0) == version.private).map(|old| {
        match (is_executable, old & 0o100 != 0) {
            (true, false) => old & 0o777 | (old & 0o444) >> 2,
            (false, true) => old & 0o666,
            _ => old & 0o777,
        }
    });
    let mut created = dir.create_file(name, kept.unwrap_or(widest))?;
    if let Some(kept) = kept {
        created.set_permissions(file::permissions(kept))?;
    }
    created.write_all(content)
}

/// Gives `temporary` the name `name`, which must be free or still lead to `replaced`.
fn put_in_place(dir: &Folder, temporary: &[u8], name: &[u8], replaced: Option<&Status>) -> Result<(), Stopped> {
    let how = if replaced.is_some() { Rename::Exchange } else { Rename::NoReplace };
    match dir.rename_with(temporary, name, how) {
        Ok(()) if replaced.is_none_or(|replaced| is_unchanged(dir, temporary, replaced)) => Ok(()),
        Ok(()) => {
            dir.rename_with(temporary, name, how)?;
            Err(Stopped::Changed)
        }
        Err(error) => match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound => Err(Stopped::Changed),
            // With only the plain rename, the last look comes just before it.
            io::ErrorKind::Unsupported => match replaced {
                Some(replaced) if !is_unchanged(dir, name, replaced) => Err(Stopped::Changed),
                None if dir.status(name).is_ok() => Err(Stopped::Changed),
                _ => Ok(dir.rename(temporary, name)?),
            },
            _ => Err(error.into()),
        },
    }
}

fn is_unchanged(dir: &Folder, name: &[u8], confirmed: &Status) -> bool {
    dir.status(name).is_ok_and(|now| now.is_unchanged_from(confirmed))
}

/// Removes a directory in which only directories are left. Anything else in it makes this fail.
fn remove_empty_tree(root: &mut Root, root_path: &Path, path: &RepoPath) -> io::Result<()> {
    for entry in std::fs::read_dir(path.on_disk(root_path))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty_tree(root, root_path, &path.join(entry.file_name().as_encoded_bytes()))?;
        }
    }
    root.remove_dir(path)
}

/// As git does, this spares the directory that the user's shell is in.
fn remove_emptied_dirs<'a>(root_path: &Path, removed: impl Iterator<Item = &'a RepoPathBuf>, root: &mut Root) {
    let current = std::env::current_dir().unwrap_or_default();
    let dirs: BTreeSet<_> = removed.flat_map(|path| path.parents()).collect();
    for dir in dirs.into_iter().rev().filter(|dir| dir.on_disk(root_path) != current) {
        let _ = root.remove_dir(dir);
    }
}
