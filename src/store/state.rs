//! A project's state as three trees, and how two states differ.
//!
//! Git's trees cannot say that a file is private or was left out. So beside the tree of files stand
//! two sparse trees of the same shape, whose leaves are tiny blobs that name a [`Mark`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice};
use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use super::{Mode, Objects, Sink, TreeBuilder, objects::MAX_PATH_BYTES, tree::TreeEntry};
use crate::base::{
    oid::{HashKind, Oid},
    paths::{self, Selection},
};

/// Everything that is recorded about a project's files at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub files: Oid,
    pub marks: Oid,
    pub ignored: Oid,
}

/// One of a state's trees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Files,
    /// Private files, and skips that the user is told about.
    Marks,
    /// Ignored and junk entries, which come and go without causing a snapshot.
    Ignored,
}

/// Why an entry is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SkipReason {
    Ignored,
    Junk,
    Secret,
    TooLarge,
    Unreadable,
    Special,
    Unrepresentable,
    Runaway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Private,
    Skipped(SkipReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    Regular,
    Executable,
    Symlink,
}

/// One version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub blob: Oid,
    pub kind: FileKind,
    pub private: bool,
}

/// What a state says about one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Absent,
    File(Version),
    Skipped(SkipReason),
}

/// A path about which two states disagree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub path: BString,
    pub before: Slot,
    pub after: Slot,
}

impl State {
    pub fn empty(hash: HashKind) -> Self {
        Self::of_tree(Oid::empty_tree(hash))
    }

    /// The state of a plain git tree.
    pub fn of_tree(files: Oid) -> Self {
        let empty = Oid::empty_tree(files.hash_kind());
        Self { files, marks: empty, ignored: empty }
    }

    /// Whether the step from `self` to `other` is worth a snapshot.
    pub fn differs_from(&self, other: &Self) -> bool {
        (self.files, self.marks) != (other.files, other.marks)
    }
}

impl SkipReason {
    const ALL: [Self; 8] = [
        Self::Ignored,
        Self::Junk,
        Self::Secret,
        Self::TooLarge,
        Self::Unreadable,
        Self::Special,
        Self::Unrepresentable,
        Self::Runaway,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ignored => "ignored",
            Self::Junk => "junk",
            Self::Secret => "secret",
            Self::TooLarge => "too-large",
            Self::Unreadable => "unreadable",
            Self::Special => "special",
            Self::Unrepresentable => "unrepresentable",
            Self::Runaway => "runaway",
        }
    }

    /// Whether nobody would expect the entry to be protected.
    pub fn is_quiet(self) -> bool {
        matches!(self, Self::Ignored | Self::Junk)
    }
}

impl Mark {
    /// The content of this mark's blob.
    pub fn name(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Skipped(reason) => reason.name(),
        }
    }

    fn read(objects: &Objects, blob: Oid) -> Result<Self> {
        let all = SkipReason::ALL.into_iter().map(Self::Skipped).chain([Self::Private]);
        for mark in all {
            if Oid::of(objects.hash, gix::objs::Kind::Blob, mark.name().as_bytes())? == blob {
                return Ok(mark);
            }
        }
        // A mark from a later version still means that the path must be left alone.
        Ok(Self::Skipped(SkipReason::Unrepresentable))
    }
}

impl FileKind {
    pub fn of_mode(mode: u32) -> Self {
        match mode {
            _ if mode & 0o170_000 == 0o120_000 => Self::Symlink,
            _ if mode & 0o100 != 0 => Self::Executable,
            _ => Self::Regular,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Regular => "a plain file",
            Self::Executable => "executable",
            Self::Symlink => "a symlink",
        }
    }

    pub fn tree_mode(self) -> Mode {
        match self {
            Self::Regular => Mode::Blob,
            Self::Executable => Mode::BlobExecutable,
            Self::Symlink => Mode::Link,
        }
    }

    fn of_tree_mode(mode: Mode) -> Option<Self> {
        [Self::Regular, Self::Executable, Self::Symlink].into_iter().find(|kind| kind.tree_mode() == mode)
    }
}

impl Version {
    /// The version of a file with this content and `st_mode`.
    pub fn on_disk(blob: Oid, mode: u32) -> Self {
        let kind = FileKind::of_mode(mode);
        Self { blob, kind, private: kind != FileKind::Symlink && mode & 0o077 == 0 }
    }
}

impl Slot {
    pub fn file(self) -> Option<Version> {
        match self {
            Self::File(version) => Some(version),
            Self::Absent | Self::Skipped(_) => None,
        }
    }

    pub fn skip_reason(self) -> Option<SkipReason> {
        match self {
            Self::Skipped(reason) => Some(reason),
            Self::Absent | Self::File(_) => None,
        }
    }
}

/// The name that stands for `name` in a tree of marks. Git accepts it whatever `name` is.
pub fn mark_name(name: &[u8]) -> Vec<u8> {
    [b"+".as_slice(), &name.replace("%", "%25").replace("\\", "%5C")].concat()
}

fn name_of_mark(name: &[u8]) -> Vec<u8> {
    percent_decode(name.strip_prefix(b"+").unwrap_or(name)).collect()
}

