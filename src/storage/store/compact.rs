//! Deleting refs, packing objects and freeing space, beside live writers and readers.
//!
//! The slow part, building a pack, runs under no lock that a writer needs. Writers are shut out only
//! while objects that nothing pins are deleted, because a writer may be about to reuse one.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    Store,
    journal::{Deleted, Grounds, Warrant},
    mend::Scrutiny,
    pack::Packs,
    sync::Unsynced,
};
use crate::{
    model::{ObjectKind, Oid},
    platform::{
        base::{
            error::{IfPresent, hint_for, problem, with_hint},
            fail,
            files::{self, Durability},
            lock::{Access, LOCK_TIMEOUT, Lock},
            scratch,
        },
        sys::{file, sync},
    },
    storage::git::{Git, GitVersion},
};

/// Every lookup may ask each pack, so past this many they are merged.
const MAX_PACKS: usize = 16;
const MAX_LOOSE_OBJECTS: usize = 500;
/// One thread and a bounded window: this runs in the background of someone's work.
/// Git's usual chains of 50 deltas save a tenth of the space, and take two thirds longer to search.
const PACKING_OPTIONS: [&str; 4] = ["--threads=1", "--window-memory=64m", "--depth=10", "--quiet"];

/// The right to delete from a store. One process has it at a time.
pub struct Maintenance<'a> {
    store: &'a Store,
    lock: Lock,
}

impl Store {
    pub fn maintenance(&self, timeout: Duration) -> Result<Maintenance<'_>> {
        let lock = Lock::acquire(&self.own("maintenance.lock"), Access::Exclusive, timeout)?;
        Ok(Maintenance { store: self, lock })
    }
}

