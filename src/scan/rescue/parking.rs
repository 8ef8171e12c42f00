//! Keeping a file without reading it: by a link before a call, or by holding it open in a watcher.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tracing::debug;

use super::{
    intake::{Intake, Limits},
    kept::{Digest, Gap, Ticket},
    secrets::MAX_KEY_BYTES,
    vault::Vault,
};
use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::{
        base::{
            files,
            lock::{Access, Lock},
            scratch,
        },
        sys::{bytes, file, resources::descriptor_limit, stamp::Stamp, sync},
    },
    scan::capture::looks_secret,
};

/// A file on a filesystem that may be unmounted is held for this long after the project was last active.
const REMOVABLE_HOLD: Duration = Duration::from_secs(30);
/// Copying a file out of its descriptor is waited for this long.
const COPY_PATIENCE: Duration = Duration::from_secs(3600);

/// How many files all the projects of this process hold.
static HELD_COUNT: AtomicU64 = AtomicU64::new(0);

/// What there is of a parked version.
pub enum Parked {
    Stored(Digest),
    File(File),
    /// A watcher is copying it out.
    Coming,
}

/// Slow work that must not hold up a request. Until it is run, its descriptor is the only copy.
pub struct Errand {
    vault: Vault,
    limits: Limits,
    job: Job,
}

enum Job {
    CopyOut {
        source: Holding,
        stamp: Stamp,
        _placeholder: Lock,
    },
    /// The file is parked under a link, but whoever has its other names could still write to it.
    Detach {
        source: File,
        stamp: Stamp,
    },
    Copy {
        source: File,
        to: PathBuf,
    },
}

struct Holding(File);

/// The large files that a watcher has open, so that they outlive their names.
#[derive(Default)]
pub struct Held {
    files: HashMap<Ticket, HeldFile>,
    last_activity: Option<Instant>,
    /// Some have been let go of for the sake of an unmount.
    pub is_resting: bool,
}

struct HeldFile {
    holding: Holding,
    path: RepoPathBuf,
    stamp: Stamp,
    is_removable: bool,
}

impl Vault {
    pub fn parked(&self, stamp: Stamp) -> Option<Parked> {
        let place = self.parked_file(Ticket::of(stamp));
        if Lock::is_held(&place) && place.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
            return Some(Parked::Coming);
        }
        if let Ok(target) = fs::read_link(&place) {
            return Digest::from_hex(bytes::of_path(&target)).map(Parked::Stored);
        }
        // A link shows every write through the file's other names.
        let (opened, metadata) = file::open_regular(&place).ok()?;
        let found = Stamp::of(&metadata);
        ((found.size, found.mtime) == (stamp.size, stamp.mtime)).then_some(Parked::File(opened))
    }

    /// Has the copy of a parked version stand for the file that has just been written from it, too.
    pub fn park_again(&self, version: Stamp, written: Stamp) {
        let [from, to] = [version, written].map(|stamp| self.parked_file(Ticket::of(stamp)));
        // Without it, the file is merely not covered until the next look.
        let _ = fs::read_link(&from).map_or_else(|_| fs::hard_link(&from, &to), |digest| file::symlink(digest, &to));
    }

    /// As [`Self::parked`], after waiting for a copy that is being made.
    pub fn parked_in_the_end(&self, stamp: Stamp) -> Option<Parked> {
        let started = Instant::now();
        while matches!(self.parked(stamp), Some(Parked::Coming)) && started.elapsed() < COPY_PATIENCE {
            thread::sleep(Duration::from_millis(20));
        }
        self.parked(stamp)
    }
}

impl Intake {
    /// Gives the file a second name in the vault, or clones it. Only a clone `survives_writes`.
    pub fn park(&mut self, on_disk: &Path, stamp: Stamp, survives_writes: bool) -> Result<(), Gap> {
        let place = self.vault.parked_file(Ticket::of(stamp));
        let (source, metadata) = file::open_regular(on_disk)?;
        if !self.has_budget_for(file::bytes_on_disk(&metadata)) {
            return Err(Gap::NoRoom);
        }
        let mut start = Vec::new();
        (&source).take(MAX_KEY_BYTES as u64).read_to_end(&mut start)?;
        if looks_secret(RepoPath::root(), &start) {
            return Err(Gap::Secret);
        }
        files::create_private_dir(place.parent().unwrap_or(&place)).map_err(|_| Gap::NoRoom)?;
        if !survives_writes && (fs::hard_link(on_disk, &place).is_ok() || self.vault.parked(stamp).is_some()) {
            return Ok(());
        }
        let clone = self.clone_of(&source).ok_or(Gap::Large)?;
        File::open(&clone)?.set_modified(stamp.modified())?;
        self.stage_file(place, clone);
        Ok(())
    }

    /// Stores the content of a parked version, which from then on is found by its digest.
    pub fn settle(&mut self, source: &File, stamp: Stamp) -> Result<Result<(), Gap>> {
        let digest = match self.store_file(source, stamp.size, true) {
            Ok(_) if Stamp::of(&source.metadata()?).mtime != stamp.mtime => return Ok(Err(Gap::Large)),
            Ok(digest) => digest,
            Err(gap) => return Ok(Err(gap)),
        };
        self.commit()?;
        let place = self.vault.parked_file(Ticket::of(stamp));
        files::point_link(&place, Path::new(&digest.to_string()))?;
        Ok(Ok(sync::paths(place.parent().into_iter())?))
    }
}

