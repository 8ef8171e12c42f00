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

use super::{Scrutiny, Store, Unsynced, pack::Packs};
use crate::{
    base::{
        error::{IfPresent, hint_for, problem},
        files::{self, Durability, TEMPORARY_PREFIX},
        git::Git,
        lock::{Access, Lock, PATIENCE},
        oid::{ObjectKind, Oid},
    },
    project::StoreKind,
};

/// Every lookup may ask each pack, so past this many they are merged.
const MAX_PACKS: usize = 16;
const MAX_LOOSE_OBJECTS: usize = 500;
/// One thread and a bounded window: this runs in the background of someone's work.
const PACKING_OPTIONS: [&str; 4] = ["--threads=1", "--window-memory=64m", "--depth=50", "--quiet"];

/// The right to delete from a store. One process has it at a time.
pub struct Maintenance<'a> {
    store: &'a Store,
    lock: Lock,
}

impl Store {
    pub fn maintenance(&self, patience: Duration) -> Result<Maintenance<'_>> {
        let lock = Lock::acquire(&self.own("maintenance.lock"), Access::Exclusive, patience)?;
        Ok(Maintenance { store: self, lock })
    }
}

impl Maintenance<'_> {
    /// Runs git on the store. The lock stays held for as long as git runs.
    pub fn git(&self, git: fn(&Path) -> Git) -> Result<Git> {
        git(&self.store.git_dir).holding(&self.lock)
    }

    pub fn delete_refs(&self, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.clear_the_way_for_git()?;
        let commands: String = names.iter().map(|name| format!("delete {name}\n")).collect();
        self.note_garbage()?;
        fail::fail_point!("prune-before-refs");
        self.git(Git::local)?
            .args(["update-ref", "--no-deref", "--stdin"])
            .input(commands.as_bytes(), &self.store.own(""))?
            .run()?;
        fail::fail_point!("prune-after-refs");
        Ok(())
    }

    /// Notes that objects have lost their refs, so that the next compaction frees them even if this
    /// process is killed first.
    pub fn note_garbage(&self) -> Result<()> {
        files::replace(&self.store.own("garbage"), b"", Durability::Cached)
    }

    pub fn is_worth_compacting(&self) -> bool {
        let files = || {
            files::descendants(&self.store.objects_dir()).map(|entry| entry.file_name().to_owned()).collect::<Vec<_>>()
        };
        let needs_tidying = |names: Vec<std::ffi::OsString>| {
            let packs = names.iter().filter(|name| name.as_encoded_bytes().ends_with(b".pack")).count();
            names.len() > MAX_LOOSE_OBJECTS
                || packs > MAX_PACKS
                || names.iter().any(|name| is_temporary(name.as_encoded_bytes()))
        };
        self.store.kind == StoreKind::Shadow && (self.store.own("garbage").exists() || needs_tidying(files()))
    }

    /// Packs loose objects and refs, and frees the space of whatever was pruned.
    /// A project's own repository is left to git's gc.
    pub fn compact(&self) -> Result<()> {
        if self.store.kind == StoreKind::Repo {
            return Ok(());
        }
        self.clear_the_way_for_git()?;
        // A pack without an index is debris only if nothing in it is needed, which a collection finds out.
        if self.store.mend_packs(Scrutiny::Complete)? {
            self.note_garbage()?;
        }
        let garbage = self.store.own("garbage");
        if garbage.exists() || Packs::default().refreshed(self.store).index_paths().count() > MAX_PACKS {
            self.collect().map_err(with_repair_hint)?;
            fs::remove_file(garbage).if_present()?;
        } else {
            // This deletes only loose objects that it has packed, so no writer can be harmed.
            self.git(Git::local)?
                .args(["repack", "-d", "-n", "--no-write-bitmap-index"])
                .args(PACKING_OPTIONS)
                .run()
                .map_err(with_repair_hint)?;
            let _writers_shut_out = self.store.lock_objects(Access::Exclusive, PATIENCE)?;
            self.remove_debris()?;
        }
        fail::fail_point!("compact-before-refs");
        self.git(Git::local)?.args(["pack-refs", "--all"]).run()?;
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
        let printed = git.args([store.pack_dir().join("pack")]).input(revisions.as_bytes(), &store.own(""))?.run()?;
        fs::File::open(store.pack_dir())?.sync_all()?;
        fail::fail_point!("compact-after-pack");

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
        let mut rescued = HashSet::new();
        self.rescue(&new_pack, &old_packs, &mut rescued)?;
        let (packed, unpacked): (Vec<_>, Vec<_>) = old_loose.into_iter().partition(|id| new_pack.contains(*id));
        let retired = {
            let _writers_shut_out = store.lock_objects(Access::Exclusive, PATIENCE)?;
            self.rescue(&new_pack, &old_packs, &mut rescued)?;
            self.remove_debris()?;
            for id in unpacked.into_iter().filter(|id| !rescued.contains(id)) {
                fs::remove_file(store.loose_path(id)).if_present()?;
                fail::fail_point!("compact-while-deleting");
            }
            old_packs.index_paths().map(retire_pack).collect::<Result<Vec<_>>>()?
        };
        for path in retired.into_iter().chain(packed.into_iter().map(|id| store.loose_path(id))) {
            fs::remove_file(path).if_present()?;
        }
        files::children(&store.objects_dir())
            .iter()
            .filter(|dir| !dir.ends_with("pack"))
            .for_each(|dir| drop(fs::remove_dir(dir)));
        Ok(())
    }

    /// Notes every object that a ref pins and the new pack lacks, and copies it out of any old pack.
    fn rescue(&self, new_pack: &Packs, old_packs: &Packs, rescued: &mut HashSet<Oid>) -> Result<()> {
        let objects = self.store.objects();
        let mut copies = Unsynced::default();
        for tip in self.tips()? {
            objects.traverse((tip, ObjectKind::Commit), &mut |id, kind| {
                if new_pack.contains(id) || !rescued.insert(id) {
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
        Ok(self.store.refs(&["refs/"])?.into_iter().filter_map(|found| found.target).collect())
    }

    /// Removes the lock files of a killed git, and stops if refs may be missing from the listing.
    fn clear_the_way_for_git(&self) -> Result<()> {
        let git_dir = &self.store.git_dir;
        if self.store.kind == StoreKind::Repo {
            return Ok(());
        }
        self.store.prepare()?;
        // Only the holder of this lock runs git here, so any lock file of git's is stale.
        let ref_locks = files::descendants(&git_dir.join("refs")).map(ignore::DirEntry::into_path);
        let ref_locks = ref_locks.filter(|path| path.extension().is_some_and(|suffix| suffix == "lock"));
        for stale in ref_locks.chain(["packed-refs.lock", "packed-refs.new"].map(|name| git_dir.join(name))) {
            fs::remove_file(stale).if_present()?;
        }
        if !self.store.has_whole_packed_refs()?
            || self.store.refs(&["refs/"])?.iter().any(|found| found.target.is_none())
        {
            return Err(problem(
                format!("some refs in {} are damaged, so nothing is deleted from it", git_dir.display()),
                "run `wipsnap verify --repair` in the project",
            ));
        }
        Ok(())
    }

    /// Removes what killed writers and compactions left. No writer may be running.
    fn remove_debris(&self) -> Result<()> {
        for entry in files::descendants(&self.store.objects_dir()) {
            let (path, name) = (entry.path(), entry.file_name().as_encoded_bytes());
            let lacks = |suffix| !path.with_extension(suffix).exists();
            let is_half_a_pack = name.starts_with(b"pack-") && (lacks("idx") || lacks("pack"));
            if is_temporary(name) || is_half_a_pack {
                fs::remove_file(path).if_present()?;
            }
        }
        Ok(())
    }
}

fn with_repair_hint(error: anyhow::Error) -> anyhow::Error {
    let hint =
        hint_for(&error).unwrap_or_else(|| "check the free space, then run `wipsnap verify --repair`".to_owned());
    problem(format!("cannot compact the store: {error:#}"), hint)
}

/// Hides a pack from everyone. Returns the large file, which is slow to delete and can wait.
fn retire_pack(index: &Path) -> Result<PathBuf> {
    for suffix in ["idx", "rev", "bitmap", "keep", "mtimes"] {
        fs::remove_file(index.with_extension(suffix)).if_present()?;
    }
    fail::fail_point!("compact-while-retiring");
    let pack = index.with_extension("pack");
    let retired = pack.with_file_name(format!("{TEMPORARY_PREFIX}{}", pack.file_name().unwrap_or_default().display()));
    fs::rename(pack, &retired)?;
    Ok(retired)
}

fn is_temporary(name: &[u8]) -> bool {
    name.starts_with(TEMPORARY_PREFIX.as_bytes()) || name.starts_with(b".tmp-")
}