impl Maintenance<'_> {
    /// Runs git on the store. The lock stays held for as long as git runs.
    pub fn git(&self, git: fn(&Path) -> Git) -> Result<Git> {
        git(&self.store.git_dir).holding(&self.lock)
    }

    pub fn delete_refs(&self, names: &[String], _: &Warrant) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.clear_the_way_for_git()?;
        let commands: String = names.iter().map(|name| format!("delete {name}\n")).collect();
        self.note_garbage()?;
        fail::point("prune-before-refs");
        self.git(Git::local)?
            .args(["update-ref", "--no-deref", "--stdin"])
            .input(commands.as_bytes(), &self.store.own(""))?
            .run()?;
        self.sync_packed_refs()?;
        fail::point("prune-after-refs");
        Ok(())
    }

    /// Notes that objects have lost their refs, so that the next compaction frees them even if this
    /// process is killed first.
    pub fn note_garbage(&self) -> Result<()> {
        files::replace(&self.store.own("garbage"), b"", Durability::Cached)
    }

    pub fn is_worth_compacting(&self) -> bool {
        let needs_tidying = || {
            let files: Vec<_> =
                files::descendants(&self.store.objects_dir()).map(walkdir::DirEntry::into_path).collect();
            files.len() > MAX_LOOSE_OBJECTS || self.pack_count() > MAX_PACKS || files.iter().any(|it| is_temporary(it))
        };
        !self.store.is_guest() && (self.store.own("garbage").exists() || needs_tidying())
    }

    /// Has the next compaction look for objects that killed snapshots left, unless there can be none.
    pub fn suspect_orphans(&self) -> Result<()> {
        let is_as_collected = || self.pack_count() <= 1 && self.store.loose_objects().is_empty();
        if self.store.is_guest() || is_as_collected() { Ok(()) } else { self.note_garbage() }
    }

    fn pack_count(&self) -> usize {
        Packs::default().refreshed(self.store).index_paths().count()
    }

    /// Packs loose objects and refs, and frees the space of whatever was pruned.
    /// A project's own repository is left to git's gc.
    pub fn compact(&self) -> Result<()> {
        if self.store.is_guest() {
            scratch::sweep(&self.store.objects_dir(), scratch::ABANDONED_AFTER);
            return self.store.release_kept_packs();
        }
        self.clear_the_way_for_git()?;
        // A pack without an index is debris only if nothing in it is needed, which a collection finds out.
        if self.store.mend_packs(Scrutiny::Complete)? {
            self.note_garbage()?;
        }
        let garbage = self.store.own("garbage");
        if garbage.exists() || self.store.is_borrowing() || self.pack_count() > MAX_PACKS {
            self.collect().map_err(with_repair_hint)?;
            scratch::discard(&garbage)?;
        } else {
            let repack = self.git(Git::local)?.args(["repack", "-n", "--no-write-bitmap-index"]);
            repack.args(PACKING_OPTIONS).run().map_err(with_repair_hint)?;
            // Git syncs a new pack, but not its name.
            sync::path(&self.store.pack_dir())?;
            // This deletes only loose objects that are packed, so no writer can be harmed.
            self.git(Git::local)?.args(["prune-packed", "--quiet"]).run().map_err(with_repair_hint)?;
            let _writers_shut_out = self.store.lock_objects(Access::Exclusive, LOCK_TIMEOUT)?;
            self.remove_debris()?;
            // With no writer at work, what git left loose is mostly what killed snapshots stored.
            if self.store.loose_objects().len() > MAX_LOOSE_OBJECTS / 2 {
                self.note_garbage()?;
            }
        }
        fail::point("compact-before-refs");
        // An older git would delete the loose refs before their packed form is on the disk.
        if GitVersion::installed().is_ok_and(|version| version >= GitVersion::SYNCS_REFS) {
            self.git(Git::local)?.args(["pack-refs", "--all"]).run()?;
        }
        self.sync_packed_refs()
    }

    fn sync_packed_refs(&self) -> Result<()> {
        let file = self.store.git_dir.join("packed-refs");
        sync::paths([&*file, &self.store.git_dir].into_iter()).if_present()?;
        Ok(())
    }

    /// Replaces all packs and loose objects with one pack of what the refs pin.
    fn collect(&self) -> Result<()> {
        let store = self.store;
        let (mut old_packs, old_loose) = (Packs::default().refreshed(store), store.loose_objects());
        let tips = self.tips()?;
        let revisions: String = tips.iter().map(|tip| format!("{tip}\n")).collect();
        let git = self
            .git(Git::local)?
            .args(["pack-objects", "--revs", "--delta-base-offset", "--non-empty"])
            .args(PACKING_OPTIONS);
        // What is borrowed is packed well already, and is only copied.
        let git = git.args(["--window=0", "--compression=1"].into_iter().filter(|_| store.is_borrowing()));
        let printed = git.args([store.pack_dir().join("pack")]).input(revisions.as_bytes(), &store.own(""))?.run()?;
        sync::path(&store.pack_dir())?;
        fail::point("compact-after-pack");

        let new_indexes: Vec<_> =
            printed.lines().map(|name| store.pack_dir().join(format!("pack-{}.idx", name.as_bstr()))).collect();
        let is_new = |path: &Path| new_indexes.iter().any(|new| new == path);
        let mut new_pack = old_packs.refreshed(store);
        new_pack.retain(is_new);
        old_packs.retain(|path| !is_new(path));
        anyhow::ensure!(
            tips.iter().all(|tip| new_pack.contains(*tip)),
            "git's new pack lacks a snapshot, so nothing was deleted"
        );

        // Catch up once with writers still running, so that little is left to do without them.
        let mut pinned_since = HashSet::new();
        self.catch_up(&new_pack, &old_packs, &mut pinned_since)?;
        let (packed, unpacked): (Vec<_>, Vec<_>) = old_loose.into_iter().partition(|id| new_pack.contains(*id));
        let replaced = packed.len() + unpacked.len() + old_packs.index_paths().count();
        let warrant = store.journal.warrant(&store.deletion(Deleted::Objects, replaced, Grounds::Superseded))?;
        let retired = {
            let _writers_shut_out = store.lock_objects(Access::Exclusive, LOCK_TIMEOUT)?;
            self.catch_up(&new_pack, &old_packs, &mut pinned_since)?;
            self.remove_debris()?;
            for id in unpacked.into_iter().filter(|id| !pinned_since.contains(id)) {
                warrant.remove_file(&store.loose_path(id))?;
                fail::point("compact-while-deleting");
            }
            let indexes = Vec::from_iter(old_packs.index_paths().map(Path::to_owned));
            // Windows deletes no file that is mapped.
            drop(old_packs);
            indexes.iter().map(|index| self.retire_pack(index, &warrant)).collect::<Result<Vec<_>>>()?
        };
        for path in retired.into_iter().chain(packed.into_iter().map(|id| store.loose_path(id))) {
            warrant.remove_file(&path)?;
        }
        files::children(&store.objects_dir())
            .iter()
            .filter(|dir| !dir.ends_with("pack"))
            .for_each(|dir| drop(fs::remove_dir(dir)));
        Ok(())
    }

    /// Notes every object that a ref pins and the new pack lacks, and copies it out of any old pack.
    fn catch_up(&self, new_pack: &Packs, old_packs: &Packs, pinned_since: &mut HashSet<Oid>) -> Result<()> {
        let objects = self.store.objects();
        let mut copies = Unsynced::default();
        for tip in self.tips()? {
            objects.traverse((tip, ObjectKind::Commit), &mut |id, kind| {
                if new_pack.contains(id) || !pinned_since.insert(id) {
                    return Ok(false);
                }
                if old_packs.contains(id) {
                    self.store.write_loose(id, kind, &objects.read_checked(id, kind)?)?;
                    copies.add(self.store.loose_path(id));
                }
                Ok(true)
            })?;
        }
        copies.sync()
    }

    fn tips(&self) -> Result<Vec<Oid>> {
        let refs = self.store.refs(&["refs/"])?;
        let tips: Option<Vec<_>> = refs.into_iter().map(|found| found.target).collect();
        match tips {
            Some(tips) if self.store.has_whole_packed_refs()? => Ok(tips),
            _ => Err(problem(
                format!("some refs in {} are damaged, so nothing is deleted from it", self.store.git_dir.display()),
                "run `wipsnap verify --repair` in the project",
            )),
        }
    }

    /// Fails if a listing of the store's refs may lack some.
    pub fn check_refs(&self) -> Result<()> {
        // The other refs of a project's repository are its owner's business.
        if self.store.is_guest() { Ok(()) } else { self.tips().map(drop) }
    }

    /// Hides a pack from everyone. Returns the large file, which is slow to delete and can wait.
    fn retire_pack(&self, index: &Path, warrant: &Warrant) -> Result<PathBuf> {
        for suffix in ["idx", "rev", "bitmap", "keep", "mtimes"] {
            warrant.remove_file(&index.with_extension(suffix))?;
        }
        fail::point("compact-while-retiring");
        let pack = index.with_extension("pack");
        let retired = scratch::folder_in(&self.store.objects_dir())?.join(pack.file_name().unwrap_or_default());
        file::rename(pack, &retired)?;
        Ok(retired)
    }

    /// Removes the lock files of a killed git, and stops if refs may be missing from the listing.
    fn clear_the_way_for_git(&self) -> Result<()> {
        let git_dir = &self.store.git_dir;
        if self.store.is_guest() {
            return Ok(());
        }
        self.store.prepare()?;
        // Only the holder of this lock runs git here, so any lock file of git's is stale.
        let ref_locks = files::descendants(&git_dir.join("refs")).map(walkdir::DirEntry::into_path);
        let ref_locks = ref_locks.filter(|path| path.extension().is_some_and(|suffix| suffix == "lock"));
        for stale in ref_locks.chain(["packed-refs.lock", "packed-refs.new"].map(|name| git_dir.join(name))) {
            scratch::discard(&stale)?;
        }
        self.check_refs()
    }

    /// Removes what killed writers and compactions left. No writer may be running.
    fn remove_debris(&self) -> Result<()> {
        for path in files::descendants(&self.store.objects_dir()).map(walkdir::DirEntry::into_path) {
            // A pack that has only lost its index still holds its objects, and is mended.
            let is_about_a_pack = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pack-"));
            if is_temporary(&path) || (is_about_a_pack && !path.with_extension("pack").try_exists()?) {
                scratch::discard(&path)?;
            }
        }
        Ok(())
    }
}

fn with_repair_hint(error: anyhow::Error) -> anyhow::Error {
    let hint =
        hint_for(&error).unwrap_or_else(|| "check the free space, then run `wipsnap verify --repair`".to_owned());
    with_hint(error.context("cannot compact the store"), hint)
}

/// Whether a file among the objects is in the scratch folder, or is one of git's own temporary files.
/// Every other name there is a hash.
fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let is_ours = path.parent().is_some_and(|dir| dir.ends_with(scratch::FOLDER));
    is_ours || name.starts_with(b"tmp_") || name.starts_with(b".tmp-")
}