impl Errand {
    pub fn copying(vault: &Vault, limits: Limits, source: File, to: PathBuf) -> Self {
        Self { vault: vault.clone(), limits, job: Job::Copy { source, to } }
    }

    pub fn detaching(vault: &Vault, limits: Limits, source: File, stamp: Stamp) -> Self {
        Self { vault: vault.clone(), limits, job: Job::Detach { source, stamp } }
    }

    pub fn run(self) -> Result<()> {
        let mut intake = Intake::open(&self.vault, self.limits)?;
        let done = match self.job {
            Job::CopyOut { source, stamp, _placeholder } => intake.settle(&source.0, stamp)?,
            Job::Detach { source, stamp } => intake.settle(&source, stamp)?,
            Job::Copy { to, .. } if to.exists() => Ok(()),
            Job::Copy { source, to } => intake.copy_to(source, to),
        };
        intake.commit()?;
        done.map_err(|gap| anyhow!("a large file could not be saved: {}", gap.explanation()))
    }
}

impl Intake {
    /// Has a plain copy of `source` become `place` at the commit.
    pub fn copy_to(&mut self, mut source: File, place: PathBuf) -> Result<(), Gap> {
        self.reserve(source.metadata()?.len())?;
        let mut copy = scratch::file_for(&self.vault.dir)?;
        io::copy(&mut source, copy.as_file_mut())?;
        self.stage_file(place, copy.into_temp_path());
        Ok(())
    }
}

impl Holding {
    /// Half of the descriptors are left for everything else.
    fn open(path: &Path) -> Option<(Self, Metadata)> {
        let has_room = HELD_COUNT.load(Relaxed) < descriptor_limit().saturating_sub(32) / 2;
        let (opened, metadata) = has_room.then(|| file::open_regular(path).ok())??;
        HELD_COUNT.fetch_add(1, Relaxed);
        Some((Self(opened), metadata))
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        HELD_COUNT.fetch_sub(1, Relaxed);
    }
}

impl Held {
    pub fn count(&self) -> usize {
        self.files.len()
    }

    pub fn may_have_lost_one_in(&self, region: &RepoPath) -> bool {
        self.files.values().any(|held| held.path.is_within(region))
    }

    pub fn note_activity(&mut self) {
        (self.last_activity, self.is_resting) = (Some(Instant::now()), false);
    }

    pub fn hold(&mut self, root: &Path, path: &RepoPath, stamp: Stamp, vault: &Vault) {
        if let Some(known) = self.files.get_mut(&Ticket::of(stamp)) {
            known.path = path.to_owned();
        } else if let Some((holding, metadata)) = Holding::open(&path.on_disk(root)) {
            // The watcher keeps the store's filesystem busy in any case, and the system's is never unmounted.
            let is_on = |other: &Path| other.metadata().is_ok_and(|it| file::device(&it) == file::device(&metadata));
            let is_removable = !is_on(&vault.dir) && !is_on(Path::new("/"));
            let stamp = Stamp::of(&metadata);
            self.files.insert(Ticket::of(stamp), HeldFile { holding, path: path.to_owned(), stamp, is_removable });
        }
    }

    /// Lets go of each file that was written, or that `is_wanted` no more. Those that have gone become errands.
    pub fn tend(
        &mut self,
        root: &Path,
        vault: &Vault,
        limits: Limits,
        is_wanted: impl Fn(&RepoPath) -> bool,
    ) -> Vec<Errand> {
        let may_rest = self.last_activity.is_none_or(|time| time.elapsed() > REMOVABLE_HOLD);
        let mut errands = Vec::new();
        for (ticket, held) in std::mem::take(&mut self.files) {
            let Some(metadata) = held.holding.0.metadata().ok().filter(|it| Ticket::of(Stamp::of(it)) == ticket) else {
                continue;
            };
            let is_in_place =
                || Stamp::of_entry(&held.path.on_disk(root)).is_some_and(|it| it.inode == held.stamp.inode);
            // One that still has a name, and that no look has missed yet, may only have been renamed.
            if file::link_count(&metadata) == 0 || (!is_wanted(&held.path) && !is_in_place()) {
                errands.extend(held.into_errand(vault, limits));
            } else if held.is_removable && may_rest {
                self.is_resting = true;
            } else if is_wanted(&held.path) {
                self.files.insert(ticket, held);
            }
        }
        errands
    }
}

impl HeldFile {
    /// `None` if it has been parked already.
    fn into_errand(self, vault: &Vault, limits: Limits) -> Option<Errand> {
        let place = vault.parked_file(Ticket::of(self.stamp));
        files::create_private_dir(place.parent()?).ok()?;
        place.symlink_metadata().is_err().then_some(())?;
        let placeholder = Lock::try_for(&place, Access::Exclusive, Duration::ZERO).ok()??;
        debug!("copying out {}, which has gone", self.path);
        let job = Job::CopyOut { source: self.holding, stamp: self.stamp, _placeholder: placeholder };
        Some(Errand { vault: vault.clone(), limits, job })
    }
}
