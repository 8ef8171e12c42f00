//! A record as it is stored: a B-tree whose nodes are named by their hashes.
//!
//! Two records share every node in which they do not differ. So one changed file costs one node on each level, and
//! comparing two records reads only those.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::record::{Entries, Entry};
use crate::{
    model::{Digest, Location, RecordId, Selection},
    platform::base::error::damage_shown_by,
};

/// A node fits one block of a disk.
const MAX_NODE_BYTES: usize = 4000;

/// One that has outgrown that is cut into pieces of about this size, which leaves them room to grow.
const PIECE_BYTES: usize = 3300;

const CACHED_NODES: usize = 256;

/// What each place is to have. `None` takes it out.
pub type Edits = BTreeMap<Location, Option<Entry>>;

/// A place, with what each of two records says of it.
pub type RecordChange = (Location, [Option<Entry>; 2]);

/// A subtree, with the first place in it.
type Child = (Location, Digest);

#[derive(Serialize, Deserialize)]
pub(super) enum Node {
    Leaf(Vec<(Location, Entry)>),
    Inner { height: u8, children: Vec<Child> },
}

#[derive(Default)]
pub(super) struct NodeCache(RefCell<HashMap<Digest, Arc<Node>>>);

pub(super) struct Tree<'a> {
    pub cache: &'a NodeCache,
    pub read: &'a dyn Fn(Digest) -> Result<Vec<u8>>,
}

pub type Put<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Digest>;

impl Node {
    fn height(&self) -> u8 {
        match self {
            Self::Leaf(_) => 0,
            Self::Inner { height, .. } => *height,
        }
    }
}

