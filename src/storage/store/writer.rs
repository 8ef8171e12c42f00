//! Adding objects and refs to a store.

use std::{
    path::Path,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};

use super::{
    Store,
    journal::{Deleted, Grounds},
    pack::{PackEntry, PackWriter, Packs},
    sync::Unsynced,
};
use crate::{
    model::{HashKind, ObjectKind, Oid},
    platform::{
        base::{
            error::{damage, problem},
            fail,
            lock::{Access, Lock},
            text,
        },
        sys::file,
    },
    storage::{git::Repository, objects::Sink},
};

/// Past this many objects, one synced pack is cheaper than a file for each.
const LOOSE_LIMIT: usize = 100;

/// The right to add to a store. While it exists, compaction deletes no object, so whatever was
/// written or found through it is still there when a ref comes to pin it.
pub struct ObjectWriter {
    store: Store,
    min_free_bytes: u64,
    /// Listed on first use, since most requests find nothing to write.
    packs: RwLock<OnceLock<Packs>>,
    earlier_packs: Packs,
    loose_count: AtomicUsize,
    pack: Mutex<Option<PackWriter>>,
    unsynced: Mutex<Unsynced>,
    /// Whether the project's `git gc` was running at the first write.
    is_beside_gc: OnceLock<bool>,
    /// What a gc that has started since could take from under the next ref.
    exposed_to_gc: Mutex<Vec<(Oid, ObjectKind)>>,
    _lock: Lock,
}

/// What one writer hands to the next, so that pack indexes stay open.
#[derive(Default)]
pub struct WriterCache(Packs);

impl ObjectWriter {
    pub fn open(store: &Store, min_free_bytes: u64, cache: WriterCache, timeout: Duration) -> Result<Self> {
        store.sweep_debris();
        Ok(Self {
            _lock: store.lock_objects(Access::Shared, timeout)?,
            store: store.clone(),
            min_free_bytes,
            packs: RwLock::default(),
            earlier_packs: cache.0,
            loose_count: AtomicUsize::new(0),
            pack: Mutex::new(None),
            unsynced: Mutex::default(),
            is_beside_gc: OnceLock::new(),
            exposed_to_gc: Mutex::default(),
        })
    }

    pub fn destination(&self) -> &Store {
        &self.store
    }

    pub fn cache(&self) -> WriterCache {
        let packs = self.packs.read();
        WriterCache(packs.get().unwrap_or(&self.earlier_packs).clone())
    }

    pub fn is_packed(&self, id: Oid) -> bool {
        self.packs.read().get_or_init(|| self.earlier_packs.refreshed(&self.store)).contains(id)
    }

    /// Whether `id` is stored and can be built on. A loose one joins the files to sync, since
    /// whoever wrote it may have died before syncing it.
    pub fn holds(&self, id: Oid) -> bool {
        if self.is_packed(id) {
            return true;
        }
        let is_sound = self.store.is_sound_loose(id);
        if is_sound {
            self.unsynced.lock().add(self.store.loose_path(id));
        }
        is_sound
    }

    /// Whether `id` is stored and sound, even if it was packed a moment ago.
    pub fn is_sound(&self, id: Oid) -> bool {
        self.is_packed(id) || self.store.is_sound_loose(id) || self.earlier_packs.refreshed(&self.store).contains(id)
    }

    /// Makes the objects in the packs of `lender` the store's too, as far as that costs no copy.
    pub fn borrow_packs(&self, lender: &Repository) -> Result<()> {
        self.store.borrow_packs(lender)?;
        self.packs.write().take();
        Ok(())
    }

    /// Lists the packs afresh on next use, as after one was mended.
    pub fn forget_packs(&mut self) {
        (self.packs, self.earlier_packs) = Default::default();
    }

    /// Makes everything written so far readable.
    pub fn flush(&self) -> Result<()> {
        self.loose_count.store(0, Relaxed);
        if let Some(pack) = self.pack.lock().take() {
            pack.finish(&self.store)?;
            self.packs.write().take();
        }
        Ok(())
    }

