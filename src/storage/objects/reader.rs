//! Reading objects, from a store or from a project's own repository.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    fs::{self, File},
    io::Read,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use bstr::BString;
use flate2::bufread::ZlibDecoder;
use gix::{
    objs::{CommitRef, Exists, Find, FindHeader},
    odb::pack::cache::lru::MemoryCappedHashmap,
};
use parking_lot::RwLock;

use super::{
    sink::Preview,
    tree::{Tree, TreeEntry},
};
use crate::{
    model::{HashKind, Mode, ObjectKind, Oid, RepoPath},
    platform::{
        base::{
            error::{IfPresent, damage, damage_shown_by, is_damage},
            files,
        },
        sys::stamp::Stamp,
    },
};

/// Decoded trees are kept until they hold this many entries, which is about a megabyte.
const CACHED_TREE_ENTRIES: usize = 10_000;
/// A packed object is rebuilt from a chain of others, which is cut short where one of them is still at hand.
const CACHED_DELTA_BYTES: usize = 8 << 20;
/// The same for a reader of the latest snapshots, which follows few chains and lives as long as a watcher is busy.
const CACHED_LATEST_DELTA_BYTES: usize = 1 << 20;
/// Deeper than any path that the system can open, so only a forged tree gets here.
pub(super) const MAX_PATH_BYTES: usize = 4096;

/// A reader of objects. It opens the repository when it is first used.
pub struct Objects {
    dir: PathBuf,
    pub hash: HashKind,
    database: OnceCell<gix::odb::Handle>,
    /// Objects that a preview computed and no store has.
    previewed: Arc<RwLock<HashMap<Oid, Vec<u8>>>>,
    trees: RefCell<(HashMap<Oid, Arc<Tree>>, usize)>,
    expects_loose: bool,
}

/// What wipsnap needs of a commit.
pub struct Commit {
    pub tree: Oid,
    pub parents: Vec<Oid>,
    pub seconds: i64,
    pub message: BString,
}

impl Objects {
    pub fn at(dir: PathBuf, hash: HashKind) -> Self {
        Self {
            dir,
            hash,
            database: OnceCell::new(),
            previewed: Arc::default(),
            trees: RefCell::default(),
            expects_loose: false,
        }
    }

    /// For reading what has just been written. gix would search the packs first, and then map each small file.
    pub fn expecting_loose(self) -> Self {
        Self { expects_loose: true, ..self }
    }

    /// Makes the objects of `preview` readable too.
    pub fn add(&self, preview: Preview) {
        self.previewed.write().extend(preview.into_objects());
    }

    /// Spares unpacking the commit `id`.
    pub fn remember_commit(&self, id: Oid, commit: Vec<u8>) {
        self.previewed.write().insert(id, commit);
    }

    pub fn forget_preview(&self, id: Oid) {
        self.previewed.write().remove(&id);
    }

    pub fn is_previewed(&self, id: Oid) -> bool {
        self.previewed.read().contains_key(&id)
    }

    /// A reader for another thread, which shares what this one has previewed.
    pub fn fork(&self) -> Self {
        Self { previewed: self.previewed.clone(), ..Self::at(self.dir.clone(), self.hash) }
    }

    /// Empties the cache of trees, which a watcher would otherwise keep full for each of its projects.
    pub fn forget_trees(&self) {
        self.trees.take();
    }

    pub fn contains(&self, id: Oid) -> bool {
        id.hash_kind() == self.hash && self.database().is_ok_and(|database| database.exists(&id.0))
    }

    /// When the object was written, on the clock of file times. `None` once it has been packed.
    pub fn written_at(&self, id: Oid) -> Option<i64> {
        Some(Stamp::at(&self.loose_path(id))?.mtime)
    }

    fn loose_path(&self, id: Oid) -> PathBuf {
        let hex = id.to_string();
        self.dir.join(&hex[..2]).join(&hex[2..])
    }

    /// An object's size before compression.
    pub fn size(&self, id: Oid) -> Option<u64> {
        if let Some(data) = self.previewed.read().get(&id) {
            return Some(data.len() as u64);
        }
        Some(self.database().ok()?.try_header(&id.0).ok()??.size)
    }

