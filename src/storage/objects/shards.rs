//! Splitting a very long tree of ignored entries, so that one more entry does not store all the others again.
//!
//! A shard is a subtree that adds nothing to its entries' paths. Its name starts with `=`, and theirs with `+`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{sink::Sink, tree::TreeBuilder};
use crate::model::{Mode, Oid};

const MAX_UNSHARDED: usize = 1000;
const SHARDS: u32 = 64;
/// So many levels use up a checksum's bits.
pub(super) const MAX_DEPTH: u32 = 5;

pub(super) fn is_shard(name: &[u8]) -> bool {
    name.starts_with(b"=")
}

/// The shard at this depth that has the entry `name`, if there are shards.
pub(super) fn shard_of(name: &[u8], depth: u32) -> String {
    format!("={:02}", shard_number(name, depth))
}

fn shard_number(name: &[u8], depth: u32) -> u32 {
    crc32fast::hash(name) / SHARDS.pow(depth) % SHARDS
}

/// As [`TreeBuilder::write`], in shards if there are many entries.
pub fn write_sharded<N: AsRef<[u8]>>(tree: TreeBuilder<N>, sink: &dyn Sink, known: Option<Oid>) -> Result<Option<Oid>> {
    write_at(0, tree, sink, known)
}

fn write_at<N: AsRef<[u8]>>(
    depth: u32,
    tree: TreeBuilder<N>,
    sink: &dyn Sink,
    known: Option<Oid>,
) -> Result<Option<Oid>> {
    if tree.0.len() <= MAX_UNSHARDED || depth == MAX_DEPTH {
        return tree.write(sink, known);
    }
    let mut shards = BTreeMap::new();
    for (name, mode, id) in tree.0 {
        shards.entry(shard_number(name.as_ref(), depth)).or_insert_with(TreeBuilder::new).add(name, mode, id);
    }
    let mut top = TreeBuilder::new();
    for shard in shards.into_values() {
        let name = shard_of(shard.0[0].0.as_ref(), depth);
        write_at(depth + 1, shard, sink, None)?.into_iter().for_each(|id| top.add(name.clone(), Mode::Tree, id));
    }
    top.write(sink, known)
}
