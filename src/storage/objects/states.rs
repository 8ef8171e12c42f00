//! Reading, comparing and changing states.
//!
//! Git's trees cannot say that a file is private or was left out. So beside the tree of files stand
//! two sparse trees of the same shape, whose leaves are tiny blobs that name a [`Mark`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice};
use percent_encoding::percent_decode;

use super::{
    reader::{MAX_PATH_BYTES, Objects},
    shards::{MAX_DEPTH, is_shard, shard_of},
    sink::{Preview, Sink},
    tree::{TreeBuilder, TreeEntry},
};
use crate::model::{
    BlobVersion, Content, FileKind, Layer, Mark, Mode, ObjectKind, Oid, RepoPath, RepoPathBuf, Selection, SkipReason,
    State, Version,
};

/// The name that stands for `name` in a tree of marks. Git accepts it whatever `name` is.
pub fn mark_name(name: &[u8]) -> Vec<u8> {
    [b"+".as_slice(), &name.replace("%", "%25").replace("\\", "%5C")].concat()
}

fn name_of_mark(name: &[u8]) -> Vec<u8> {
    percent_decode(name.strip_prefix(b"+").unwrap_or(name)).collect()
}

impl Objects {
    /// What the trees of `state` say about `path`. Nothing is seen beneath a skipped directory.
    pub fn content_at(&self, state: &State, path: &RepoPath) -> Result<Content> {
        let mark = self.mark(state.marks, path)?;
        // This comes first because the `repo` store keeps `HEAD`'s entry for a skipped file.
        if let Some(Mark::Skipped(reason)) = mark {
            return Ok(Content::Unseen(Some(reason)));
        }
        if let Some((mode, blob)) = self.entry(state.files, path)?
            && let Some(kind) = FileKind::of_tree_mode(mode)
        {
            return Ok(Content::File(Version::Blob(BlobVersion { blob, kind, private: mark == Some(Mark::Private) })));
        }
        Ok(match self.mark(state.ignored, path)? {
            Some(Mark::Skipped(reason)) => Content::Unseen(Some(reason)),
            _ => Content::Absent,
        })
    }

    /// The selected paths at which two states differ in any of `layers`.
    pub fn changed_paths(
        &self,
        states: [&State; 2],
        layers: &[Layer],
        selection: &Selection,
    ) -> Result<BTreeSet<RepoPathBuf>> {
        let mut changed = BTreeSet::new();
        for &layer in layers {
            self.changed_leaves(
                states.map(|state| Some(state.tree(layer))),
                layer,
                RepoPath::root(),
                selection,
                &mut changed,
            )?;
        }
        Ok(changed)
    }

    /// The selected files that the trees of `state` hold, in order.
    pub fn files(&self, state: &State, selection: &Selection) -> Result<Vec<(RepoPathBuf, BlobVersion)>> {
        let mut files = Vec::new();
        for path in self.changed_paths([&State::empty(self.hash), state], &[Layer::Files], selection)? {
            if let Content::File(Version::Blob(version)) = self.content_at(state, &path)? {
                files.push((path, version));
            }
        }
        Ok(files)
    }

    /// `state` with these entries laid over its files.
    pub fn graft(&self, state: State, entries: &[(RepoPathBuf, Mode, Oid)], sink: &dyn Sink) -> Result<State> {
        Ok(State { files: self.graft_tree(state.files, entries, sink)?, ..state })
    }

    /// `state` with these files in it, even if its rules left them out.
    pub fn with_files(&self, state: State, files: &[(RepoPathBuf, BlobVersion)], sink: &dyn Sink) -> Result<State> {
        let entries: Vec<_> =
            files.iter().map(|(path, version)| (path.clone(), version.kind.tree_mode(), version.blob)).collect();
        let mut marks = Vec::new();
        for (path, _) in files.iter().filter(|(_, version)| version.private) {
            let path = bstr::join("/", path.components().map(mark_name));
            marks.push((path.into(), Mode::Blob, sink.put(gix::objs::Kind::Blob, Mark::Private.name().as_bytes())?));
        }
        Ok(State { marks: self.graft_tree(state.marks, &marks, sink)?, ..self.graft(state, &entries, sink)? })
    }

    /// As [`Self::with_files`], but the new trees stay in this reader's memory.
    pub fn preview_with_files(&self, state: State, files: &[(RepoPathBuf, BlobVersion)]) -> Result<State> {
        let preview = Preview::with_contents(self.hash);
        let state = self.with_files(state, files, &preview)?;
        self.add(preview);
        Ok(state)
    }

    /// Makes `content` readable through this reader alone.
    pub fn preview_blob(&self, content: &[u8]) -> Result<Oid> {
        let preview = Preview::with_contents(self.hash);
        let blob = preview.put(gix::objs::Kind::Blob, content)?;
        self.add(preview);
        Ok(blob)
    }

