//! Which files of the rescue store the records need, and which nothing does.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use anyhow::Result;

use super::{
    chunks::{ChunkStore, Expired},
    present::Present,
    reader::{SavedReader, WrittenOff},
    record::{Entry, GitEntry},
    tree::Node,
};
use crate::{
    model::{
        ContentId, Digest, FileVersionKey, GitPart, GitState, Location, RecordId, SavedVersion, Snapshot, StepNotes,
        Version,
    },
    platform::base::{error::is_damage, files, lock::Lock, scratch},
};

/// Copies, each with a place that it is of.
#[derive(Default)]
pub struct Needs {
    pub digests: HashMap<Digest, Location>,
    pub keys: HashMap<FileVersionKey, Location>,
}

impl Needs {
    pub fn has(&self, id: ContentId) -> bool {
        match id {
            ContentId::Digest(digest) => self.digests.contains_key(&digest),
            ContentId::Key(key) => self.keys.contains_key(&key),
            ContentId::Blob(_) | ContentId::Lfs(_) => false,
        }
    }
}

/// Says whether a copy, which is of some place, may stay.
pub type Wanted<'a> = &'a dyn Fn(&Location, ContentId) -> bool;

/// All that some records name. What is wanted must be added before what is not, since each node is read once.
pub struct References<'a> {
    reader: &'a SavedReader,
    /// The records' own nodes and lists, which stay for as long as their snapshots do.
    structure: HashSet<Digest>,
    pub wanted: Needs,
    /// What is named, but is to expire unless it is wanted too.
    unwanted: Needs,
    mirrors: HashSet<PathBuf>,
    /// The parts of records that cannot be read, and so may name anything.
    pub damaged: Vec<Digest>,
}

impl<'a> References<'a> {
    pub fn new(reader: &'a SavedReader) -> Self {
        Self {
            reader,
            structure: HashSet::new(),
            wanted: Needs::default(),
            unwanted: Needs::default(),
            mirrors: HashSet::new(),
            damaged: Vec::new(),
        }
    }

    pub fn add_snapshot(&mut self, snapshot: &Snapshot, is_wanted: Wanted) -> Result<()> {
        self.add([snapshot.state.record, snapshot.base.state.record], snapshot.notes, is_wanted)
    }

    pub fn add_present(&mut self, present: &Present, is_wanted: Wanted) -> Result<()> {
        self.wanted
            .keys
            .extend(present.linked.clone().into_iter().filter(|(key, at)| is_wanted(at, ContentId::Key(*key))));
        let (base, notes) = present.awaited.map_or((None, None), |awaited| (awaited.base, awaited.notes));
        self.add([present.record, base], notes, is_wanted)
    }

    pub fn add(&mut self, records: [Option<RecordId>; 2], notes: Option<Digest>, is_wanted: Wanted) -> Result<()> {
        let mut pending = Vec::from_iter(records.into_iter().flatten().map(|record| record.0));
        while let Some(id) = pending.pop() {
            match self.visit(id, |reader| reader.with_tree(|tree| tree.read_node(id)))? {
                Some(Node::Inner { children, .. }) => pending.extend(children.into_iter().map(|(_, child)| child)),
                Some(Node::Leaf(entries)) => {
                    entries.iter().try_for_each(|(at, entry)| self.add_entry(at, entry, is_wanted))?;
                }
                None => {}
            }
        }
        for item in self.visit_value::<StepNotes>(notes)?.into_iter().flat_map(|notes| notes.dropped) {
            self.mirrors.insert(self.reader.chunks.mirror_of(&item.place));
            match &item.part {
                GitPart::Repository(state) => self.add_repository(state, is_wanted),
                GitPart::Settings(file) => file
                    .copies()
                    .for_each(|copy| self.add_digest(item.place.common_dir.join(&file.path), copy.digest, is_wanted)),
                GitPart::Ref { .. } | GitPart::Stash(_) | GitPart::Staged { .. } => {}
            }
        }
        Ok(())
    }

