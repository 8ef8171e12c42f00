//! Sending files ahead of their snapshots, since hosts refuse a push past a certain size.
//!
//! Each load is a carrier whose tree holds some of the files, and the tree of the load before it. Git leaves
//! out of a push whatever is in the tree of a parent that the remote has, so no file travels twice.

use std::collections::HashSet;

use anyhow::Result;
use bstr::ByteSlice;

use super::outbox::Outbox;
use crate::{
    model::{Mode, Oid},
    storage::objects::{Sink, TreeBuilder},
};

/// What each file adds to a load's tree.
const ENTRY_BYTES: u64 = 100;

/// A file's content, and about what it takes to send it.
pub(super) struct Parcel {
    pub blob: Oid,
    pub bytes: u64,
}

/// The files of `snapshots` that git would send to a remote which has the snapshots `known`.
pub(super) fn parcels(outbox: &Outbox, snapshots: &[Oid], known: &HashSet<Oid>) -> Result<Vec<Parcel>> {
    if snapshots.iter().all(|id| known.contains(id)) {
        return Ok(Vec::new());
    }
    let (old, new): (Vec<&Oid>, Vec<_>) = snapshots.iter().partition(|id| known.contains(id));
    let revisions = new.iter().map(|id| format!("{id}\n"));
    let revisions: String = revisions.chain(old.last().map(|id| format!("^{id}\n^{id}^{{tree}}\n"))).collect();
    let ask =
        |arguments: &[&str], input: &[u8]| outbox.git().args(arguments).input(input, &outbox.carriers.own(""))?.run();
    let objects = ask(&["rev-list", "--objects", "--no-object-names", "--stdin"], revisions.as_bytes())?;
    let format = "--batch-check=%(objecttype) %(objectname) %(objectsize:disk) %(objectsize) %(deltabase)";
    let parse = |line: &[u8]| {
        let [b"blob", id, stored, whole, base] = line.fields().collect::<Vec<_>>()[..] else { return None };
        // A delta whose base is not in the same push is sent whole.
        let bytes = if Oid::from_hex(base)?.0.is_null() { stored } else { whole };
        Some(Parcel { blob: Oid::from_hex(id)?, bytes: ENTRY_BYTES + bytes.to_str().ok()?.parse::<u64>().ok()? })
    };
    Ok(ask(&["cat-file", format], &objects)?.lines().filter_map(parse).collect())
}

/// The trees of loads that carry all of `parcels`, each at most `max_bytes` or a single file.
pub(super) fn trees(mut parcels: &[Parcel], max_bytes: u64, sink: &dyn Sink) -> Result<Vec<Oid>> {
    let mut trees = Vec::new();
    while !parcels.is_empty() {
        let totals = parcels.iter().scan(0, |total, parcel| {
            *total += parcel.bytes;
            Some(*total)
        });
        let (load, rest) = parcels.split_at(totals.take_while(|total| *total <= max_bytes).count().max(1));
        let mut tree = TreeBuilder::new();
        load.iter().for_each(|parcel| tree.add(parcel.blob.to_string(), Mode::Blob, parcel.blob));
        if let Some(earlier) = trees.last() {
            tree.add("earlier".to_owned(), Mode::Tree, *earlier);
        }
        trees.extend(tree.write(sink, None)?);
        parcels = rest;
    }
    Ok(trees)
}
