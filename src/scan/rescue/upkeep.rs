//! What the records refer to, and taking things out of them.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::PathBuf,
};

use anyhow::Result;

use super::{
    git_state::GitState,
    git_turnover::{Dropped, GitTurnover},
    kept::{Backing, Digest, Gap, Kept, Ticket, Turnover},
    records::{Notes, Rescue},
    vault::Vault,
};
use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::{
        base::{
            files::{self, Durability},
            lock::Lock,
            scratch,
        },
        sys::bytes,
    },
    storage::store::Store,
};

/// All that some records need of the vault, each with a path that it belongs to.
#[derive(Default)]
pub struct References {
    pub digests: HashMap<Digest, RepoPathBuf>,
    pub tickets: HashMap<Ticket, RepoPathBuf>,
    pub mirrors: HashSet<PathBuf>,
}

/// Picks copies by their paths, and by their digests if they have any.
pub type Erasure<'a> = &'a dyn Fn(&RepoPath, Option<Digest>) -> bool;

impl References {
    fn add_version(&mut self, path: &RepoPath, kept: &Kept, vault: &Vault) {
        if kept.backing == Backing::Parked {
            self.tickets.insert(Ticket::of(kept.stamp), path.to_owned());
        }
        self.digests.extend(vault.digest_of(kept).map(|digest| (digest, path.to_owned())));
    }

    fn add_repository(&mut self, state: &GitState, vault: &Vault) {
        let files = state
            .entries
            .iter()
            .filter_map(|(path, (_, digest))| Some(((*digest)?, state.place.common_dir.join(path))));
        self.digests.extend(files);
        self.mirrors.insert(state.place.mirror(vault));
    }
}

impl Vault {
    /// The digest that the content of `kept` is stored under, if it is.
    pub fn digest_of(&self, kept: &Kept) -> Option<Digest> {
        match kept.backing {
            Backing::Stored(digest) | Backing::Encrypted(digest) => Some(digest),
            Backing::Parked => {
                Digest::from_hex(bytes::of_path(&fs::read_link(self.parked_file(Ticket::of(kept.stamp))).ok()?))
            }
            _ => None,
        }
    }

    /// The files that nothing in `references` needs. Whoever deletes them holds the vault's lock alone.
    pub fn garbage(&self, references: &References) -> Result<Vec<PathBuf>> {
        let mut needed = HashSet::new();
        for &digest in references.digests.keys() {
            needed.extend(
                self.chunks_of(digest)?.into_iter().map(|chunk| self.chunk_file(chunk)).chain([self.list_file(digest)]),
            );
        }
        needed.extend(references.tickets.keys().map(|ticket| self.parked_file(*ticket)));
        let mut garbage = Vec::new();
        for folder in ["lists", "chunks", "parked"] {
            garbage.extend(files::children_for_certain(&self.dir.join(folder))?);
        }
        let is_being_filled = |path: &PathBuf| path.starts_with(self.dir.join("parked")) && Lock::is_held(path);
        garbage.retain(|path| !needed.contains(path) && !path.ends_with(scratch::FOLDER) && !is_being_filled(path));
        let mirrors = files::children_for_certain(&self.dir.join("git"))?
            .into_iter()
            .filter(|it| !references.mirrors.contains(it));
        garbage.extend(mirrors.flat_map(|mirror| files::descendants(&mirror)).map(ignore::DirEntry::into_path));
        Ok(garbage)
    }
}

impl Rescue {
    /// The records of every timeline that has any in the vault of `store`.
    pub fn all_of(store: &Store) -> Result<Vec<Self>> {
        let folders = files::children_for_certain(&Vault::beside(store).dir.join("timelines"))?;
        Ok(folders
            .into_iter()
            .filter(|dir| !dir.ends_with(scratch::FOLDER))
            .map(|dir| Self::in_folder(store, dir))
            .collect())
    }

