//! One timeline's records in the rescue store: what is there now, and a file for each look that found a change.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    ops::Bound,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    git_state::{GitPlace, GitState},
    git_turnover::GitTurnover,
    kept::{Backing, Gap, Kept, Ticket, Turnover},
    parking::Parked,
    secrets::decrypt,
    vault::Vault,
};
use crate::{
    model::{Oid, RepoPath, RepoPathBuf, Selection},
    platform::{
        base::{
            clock,
            files::{self, Durability},
        },
        sys::{bytes, file_clock, stamp::Stamp},
    },
    storage::{
        git::{Git, Repository},
        objects::Objects,
        store::Store,
        timeline::Timeline,
    },
};

/// Past this size, a version is not read to be compared.
const MAX_COMPARED_BYTES: u64 = 64 << 20;

/// The precious files and folders as they were last seen.
pub type Catalogue = BTreeMap<RepoPathBuf, Kept>;

/// What changes too often to be written with the catalogue.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    pub repositories: Vec<GitState>,
    /// The files that have a second name in the vault for as long as a call runs.
    pub linked: BTreeMap<Ticket, RepoPathBuf>,
    /// The snapshot that a look has called for, and a subject for it.
    pub due: Option<(u64, String)>,
    /// What git had at snapshots before this one is not known, or no longer.
    pub known_since: u64,
}

/// What one look found to have changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    /// The number of the first snapshot after it.
    pub step: u64,
    pub time: Timestamp,
    /// That snapshot followed at once.
    pub is_at_step: bool,
    pub files: Vec<Turnover>,
    pub git: Vec<GitTurnover>,
}

/// A look, as far as its file's name tells.
#[derive(Clone, Debug)]
pub struct LookFile {
    pub step: u64,
    /// Counts up through the timeline.
    pub number: u64,
    pub is_notable: bool,
    pub path: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Rescue {
    pub vault: Vault,
    pub dir: PathBuf,
    store_dir: PathBuf,
}

impl Look {
    pub fn new(step: u64) -> Self {
        Self { step, time: clock::now(), is_at_step: false, files: Vec::new(), git: Vec::new() }
    }

    /// The paths for whose sake it calls for a snapshot.
    pub fn notable_paths(&self) -> Vec<RepoPathBuf> {
        let files = self.files.iter().filter(|it| it.fate.is_notable()).map(|it| it.path.clone());
        files.chain(self.git.iter().flat_map(|it| it.dropped.iter().map(|dropped| dropped.path(&it.place)))).collect()
    }
}

impl LookFile {
    fn at(path: PathBuf) -> Option<Self> {
        let (step, number) = path.file_stem()?.to_str()?.split_once('-')?;
        let is_notable = path.extension()? == "notable";
        Some(Self { step: step.parse().ok()?, number: number.parse().ok()?, is_notable, path })
    }

    pub fn read(&self) -> Result<Option<Look>> {
        files::read_packed(&self.path)
    }
}

/// The entries of `catalogue` at and beneath `path`. The project's top has none that are outside it.
pub fn entries_within<'a>(
    catalogue: &'a Catalogue,
    path: &'a RepoPath,
) -> impl Iterator<Item = (&'a RepoPathBuf, &'a Kept)> {
    let from = catalogue.range::<RepoPath, _>((Bound::Included(path), Bound::Unbounded));
    let is_beneath =
        move |entry: &RepoPath| entry.is_outside() == path.is_outside() && (entry.is_within(path) || **path == "/");
    from.take_while(move |(entry, _)| entry.starts_with(path)).filter(move |(entry, _)| is_beneath(entry))
}

impl Rescue {
    pub fn of(timeline: &Timeline) -> Self {
        Self::in_folder(
            &timeline.store,
            Vault::beside(&timeline.store).dir.join("timelines").join(timeline.id.to_string()),
        )
    }

    pub(super) fn in_folder(store: &Store, dir: PathBuf) -> Self {
        Self { vault: Vault::beside(store), dir, store_dir: store.git_dir.clone() }
    }

    pub fn catalogue_file(&self) -> PathBuf {
        self.dir.join("catalogue")
    }

    pub fn notes_file(&self) -> PathBuf {
        self.dir.join("notes")
    }

    pub fn catalogue(&self) -> Result<Catalogue> {
        Ok(files::read_packed(&self.catalogue_file())?.unwrap_or_default())
    }

    pub fn notes(&self) -> Result<Notes> {
        Ok(files::read_packed(&self.notes_file())?.unwrap_or_default())
    }

    /// Oldest first.
    pub fn look_files(&self) -> Result<Vec<LookFile>> {
        let mut all =
            Vec::from_iter(files::children_for_certain(&self.dir.join("looks"))?.into_iter().filter_map(LookFile::at));
        all.sort_by_key(|look| (look.step, look.number));
        Ok(all)
    }

    /// The looks that can be read of those that `is_wanted`, oldest first. `verify` names the others.
    pub fn looks(&self, is_wanted: impl Fn(&LookFile) -> bool) -> Result<impl DoubleEndedIterator<Item = Look>> {
        Ok(self.look_files()?.into_iter().filter(move |file| is_wanted(file)).filter_map(|file| file.read().ok()?))
    }

    pub fn add_look(&self, look: &Look) -> Result<()> {
        let folder = self.dir.join("looks");
        files::create_private_dir(&folder)?;
        let kind = if look.notable_paths().is_empty() { "quiet" } else { "notable" };
        let name = format!("{}-{}.{kind}", look.step, file_clock::real_nanos());
        files::write_packed(&folder.join(name), look, Durability::Synced)
    }

