//! What takes the space in a store, and how much of it goes with which snapshots.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use bstr::ByteSlice;

use super::Store;
use crate::{
    model::{ObjectKind, Oid, RepoPathBuf},
    storage::git::Git,
};

/// The objects that only some snapshots pin, each with a count of what still holds it.
#[derive(Default)]
pub struct Space {
    nodes: Vec<Node>,
    positions: HashMap<Oid, usize>,
}

#[derive(Default)]
struct Node {
    bytes: u64,
    holders: usize,
    holds: Vec<usize>,
}

/// How one object is stored.
struct Stored {
    bytes: u64,
    delta_base: Option<Oid>,
}

impl Space {
    /// Measures what the commits `movable` pin beyond what the commits `fixed` do.
    pub fn measure(store: &Store, fixed: &[Oid], movable: &[Oid]) -> Result<Self> {
        let (objects, stored) = (store.objects(), store.stored_objects()?);
        let mut staying = HashSet::new();
        for commit in fixed {
            objects.traverse((*commit, ObjectKind::Commit), &mut |id, _| Ok(staying.insert(id)))?;
        }
        // When a delta's base goes, the delta grows by as much. So bases count as held by their deltas.
        let base_of = |id: &Oid| stored.get(id)?.delta_base;
        let staying_bases: HashSet<_> =
            staying.iter().flat_map(|id| std::iter::successors(base_of(id), base_of)).collect();

        let mut space = Self::default();
        let mut pending: Vec<_> = movable.iter().map(|commit| (*commit, ObjectKind::Commit)).collect();
        let mut seen = HashSet::new();
        while let Some((id, kind)) = pending.pop() {
            if staying.contains(&id) || !seen.insert(id) {
                continue;
            }
            let mut held = objects.referred_to_by(id, kind)?;
            held.extend(base_of(&id).filter(|_| kind == ObjectKind::Blob).map(|base| (base, kind)));
            held.retain(|(id, _)| !staying.contains(id));
            let bytes = stored.get(&id).filter(|_| !staying_bases.contains(&id)).map_or(0, |stored| stored.bytes);
            space.add(id, bytes, held.iter().map(|(id, _)| *id));
            pending.extend(held);
        }
        movable.iter().for_each(|commit| _ = space.hold(*commit));
        Ok(space)
    }

    /// Adds an object that nothing holds yet.
    pub fn add(&mut self, id: Oid, bytes: u64, holds: impl Iterator<Item = Oid>) {
        let holds = holds.map(|held| self.position(held)).collect();
        let position = self.position(id);
        self.nodes[position] = Node { bytes, holders: 0, holds };
    }

    /// Pins `commit`, and returns the bytes that this takes.
    pub fn hold(&mut self, commit: Oid) -> u64 {
        self.spread(commit, |holders| {
            *holders += 1;
            *holders == 1
        })
    }

    /// Lets go of `commit`, and returns the bytes that this frees.
    pub fn release(&mut self, commit: Oid) -> u64 {
        self.spread(commit, |holders| {
            *holders -= 1;
            *holders == 0
        })
    }

    /// Changes a count, and goes on to what that object holds wherever `count` says that it came or went.
    fn spread(&mut self, commit: Oid, count: impl Fn(&mut usize) -> bool) -> u64 {
        let mut pending = Vec::from_iter(self.positions.get(&commit).copied());
        let mut bytes = 0;
        while let Some(position) = pending.pop() {
            let node = &mut self.nodes[position];
            if count(&mut node.holders) {
                bytes += node.bytes;
                pending.extend(&node.holds);
            }
        }
        bytes
    }

    fn position(&mut self, id: Oid) -> usize {
        *self.positions.entry(id).or_insert_with(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        })
    }
}

impl Store {
    /// The few project paths whose versions take the most space, with that space.
    pub fn heaviest_paths(&self) -> Result<Vec<(RepoPathBuf, u64)>> {
        const MAX_NAMED: usize = 5;
        let stored = self.stored_objects()?;
        let arguments = ["rev-list", "--objects", "--all", "--filter=object:type=blob"];
        let listing = Git::local(&self.git_dir).args(arguments).run()?;
        let mut by_path = HashMap::<&[u8], u64>::new();
        for (id, path) in listing.lines().filter_map(|line| line.split_once_str(" ")) {
            *by_path.entry(path).or_default() +=
                Oid::from_hex(id).and_then(|id| stored.get(&id)).map_or(0, |it| it.bytes);
        }
        let mut heaviest: Vec<_> =
            by_path.into_iter().map(|(path, bytes)| (RepoPathBuf::from(path.to_vec()), bytes)).collect();
        heaviest.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let worth_naming = heaviest.first().map_or(0, |(_, most)| most / 20);
        Ok(heaviest.into_iter().take(MAX_NAMED).filter(|(_, bytes)| *bytes > worth_naming).collect())
    }

    fn stored_objects(&self) -> Result<HashMap<Oid, Stored>> {
        let format = "--batch-check=%(objectname) %(objectsize:disk) %(deltabase)";
        let listing = Git::local(&self.git_dir).args(["cat-file", "--batch-all-objects", format]).run()?;
        let parse = |line: &[u8]| {
            let [id, bytes, base] = line.fields().collect::<Vec<_>>()[..] else { return None };
            let delta_base = Oid::from_hex(base).filter(|base| !base.0.is_null());
            Some((Oid::from_hex(id)?, Stored { bytes: bytes.to_str().ok()?.parse().ok()?, delta_base }))
        };
        Ok(listing.lines().filter_map(parse).collect())
    }
}
