//! The scratch index: what was on disk at the last capture, as a tree of directories.
//!
//! It is a cache. Its file is checksummed, and any doubt about it means starting from nothing.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Layer, Oid, RepoPath, RepoPathBuf, SkipReason, Totals},
    platform::{
        base::{
            fail,
            files::{self, Durability},
        },
        sys::{
            file_clock,
            stamp::{FileId, Stamp},
        },
    },
};

/// Changes whenever the layout or the meaning of the file does.
const FILE_MAGIC: &[u8] = b"wipsnap index 4\n";

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    /// A commit that pins every object named here. Once it is gone, each has to be looked up.
    pub anchor: Option<Oid>,
    pub(super) root: Dir,
    /// Captured files with several names, since a write through one raises no event for the others.
    pub(super) hard_links: BTreeSet<RepoPathBuf>,
    /// When the last walk began, in nanoseconds.
    pub(super) walked_at: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Dir {
    /// Sorted by name.
    pub entries: Vec<Entry>,
    pub inode: FileId,
    /// Fingerprint of the rules that the entries were judged by.
    pub rules: u64,
    /// One bit for each file here that rules came from, to notice when one is deleted.
    pub rule_sources: u8,
    trees: [CachedTree; 3],
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct CachedTree {
    /// `None` if the tree is empty.
    pub id: Option<Oid>,
    pub is_current: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: BString,
    pub node: Node,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) enum Node {
    /// Only while a capture is under way: nothing is there, or nothing was.
    #[default]
    Absent,
    Dir(Box<Dir>),
    File(File),
    Skipped(Skip),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct File {
    pub stamp: Stamp,
    /// What the file held when it was last read.
    pub content: Option<Content>,
    pub trust: Trust,
    /// It would be left out if git did not track it.
    pub needs_tracking: bool,
    /// It was let in despite its content, so a change of rules means reading it again.
    pub has_credentials: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Trust {
    /// The content is right for as long as the stamp stays.
    Settled,
    /// The file was as new as the moment it was read, so a write may have left the stamp alone.
    Suspect,
    /// It has to be read.
    Stale,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Content {
    pub blob: Oid,
    /// The start of its blake3 hash, which recognizes unchanged content without the store. All zeroes if git
    /// supplied the id.
    pub fingerprint: [u8; 16],
    pub lines: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Skip {
    pub reason: SkipReason,
    pub basis: Basis,
    pub stamp: Stamp,
    pub tracked: bool,
}

/// What a skip rests on, which decides when it is looked at again.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Basis {
    /// A pattern that matches its path.
    Pattern,
    /// A pattern in a file that has since been deleted. It holds while the entry stays unchanged.
    DeletedPattern,
    /// Its bytes. It holds while they and the rules stay unchanged.
    Content,
    /// Something that costs nothing to check again.
    Nature,
}

/// An entry that is left out of the snapshot.
pub struct Skipped {
    pub path: RepoPathBuf,
    pub reason: SkipReason,
    pub is_dir: bool,
    pub tracked: bool,
}

impl Skip {
    pub fn new(reason: SkipReason, basis: Basis, stamp: Stamp) -> Self {
        Self { reason, basis, stamp, tracked: false }
    }

    fn at(&self, path: RepoPathBuf) -> Skipped {
        Skipped { path, reason: self.reason, is_dir: self.stamp.is_dir(), tracked: self.tracked }
    }

    pub fn layer(&self) -> Layer {
        if self.reason.is_quiet() && !self.tracked { Layer::Ignored } else { Layer::Marks }
    }
}

impl Dir {
    pub fn position(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| entry.name.as_bytes().cmp(name))
    }

    pub fn tree(&mut self, layer: Layer) -> &mut CachedTree {
        &mut self.trees[layer as usize]
    }

    /// Whether anything here or below changed since the files' tree was last written.
    pub fn is_touched(&self) -> bool {
        !self.trees[Layer::Files as usize].is_current
    }

    pub fn touch(&mut self) {
        self.trees.iter_mut().for_each(|tree| tree.is_current = false);
    }

    /// Calls `visit` with the directory, name and node of everything but directories, at any depth
    /// that `descend` allows.
    pub fn for_each_leaf<'a>(
        &'a mut self,
        path: &RepoPath,
        descend: fn(&Self) -> bool,
        visit: &mut impl FnMut(&RepoPath, &BStr, &'a mut Node),
    ) {
        if !descend(self) {
            return;
        }
        for Entry { name, node } in &mut self.entries {
            match node {
                Node::Dir(dir) => dir.for_each_leaf(&path.join(name), descend, visit),
                leaf => visit(path, name.as_bstr(), leaf),
            }
        }
    }

    fn skipped(&mut self, path: &RepoPath, descend: fn(&Self) -> bool) -> Vec<Skipped> {
        let mut all = Vec::new();
        self.for_each_leaf(path, descend, &mut |dir, name, node| {
            if let Node::Skipped(skip) = node {
                all.push(skip.at(dir.join(name)));
            }
        });
        all
    }

    fn subdirectories(&mut self) -> impl Iterator<Item = &mut Self> {
        self.entries
            .iter_mut()
            .filter_map(|entry| if let Node::Dir(dir) = &mut entry.node { Some(&mut **dir) } else { None })
    }

    fn forget_objects(&mut self, is_gone: &impl Fn(Layer, Oid) -> bool) {
        self.touch();
        for layer in [Layer::Files, Layer::Marks, Layer::Ignored] {
            self.tree(layer).id.take_if(|id| is_gone(layer, *id));
        }
        for entry in &mut self.entries {
            match &mut entry.node {
                Node::Dir(dir) => dir.forget_objects(is_gone),
                Node::File(file) if file.content.is_some_and(|content| is_gone(Layer::Files, content.blob)) => {
                    (file.content, file.trust) = (None, Trust::Stale);
                }
                _ => {}
            }
        }
    }
}

impl Index {
    /// The index saved at `path`, or an empty one.
    pub fn load(path: &Path) -> Self {
        fs::read(path).ok().and_then(|bytes| Self::decode(&bytes)).unwrap_or_default()
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        fail::point("before-index");
        files::replace(path, &self.encode()?, Durability::Cached)
    }

    fn encode(&self) -> Result<Vec<u8>> {
        Ok(seal(postcard::to_extend(self, FILE_MAGIC.to_vec())?))
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let content = body.strip_prefix(FILE_MAGIC).filter(|_| blake3::hash(body) == *checksum)?;
        postcard::from_bytes(content).ok()
    }

    /// Forgets the objects that the store no longer `holds`, so that the next capture stores them again.
    pub fn forget_missing(&mut self, holds: impl Fn(Oid) -> bool) {
        self.root.forget_objects(&|layer, id| layer != Layer::Files || !holds(id));
    }

    /// Forgets the trees of each directory that has marks, which a commit of the user's does not pin.
    pub fn forget_marked_trees(&mut self) {
        fn forget(dir: &mut Dir) {
            if dir.tree(Layer::Marks).id.is_some() {
                dir.trees = Default::default();
                dir.subdirectories().for_each(forget);
            }
        }
        forget(&mut self.root);
    }

    /// Forgets the trees of ignored entries, which only a snapshot made from this index pins.
    pub fn forget_ignored_trees(&mut self) {
        fn forget(dir: &mut Dir) {
            if dir.tree(Layer::Ignored).id.is_some() {
                *dir.tree(Layer::Ignored) = CachedTree::default();
                dir.subdirectories().for_each(forget);
            }
        }
        forget(&mut self.root);
    }

    /// How many files are captured, and how many lines they hold.
    pub fn totals(&mut self) -> Totals {
        let (mut files, mut lines) = (0, 0);
        self.root.for_each_leaf(RepoPath::root(), |_| true, &mut |_, _, node| {
            if let Node::File(File { content: Some(content), .. }) = node {
                files += 1;
                lines += content.lines as usize;
            }
        });
        Totals { files, lines }
    }

    /// Whether it has never seen the disk.
    pub fn is_blank(&self) -> bool {
        self.walked_at == 0
    }

    /// Whether the last look at the disk began before `time`, on the clock of file times.
    pub fn is_older_than(&self, time: i64) -> bool {
        self.walked_at - file_clock::FILE_TIME_LAG <= time
    }

    /// Whether the newest files are at `root` too, most of them with the same size and time to the nanosecond.
    /// A move to another filesystem keeps those, and no checkout does.
    pub fn has_times_of(&mut self, root: &Path) -> bool {
        const SAMPLE: usize = 16;
        let mut files = Vec::new();
        self.root.for_each_leaf(RepoPath::root(), |_| true, &mut |dir, name, node| {
            if let Node::File(file) = node {
                files.push((file.stamp, dir.join(name)));
            }
        });
        files.sort_by_key(|(stamp, _)| std::cmp::Reverse(stamp.mtime));
        files.truncate(SAMPLE);
        let is_there = |(then, path): &&(Stamp, RepoPathBuf)| {
            let now = Stamp::at(&path.as_listed_in(root));
            then.mtime % 1_000_000_000 != 0 && now.is_some_and(|now| (now.size, now.mtime) == (then.size, then.mtime))
        };
        let has_newest = files.first().is_some_and(|(_, path)| path.as_listed_in(root).exists());
        has_newest && 2 * files.iter().filter(is_there).count() > files.len()
    }

    /// Every entry that is left out, ignored ones included.
    pub fn all_skipped(&mut self) -> Vec<Skipped> {
        self.skipped_around(RepoPath::root())
    }

    /// The skips that the user should hear of, and tracked files that the settings exclude.
    pub fn marked_skipped(&mut self) -> Vec<Skipped> {
        let may_have_marks = |dir: &Dir| {
            let marks = &dir.trees[Layer::Marks as usize];
            marks.id.is_some() || !marks.is_current
        };
        let mut skipped = self.root.skipped(RepoPath::root(), may_have_marks);
        skipped.retain(|skipped| skipped.tracked || !skipped.reason.is_quiet());
        skipped
    }

    /// The entries that are left out at or beneath `path`, or the one that it lies in.
    pub fn skipped_around(&mut self, path: &RepoPath) -> Vec<Skipped> {
        let mut dir = &mut self.root;
        for (name, so_far) in path.components().zip(path.parents().chain([path])) {
            let Ok(position) = dir.position(name) else { return Vec::new() };
            match &mut dir.entries[position].node {
                Node::Dir(inner) => dir = inner,
                Node::Skipped(skip) => return vec![skip.at(so_far.to_owned())],
                Node::File(_) | Node::Absent => return Vec::new(),
            }
        }
        dir.skipped(path, |_| true)
    }

    /// The folders at and beneath `path` that have nothing in them, which git's trees cannot hold.
    pub fn empty_folders(&self, path: &RepoPath) -> Vec<RepoPathBuf> {
        let mut top = &self.root;
        for name in path.components() {
            match top.position(name).map(|position| &top.entries[position].node) {
                Ok(Node::Dir(inner)) => top = inner,
                _ => return Vec::new(),
            }
        }
        let (mut pending, mut empty) = (vec![(path.to_owned(), top)], Vec::new());
        while let Some((path, dir)) = pending.pop() {
            for entry in &dir.entries {
                if let Node::Dir(inner) = &entry.node {
                    pending.push((path.join(&entry.name), inner));
                }
            }
            empty.extend((dir.entries.is_empty() && !path.is_root()).then_some(path));
        }
        empty
    }

    /// The stamp of the file that is captured at `path`, with whether an equal stamp means equal content.
    pub fn captured_as(&self, path: &RepoPath) -> Option<(Stamp, bool)> {
        let Node::File(file) = self.node(path)? else { return None };
        Some((file.stamp, file.trust == Trust::Settled))
    }

    /// Has the file that is captured at `path` be read again.
    pub(super) fn mark_stale(&mut self, path: &RepoPath) {
        let mut dir = &mut self.root;
        for name in path.components() {
            dir.touch();
            let Ok(position) = dir.position(name) else { return };
            match &mut dir.entries[position].node {
                Node::Dir(inner) => dir = inner,
                Node::File(file) => return file.trust = Trust::Stale,
                Node::Skipped(_) | Node::Absent => return,
            }
        }
    }

    /// Whether the entry at `path` is known to be what a file with this stamp holds.
    pub(super) fn is_settled(&self, path: &RepoPath, on_disk: Option<Stamp>) -> bool {
        match self.node(path) {
            Some(Node::File(file)) => file.trust == Trust::Settled && Some(file.stamp) == on_disk,
            Some(Node::Skipped(skip)) => Some(skip.stamp) == on_disk,
            _ => true,
        }
    }

    fn node(&self, path: &RepoPath) -> Option<&Node> {
        let mut dir = &self.root;
        for name in path.components() {
            match &dir.entries[dir.position(name).ok()?].node {
                Node::Dir(inner) => dir = inner,
                leaf => return Some(leaf),
            }
        }
        None
    }
}

fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    let checksum = blake3::hash(&bytes);
    bytes.extend(checksum.as_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample() -> Vec<u8> {
        let mut index = Index::default();
        let skip = Skip::new(SkipReason::Secret, Basis::Pattern, Stamp::default());
        index.root.entries.push(Entry { name: ".env".into(), node: Node::Skipped(skip) });
        index.encode().unwrap()
    }

    #[test]
    fn an_index_survives_its_file() {
        assert_eq!(Index::decode(&sample()).unwrap().all_skipped()[0].path.name(), ".env");
    }

    proptest! {
        #![proptest_config(crate::platform::base::seeded_cases())]

        #[test]
        fn any_damage_is_noticed(position: prop::sample::Index, flip in 1..=u8::MAX) {
            let mut bytes = sample();
            let position = position.index(bytes.len());
            prop_assert!(Index::decode(&bytes[..position]).is_none());
            bytes[position] ^= flip;
            prop_assert!(Index::decode(&bytes).is_none());
        }

        #[test]
        fn garbage_behind_a_valid_checksum_holds_no_more_entries_than_bytes(garbage: Vec<u8>) {
            let decoded = Index::decode(&seal([FILE_MAGIC, &garbage].concat()));
            prop_assert!(decoded.is_none_or(|index| index.root.entries.len() <= garbage.len()));
        }
    }
}
