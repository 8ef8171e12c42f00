//! Somewhere to put objects: a store, or only memory.

use std::{collections::HashMap, io::Write};

use anyhow::Result;
use parking_lot::Mutex;

use crate::model::{HashKind, ObjectKind, Oid};

/// Somewhere to put objects.
pub trait Sink: Sync {
    fn hash(&self) -> HashKind;

    /// Takes an object whose id is already known.
    fn store(&self, id: Oid, kind: ObjectKind, data: &[u8]) -> Result<()>;

    /// Announces how many objects are about to come.
    fn expect(&self, _count: usize) {}

    fn put(&self, kind: ObjectKind, data: &[u8]) -> Result<Oid> {
        let id = Oid::of(self.hash(), kind, data)?;
        self.store(id, kind, data)?;
        Ok(id)
    }

    /// Writes a commit under wipsnap's own name, whatever identity git is configured with.
    fn put_commit(&self, tree: Oid, parents: &[Oid], seconds: i64, message: &[u8]) -> Result<Oid> {
        if tree.is_empty_tree() {
            self.store(tree, ObjectKind::Tree, b"")?;
        }
        let mut commit = format!("tree {tree}\n").into_bytes();
        for parent in parents {
            writeln!(commit, "parent {parent}")?;
        }
        for role in ["author", "committer"] {
            writeln!(commit, "{role} wipsnap <wipsnap@localhost> {} +0000", seconds.max(0))?;
        }
        self.put(ObjectKind::Commit, &[&commit, b"\n".as_slice(), message].concat())
    }
}

/// A sink that writes nothing, for commands that only look.
pub struct Preview {
    hash: HashKind,
    /// Whether file contents are kept, or only the trees.
    keeps_blobs: bool,
    objects: Mutex<HashMap<Oid, Vec<u8>>>,
}

impl Preview {
    pub fn with_contents(hash: HashKind) -> Self {
        Self { hash, keeps_blobs: true, objects: Mutex::default() }
    }

    pub fn of_names(hash: HashKind) -> Self {
        Self { keeps_blobs: false, ..Self::with_contents(hash) }
    }

    pub(super) fn into_objects(self) -> HashMap<Oid, Vec<u8>> {
        self.objects.into_inner()
    }
}

impl Sink for Preview {
    fn hash(&self) -> HashKind {
        self.hash
    }

    fn store(&self, id: Oid, kind: ObjectKind, data: &[u8]) -> Result<()> {
        if self.keeps_blobs || kind != ObjectKind::Blob {
            self.objects.lock().insert(id, data.to_vec());
        }
        Ok(())
    }
}
