//! Reading what the project's repositories have, or had and left in their mirrors.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{contents::Contents, versions::MAX_READ_BYTES};
use crate::{
    model::{
        Digest, GitItem, GitPart, GitPlace, GitState, HashKind, NoCopyReason, ObjectKind, Oid, SettingsFile,
        SettingsMerge, State, StoredCopy, in_mirror, lfs_path,
    },
    platform::{
        base::{error::damage, files},
        sys::file,
    },
    scan::rescue::{Condition, Depth, merge_settings},
    storage::{
        git::{Git, Repository, parse_index},
        objects::Objects,
        saved::Present,
        timeline::Timeline,
    },
};

/// Passes bytes on, and hashes them on the way.
struct Hashing<'a> {
    out: &'a mut dyn Write,
    hasher: gix::hash::Hasher,
}

impl Contents {
    /// Git in the repository at `git_dir`, with every object that was mirrored.
    pub fn git_in(&self, git_dir: &Path) -> Git {
        Git::local(git_dir).borrowing_objects(&self.mirrors())
    }

    pub fn mirror_of(&self, place: &GitPlace) -> PathBuf {
        self.saved.chunks.mirror_of(place)
    }

    /// What has become of the repository that was `recorded` in the project at `root`.
    pub fn condition_of(&self, recorded: &GitState, root: &Path) -> Condition {
        Condition::of(recorded, root, &self.saved.chunks, Depth::Thorough)
    }

    /// A blob of `repository`, which was at `place`, even if git has collected it since.
    pub fn git_blob(&self, place: &GitPlace, repository: Option<&Repository>, blob: Oid) -> Option<Vec<u8>> {
        let read = |objects: Objects| {
            objects.size(blob).filter(|size| *size <= MAX_READ_BYTES).and_then(|_| objects.blob(blob).ok())
        };
        repository
            .and_then(|it| read(it.objects()))
            .or_else(|| read(Objects::at(self.mirror_of(place), blob.hash_kind())))
    }

    /// The repository that `state` records at `place`.
    pub fn repository_in(&self, state: &State, place: &GitPlace) -> Result<Option<GitState>> {
        Ok(self.repositories(state)?.into_iter().find(|it| it.place == *place))
    }