    /// Points the ref `name` at `id`, after every object that was written before.
    pub fn pin(&self, name: &str, id: Oid) -> Result<()> {
        self.flush()?;
        self.shield_from_gc()?;
        fail::point("before-ref");
        let path = self.store.git_dir.join(name);
        self.store.publish(&path, format!("{id}\n").as_bytes())?;
        if let Err(error) = self.shield_from_gc() {
            // A ref that leads nowhere would break the user's own `git fetch`.
            let deletion = self.store.deletion(Deleted::Refs, 1, Grounds::Damaged);
            self.store.journal.warrant(&deletion)?.remove_file(&path)?;
            return Err(error);
        }
        self.exposed_to_gc.lock().clear();
        self.adopt_ref(name);
        fail::point("after-ref");
        Ok(())
    }

    /// Makes sure that the project's gc has taken none of the new objects, and that it will not.
    fn shield_from_gc(&self) -> Result<()> {
        let mut exposed = self.exposed_to_gc.lock();
        if exposed.is_empty() {
            return Ok(());
        }
        if self.store.is_being_collected() {
            let (objects, mut pack) = (self.store.objects(), PackWriter::create(&self.store)?);
            for (id, kind) in exposed.drain(..) {
                pack.append(&PackEntry::new(id, kind, &objects.read_checked(id, kind)?)?)?;
            }
            return pack.finish(&self.store);
        }
        let packs = self.cache().0.refreshed(&self.store);
        match exposed.iter().find(|(id, _)| !self.store.loose_path(*id).exists() && !packs.contains(*id)) {
            Some((id, _)) => Err(damage(format!("git's gc has removed object {id}"))),
            None => Ok(()),
        }
    }

    /// Adds a ref that another process wrote to the files to sync.
    pub fn adopt_ref(&self, name: &str) {
        self.unsynced.lock().add_ref(self.store.git_dir.join(name));
    }

    /// The files that were written or reused and may not have reached the disk.
    pub fn take_unsynced(&self) -> Unsynced {
        std::mem::take(&mut self.unsynced.lock())
    }
}

impl Sink for ObjectWriter {
    fn hash(&self) -> HashKind {
        self.store.hash
    }

    fn store(&self, id: Oid, kind: ObjectKind, data: &[u8]) -> Result<()> {
        let is_small_write = self.loose_count.load(Relaxed) < LOOSE_LIMIT;
        let is_beside_gc = *self.is_beside_gc.get_or_init(|| self.store.is_being_collected());
        if self.store.is_guest() && is_small_write && !is_beside_gc {
            self.exposed_to_gc.lock().push((id, kind));
        }
        // Beside a gc, an object that is there now may be one that it is about to delete.
        if !(is_beside_gc && is_small_write) && self.holds(id) {
            return Ok(());
        }
        let count = self.loose_count.fetch_add(1, Relaxed);
        // Looking again now and then keeps a long write from filling the disk.
        if count.is_multiple_of(LOOSE_LIMIT) || data.len() > 1 << 18 {
            check_free_space(&self.store.git_dir, self.min_free_bytes, data.len() as u64)?;
        }
        if count < LOOSE_LIMIT && !is_beside_gc {
            self.store.write_loose(id, kind, data)?;
            self.unsynced.lock().add(self.store.loose_path(id));
            return Ok(());
        }
        let entry = PackEntry::new(id, kind, data)?;
        let mut pack = self.pack.lock();
        match &mut *pack {
            Some(pack) => pack.append(&entry),
            None => pack.insert(PackWriter::create(&self.store)?).append(&entry),
        }
    }

    fn expect(&self, count: usize) {
        if count > LOOSE_LIMIT {
            self.loose_count.store(LOOSE_LIMIT, Relaxed);
        }
    }
}

/// Fails if writing `bytes` would leave less than `floor` free on the filesystem that holds `path`.
pub fn check_free_space(path: &Path, floor: u64, bytes: u64) -> Result<()> {
    match file::free_space(path) {
        Some(free) if free < floor.saturating_add(bytes) => Err(problem(
            format!(
                "the disk is nearly full: {} free for {}, and wipsnap leaves {}",
                text::size(free),
                path.display(),
                text::size(floor)
            ),
            "free some space or run `wipsnap prune`; snapshots resume by themselves",
        )),
        _ => Ok(()),
    }
}
