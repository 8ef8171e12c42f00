//! Carrying out a plan. Each file appears by rename, and only if what it replaces is still what the
//! plan saw.

#![expect(clippy::disallowed_methods, reason = "a copy of each file that is removed here has been read back")]

use std::{
    collections::{BTreeSet, HashMap, HashSet, hash_map},
    fs::File,
    io::{self, Seek, Write as _},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use rayon::prelude::*;

use super::{
    copies::{BATCH, Checked},
    disk::{Entry, Root},
    goal::Goal,
    open_databases::forget_log_index,
    plan::Plan,
    report::RefusalReason,
    repository::Mender,
    trash::Trash,
};
use crate::{
    engine::history::Contents,
    model::{Change, Content, FileKind, HashKind, Location, RepoPath, RepoPathBuf, Version, database},
    platform::{
        base::{fail, on_threads},
        sys::{
            file,
            folder::{Folder, Rename, Status},
            stamp::Stamp,
            sync,
        },
    },
    scan::capture::{UNFINISHED_SUFFIX, restore_temporary_name},
    storage::settings::Dirs,
};

/// Freeing a replaced file can wait for the disk, so writers may outnumber the cores.
const MAX_WRITERS: usize = 12;
const LARGE_BYTES: u64 = 8 << 20;

/// Reaches the files of the project and those outside it, and never through a symlink.
struct Writer<'a> {
    root: &'a Path,
    project: Root,
    /// By the tops of their filesystems.
    outside: HashMap<PathBuf, Root>,
}

/// Writes runs of zeros as holes, so that a sparse file fits where it did before.
struct Sparse(File);