    /// What `read` makes of a part of a record, unless that has been visited or is damaged.
    fn visit<T>(&mut self, id: Digest, read: impl FnOnce(&SavedReader) -> Result<T>) -> Result<Option<T>> {
        if !self.structure.insert(id) {
            return Ok(None);
        }
        match read(self.reader) {
            Err(error) if is_damage(&error) || error.is::<WrittenOff>() => {
                self.damaged.push(id);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    fn visit_value<T: serde::de::DeserializeOwned>(&mut self, id: Option<Digest>) -> Result<Option<T>> {
        id.map_or(Ok(None), |id| self.visit(id, |reader| reader.value(id)))
    }

    fn add_entry(&mut self, at: &Location, entry: &Entry, is_wanted: Wanted) -> Result<()> {
        match *entry {
            Entry::File(file) => self.add_version(at, file.version, is_wanted),
            Entry::Git(GitEntry { repositories, index }) => {
                index.into_iter().for_each(|index| self.add_digest(at.join(".git/index"), index, is_wanted));
                for state in self.visit_value::<Vec<GitState>>(repositories)?.into_iter().flatten() {
                    self.add_repository(&state, is_wanted);
                }
            }
            Entry::Folder(_) | Entry::Gone | Entry::PassedOver(_) | Entry::Unkept(_) => {}
        }
        Ok(())
    }

    fn add_version(&mut self, at: &Location, version: SavedVersion, is_wanted: Wanted) {
        let resolved = self.reader.resolve(version);
        if let Some(key) = version.key() {
            self.needs(is_wanted(at, Version::Saved(resolved).id())).keys.entry(key).or_insert_with(|| at.clone());
        }
        if let Some(copy) = resolved.copy() {
            self.add_digest(at.clone(), copy.digest, is_wanted);
        }
    }

    fn add_repository(&mut self, state: &GitState, is_wanted: Wanted) {
        self.mirrors.insert(self.reader.chunks.mirror_of(&state.place));
        for (path, digest) in state.entries.iter().filter_map(|(path, (_, copy))| Some((path, copy.as_ref()?.digest))) {
            self.add_digest(state.place.common_dir.join(path), digest, is_wanted);
        }
    }

    fn add_digest(&mut self, at: Location, digest: Digest, is_wanted: Wanted) {
        self.needs(is_wanted(&at, ContentId::Digest(digest))).digests.entry(digest).or_insert(at);
    }

    fn needs(&mut self, is_wanted: bool) -> &mut Needs {
        if is_wanted { &mut self.wanted } else { &mut self.unwanted }
    }

    /// What will have expired once the garbage has gone: what had already, and what is not wanted.
    pub fn expired(&self) -> Expired {
        let chunks = &self.reader.chunks;
        let mut expired = chunks.expired();
        expired.digests.retain(|digest| {
            (self.wanted.digests.contains_key(digest) && !chunks.contains(*digest)) || self.damaged.contains(digest)
        });
        expired.keys.retain(|key| self.wanted.keys.contains_key(key) || self.unwanted.keys.contains_key(key));

        expired.digests.extend(self.unwanted.digests.keys().filter(|digest| !self.wanted.digests.contains_key(digest)));
        let unwanted = self.unwanted.keys.keys().filter(|key| !self.wanted.keys.contains_key(key));
        expired.keys.extend(unwanted.filter(|key| chunks.copy_under(**key).is_some()));
        expired
    }

    /// The files that nothing wanted needs. Whoever deletes them holds the store's lock alone.
    pub fn garbage(&self) -> Result<Vec<PathBuf>> {
        let chunks: &ChunkStore = &self.reader.chunks;
        let mut needed = HashSet::new();
        for &digest in self.wanted.digests.keys().chain(&self.structure) {
            needed.insert(chunks.list_file(digest));
            needed.extend(chunks.chunks_of(digest)?.into_iter().map(|chunk| chunks.chunk_file(chunk)));
        }
        needed.extend(self.wanted.keys.keys().flat_map(|key| chunks.files_of_key(*key)));

        // Lists go before their chunks, so that a copy never seems to be there in part.
        let mut garbage = Vec::new();
        for folder in [chunks.keyed_folder(), chunks.dir.join("lists"), chunks.dir.join("chunks")] {
            garbage.extend(files::children_for_certain(&folder)?);
        }
        let is_being_filled = |path: &PathBuf| path.starts_with(chunks.keyed_folder()) && Lock::is_held(path);
        garbage.retain(|path| !needed.contains(path) && !path.ends_with(scratch::FOLDER) && !is_being_filled(path));

        for mirror in files::children_for_certain(&chunks.mirrors_folder())? {
            if !self.mirrors.contains(&mirror) {
                garbage.extend(files::descendants(&mirror).map(walkdir::DirEntry::into_path));
            }
        }
        Ok(garbage)
    }
}
