//! Writing what the rescue store has. Each file appears by rename, once all of it has been read and checked.

use std::{
    fs::File,
    io::{self, Seek, Write as _},
    path::Path,
};

use anyhow::Result;

use super::{
    apply::{Source, Stopped, apply, remove_confirmed, replace},
    disk::{Entry, Root},
    plan::Plan,
    report::{Refusal, RefusalReason},
    repository::{Mender, Mending},
    revival::{Planned, keep_databases_whole},
};
use crate::{
    engine::{history::History, record::LockedTimeline},
    model::{Danger, Harm, HashKind, RepoPath, Slot, State},
    platform::sys::{
        file,
        folder::{Folder, Status},
        stamp::Stamp,
    },
    scan::{
        project::Project,
        rescue::{Backing, Gap, Rescue},
    },
};

/// Writes runs of zeros as holes, so that a sparse file fits where it did before.
struct Sparse(File);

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

impl Plan {
    /// Has the rescue store save what the revivals replace, and refuses those of which it then has no copy.
    pub fn secure(&mut self, locked: &mut LockedTimeline, history: &History, held: &State, root: &Path) {
        let Some(rescue) = history.rescue().filter(|_| !self.revivals.is_empty()) else { return };
        let files = self.revivals.iter().filter(|it| !it.kept.is_some_and(|kept| kept.stamp.is_dir()));
        locked.declare(files.map(|it| Danger::new(it.path.on_disk(root), Harm::Remove)).collect());
        let why_unsaved = |planned: &Planned| {
            let found = planned.found.filter(|found| found.size > 0)?;
            let is_in_snapshot =
                !planned.path.is_outside() && matches!(history.objects.slot(held, &planned.path), Ok(Slot::File(_)));
            let copy = locked.precious(&planned.path).filter(|kept| kept.stamp.identity() == found.identity());
            copy.map_or(Err(Gap::Pending), |kept| rescue.check(&kept)).err().filter(|_| !is_in_snapshot)
        };
        self.revivals.retain(|planned| {
            let refuse = |gap: Gap| {
                let detail = format!("what is there would be lost, since {}; move it away first", gap.explanation());
                self.refused.push(Refusal::new(&planned.path, RefusalReason::Exists, detail));
            };
            why_unsaved(planned).map(refuse).is_none()
        });
        keep_databases_whole(&mut self.revivals, &mut self.refused, &[]);
    }

    /// Carries out `revivals` of the project at `home` in the directory at `root`, and adds those that succeed.
    fn revive(&mut self, revivals: Vec<Planned>, rescue: &Rescue, home: &Path, root: &Path) -> Result<()> {
        let hash = HashKind::default();
        let (mut inside, mut outside) = (Root::open(root, hash)?, Root::open(Path::new("/"), hash)?);
        for planned in revivals {
            let (top, path) = match planned.path.strip_prefix(b"/") {
                Some(path) => (&mut outside, RepoPath::new(path)),
                None => (&mut inside, &*planned.path),
            };
            let on_disk = planned.path.on_disk(root);
            let result = confirm(top, path, &on_disk, planned.found).and_then(|replaced| match planned.kept {
                Some(kept) if kept.stamp.is_dir() => Ok(top.dir(path, true).map(drop)?),
                Some(kept) => {
                    let read = |out: &mut dyn io::Write| rescue.read_into(&kept, &planned.path.on_disk(home), out);
                    let dir = top.dir(path.parent(), true)?;
                    replace(dir, path.name(), replaced, |temporary| create(dir, temporary, kept.stamp, read))
                }
                None => remove_confirmed(top.dir(path.parent(), false)?, path, &replaced.ok_or(Stopped::Changed)?),
            });
            if self.note(&planned.path, result) {
                let parked = planned.kept.filter(|kept| kept.backing == Backing::Parked && home == root);
                parked
                    .zip(Stamp::of_entry(&on_disk))
                    .iter()
                    .for_each(|(kept, now)| rescue.vault.park_again(kept.stamp, *now));
                self.revivals.push(planned);
            }
        }
        // Last and innermost first, since a folder may be read-only, and filling it changes its time.
        for (path, kept) in
            self.revivals.iter().rev().filter_map(|it| Some((&it.path, it.kept.filter(|it| it.stamp.is_dir())?)))
        {
            let _ = File::open(path.on_disk(root)).and_then(|folder| give_stamp(&folder, kept.stamp));
        }
        Ok(())
    }
}

/// The status of what is at `path`, if it still is what the plan `found`.
fn confirm(top: &mut Root, path: &RepoPath, on_disk: &Path, found: Option<Stamp>) -> Result<Option<Status>, Stopped> {
    let Some(found) = found else { return Ok(None) };
    match top.glance(path)? {
        Entry::File(_, status) if Stamp::of_entry(on_disk).is_some_and(|now| now.identity() == found.identity()) => {
            Ok(Some(status))
        }
        _ => Err(Stopped::Changed),
    }
}

fn create(dir: &Folder, name: &[u8], stamp: Stamp, read: impl Fn(&mut dyn io::Write) -> Result<()>) -> Result<()> {
    if stamp.is_symlink() {
        let mut target = Vec::new();
        read(&mut target)?;
        return Ok(dir.create_link(name, &target)?);
    }
    let mut created = Sparse(dir.create_file(name, 0o600)?);
    read(&mut created)?;
    created.flush()?;
    Ok(give_stamp(&created.0, stamp)?)
}

fn give_stamp(entry: &File, stamp: Stamp) -> io::Result<()> {
    // Some filesystems have no modes.
    let _ = entry.set_permissions(file::permissions(stamp.mode & 0o777));
    entry.set_modified(stamp.modified())
}

/// Carries out all of `plan` in the directory at `root`, and returns it as it really went.
pub fn carry_out(
    mut plan: Plan,
    root: &Path,
    source: &Source,
    project: &Project,
    rescue: Option<Rescue>,
) -> Result<Plan> {
    let (revivals, in_git) = (std::mem::take(&mut plan.revivals), std::mem::take(&mut plan.in_git));
    let mut done = apply(plan, root, source, &project.dirs)?;
    let Some(rescue) = &rescue else { return Ok(done) };
    let mender = Mender { rescue, root };
    // A repository that has come back has most of its refs already.
    for Mending { place, dropped, .. } in in_git {
        if let Some(path) = mender.plan(&place, &dropped)
            && done.note(&path, mender.bring_back(&place, &dropped).map_err(Stopped::Failed))
        {
            done.in_git.push(Mending { path, place, dropped });
        }
    }
    done.revive(revivals, rescue, &project.root, root)?;
    Ok(done)
}
