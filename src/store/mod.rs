//! The git repository that holds snapshots: objects, refs, locks, syncing and compaction.
//!
//! It knows nothing of the working tree. Its one rule is the write order: objects first, then the
//! ref that pins them, and all of it while an [`ObjectWriter`] is alive.

mod check;
mod compact;
mod loose;
mod mend;
mod objects;
mod pack;
mod refs;
mod state;
mod sync;
mod tree;
mod writer;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use bstr::ByteSlice;

pub use self::{
    check::Checker,
    compact::Maintenance,
    mend::Scrutiny,
    objects::{Commit, Objects},
    refs::{CHECKPOINT_REFS, SNAPSHOT_REFS},
    state::{Difference, FileKind, Layer, Mark, SkipReason, Slot, State, Version, mark_name},
    sync::Unsynced,
    tree::{Mode, TreeBuilder},
    writer::{ObjectWriter, Preview, Sink, WriterCache, check_free_space},
};
use crate::{
    base::{
        error::problem,
        files::{self, Durability},
        lock::{Access, Lock},
        oid::HashKind,
        paths,
    },
    project::{Dirs, Repository, StoreKind},
};

/// The layout that this version writes; see `docs/store-format.md`.
pub const FORMAT_VERSION: u32 = 1;

const SHADOW_CONFIG: &str =
    "[core]\n\trepositoryformatversion = 0\n\tbare = true\n\tsharedRepository = 0600\n[gc]\n\tauto = 0\n";
const SHADOW_HEAD: &str = "ref: refs/heads/unused\n";

/// Where one repository's snapshots live.
#[derive(Clone, Debug)]
pub struct Store {
    pub kind: StoreKind,
    pub hash: HashKind,
    /// Holds the objects and refs.
    pub git_dir: PathBuf,
    /// The store's folder under `$WIPSNAP_HOME`. For a shadow store this is `git_dir`.
    pub folder: PathBuf,
}

impl Store {
    /// The store for the project at `root`, which need not exist yet.
    pub fn for_project(dirs: &Dirs, root: &Path, repository: Option<&Repository>, kind: StoreKind) -> Result<Self> {
        let anchor = repository.map_or(root, Repository::anchor);
        let name = anchor.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(24).collect();
        let folder = |suffix| dirs.data.join("stores").join(format!("{name}-{}.{suffix}", &paths::key(anchor)[..12]));
        let store = match (kind, repository) {
            (StoreKind::Repo, Some(repository)) => Self::in_repository(folder("repo"), repository)?,
            _ => Self::shadow(folder("git")),
        };
        store.check_format()?;
        Ok(store)
    }

    /// The store in `folder`, one of [`Self::folders`].
    pub fn open(folder: &Path) -> Result<Self> {
        let store = if folder.extension().is_some_and(|suffix| suffix == "repo") {
            let link = folder.join("wipsnap/repository");
            let git_dir = fs::read_link(&link).with_context(|| format!("cannot read {}", link.display()))?;
            Self::in_repository(folder.to_owned(), &Repository { git_dir: git_dir.clone(), common_dir: git_dir })?
        } else {
            Self::shadow(folder.to_owned())
        };
        store.check_format()?;
        Ok(store)
    }

    /// The folder of every store on this machine.
    pub fn folders(dirs: &Dirs) -> Vec<PathBuf> {
        let mut folders = files::children(&dirs.data.join("stores"));
        folders.retain(|folder| folder.extension().is_some_and(|suffix| suffix == "git" || suffix == "repo"));
        folders
    }

    fn shadow(folder: PathBuf) -> Self {
        Self { kind: StoreKind::Shadow, hash: HashKind::Sha1, git_dir: folder.clone(), folder }
    }

    fn in_repository(folder: PathBuf, repository: &Repository) -> Result<Self> {
        if repository.uses_reftable() {
            return Err(problem(
                "this repository keeps its refs in a reftable, which `store = \"repo\"` cannot write safely",
                "use `store = \"shadow\"` for this project",
            ));
        }
        Ok(Self { kind: StoreKind::Repo, hash: repository.hash_kind(), git_dir: repository.common_dir.clone(), folder })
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
            files::replace(&self.own("format"), format!("{FORMAT_VERSION}\n").as_bytes(), Durability::Synced)?;
        }
        if self.kind == StoreKind::Repo {
            let link = self.own("repository");
            if fs::read_link(&link).is_err() {
                std::os::unix::fs::symlink(&self.git_dir, &link)
                    .with_context(|| format!("cannot create {}", link.display()))?;
            }
            return Ok(());
        }
        for dir in ["objects/pack", "refs"] {
            files::create_private_dir(&self.git_dir.join(dir))?;
        }
        for (name, content, sign_of_health) in
            [("config", SHADOW_CONFIG, "bare = true\n"), ("HEAD", SHADOW_HEAD, "ref: refs/")]
        {
            let path = self.git_dir.join(name);
            if !fs::read(&path).is_ok_and(|bytes| bytes.contains_str(sign_of_health) && !bytes.contains(&0)) {
                files::replace(&path, content.as_bytes(), Durability::Synced)?;
            }
        }
        Ok(())
    }

    /// A side store for the commits that carry snapshots to the remote with this key.
    pub fn outbox(&self, remote_key: &str) -> Result<Self> {
        let outbox = Self { hash: self.hash, ..Self::shadow(self.own("outboxes").join(remote_key)) };
        outbox.prepare()?;
        Ok(outbox)
    }

    /// Fails if this user could not add to the store, or create it.
    pub fn check_writable(&self) -> Result<()> {
        for dir in [self.objects_dir(), self.own("timelines")] {
            let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir);
            let access = rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).map_err(std::io::Error::from);
            access.with_context(|| format!("cannot write to {}", existing.display()))?;
        }
        Ok(())
    }

    /// The bytes that wipsnap's own folder takes. A project's object store is not counted.
    pub fn disk_usage(&self) -> u64 {
        files::disk_usage(&self.folder)
    }

    /// The bytes that pruning can act on. Damaged packs are kept aside for good, as they may hold work.
    pub fn prunable_usage(&self) -> u64 {
        self.disk_usage().saturating_sub(files::disk_usage(&self.own("damaged")))
    }

    /// Writers share this lock. Compaction takes it alone, briefly, to delete what nothing pins.
    fn lock_objects(&self, access: Access, patience: Duration) -> Result<Lock> {
        Lock::acquire(&self.own("objects.lock"), access, patience)
    }

    /// Permission bits for new files and directories. A project's repository keeps git's own.
    fn modes(&self) -> (u32, u32) {
        match self.kind {
            StoreKind::Shadow => (0o600, 0o700),
            StoreKind::Repo => (0o644, 0o777),
        }
    }

    fn stored_format(&self) -> Option<u32> {
        fs::read_to_string(self.own("format")).ok()?.trim().parse().ok()
    }

    fn check_format(&self) -> Result<()> {
        match self.stored_format() {
            Some(version) if version > FORMAT_VERSION => Err(problem(
                format!(
                    "the store {} has format version {version}, which is newer than this wipsnap's {FORMAT_VERSION}",
                    self.folder.display()
                ),
                "upgrade wipsnap; the store has not been touched",
            )),
            _ => Ok(()),
        }
    }
}
