//! The git repository that holds snapshots: objects, refs, locks, syncing and compaction.
//!
//! It knows nothing of the working tree. Its one rule is the write order: objects first, then the
//! ref that pins them, and all of it while an [`ObjectWriter`] is alive.

mod access;
mod borrowed;
mod compact;
mod foreign_gc;
mod journal;
mod kind;
mod loose;
mod mend;
mod pack;
mod refs;
mod space;
mod sync;
mod writer;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

pub use self::{
    compact::Maintenance,
    journal::{Deleted, Deletion, Grounds, Journal},
    mend::Scrutiny,
    refs::{CHECKPOINT_REFS, SNAPSHOT_REFS},
    space::Space,
    sync::Unsynced,
    writer::{ObjectWriter, WriterCache, check_free_space},
};
use crate::{
    model::{FORMAT_VERSION, HashKind},
    platform::{
        base::{
            error::problem,
            files::{self, Durability},
            lock::{Access, Lock},
            paths,
            place::Place,
            scratch,
        },
        sys::{file, pointer},
    },
    storage::{
        git::Repository,
        objects::Objects,
        settings::{Dirs, StoreKind},
    },
};

/// Where one repository's snapshots live.
#[derive(Clone, Debug)]
pub struct Store {
    pub kind: StoreKind,
    pub hash: HashKind,
    /// Holds the objects and refs.
    pub git_dir: PathBuf,
    /// The store's folder under `$WIPSNAP_HOME`. For a shadow store this is `git_dir`.
    pub folder: PathBuf,
    pub journal: Journal,
}

impl Store {
    /// The store for the project at `root`, which need not exist yet.
    pub fn for_project(dirs: &Dirs, root: &Path, repository: Option<&Repository>, kind: StoreKind) -> Result<Self> {
        let anchor = repository.map_or(root, Repository::anchor);
        let name = anchor.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(24).collect();
        let repository = repository.filter(|_| kind == StoreKind::Repo);
        let suffix = kind::folder_suffix(if repository.is_some() { kind } else { StoreKind::Shadow });
        let folder_for =
            |path: &Path| dirs.data.join("stores").join(format!("{name}-{}.{suffix}", &paths::key(path)[..12]));

        // The usual name may be that of a project that has moved away, or that a container has at this path.
        let (place, mut folder) = (Place::of(anchor), folder_for(anchor));
        while place_of(&folder).is_some_and(|taken_by| taken_by != place) {
            folder = folder_for(Path::new(folder.file_name().unwrap_or_default()));
        }
        match repository {
            Some(repository) => Self::in_repository(folder, repository),
            None => Self::shadow(folder).checked(),
        }
    }

    /// The store in `folder`, one of [`Self::folders`].
    pub fn open(folder: &Path) -> Result<Self> {
        if Self::kind_in(folder) != Some(StoreKind::Repo) {
            return Self::shadow(folder.to_owned()).checked();
        }
        let link = folder.join("wipsnap/repository");
        let git_dir = pointer::read(&link).with_context(|| format!("cannot read {}", link.display()))?;
        Self::in_repository(folder.to_owned(), &Repository::with_git_dir(git_dir))
    }

    /// Where the repository or folder is that the store belongs to.
    pub fn place(&self) -> Option<Place> {
        place_of(&self.folder)
    }

    /// Records where the repository is now.
    pub fn belong_to(&self, place: &Place) -> Result<()> {
        if self.is_guest() {
            files::point_link(&self.own("repository"), &self.git_dir)?;
        }
        if self.place().as_ref() == Some(place) {
            return Ok(());
        }
        files::write_json(&self.own("place"), place, Durability::Cached)
    }

    /// The folder of every store on this machine.
    pub fn folders(dirs: &Dirs) -> Vec<PathBuf> {
        let mut folders = files::children(&dirs.data.join("stores"));
        folders.retain(|folder| Self::kind_in(folder).is_some());
        folders
    }

    fn shadow(folder: PathBuf) -> Self {
        let journal = Journal::in_data_dir(folder.ancestors().nth(2).unwrap_or(&folder));
        Self { kind: StoreKind::Shadow, hash: HashKind::Sha1, git_dir: folder.clone(), folder, journal }
    }