    /// An object's content, checked against its id.
    pub fn read_checked(&self, id: Oid, kind: ObjectKind) -> Result<Vec<u8>> {
        let data = self.read(id)?;
        if Oid::of(self.hash, kind, &data)? == id { Ok(data) } else { Err(damaged(id, "is corrupt")) }
    }

    pub fn blob(&self, id: Oid) -> Result<Vec<u8>> {
        self.read_checked(id, ObjectKind::Blob)
    }

    pub fn commit(&self, id: Oid) -> Result<Commit> {
        let data = self.read(id)?;
        let commit =
            CommitRef::from_bytes(&data, self.hash).map_err(|cause| unreadable(id, "is not a commit", cause))?;
        Ok(Commit {
            tree: Oid(commit.tree()),
            parents: commit.parents().map(Oid).collect(),
            seconds: commit.time().map_or(0, |time| time.seconds),
            message: commit.message.to_owned(),
        })
    }

    pub(super) fn tree(&self, id: Oid) -> Result<Arc<Tree>> {
        if let Some(tree) = self.trees.borrow().0.get(&id) {
            return Ok(tree.clone());
        }
        let tree =
            Arc::new(Tree::decode(&self.read(id)?, self.hash).map_err(|cause| unreadable(id, "is not a tree", cause))?);
        let (cache, entries) = &mut *self.trees.borrow_mut();
        if *entries > CACHED_TREE_ENTRIES && cache.len() > 16 {
            cache.clear();
            *entries = 0;
        }
        *entries += tree.0.len() + 1;
        cache.insert(id, tree.clone());
        Ok(tree)
    }

    /// The mode and id of what is at `path` in the tree `root`.
    pub fn entry(&self, root: Oid, path: &RepoPath) -> Result<Option<(Mode, Oid)>> {
        let mut found = (Mode::Tree, root);
        for name in path.components() {
            if found.0 != Mode::Tree {
                return Ok(None);
            }
            match self.tree(found.1)?.find(name) {
                Some(&TreeEntry { mode, id, .. }) => found = (mode, id),
                None => return Ok(None),
            }
        }
        Ok(Some(found))
    }

    /// Calls `enter` for `root` and every object that it leads to, commits' parents included.
    /// Where `enter` answers false, what lies beyond that object is passed over.
    pub fn traverse(
        &self,
        root: (Oid, ObjectKind),
        enter: &mut dyn FnMut(Oid, ObjectKind) -> Result<bool>,
    ) -> Result<()> {
        let mut pending = vec![root];
        while let Some((id, kind)) = pending.pop() {
            if id.is_empty_tree() || !enter(id, kind)? {
                continue;
            }
            pending.extend(self.referred_to_by(id, kind)?);
        }
        Ok(())
    }

    /// A commit's tree and parents, or a tree's entries.
    pub fn referred_to_by(&self, id: Oid, kind: ObjectKind) -> Result<Vec<(Oid, ObjectKind)>> {
        let of_entry = |entry: &TreeEntry| match entry.mode {
            Mode::Tree => Some((entry.id, ObjectKind::Tree)),
            Mode::Commit => None,
            _ => Some((entry.id, ObjectKind::Blob)),
        };
        Ok(match kind {
            ObjectKind::Commit => {
                let commit = self.commit(id)?;
                let parents = commit.parents.into_iter().map(|parent| (parent, ObjectKind::Commit));
                parents.chain([(commit.tree, ObjectKind::Tree)]).collect()
            }
            ObjectKind::Tree => self.tree(id)?.0.iter().filter_map(of_entry).collect(),
            ObjectKind::Blob | ObjectKind::Tag => Vec::new(),
        })
    }

    /// Every commit that is stored, whether or not a ref pins it.
    pub fn all_commits(&self) -> Result<Vec<Oid>> {
        self.check_access(None)?;
        let (database, mut commits) = (self.database()?, Vec::new());
        for id in database.store_ref().iter()? {
            let id = id?;
            match database.try_header(&id) {
                Ok(Some(header)) if header.kind == ObjectKind::Commit => commits.push(Oid(id)),
                Ok(_) => {}
                Err(_) => self.check_access(Some(Oid(id)))?,
            }
        }
        Ok(commits)
    }

