//! Git's tree objects.

use anyhow::Result;
use bstr::{BString, ByteSlice};
use gix::objs::{TreeRefIter, tree::name_order};

use super::sink::Sink;
use crate::model::{HashKind, Mode, ObjectKind, Oid};

/// A decoded tree, sorted by name alone.
#[derive(Default)]
pub struct Tree(pub Vec<TreeEntry>);

#[derive(Clone, PartialEq, Eq)]
pub struct TreeEntry {
    pub name: BString,
    pub mode: Mode,
    pub id: Oid,
}

impl Tree {
    pub fn decode(data: &[u8], hash: HashKind) -> Result<Self> {
        let mut entries = Vec::new();
        for entry in TreeRefIter::from_bytes(data, hash) {
            let entry = entry?;
            entries.push(TreeEntry {
                name: entry.filename.to_owned(),
                mode: entry.mode.kind(),
                id: Oid(entry.oid.to_owned()),
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self(entries))
    }

    pub fn find(&self, name: &[u8]) -> Option<&TreeEntry> {
        self.0.binary_search_by(|entry| entry.name.as_bytes().cmp(name)).ok().map(|position| &self.0[position])
    }

    /// The entries that differ between two trees, paired by name.
    pub fn differences<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a BString, [Option<&'a TreeEntry>; 2])> {
        let (mut left, mut right) = (self.0.iter().peekable(), other.0.iter().peekable());
        let pairs = std::iter::from_fn(move || {
            let name = [left.peek(), right.peek()].into_iter().flatten().map(|&entry| &entry.name).min()?;
            Some((name, [left.next_if(|entry| entry.name == *name), right.next_if(|entry| entry.name == *name)]))
        });
        pairs.filter(|(_, [left, right])| left != right)
    }
}

/// Collects entries in any order and encodes them in git's.
pub struct TreeBuilder<N>(pub(super) Vec<(N, Mode, Oid)>);

impl<N: AsRef<[u8]>> TreeBuilder<N> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn add(&mut self, name: N, mode: Mode, id: Oid) {
        self.0.push((name, mode, id));
    }

    /// Writes the tree unless it is empty, which git cannot nest, or is `known` to be stored.
    pub fn write(mut self, sink: &dyn Sink, known: Option<Oid>) -> Result<Option<Oid>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        self.0.sort_by(|a, b| name_order(a.0.as_ref(), a.1 == Mode::Tree, b.0.as_ref(), b.1 == Mode::Tree));
        let mut data = Vec::with_capacity(self.0.len() * 48);
        for (name, mode, id) in &self.0 {
            for part in [mode.as_octal_str().as_bytes(), b" ", name.as_ref(), b"\0", id.as_bytes()] {
                data.extend_from_slice(part);
            }
        }
        let id = Oid::of(sink.hash(), ObjectKind::Tree, &data)?;
        if known != Some(id) {
            sink.store(id, ObjectKind::Tree, &data)?;
        }
        Ok(Some(id))
    }
}