    /// The selected files as they were when the snapshot `sequence` was taken, or as the next step found
    /// them if it destroyed them.
    pub fn versions_at(&self, sequence: u64, selection: &Selection) -> Result<Catalogue> {
        let mut versions = self.catalogue().unwrap_or_default();
        versions.retain(|path, _| selection.contains(path));
        let mut destroyed = Catalogue::new();
        for look in self.looks(|look| look.step > sequence)?.rev() {
            for Turnover { path, before, fate, .. } in look.files.into_iter().filter(|it| selection.contains(&it.path))
            {
                destroyed.extend(
                    before.filter(|_| fate.is_notable() && look.step == sequence + 1).map(|it| (path.clone(), it)),
                );
                match before {
                    Some(before) => versions.insert(path, before),
                    None => versions.remove(&path),
                };
            }
        }
        versions.retain(|_, kept| kept.step <= sequence);
        versions.append(&mut destroyed);
        Ok(versions)
    }

    /// The selected files as they were just before the newest look that `is_meant`. `None` is no file.
    pub fn versions_before(
        &self,
        selection: &Selection,
        is_meant: impl Fn(&Turnover) -> bool,
    ) -> Result<Option<BTreeMap<RepoPathBuf, Option<Kept>>>> {
        let present = self.catalogue()?.into_iter().filter(|(path, _)| selection.contains(path));
        let mut versions: BTreeMap<_, _> = present.map(|(path, kept)| (path, Some(kept))).collect();
        for mut look in self.looks(|_| true)?.rev() {
            look.files.retain(|it| selection.contains(&it.path));
            let has_arrived = look.files.iter().any(&is_meant);
            versions.extend(look.files.into_iter().map(|it| (it.path, it.before)));
            if has_arrived {
                return Ok(Some(versions));
            }
        }
        Ok(None)
    }

    /// Whether what is at `on_disk` is the version `kept`, or has its content.
    pub fn is_at(&self, kept: &Kept, on_disk: &Path) -> bool {
        let Some(stamp) = Stamp::of_entry(on_disk) else { return false };
        let has_its_content = || {
            let target = fs::read_link(on_disk).map(|target| bytes::of_path(&target).to_vec());
            let found = target.or_else(|_| files::read_limited(on_disk, MAX_COMPARED_BYTES)).ok();
            found.is_some() && found == self.content(kept, on_disk)
        };
        match kept.stamp.is_symlink() {
            true => stamp.is_symlink() && has_its_content(),
            false => kept.is_like(stamp) || (stamp.size == kept.stamp.size && !stamp.is_dir() && has_its_content()),
        }
    }

    /// Fails if there is no copy of `kept`. This reads none of it.
    pub fn check(&self, kept: &Kept) -> Result<(), Gap> {
        match kept.backing {
            Backing::Folder | Backing::InGit(_) => Ok(()),
            Backing::Stored(digest) | Backing::Encrypted(digest) => {
                self.vault.contains(digest).then_some(()).ok_or(Gap::Expired)
            }
            Backing::Parked => self.vault.parked(kept.stamp).map(drop).ok_or(Gap::Large),
            Backing::Missing(gap) => Err(gap),
        }
    }

    /// Writes the content of the version `kept` of the file at `on_disk` to `out`.
    pub fn read_into(&self, kept: &Kept, on_disk: &Path, out: &mut dyn Write) -> Result<()> {
        let no_copy = |gap: Gap| anyhow!("there is no copy: {}", gap.explanation());
        match kept.backing {
            Backing::Folder => Ok(()),
            Backing::Stored(digest) => self.vault.read_into(digest, out),
            Backing::Encrypted(digest) => Ok(out.write_all(&decrypt(&self.vault.read(digest)?)?)?),
            Backing::InGit(blob) => self.git_at(on_disk).args(["cat-file", "blob", &blob.to_string()]).run_into(out),
            Backing::Parked => match self.vault.parked_in_the_end(kept.stamp) {
                Some(Parked::Stored(digest)) => self.vault.read_into(digest, out),
                Some(Parked::File(source)) => {
                    Ok(io::copy(&mut io::BufReader::with_capacity(1 << 20, source), out).map(drop)?)
                }
                Some(Parked::Coming) | None => Err(no_copy(Gap::Large)),
            },
            Backing::Missing(gap) => Err(no_copy(gap)),
        }
    }

    /// The content of `kept`, if there is a copy that is small enough to compare.
    pub fn content(&self, kept: &Kept, on_disk: &Path) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        (kept.stamp.size <= MAX_COMPARED_BYTES && self.read_into(kept, on_disk, &mut content).is_ok())
            .then_some(content)
    }

    /// A blob of `repository`, which was at `place`, even if git has collected it since.
    pub fn blob(&self, place: &GitPlace, repository: Option<&Repository>, blob: Oid) -> Option<Vec<u8>> {
        let read = |objects: Objects| {
            objects.size(blob).filter(|size| *size <= MAX_COMPARED_BYTES).and_then(|_| objects.blob(blob).ok())
        };
        repository
            .and_then(|it| read(it.objects()))
            .or_else(|| read(Objects::at(place.mirror(&self.vault), blob.hash_kind())))
    }

    /// Git in the repository around `on_disk`, or in none, with every object that was mirrored.
    pub fn git_at(&self, on_disk: &Path) -> Git {
        let around = on_disk.ancestors().find_map(Repository::at).filter(|it| it.common_dir.join("objects").is_dir());
        self.git_in(around.as_ref().map_or(&self.store_dir, |it| &it.git_dir))
    }

    pub fn git_in(&self, git_dir: &Path) -> Git {
        Git::local(git_dir).borrowing_objects(&files::children(&self.vault.dir.join("git")))
    }
}