    /// Whether the object is missing or corrupt. One that is merely out of reach is an error.
    pub fn is_lost(&self, id: Oid, kind: ObjectKind) -> Result<bool> {
        match self.read_checked(id, kind) {
            Ok(_) => Ok(false),
            Err(error) if is_damage(&error) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Fails if a pack, or the loose file of `id`, is there and cannot be opened.
    fn check_access(&self, id: Option<Oid>) -> Result<()> {
        let loose = id.map(|id| self.loose_path(id));
        let mut packs = files::children_for_certain(&self.dir.join("pack"))?;
        packs.retain(|path| path.extension().is_some_and(|suffix| suffix == "pack" || suffix == "idx"));
        for path in packs.into_iter().chain(loose) {
            File::open(&path).if_present().with_context(|| format!("cannot open {}", path.display()))?;
        }
        Ok(())
    }

    /// Calls `visit` for every file in the tree `root`, holding only one path's trees at a time.
    pub fn for_each_blob(&self, root: Oid, visit: &mut dyn FnMut(Oid)) -> Result<()> {
        let mut pending = vec![root];
        while let Some(id) = pending.pop() {
            for entry in gix::objs::TreeRefIter::from_bytes(&self.read(id)?, self.hash) {
                let entry = entry.map_err(|cause| unreadable(id, "is not a tree", cause))?;
                if entry.mode.is_tree() { pending.push(Oid(entry.oid.into())) } else { visit(Oid(entry.oid.into())) }
            }
        }
        Ok(())
    }

    /// An object's content, as it is found.
    pub fn read(&self, id: Oid) -> Result<Vec<u8>> {
        if id.is_empty_tree() {
            return Ok(Vec::new());
        }
        if let Some(data) = self.previewed.read().get(&id) {
            return Ok(data.clone());
        }
        if id.hash_kind() != self.hash {
            return Err(damaged(id, "is missing"));
        }
        if self.expects_loose
            && let Some(data) = self.read_loose(id)
        {
            return Ok(data);
        }
        let mut buffer = Vec::new();
        let mut read_from = |database: &gix::odb::Handle| match database.try_find(&id.0, &mut buffer) {
            Ok(Some(object)) => Ok(object.data.to_vec()),
            Ok(None) => Err(damaged(id, "is missing")),
            Err(cause) => Err(unreadable(id, "cannot be read", cause)),
        };
        // A compaction may have moved the object while we looked, so a failure earns a fresh look.
        let read = read_from(self.database()?).or_else(|_| read_from(&self.open()?));
        // Damage is acted on, so a lack of permission or of descriptors must not pass for it.
        read.or_else(|error| self.check_access(Some(id)).and(Err(error)))
    }

    fn read_loose(&self, id: Oid) -> Option<Vec<u8>> {
        let mut object = Vec::new();
        ZlibDecoder::new(&fs::read(self.loose_path(id)).ok()?[..]).read_to_end(&mut object).ok()?;
        let (_, size, header) = gix::objs::decode::loose_header(&object).ok()?;
        object.drain(..header);
        (object.len() as u64 == size).then_some(object)
    }

    fn database(&self) -> Result<&gix::odb::Handle> {
        if let Some(database) = self.database.get() {
            return Ok(database);
        }
        let database = self.open()?;
        Ok(self.database.get_or_init(|| database))
    }

    fn open(&self) -> Result<gix::odb::Handle> {
        // The default asks for the current directory, which may be the project that was just deleted.
        let options = gix::odb::store::init::Options { current_dir: Some("/".into()), ..Default::default() };
        let database = gix::odb::at_opts(&self.dir, self.hash, [], options)
            .with_context(|| format!("cannot open {}", self.dir.display()))?;
        let cached_bytes = if self.expects_loose { CACHED_LATEST_DELTA_BYTES } else { CACHED_DELTA_BYTES };
        Ok(database.with_pack_cache(move || Box::new(MemoryCappedHashmap::new(cached_bytes))))
    }
}

fn damaged(id: Oid, how: &str) -> anyhow::Error {
    damage(format!("object {id} {how}"))
}

fn unreadable(id: Oid, how: &str, cause: impl Into<anyhow::Error>) -> anyhow::Error {
    damage_shown_by(cause, format!("object {id} {how}"))
}