impl Tree<'_> {
    pub fn node(&self, id: Digest) -> Result<Arc<Node>> {
        if let Some(node) = self.cache.0.borrow().get(&id) {
            return Ok(node.clone());
        }
        let node = Arc::new(self.read_node(id)?);
        let mut cache = self.cache.0.borrow_mut();
        if cache.len() >= CACHED_NODES {
            cache.clear();
        }
        cache.insert(id, node.clone());
        Ok(node)
    }

    pub fn read_node(&self, id: Digest) -> Result<Node> {
        if id == RecordId::EMPTY.0 {
            return Ok(Node::Leaf(Vec::new()));
        }
        postcard::from_bytes(&(self.read)(id)?).map_err(|cause| damage_shown_by(cause, format!("{id} is no record")))
    }

    pub fn get(&self, RecordId(mut id): RecordId, at: &Location) -> Result<Option<Entry>> {
        loop {
            match &*self.node(id)? {
                Node::Leaf(entries) => {
                    return Ok(entries.binary_search_by(|(known, _)| known.cmp(at)).ok().map(|found| entries[found].1));
                }
                Node::Inner { children, .. } => {
                    id = children[children.partition_point(|(first, _)| first <= at).saturating_sub(1)].1;
                }
            }
        }
    }

    pub fn entries(&self, record: RecordId) -> Result<Entries> {
        let (mut pending, mut all) = (vec![record.0], Vec::new());
        while let Some(id) = pending.pop() {
            match self.read_node(id)? {
                Node::Leaf(entries) => all.extend(entries),
                Node::Inner { children, .. } => pending.extend(children.into_iter().rev().map(|(_, child)| child)),
            }
        }
        Ok(Entries::from_iter(all))
    }

    /// The selected places at which two records differ, in order.
    pub fn changes(&self, records: [RecordId; 2], selection: &Selection) -> Result<Vec<RecordChange>> {
        let mut sides = records.map(|record| vec![record.0]);
        loop {
            let [ours, theirs] = sides.each_ref().map(|side| HashSet::<Digest>::from_iter(side.iter().copied()));
            sides[0].retain(|id| !theirs.contains(id));
            sides[1].retain(|id| !ours.contains(id));

            // Each side's nodes are all of one height.
            let height_of = |side: &Vec<Digest>| side.first().map_or(Ok(0), |id| self.node(*id).map(|it| it.height()));
            let heights = [height_of(&sides[0])?, height_of(&sides[1])?];
            let highest = heights[0].max(heights[1]);
            if highest == 0 {
                return self.changes_in_leaves(&sides, selection);
            }
            for (side, _) in sides.iter_mut().zip(heights).filter(|(_, height)| *height == highest) {
                *side = self.children_of(side, selection)?;
            }
        }
    }

    fn children_of(&self, parents: &[Digest], selection: &Selection) -> Result<Vec<Digest>> {
        let mut all = Vec::new();
        for parent in parents {
            let Node::Inner { children, .. } = &*self.node(*parent)? else { continue };
            for (position, (first, id)) in children.iter().enumerate() {
                if may_be_between(selection, first, children.get(position + 1).map(|(next, _)| next)) {
                    all.push(*id);
                }
            }
        }
        Ok(all)
    }

    fn changes_in_leaves(&self, sides: &[Vec<Digest>; 2], selection: &Selection) -> Result<Vec<RecordChange>> {
        let mut pairs = BTreeMap::<Location, [Option<Entry>; 2]>::new();
        for (side, leaves) in sides.iter().enumerate() {
            for leaf in leaves {
                let Node::Leaf(entries) = &*self.node(*leaf)? else { continue };
                for (at, entry) in entries.iter().filter(|(at, _)| selection.contains(at)) {
                    pairs.entry(at.clone()).or_default()[side] = Some(*entry);
                }
            }
        }
        Ok(pairs.into_iter().filter(|(_, [before, after])| before != after).collect())
    }

    /// The record that `edits` make of `record`. Its new nodes go to `put`.
    pub fn edit(&self, record: RecordId, edits: &Edits, put: Put) -> Result<RecordId> {
        if edits.is_empty() {
            return Ok(record);
        }
        let mut height = self.node(record.0)?.height();
        let mut tops = self.edit_beneath(record.0, &Vec::from_iter(edits), put)?;
        while tops.len() > 1 {
            height += 1;
            tops = write_nodes(tops, |children| Node::Inner { height, children }, put)?;
        }
        Ok(tops.pop().map_or(RecordId::EMPTY, |(_, id)| RecordId(id)))
    }

    /// The nodes that take the place of `id`: none if it is left empty, and several if it has outgrown its size.
    fn edit_beneath(&self, id: Digest, mut edits: &[(&Location, &Option<Entry>)], put: Put) -> Result<Vec<Child>> {
        match &*self.node(id)? {
            Node::Leaf(entries) => {
                let mut entries = Entries::from_iter(entries.iter().cloned());
                for (at, edit) in edits {
                    match edit {
                        Some(entry) => entries.insert((*at).clone(), *entry),
                        None => entries.remove(at),
                    };
                }
                write_nodes(Vec::from_iter(entries), Node::Leaf, put)
            }
            Node::Inner { height, children } => {
                let mut edited = Vec::new();
                for (position, child) in children.iter().enumerate() {
                    let next = children.get(position + 1);
                    let own;
                    (own, edits) =
                        edits.split_at(edits.partition_point(|(at, _)| next.is_none_or(|next| **at < next.0)));
                    match own {
                        [] => edited.push(child.clone()),
                        _ => edited.extend(self.edit_beneath(child.1, own, put)?),
                    }
                }
                write_nodes(edited, |children| Node::Inner { height: *height, children }, put)
            }
        }
    }
}