    fn graft_tree(&self, root: Oid, entries: &[(RepoPathBuf, Mode, Oid)], sink: &dyn Sink) -> Result<Oid> {
        if entries.is_empty() {
            return Ok(root);
        }
        let mut merged: BTreeMap<_, _> =
            self.tree(root)?.0.iter().map(|entry| (entry.name.clone(), (entry.mode, entry.id))).collect();
        let mut deeper = BTreeMap::<BString, Vec<_>>::new();
        for (path, mode, id) in entries {
            match path.split_once_str("/") {
                Some((dir, rest)) => deeper.entry(dir.into()).or_default().push((rest.to_vec().into(), *mode, *id)),
                None => drop(merged.insert(path.name().to_owned(), (*mode, *id))),
            }
        }
        for (dir, entries) in deeper {
            let subtree = merged
                .get(&dir)
                .filter(|(mode, _)| *mode == Mode::Tree)
                .map_or(Oid::empty_tree(self.hash), |(_, id)| *id);
            merged.insert(dir, (Mode::Tree, self.graft_tree(subtree, &entries, sink)?));
        }
        let mut builder = TreeBuilder::new();
        merged.into_iter().for_each(|(name, (mode, id))| builder.add(name, mode, id));
        Ok(builder.write(sink, None)?.unwrap_or(root))
    }

    /// The mark on `path`, or the skip on something above it.
    fn mark(&self, root: Oid, path: &RepoPath) -> Result<Option<Mark>> {
        let mut tree = root;
        let mut names = path.components().peekable();
        while let Some(name) = names.next().filter(|_| !tree.is_empty_tree()) {
            match self.find_in_shards(tree, &mark_name(name))? {
                None => break,
                Some((Mode::Tree, inner)) => tree = inner,
                Some((_, blob)) => {
                    let mark = self.read_mark(blob)?;
                    return Ok((mark != Mark::Private || names.peek().is_none()).then_some(mark));
                }
            }
        }
        Ok(None)
    }

    fn find_in_shards(&self, mut id: Oid, name: &[u8]) -> Result<Option<(Mode, Oid)>> {
        for depth in 0..=MAX_DEPTH {
            let tree = self.tree(id)?;
            if let Some(entry) = tree.find(name) {
                return Ok(Some((entry.mode, entry.id)));
            }
            let Some(shard) = tree.find(shard_of(name, depth).as_bytes()) else { break };
            id = shard.id;
        }
        Ok(None)
    }

    fn read_mark(&self, blob: Oid) -> Result<Mark> {
        for mark in SkipReason::ALL.into_iter().map(Mark::Skipped).chain([Mark::Private]) {
            if Oid::of(self.hash, ObjectKind::Blob, mark.name().as_bytes())? == blob {
                return Ok(mark);
            }
        }
        // A mark from a later version still means that the path must be left alone.
        Ok(Mark::Skipped(SkipReason::Unrepresentable))
    }

    fn changed_leaves(
        &self,
        trees: [Option<Oid>; 2],
        layer: Layer,
        dir: &RepoPath,
        selection: &Selection,
        changed: &mut BTreeSet<RepoPathBuf>,
    ) -> Result<()> {
        self.changed_in_shards(trees, layer, (dir, 0), selection, changed)
    }

    fn changed_in_shards(
        &self,
        trees: [Option<Oid>; 2],
        layer: Layer,
        (dir, depth): (&RepoPath, u32),
        selection: &Selection,
        changed: &mut BTreeSet<RepoPathBuf>,
    ) -> Result<()> {
        if trees[0] == trees[1] || !selection.reaches_in_project(dir) {
            return Ok(());
        }
        ensure!(dir.len() < MAX_PATH_BYTES, "a stored path is longer than {MAX_PATH_BYTES} bytes");
        let [before, after] = trees.map(|id| self.tree(id.unwrap_or(Oid::empty_tree(self.hash))));
        let (before, after) = (before?, after?);
        for (name, entries) in before.differences(&after) {
            let is_tree = |entry: &&TreeEntry| entry.mode == Mode::Tree;
            let subtrees = entries.map(|entry| entry.filter(is_tree).map(|entry| entry.id));
            if layer != Layer::Files && is_shard(name) && depth < MAX_DEPTH {
                self.changed_in_shards(subtrees, layer, (dir, depth + 1), selection, changed)?;
                continue;
            }
            let path = if layer == Layer::Files { dir.join(name) } else { dir.join(name_of_mark(name)) };
            self.changed_leaves(subtrees, layer, &path, selection, changed)?;
            if entries.iter().flatten().any(|entry| !is_tree(entry))
                && (selection.is_everything() || selection.contains(&path.clone().into()))
            {
                changed.insert(path);
            }
        }
        Ok(())
    }
}