    /// The `repo` store in `folder`, with its objects and refs in `repository`.
    pub fn in_repository(folder: PathBuf, repository: &Repository) -> Result<Self> {
        if repository.uses_reftable() {
            return Err(problem(
                "this repository keeps its refs in a reftable, which `store = \"repo\"` cannot write safely",
                "use `store = \"shadow\"` for this project",
            ));
        }
        let git_dir = repository.common_dir.clone();
        Self { kind: StoreKind::Repo, hash: repository.hash_kind(), git_dir, ..Self::shadow(folder) }.checked()
    }

    /// A deletion from this store, for the journal.
    pub fn deletion(&self, what: Deleted, count: usize, reason: Grounds) -> Deletion {
        Deletion::new(&self.folder, what, count, reason)
    }

    /// A file or folder of wipsnap's own, as opposed to git's.
    pub fn own(&self, name: &str) -> PathBuf {
        self.folder.join("wipsnap").join(name)
    }

    pub fn objects_dir(&self) -> PathBuf {
        self.git_dir.join("objects")
    }

    pub fn objects(&self) -> Objects {
        Objects::at(self.objects_dir(), self.hash)
    }

    /// Creates whatever is missing, and rewrites the fixed files if they are damaged.
    pub fn prepare(&self) -> Result<()> {
        if self.stored_format().is_none() {
            files::create_private_dir(&self.own("timelines"))?;
            self.write_format()?;
        }
        files::hide_from_git(&self.folder)?;
        self.prepare_git_dir()
    }

    pub fn write_format(&self) -> Result<()> {
        files::replace(&self.own("format"), format!("{FORMAT_VERSION}\n").as_bytes(), Durability::Synced)
    }

    /// A side store for the commits that carry snapshots to the remote with this key.
    pub fn outbox(&self, remote_key: &str) -> Result<Self> {
        let folder = self.own("outboxes").join(remote_key);
        let outbox = Self { hash: self.hash, journal: self.journal.clone(), ..Self::shadow(folder) };
        outbox.prepare()?;
        Ok(outbox)
    }

    /// Fails if this user could not add to the store, or create it.
    pub fn check_writable(&self) -> Result<()> {
        for dir in [self.objects_dir(), self.own("timelines")] {
            let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir);
            file::check_write_access(existing).with_context(|| format!("cannot write to {}", existing.display()))?;
        }
        Ok(())
    }

    /// The bytes that wipsnap's own folder takes. A project's object store is not counted.
    pub fn disk_usage(&self) -> u64 {
        files::disk_usage(&self.folder)
    }

    /// The bytes that pruning can act on. Damaged packs are kept aside for good, as they may hold work.
    pub fn prunable_usage(&self) -> u64 {
        self.disk_usage().saturating_sub(files::disk_usage(&self.own("damaged")) + self.borrowed_bytes())
    }

    /// Writers share this lock. Compaction takes it alone, briefly, to delete what nothing pins.
    fn lock_objects(&self, access: Access, timeout: Duration) -> Result<Lock> {
        Lock::acquire(&self.own("objects.lock"), access, timeout)
    }

    /// With no writer and no maintenance at work, whatever is temporary was left by one that was killed.
    fn sweep_debris(&self) {
        let alone = |name| Lock::try_for(&self.own(name), Access::Exclusive, Duration::ZERO).ok().flatten();
        if !scratch::is_empty(&self.objects_dir())
            && let Some(_both) = alone("maintenance.lock").zip(alone("objects.lock"))
        {
            scratch::sweep(&self.objects_dir(), Duration::ZERO);
        }
    }

    pub fn stored_format(&self) -> Option<u32> {
        fs::read_to_string(self.own("format")).ok()?.trim().parse().ok()
    }

    /// Fails if the store has a newer format.
    fn checked(self) -> Result<Self> {
        match self.stored_format() {
            Some(version) if version > FORMAT_VERSION => Err(problem(
                format!(
                    "the store {} has format version {version}, which is newer than this wipsnap's {FORMAT_VERSION}",
                    self.folder.display()
                ),
                "upgrade wipsnap; the store has not been touched",
            )),
            _ => Ok(self),
        }
    }
}

fn place_of(folder: &Path) -> Option<Place> {
    files::read_json(&folder.join("wipsnap/place"))
}