/// Writes `items` as one node, or as several if they do not fit one.
fn write_nodes<T: Serialize>(
    items: Vec<(Location, T)>,
    node_of: impl Fn(Vec<(Location, T)>) -> Node,
    put: Put,
) -> Result<Vec<Child>> {
    let sizes = items.iter().map(postcard::experimental::serialized_size).collect::<Result<Vec<_>, _>>()?;
    let total: usize = sizes.iter().sum();
    let share = if total <= MAX_NODE_BYTES { total } else { total.div_ceil(total.div_ceil(PIECE_BYTES)) };

    let mut pieces = Vec::<Vec<_>>::new();
    let mut filled = 0;
    for (item, size) in items.into_iter().zip(sizes) {
        // With two in each piece, every level is smaller than the one below, however long the paths are.
        match pieces.last_mut().filter(|piece| filled < share || piece.len() < 2) {
            Some(piece) => {
                piece.push(item);
                filled += size;
            }
            None => {
                pieces.push(vec![item]);
                filled = size;
            }
        }
    }
    pieces.into_iter().map(|piece| Ok((piece[0].0.clone(), put(&postcard::to_stdvec(&node_of(piece))?)?))).collect()
}

/// Whether `selection` may have a place from `first` up to `next`.
fn may_be_between(selection: &Selection, first: &Location, next: Option<&Location>) -> bool {
    let is_in_reach = |top: &Location| {
        (first <= top || first.as_bytes().starts_with(top.as_bytes())) && next.is_none_or(|next| top < next)
    };
    selection.paths.is_empty() || !selection.globs.is_empty() || selection.paths.iter().any(is_in_reach)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{RepoPath, SkipReason};

    #[derive(Default)]
    struct Memory(RefCell<HashMap<Digest, Vec<u8>>>);

    impl Memory {
        fn with_tree<T>(&self, work: impl FnOnce(Tree) -> Result<T>) -> T {
            work(Tree { cache: &NodeCache::default(), read: &|id| Ok(self.0.borrow()[&id].clone()) }).unwrap()
        }

        fn edit(&self, record: RecordId, edits: &Edits) -> RecordId {
            let mut put = |node: &[u8]| {
                self.0.borrow_mut().insert(Digest::of(node), node.to_vec());
                Ok(Digest::of(node))
            };
            self.with_tree(|tree| tree.edit(record, edits, &mut put))
        }
    }

    /// Long names make a deep tree of few entries.
    fn place(number: u16) -> Location {
        RepoPath::new(&format!("{}/{number}{}", number % 7, "x".repeat(600))).into()
    }

    fn edits() -> impl Strategy<Value = Edits> {
        let entry = prop::option::of(prop_oneof![Just(Entry::Gone), Just(Entry::PassedOver(Some(SkipReason::Junk)))]);
        prop::collection::btree_map((0..200u16).prop_map(place), entry, 0..150)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::platform::base::seeded_cases() })]

        #[test]
        fn a_record_is_a_map_whose_past_stays(rounds in prop::collection::vec(edits(), 1..6)) {
            let (memory, mut past) = (Memory::default(), vec![(RecordId::EMPTY, Entries::new())]);
            for edits in rounds {
                let (record, mut map) = past[past.len() - 1].clone();
                map.retain(|at, _| !edits.contains_key(at));
                map.extend(edits.iter().filter_map(|(at, edit)| Some((at.clone(), (*edit)?))));
                past.push((memory.edit(record, &edits), map));
            }

            let (newest, now) = &past[past.len() - 1];
            for (record, then) in &past {
                prop_assert_eq!(&memory.with_tree(|tree| tree.entries(*record)), then);
                prop_assert_eq!(memory.with_tree(|tree| tree.get(*record, &place(9))), then.get(&place(9)).copied());
                for selection in [Selection::default(), Selection::only(&RepoPath::new("3").into())] {
                    let pair = |at: &Location| (at.clone(), [then.get(at).copied(), now.get(at).copied()]);
                    let mut expected = BTreeMap::from_iter(then.keys().chain(now.keys()).map(pair));
                    expected.retain(|at, [before, after]| before != after && selection.contains(at));
                    let found = memory.with_tree(|tree| tree.changes([*record, *newest], &selection));
                    prop_assert_eq!(found, Vec::from_iter(expected));
                }
            }
        }
    }
}
