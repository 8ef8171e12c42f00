//! What one store knows of one remote: the carriers that it sent, and what has been pruned since.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{REMOTE_REFS, remote::Remote};
use crate::{
    model::Oid,
    platform::{
        base::{
            files::{self, Durability},
            paths, random_hex, scratch,
        },
        sys::bytes,
    },
    storage::{git::Git, store::Store, timeline::Pin},
};

pub(super) struct Outbox<'a> {
    store: &'a Store,
    pub carriers: Store,
    pub remote: &'a Remote,
    /// With a limit, git gets no terminal to ask on, and is ended after that time.
    limit: Option<Duration>,
}

/// The commits that one ref on the remote leads to.
#[derive(Default)]
pub(super) struct Load {
    pub carriers: HashSet<Oid>,
    pub snapshots: HashSet<Oid>,
}

/// The snapshots that prunes have deleted, by the file that says so. This alone lets a remote lose one.
pub(super) struct Pruned(Vec<(PathBuf, HashSet<Oid>)>);

/// Tells every outbox that these snapshots are deleted on purpose.
pub fn note_pruned(store: &Store, pins: &[&Pin]) -> Result<()> {
    let ids: Vec<_> = pins.iter().map(|pin| pin.id).collect();
    for outbox in files::children_for_certain(&store.own("outboxes"))? {
        let dir = outbox.join("wipsnap/pruned");
        files::create_private_dir(&dir)?;
        // A file for each prune, so that a push can tidy up beside one.
        files::write_json(&dir.join(random_hex(8)?), &ids, Durability::Synced)?;
    }
    Ok(())
}

impl<'a> Outbox<'a> {
    pub fn open(store: &'a Store, remote: &'a Remote, limit: Option<Duration>) -> Result<Self> {
        Ok(Self { store, carriers: store.outbox(&paths::key(Path::new(&remote.url)))?, remote, limit })
    }

    pub fn git(&self) -> Git {
        // Unless it is quoted, a path with a colon is taken for two.
        let objects = self.store.objects_dir();
        let alternate = if bytes::of_path(&objects).contains(&b':') { quoted(&objects) } else { objects };
        let git = Git::with_transport(&self.store.git_dir)
            .env("GIT_OBJECT_DIRECTORY", self.carriers.objects_dir())
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", alternate);
        match self.limit {
            Some(limit) => self.remote.prepare(git).unattended(limit),
            None => self.remote.prepare(git),
        }
    }

    /// The ref and tip of each chain on the remote that this store was the last to write.
    pub fn own_chains(&self) -> Result<BTreeMap<String, Oid>> {
        let pattern = format!("{REMOTE_REFS}*");
        let listing = self.remote.run(self.git().args(["ls-remote", "--", &self.remote.url, &pattern]))?;
        let carriers = self.carriers.objects();
        let own = |(tip, name): (&[u8], &[u8])| {
            let name = name.to_str().ok().filter(|name| name.starts_with(REMOTE_REFS))?;
            Some((name.to_owned(), Oid::from_hex(tip).filter(|tip| carriers.contains(*tip))?))
        };
        Ok(listing.lines().filter_map(|line| own(line.split_once_str("\t")?)).collect())
    }

    /// A carrier that cannot be read passes for a snapshot, which nothing accounts for.
    pub fn load_of(&self, tip: Oid) -> Load {
        let (objects, mut load, mut pending) = (self.carriers.objects(), Load::default(), vec![tip]);
        while let Some(id) = pending.pop() {
            match objects.contains(id).then(|| objects.commit(id)) {
                Some(Ok(carrier)) if load.carriers.insert(id) => pending.extend(carrier.parents),
                Some(Ok(_)) => {}
                _ => _ = load.snapshots.insert(id),
            }
        }
        load
    }

    /// Read this after listing the store's refs, since a prune writes it before it deletes them.
    pub fn pruned(&self) -> Pruned {
        let notes = files::children(&self.carriers.own("pruned")).into_iter();
        Pruned(notes.filter_map(|note| Some((note.clone(), files::read_json(&note)?))).collect())
    }
}

impl Pruned {
    /// How many of the snapshots in `load` are neither among `present` nor known to have been pruned.
    pub fn count_missing(&self, load: &Load, present: &HashSet<Oid>) -> usize {
        let is_pruned = |id: &Oid| self.0.iter().any(|(_, ids)| ids.contains(id));
        load.snapshots.difference(present).filter(|id| !is_pruned(id)).count()
    }

    /// Forgets the prunes that concern none of the snapshots that are `on_remote`.
    pub fn forget_all_but(self, on_remote: &HashSet<Oid>) -> Result<()> {
        let mut done = self.0.iter().filter(|(_, ids)| ids.is_disjoint(on_remote));
        Ok(done.try_for_each(|(note, _)| scratch::discard(note))?)
    }
}

/// `path` in double quotes, even if nothing in it needs escaping.
fn quoted(path: &Path) -> PathBuf {
    let path = bytes::of_path(path);
    let escaped = gix::quote::ansi_c::quote(path.as_ref());
    let quotes: &[u8] = if escaped.starts_with(b"\"") { b"" } else { b"\"" };
    bytes::as_path(&[quotes, &escaped, quotes].concat()).to_owned()
}