impl Objects {
    /// What `state` says about `path`. A path beneath a skipped directory is skipped.
    pub fn slot(&self, state: &State, path: &[u8]) -> Result<Slot> {
        let mark = self.mark(state.marks, path)?;
        // This comes first because the `repo` store keeps `HEAD`'s entry for a skipped file.
        if let Some(Mark::Skipped(reason)) = mark {
            return Ok(Slot::Skipped(reason));
        }
        if let Some((mode, blob)) = self.entry(state.files, path)?
            && let Some(kind) = FileKind::of_tree_mode(mode)
        {
            return Ok(Slot::File(Version { blob, kind, private: mark == Some(Mark::Private) }));
        }
        Ok(match self.mark(state.ignored, path)? {
            Some(Mark::Skipped(reason)) => Slot::Skipped(reason),
            _ => Slot::Absent,
        })
    }

    /// The selected paths at which two states differ, in order.
    pub fn differences(&self, before: &State, after: &State, selection: &Selection) -> Result<Vec<Difference>> {
        let mut changed = BTreeSet::new();
        self.changed_leaves([Some(before.files), Some(after.files)], Layer::Files, b"", selection, &mut changed)?;
        self.changed_leaves([Some(before.marks), Some(after.marks)], Layer::Marks, b"", selection, &mut changed)?;
        let mut differences = Vec::with_capacity(changed.len());
        for path in changed {
            let (before, after) = (self.slot(before, &path)?, self.slot(after, &path)?);
            if before != after {
                differences.push(Difference { path, before, after });
            }
        }
        Ok(differences)
    }

    /// The selected files in `state`, in order.
    pub fn files(&self, state: &State, selection: &Selection) -> Result<Vec<(BString, Version)>> {
        let all = self.differences(&State::empty(self.hash), state, selection)?;
        Ok(all.into_iter().filter_map(|difference| Some((difference.path, difference.after.file()?))).collect())
    }

    /// `state` with these entries laid over its files.
    pub fn graft(&self, state: State, entries: &[(BString, Mode, Oid)], sink: &dyn Sink) -> Result<State> {
        Ok(State { files: self.graft_tree(state.files, entries, sink)?, ..state })
    }

    /// `state` with these files in it, even if its rules left them out.
    pub fn with_files(&self, state: State, files: &[(BString, Version)], sink: &dyn Sink) -> Result<State> {
        let entries: Vec<_> =
            files.iter().map(|(path, version)| (path.clone(), version.kind.tree_mode(), version.blob)).collect();
        let mut marks = Vec::new();
        for (path, _) in files.iter().filter(|(_, version)| version.private) {
            let path = bstr::join("/", paths::components(path).map(mark_name));
            marks.push((path.into(), Mode::Blob, sink.put(gix::objs::Kind::Blob, Mark::Private.name().as_bytes())?));
        }
        Ok(State { marks: self.graft_tree(state.marks, &marks, sink)?, ..self.graft(state, &entries, sink)? })
    }

    /// As [`Self::with_files`], but only this reader learns of the new trees.
    pub fn imagine_with_files(&self, state: State, files: &[(BString, Version)]) -> Result<State> {
        let preview = super::Preview::with_contents(self.hash);
        let state = self.with_files(state, files, &preview)?;
        self.add(preview);
        Ok(state)
    }

    fn graft_tree(&self, root: Oid, entries: &[(BString, Mode, Oid)], sink: &dyn Sink) -> Result<Oid> {
        if entries.is_empty() {
            return Ok(root);
        }
        let mut merged: BTreeMap<_, _> =
            self.tree(root)?.0.iter().map(|entry| (entry.name.clone(), (entry.mode, entry.id))).collect();
        let mut deeper = BTreeMap::<BString, Vec<_>>::new();
        for (path, mode, id) in entries {
            match path.split_once_str("/") {
                Some((dir, rest)) => deeper.entry(dir.into()).or_default().push((rest.into(), *mode, *id)),
                None => drop(merged.insert(path.clone(), (*mode, *id))),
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
    fn mark(&self, root: Oid, path: &[u8]) -> Result<Option<Mark>> {
        let mut tree = root;
        let mut names = paths::components(path).peekable();
        while let Some(name) = names.next().filter(|_| !tree.is_empty_tree()) {
            match self.tree(tree)?.find(&mark_name(name)) {
                None => break,
                Some(entry) if entry.mode == Mode::Tree => tree = entry.id,
                Some(entry) => {
                    let mark = Mark::read(self, entry.id)?;
                    return Ok((mark != Mark::Private || names.peek().is_none()).then_some(mark));
                }
            }
        }
        Ok(None)
    }

    fn changed_leaves(
        &self,
        trees: [Option<Oid>; 2],
        layer: Layer,
        dir: &[u8],
        selection: &Selection,
        changed: &mut BTreeSet<BString>,
    ) -> Result<()> {
        if trees[0] == trees[1] || !selection.reaches(dir) {
            return Ok(());
        }
        ensure!(dir.len() < MAX_PATH_BYTES, "a stored path is longer than {MAX_PATH_BYTES} bytes");
        let [before, after] = trees.map(|id| self.tree(id.unwrap_or(Oid::empty_tree(self.hash))));
        let (before, after) = (before?, after?);
        for (name, entries) in before.differences(&after) {
            let path =
                if layer == Layer::Files { paths::join(dir, name) } else { paths::join(dir, &name_of_mark(name)) };
            let is_tree = |entry: &&TreeEntry| entry.mode == Mode::Tree;
            self.changed_leaves(
                entries.map(|entry| entry.filter(is_tree).map(|entry| entry.id)),
                layer,
                &path,
                selection,
                changed,
            )?;
            if entries.iter().flatten().any(|entry| !is_tree(entry)) && selection.contains(&path) {
                changed.insert(path);
            }
        }
        Ok(())
    }
}