    /// One of the files of a recorded git directory.
    pub fn git_file(&self, copy: StoredCopy) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.saved.copy_into(copy, &mut content).map(|()| content)
    }

    pub fn has_git_file(&self, copy: StoredCopy) -> bool {
        self.saved.has(copy.digest)
    }

    /// The index of the project's repository in `state`, if there is a sound copy.
    pub fn git_index(&self, state: &State, hash: HashKind) -> Result<Option<gix::index::State>> {
        let record = state.record.filter(|record| self.saved.has_record(*record));
        let index = record.map(|record| self.saved.git_entry(record)).transpose()?.and_then(|git| git.index);
        let index = index.filter(|digest| self.saved.has(*digest)).map(|digest| self.saved.read(digest)).transpose()?;
        let file_beside = |name: &str| {
            let own = self.repositories(state).ok()?.into_iter().find(|it| it.place.top.is_root())?;
            self.git_file(own.own_file(name)?).ok()
        };
        Ok(index.and_then(|index| parse_index(&index, hash, file_beside)))
    }

    /// Why `item` cannot come back to the project at `root`, if neither that nor the store has what it needs.
    pub fn why_no_copy_of(&self, item: &GitItem, root: &Path) -> Option<NoCopyReason> {
        if let GitPart::Settings(file) = &item.part {
            return (!self.has_git_file(file.had)).then_some(NoCopyReason::Expired);
        }
        let id = item.object()?;
        let own = item.place.common_dir.on_disk(root).map(|dir| dir.join("objects"));
        let mut places = own.into_iter().chain([self.mirror_of(&item.place)]);
        (!places.any(|dir| Objects::at(dir, id.hash_kind()).contains(id))).then_some(NoCopyReason::Collected)
    }

    /// How what `file` lost, in the repository at `place`, would come back into `repository`.
    pub fn merge_settings(
        &self,
        file: &SettingsFile,
        place: &GitPlace,
        repository: &Repository,
    ) -> Result<SettingsMerge> {
        merge_settings(file, place, repository, &self.saved.chunks)
    }

    pub(super) fn has_committed(&self, blob: Oid) -> bool {
        self.holder_of(blob).is_some()
    }

    /// Git streams it, since it may be far too large to hold.
    pub(super) fn write_committed(&self, blob: Oid, size: u64, out: &mut dyn Write) -> Result<()> {
        let (git_dir, objects) = self.holder_of(blob).ok_or_else(|| damage("git no longer has it"))?;
        let mut hashing = Hashing { out, hasher: gix::hash::hasher(blob.hash_kind()) };
        hashing.hasher.update(&gix::objs::encode::loose_header(ObjectKind::Blob, size));
        let git = Git::local(&git_dir).borrowing_objects(&[objects]).env("GIT_NO_REPLACE_OBJECTS", "1");
        git.args(["cat-file", "blob", &blob.to_string()]).run_into(&mut hashing)?;
        if hashing.hasher.try_finalize()? == blob.0 { Ok(()) } else { Err(damage("git's copy of it is damaged")) }
    }

    /// The file that LFS has, or had, under `hash`.
    pub(super) fn lfs_file(&self, hash: Digest) -> Option<PathBuf> {
        let path = lfs_path(hash);
        let mirrored =
            self.mirrors().into_iter().map(|mirror| in_mirror(&path).as_listed_in(&mirror)).find(|it| it.is_file());
        mirrored.or_else(|| {
            self.live_repositories().iter().map(|it| path.as_listed_in(&it.common_dir)).find(|it| it.is_file())
        })
    }

    pub(super) fn write_from_lfs(&self, hash: Digest, out: &mut dyn Write) -> Result<()> {
        let (mut source, _) = file::open_regular(&self.lfs_file(hash).ok_or_else(|| damage("LFS no longer has it"))?)?;
        let mut hashing = Hashing { out, hasher: gix::hash::hasher(HashKind::Sha256) };
        io::copy(&mut source, &mut hashing)?;
        if hashing.hasher.try_finalize()?.as_bytes() == hash.0 {
            Ok(())
        } else {
            Err(damage("LFS's copy of it is damaged"))
        }
    }

    /// A folder of objects that has `blob`, after a git directory that can read such objects.
    fn holder_of(&self, blob: Oid) -> Option<(PathBuf, PathBuf)> {
        let has_it = |dir: &PathBuf| Objects::at(dir.clone(), blob.hash_kind()).contains(blob);
        let mirror = self.mirrors().into_iter().find(has_it);
        if let Some(mirror) = mirror.as_ref().filter(|_| blob.hash_kind() == self.store.hash) {
            return Some((self.store.git_dir.clone(), mirror.clone()));
        }
        self.live_repositories().into_iter().filter(|it| it.hash_kind() == blob.hash_kind()).find_map(|repository| {
            let objects = Some(repository.common_dir.join("objects")).filter(has_it).or_else(|| mirror.clone())?;
            Some((repository.git_dir, objects))
        })
    }

    fn mirrors(&self) -> Vec<PathBuf> {
        files::children(&self.saved.chunks.mirrors_folder())
    }

    fn live_repositories(&self) -> Vec<Repository> {
        let of_timeline = |timeline: Timeline| {
            let root = timeline.about()?.project;
            let states = self.saved.repositories(Present::of(&timeline).ok()?.record?).ok()?;
            Some(states.into_iter().filter_map(move |state| Repository::at(&state.place.top.on_disk(&root).ok()?)))
        };
        let recorded = Timeline::all_in(&self.store).unwrap_or_default().into_iter().filter_map(of_timeline).flatten();
        self.store.host_repository().into_iter().chain(recorded).collect()
    }
}

impl Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