/// Why one file was left as it was.
enum Stopped {
    Changed,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stopped {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Returns the plan as it was really carried out. One file's failure does not stop the rest.
pub fn apply(plan: Plan, goal: &Goal, checked: &Checked, dirs: &Dirs) -> Result<Plan> {
    let done = apply_unsynced(plan, goal, checked, dirs)?;
    // Whoever is told that the work is back may delete the store, or pull the plug.
    let changed = done.edits.iter().filter(|edit| edit.is_of_file()).filter_map(|edit| edit.at.on_disk(goal.root).ok());
    sync::entries(&Vec::from_iter(changed)).context("the files were restored, but could not be synced")?;
    Ok(done)
}

pub fn apply_unsynced(plan: Plan, goal: &Goal, checked: &Checked, dirs: &Dirs) -> Result<Plan> {
    let mut writer = Writer::open(goal.root, goal.contents)?;
    let mut done =
        Plan { refused: plan.refused, databases: plan.databases, stranded: plan.stranded, ..Plan::default() };

    for (path, name) in plan.respellings {
        let result = writer.project.respell(&path, &name).map_err(Stopped::from);
        done.note(&path.into(), result);
    }
    let was_refused = |path: &RepoPath| done.refused.iter().any(|refusal| Location::from(path).is_within(&refusal.at));
    done.renamed = plan.renamed.into_iter().filter(|(from, _)| !was_refused(from)).collect();

    let mut trash = Trash::new(dirs, goal.root);
    for path in plan.to_trash {
        if done.note(&path.clone().into(), trash.take(&path).map_err(Stopped::Failed)) {
            done.to_trash.push(path);
        }
    }
    for open in plan.reloads {
        if done.note(&open.edit.at, open.reload(goal.root, goal.contents, &mut trash).map_err(Stopped::Failed)) {
            done.reloads.push(open);
        }
    }

    let refused_before = done.refused.len();
    let edits_where = |is_meant: fn(&Change) -> bool| Vec::from_iter(plan.edits.iter().filter(|edit| is_meant(edit)));
    for edit in edits_where(|edit| edit.before.file().is_some() && edit.after.is_absent()) {
        done.note(&edit.at, writer.remove(edit));
        fail::point("restore-after-removal");
    }
    let folders = edits_where(|edit| edit.after.is_folder());
    for edit in &folders {
        done.note(&edit.at, writer.reach(&edit.at).and_then(|(top, path)| Ok(top.dir(path, true).map(drop)?)));
    }
    let mut writes = edits_where(|edit| edit.after.file().is_some());
    // A large file that came last would keep one core busy alone.
    writes.sort_by_key(|edit| edit.after.file().and_then(|it| it.stamp()).is_none_or(|it| it.size < LARGE_BYTES));
    for (edit, result) in writes.iter().zip(write_all(&writes, goal, checked)?) {
        done.note(&edit.at, result);
    }
    let is_rewritten = |at: &&Location| plan.edits.iter().any(|edit| database::main_file_of(&edit.at) == **at);
    for at in goal.databases.iter().filter(|(_, folder)| folder.is_none()).map(|(at, _)| at).filter(is_rewritten) {
        done.note(at, forget_log_index(&at.on_disk(goal.root)?).map_err(Stopped::Failed));
    }
    give_back_to_git(edits_where(|edit| edit.after.git_item().is_some()), goal, &mut trash, &mut done);
    done.trash = trash.folder();

    // Last and innermost first, since a folder may be read-only, and filling it changes its time.
    for edit in folders.into_iter().rev() {
        if let (Content::Folder(folder), Ok(path)) = (&edit.after, edit.at.on_disk(goal.root)) {
            let _ = file::open_for_stamping(&path).and_then(|opened| give_stamp(&opened, folder.stamp));
        }
    }
    let failed = HashSet::<_>::from_iter(done.refused[refused_before..].iter().map(|refusal| &refusal.at));
    let mut edits = plan.edits;
    edits.retain(|edit| edit.after.git_item().is_none() && !failed.contains(&edit.at));
    let unwanted = Vec::from_iter(edits.extract_if(.., |edit| edit.before.is_folder()));
    edits.append(&mut done.edits);
    done.edits = edits;
    let unwanted = unwanted.iter().filter_map(|edit| edit.at.in_project());
    let removed = done.edits.iter().filter(|edit| edit.before.is_captured() && edit.after.is_absent());
    let emptied = removed.filter_map(|edit| edit.at.in_project()).flat_map(RepoPath::parents);
    let is_wished = |dir: &RepoPath| goal.wish_for(&dir.into()).is_some_and(|wish| wish.content.is_folder());
    done.emptied = remove_empty_dirs(unwanted.chain(emptied).filter(|dir| !is_wished(dir)).collect(), goal)?;
    Ok(done)
}

fn write_all(writes: &[&Change], goal: &Goal, checked: &Checked) -> Result<Vec<Result<(), Stopped>>> {
    let batches = Vec::from_iter(writes.chunks(BATCH).map(|batch| (batch, goal.contents.fork())));
    let replaces = writes.iter().any(|edit| edit.before.file().is_some());
    let most = if replaces { MAX_WRITERS } else { std::thread::available_parallelism().map_or(1, usize::from) };
    let (root, threads) = (goal.root, batches.len().clamp(1, most.min(MAX_WRITERS)));
    let write_batch = |(batch, contents): (&[&Change], Contents)| {
        let mut writer = Writer::open(root, &contents)?;
        let write = |edit: &&Change| writer.write(edit, &contents, checked);
        anyhow::Ok(Vec::from_iter(batch.iter().map(write)))
    };
    let results =
        on_threads(threads, || batches.into_par_iter().with_max_len(1).map(write_batch).collect::<Result<Vec<_>>>())??;
    Ok(results.into_iter().flatten().collect())
}

/// A repository comes before what is in it, and then has most of its refs already. A branch comes before its
/// settings.
fn give_back_to_git(edits: Vec<&Change>, goal: &Goal, trash: &mut Trash, done: &mut Plan) {
    let mender = Mender { history: goal.history, root: goal.root };
    let mut items = Vec::from_iter(edits.into_iter().filter_map(|edit| Some((edit, edit.after.git_item()?))));
    items.sort_by_key(|(_, item)| (!item.is_repository(), item.is_settings(), item.place.top.len()));
    let mut touched = HashSet::new();
    for (edit, item) in items {
        let Some(at) = mender.plan(item) else { continue };
        // What is there the second time is only the first one's result.
        let is_first = touched.insert(at.clone());
        let kept = if is_first { mender.keep_present(item, &goal.disk, trash) } else { Ok(()) };
        match kept.and_then(|()| mender.bring_back(item, trash)) {
            Ok(lack) => {
                if let Some(lack) = lack.filter(|lack| done.refused.iter().all(|told| told.detail != *lack)) {
                    done.refuse(&at, RefusalReason::Incomplete, lack);
                }
                done.edits.push(Change { at, ..edit.clone() });
            }
            Err(error) => _ = done.note(&at, Err(Stopped::Failed(error))),
        }
    }
}

impl Plan {
    /// Whether `result` is a success. If not, the place joins the refused.
    fn note(&mut self, at: &Location, result: Result<(), Stopped>) -> bool {
        match result {
            Ok(()) => return true,
            Err(Stopped::Changed) => {
                self.refuse(at, RefusalReason::Changed, "it changed during the restore; run the command again")
            }
            Err(Stopped::Failed(error)) => self.refuse(at, RefusalReason::Failed, format!("{error:#}")),
        }
        false
    }
}

impl<'a> Writer<'a> {
    fn open(root: &'a Path, contents: &Contents) -> Result<Self> {
        Ok(Self { root, project: Root::open(root, contents.objects.hash)?, outside: HashMap::new() })
    }

    /// The top that `at` lies beneath, and the way from there.
    fn reach<'p>(&mut self, at: &'p Location) -> Result<(&mut Root, &'p RepoPath), Stopped> {
        match at {
            Location::Project(path) => Ok((&mut self.project, path)),
            Location::Outside(path) => {
                let (top, way) = path.split()?;
                Ok(match self.outside.entry(top.to_owned()) {
                    hash_map::Entry::Occupied(known) => (known.into_mut(), way),
                    hash_map::Entry::Vacant(place) => (place.insert(Root::open(top, HashKind::default())?), way),
                })
            }
        }
    }

    /// The status of the file at `at`, if that still is `expected`.
    fn confirm(&mut self, at: &Location, expected: Version) -> Result<Status, Stopped> {
        let on_disk = at.on_disk(self.root)?;
        let (top, path) = self.reach(at)?;
        let Some(stamp) = expected.stamp() else {
            return match top.entry(path)? {
                Entry::File(found, status) if found == Some(expected) => Ok(status),
                _ => Err(Stopped::Changed),
            };
        };
        match top.glance(path)? {
            Entry::File(_, status)
                if Stamp::of_entry(&on_disk).is_some_and(|now| now.identity() == stamp.identity()) =>
            {
                Ok(status)
            }
            _ => Err(Stopped::Changed),
        }
    }

    fn remove(&mut self, edit: &Change) -> Result<(), Stopped> {
        let confirmed = self.confirm(&edit.at, edit.before.file().ok_or(Stopped::Changed)?)?;
        let (top, path) = self.reach(&edit.at)?;
        remove_confirmed(top.dir(path.parent(), false)?, path, &confirmed)
    }

    fn write(&mut self, edit: &Change, contents: &Contents, checked: &Checked) -> Result<(), Stopped> {
        let (version, on_disk) = (edit.after.file().ok_or(Stopped::Changed)?, edit.at.on_disk(self.root)?);
        let replaced = edit.before.file().map(|expected| self.confirm(&edit.at, expected)).transpose()?;
        let (top, path) = self.reach(&edit.at)?;
        if replaced.is_none() && matches!(top.glance(path)?, Entry::Dir) {
            remove_empty_tree(top, &on_disk, path)?;
        }
        let dir = top.dir(path.parent(), true)?;
        let old_mode = replaced.filter(|status| !status.is_symlink()).map(|status| status.mode());
        if let Some(parked) = contents.to_move_back(version, &on_disk) {
            let link = |temporary: &[u8]| {
                contents.write_into(version, &mut io::sink())?;
                dir.link_to(&parked, temporary)?;
                Ok(version.stamp().map_or(Ok(()), |stamp| give_stamp(&dir.open_for_stamping(temporary)?, stamp))?)
            };
            replace(dir, path.name(), replaced, link)?;
            return Ok(contents.note_moved_back(version)?);
        }
        replace(dir, path.name(), replaced, |temporary| {
            create(dir, temporary, version, old_mode, |out| checked.write_into(version, contents, out))
        })
    }
}

/// Removes the file at `path`, which is in `dir`, unless it has changed since it was `confirmed`.
fn remove_confirmed(dir: &Folder, path: &RepoPath, confirmed: &Status) -> Result<(), Stopped> {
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

/// Has `create` make a file under a temporary name, and gives it `name` if that still leads to `replaced`.
fn replace(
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

fn create(
    dir: &Folder,
    name: &[u8],
    version: Version,
    old_mode: Option<u32>,
    read: impl FnOnce(&mut dyn io::Write) -> Result<()>,
) -> Result<()> {
    if version.is_symlink() {
        let mut target = Vec::new();
        read(&mut target)?;
        return Ok(dir.create_link(name, &target)?);
    }
    if let Some(stamp) = version.stamp() {
        let unfinished = [name, UNFINISHED_SUFFIX.as_bytes()].concat();
        let mut created = Sparse(dir.create_file(&unfinished, 0o600)?);
        let finished = read(&mut created).and_then(|()| {
            Ok(created
                .flush()
                .and_then(|()| give_stamp(&created.0, stamp))
                .and_then(|()| dir.rename(&unfinished, name))?)
        });
        return finished.inspect_err(|_| _ = dir.remove_file(&unfinished));
    }

    // Only "executable" and "private" are known. The finer bits stay as the user had them.
    let is_executable = version.kind() == FileKind::Executable;
    let widest = if is_executable { 0o777 } else { 0o666 } & if version.is_private() { 0o700 } else { 0o777 };
    let kept = old_mode.filter(|old| (old & 0o077 == 0) == version.is_private()).map(|old| {
        match (is_executable, old & 0o100 != 0) {
            (true, false) => old & 0o777 | (old & 0o444) >> 2,
            (false, true) => old & 0o666,
            _ => old & 0o777,
        }
    });
    let mut created = dir.create_file(name, kept.unwrap_or(widest))?;
    if let Some(kept) = kept {
        file::set_mode(&created, kept)?;
    }
    read(&mut created)
}

fn give_stamp(entry: &File, stamp: Stamp) -> io::Result<()> {
    // Some filesystems have no modes.
    let _ = file::set_mode(entry, stamp.mode & 0o777);
    entry.set_modified(stamp.modified())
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
fn remove_empty_tree(top: &mut Root, on_disk: &Path, path: &RepoPath) -> io::Result<()> {
    for entry in std::fs::read_dir(on_disk)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty_tree(top, &entry.path(), &path.join(entry.file_name().as_encoded_bytes()))?;
        }
    }
    top.remove_dir(path)
}

/// As git does, this spares the directory that the user's shell is in. Returns those that went.
fn remove_empty_dirs(dirs: BTreeSet<&RepoPath>, goal: &Goal) -> Result<Vec<RepoPathBuf>> {
    let (current, mut root) =
        (std::env::current_dir().unwrap_or_default(), Root::open(goal.root, goal.contents.objects.hash)?);
    let others = dirs.into_iter().rev().filter(|dir| dir.on_disk(goal.root).is_ok_and(|path| path != current));
    Ok(others.filter(|dir| root.remove_dir(dir).is_ok()).map(ToOwned::to_owned).collect())
}

impl io::Write for Sparse {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        static ZEROS: [u8; 64 << 10] = [0; _];
        let piece = &bytes[..bytes.len().min(ZEROS.len())];
        if piece.len() >= 4096 && *piece == ZEROS[..piece.len()] {
            self.0.seek_relative(piece.len() as i64)?;
            return Ok(piece.len());
        }
        self.0.write(piece)
    }

    fn flush(&mut self) -> io::Result<()> {
        let length = self.0.stream_position()?;
        self.0.set_len(length)
    }
}