    /// Adds what the records refer to. Those that cannot be read are returned, each with why.
    pub fn add_references(&self, all: &mut References) -> Result<Vec<(PathBuf, anyhow::Error)>> {
        let (vault, mut unreadable) = (&self.vault, Vec::new());
        // A version moves from the catalogue to a look, so in this order none is missed.
        match self.catalogue() {
            Ok(catalogue) => catalogue.iter().for_each(|(path, kept)| all.add_version(path, kept, vault)),
            Err(error) => unreadable.push((self.catalogue_file(), error)),
        }
        match self.notes() {
            Ok(notes) => {
                notes.repositories.iter().for_each(|state| all.add_repository(state, vault));
                all.tickets.extend(notes.linked);
            }
            Err(error) => unreadable.push((self.notes_file(), error)),
        }
        for file in self.look_files()? {
            let Ok(Some(look)) = file.read().map_err(|error| unreadable.push((file.path, error))) else { continue };
            for Turnover { path, before, .. } in &look.files {
                before.iter().for_each(|kept| all.add_version(path, kept, vault));
            }
            for GitTurnover { place, former_index, dropped } in &look.git {
                all.digests.extend(former_index.map(|digest| (digest, place.git_dir.join("index"))));
                all.mirrors.insert(place.mirror(vault));
                for dropped in dropped {
                    if let Dropped::Repository(state) = dropped {
                        all.add_repository(state, vault);
                    }
                }
            }
        }
        Ok(unreadable)
    }

    /// Lets go of the copies that `is_meant`. What is still on the disk is copied again by the next look.
    /// The caller holds the timeline's lock.
    pub fn erase(&self, is_meant: Erasure) -> Result<()> {
        let is_erased =
            |path: &RepoPath, kept: &Kept| !kept.stamp.is_dir() && is_meant(path, self.vault.digest_of(kept));
        let erase_in = |state: &mut GitState| {
            let count = state.entries.len();
            state
                .entries
                .retain(|path, (_, digest)| digest.is_none() || !is_meant(&state.place.common_dir.join(path), *digest));
            state.gap = state.gap.or((state.entries.len() < count).then_some(Gap::Expired));
            state.entries.len() < count
        };
        for file in self.look_files()? {
            let Some(mut look) = file.read()? else { continue };
            let mut has_changed = false;
            for Turnover { path, before, .. } in &mut look.files {
                if let Some(kept) = before.as_mut().filter(|kept| is_erased(path, kept)) {
                    (kept.backing, has_changed) = (Backing::Missing(Gap::Expired), true);
                }
            }
            for GitTurnover { place, former_index, dropped } in &mut look.git {
                has_changed |=
                    former_index.take_if(|index| is_meant(&place.git_dir.join("index"), Some(*index))).is_some();
                if let Some(Dropped::Repository(state)) = dropped.first_mut() {
                    has_changed |= erase_in(state);
                }
            }
            if has_changed {
                files::write_packed(&file.path, &look, Durability::Synced)?;
            }
        }
        self.forget_present(is_erased)?;
        self.edit_notes(|notes| notes.repositories.iter_mut().for_each(|state| _ = erase_in(state)))
    }

    /// Takes entries off the catalogue. The caller holds the timeline's lock.
    pub fn forget_present(&self, is_meant: impl Fn(&RepoPath, &Kept) -> bool) -> Result<()> {
        let mut catalogue = self.catalogue()?;
        match catalogue.extract_if(.., |path, kept| is_meant(path, kept)).count() {
            0 => Ok(()),
            _ => files::write_packed(&self.catalogue_file(), &catalogue, Durability::Synced),
        }
    }

    /// The caller holds the timeline's lock.
    pub fn edit_notes(&self, edit: impl FnOnce(&mut Notes)) -> Result<()> {
        let Some(mut notes) = files::read_packed(&self.notes_file())? else { return Ok(()) };
        edit(&mut notes);
        files::write_packed(&self.notes_file(), &notes, Durability::Synced)
    }
}
