//! Keeping a file while the program that is about to destroy it waits.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    backup::MAX_BACKUP_BYTES,
    places::Places,
    search::Search,
    secrecy::{is_folder_of_secrets, is_secret_place},
};
use crate::{
    model::{
        FileVersionKey, Location, MAX_KEY_BYTES, NoCopyReason, RecordId, RepoPath, SkipReason, database,
        looks_secret_inside,
    },
    platform::{
        base::{files, fingerprint, paths},
        sys::{
            bytes, file, file_clock,
            identity::birth,
            interception::{Act, Touch},
            metadata::{self, Metadata},
            stamp::Stamp,
        },
    },
    scan::capture::secret_paths,
    storage::{
        databases::engine_at,
        saved::{Caught, ChunkStore, Deed, Entry, Keeping, Present, SavedReader, SpoolWriter, Terms},
        settings::Settings,
        timeline::Timeline,
    },
};

/// A larger file is not copied where that can be helped: not for being removed, moved or added to.
const SMALL_BYTES: u64 = 1 << 20;
/// So often a file is read that another program is writing.
const ATTEMPTS: usize = 3;

pub struct Catcher {
    timeline: Timeline,
    settings: Settings,
    places: Places,
    spool: SpoolWriter,
    reader: SavedReader,
    /// The present record, and the stamp of the file that said so.
    record: (Option<Stamp>, Option<RecordId>),
    call: CallSoFar,
}

/// What is known of the time since the last hook, or since the run began.
#[derive(Default)]
struct CallSoFar {
    began: i64,
    /// The fingerprints of the paths that have been kept, and are still there.
    kept: HashSet<u64>,
    /// The same of the paths from which something has been removed or moved away.
    vacated: HashSet<u64>,
    /// Where files and folders were that have been moved, by where they are now.
    origins: BTreeMap<PathBuf, PathBuf>,
}

/// A file that has no copy, and that the spool could not even name.
pub struct Unnoted(pub Location);

impl Catcher {
    pub fn new(timeline: &Timeline, root: &Path, settings: &Settings) -> Result<Self> {
        let began = file_clock::real_nanos();
        file_clock::wait_for_tick();
        Ok(Self {
            timeline: timeline.clone(),
            settings: settings.clone(),
            places: Places::new(Search::new(root, timeline.store.journal.data_dir(), settings)),
            spool: SpoolWriter::create(timeline, Terms::of(settings))?,
            reader: SavedReader::new(ChunkStore::beside(&timeline.store)),
            record: (None, None),
            call: CallSoFar { began, ..CallSoFar::default() },
        })
    }

    pub fn key_file(&self) -> Option<&Path> {
        self.spool.key_file()
    }

    /// Keeps what `touch` would destroy, unless `is_excused`, which takes longer to ask. `pulse` is called all the while.
    pub fn catch(&mut self, touch: &Touch, is_excused: &dyn Fn() -> bool, pulse: &dyn Fn()) -> Result<(), Unnoted> {
        self.follow_calls();
        let Touch { path, metadata, act } = touch;
        let (origin, is_old) = (self.call.origin_of(path), self.is_old(metadata));
        let displaces = matches!(act, Act::Move { to, replaces } if *replaces || self.call.has_vacated(to));
        if is_old && matches!(act, Act::Remove | Act::Move { .. }) {
            self.call.vacated.insert(fingerprint(path));
        }
        // What it displaces may have to come back, and a secret has to be known under its new name.
        if let Act::Move { to, .. } = act
            && is_old
            && metadata.is_dir()
            && (displaces || is_folder_of_secrets(path))
            && self.places.has_work_at(&origin, true)
        {
            moves_within(path, to).try_for_each(|touch| self.catch(&touch, is_excused, pulse))?;
        }
        if let Act::Move { to, .. } = act
            && (is_old || metadata.is_dir())
        {
            self.call.note_move(path, to, origin.clone());
        }
        let is_small = metadata.len() <= SMALL_BYTES;
        let deed = match act {
            Act::Remove => Deed::Removed,
            Act::Overwrite => Deed::WrittenAnew,
            Act::Move { to, .. } if !metadata.is_dir() && (is_small || displaces) => Deed::Moved(self.location(to)),
            // Programs open their empty lock files all the time.
            Act::Write if metadata.len() > 0 => Deed::Edited,
            Act::Append if is_small => Deed::Edited,
            Act::Move { .. } | Act::Write | Act::Append => return Ok(()),
        };
        if !is_old || self.call.has_kept(&origin) || !self.places.has_work_at(&origin, metadata.is_dir()) {
            return Ok(());
        }
        let Some(caught) = self.entry_for(&origin, metadata, deed) else { return Ok(()) };
        if is_excused() || self.timeline.is_paused() {
            return Ok(());
        }
        if *act != Act::Remove {
            self.call.kept.insert(fingerprint(&origin));
        }
        self.keep(caught, touch, pulse)?;
        self.keep_rest_of_database(path, pulse)
    }

    /// Every hook writes the ledger, so nobody has to tell this of a new call.
    fn follow_calls(&mut self) {
        let began = Stamp::at(&self.timeline.ledger_file()).map_or(0, |stamp| stamp.mtime);
        if began > self.call.began {
            self.call = CallSoFar { began, ..CallSoFar::default() };
            self.places.forget();
        }
    }

    fn is_old(&self, metadata: &Metadata) -> bool {
        birth(metadata).is_none_or(|born| born <= self.call.began)
    }

    fn location(&self, path: &Path) -> Location {
        Location::of(&self.places.search.root, path)
    }

    /// `None` if the stores have the file already, or will miss nothing of it.
    fn entry_for(&mut self, origin: &Path, metadata: &Metadata, deed: Deed) -> Option<Caught> {
        let (at, stamp) = (self.location(origin), Stamp::of(metadata));
        let record = self.present_record();
        let entry = |at: &Location| self.reader.entry(record?, at).ok()?;
        let (reason, key): (Option<SkipReason>, Option<FileVersionKey>) = match entry(&at).and_then(|it| it.version()) {
            Some(known) if known.stamp.identity() == stamp.identity() => {
                self.reader.check(known).err()?;
                (known.reason, Some(known.key()?))
            }
            _ if at.is_outside() => (None, None),
            _ => (at.parents().filter_map(|dir| entry(&dir)).find(Entry::is_unfollowed)?.content().skip_reason(), None),
        };
        let born = birth(metadata).unwrap_or(stamp.mtime).min(stamp.mtime);
        Some(Caught { at, deed, stamp, born, reason, key, keeping: Keeping::Nothing(NoCopyReason::Pending) })
    }

    fn present_record(&mut self) -> Option<RecordId> {
        let stamp = Stamp::at(&Present::file_of(&self.timeline));
        if stamp != self.record.0 {
            self.record = (stamp, Present::of(&self.timeline).ok().and_then(|present| present.record));
        }
        self.record.1
    }

    fn keep(&mut self, mut caught: Caught, touch: &Touch, pulse: &dyn Fn()) -> Result<(), Unnoted> {
        if self.may_link(touch) && self.spool.add_linked(&caught, &touch.path).is_ok() {
            return Ok(());
        }
        let mut outcomes = (0..ATTEMPTS).map(|_| self.copy(&mut caught, &touch.path, pulse));
        let outcome = outcomes.find(|outcome| *outcome != Err(NoCopyReason::Overtaken));
        let Err(why) = outcome.unwrap_or(Err(NoCopyReason::Overtaken)) else { return Ok(()) };
        caught.keeping = Keeping::Nothing(why);
        self.spool.add(&caught).map_err(|_| Unnoted(caught.at))
    }

    /// No program can notice the link to a file that has lost its only name. A secret must not lie in the clear.
    fn may_link(&self, Touch { path, metadata, act }: &Touch) -> bool {
        let is_secret = || {
            let (root, own_dir) = (&self.places.search.root, self.timeline.store.journal.data_dir());
            let name = RepoPath::within(root, path).or_else(|| RepoPath::within(path.ancestors().last()?, path));
            let mut start = Vec::new();
            let read =
                file::open_regular(path).and_then(|(it, _)| it.take(MAX_KEY_BYTES as u64).read_to_end(&mut start));
            name.as_deref().is_none_or(secret_paths(root, own_dir, &self.settings))
                || is_secret_place(path)
                || read.is_err()
                || looks_secret_inside(&start)
        };
        *act == Act::Remove && metadata.len() > SMALL_BYTES && metadata::link_count(metadata) == 1 && !is_secret()
    }

    fn copy(&mut self, caught: &mut Caught, path: &Path, pulse: &dyn Fn()) -> Result<(), NoCopyReason> {
        if !caught.stamp.is_regular() {
            let target = if caught.stamp.is_symlink() { fs::read_link(path)? } else { PathBuf::new() };
            return self.spool.add_sealed(caught, target.as_os_str().as_encoded_bytes(), || true);
        }
        let (opened, metadata) = file::open_regular(path)?;
        let stamp = Stamp::of(&metadata);
        if stamp.size > MAX_BACKUP_BYTES {
            return Err(NoCopyReason::Large);
        }
        if stamp.identity() != caught.stamp.identity() {
            (caught.stamp, caught.key) = (stamp, None);
        }
        let is_intact = || {
            pulse();
            metadata::of(&opened).is_ok_and(|now| Stamp::of(&now).identity() == stamp.identity())
        };
        self.spool.add_sealed(caught, (&opened).take(stamp.size), is_intact)
    }

    /// A database can come back only with its logs, and they only with it.
    fn keep_rest_of_database(&mut self, path: &Path, pulse: &dyn Fn()) -> Result<(), Unnoted> {
        let owner = path.file_name().and_then(|name| database::owner_by_name(name.as_encoded_bytes()));
        let main = owner.map_or_else(|| path.to_owned(), |name| path.with_file_name(bytes::as_path(name)));
        if engine_at(&main).is_none() {
            return Ok(());
        }
        let parts = database::SUFFIXES.map(|suffix| paths::with_suffix(&main, suffix)).into_iter().chain([main]);
        for part in parts.filter(|part| part != path) {
            let Ok(metadata) = metadata::of_entry(&part) else { continue };
            let origin = self.call.origin_of(&part);
            if self.is_old(&metadata)
                && self.call.kept.insert(fingerprint(&origin))
                && let Some(caught) = self.entry_for(&origin, &metadata, Deed::Edited)
            {
                self.keep(caught, &Touch { path: part, metadata, act: Act::Write }, pulse)?;
            }
        }
        Ok(())
    }
}

/// What moving the folder `from` does to each of its files.
fn moves_within(from: &Path, to: &Path) -> impl Iterator<Item = Touch> {
    files::descendants(from).filter_map(move |entry| {
        let act = Act::Move { to: to.join(entry.path().strip_prefix(from).ok()?), replaces: true };
        Some(Touch {
            metadata: metadata::of_entry(entry.path()).ok().filter(|it| !it.is_dir())?,
            path: entry.into_path(),
            act,
        })
    })
}

impl CallSoFar {
    fn has_vacated(&self, path: &PathBuf) -> bool {
        self.vacated.contains(&fingerprint(path))
    }

    fn has_kept(&self, origin: &PathBuf) -> bool {
        self.kept.contains(&fingerprint(origin))
    }

    /// Where what is at `path` was when the call began.
    fn origin_of(&self, path: &Path) -> PathBuf {
        let moved = path.ancestors().find_map(|dir| Some((self.origins.get(dir)?, path.strip_prefix(dir).ok()?)));
        moved.map_or_else(|| path.to_owned(), |(origin, rest)| origin.iter().chain(rest).collect())
    }

    fn note_move(&mut self, from: &Path, to: &Path, origin: PathBuf) {
        let within = self.origins.range(from.to_owned()..).take_while(|(path, _)| path.starts_with(from));
        let rebased = |(path, origin): (&PathBuf, &PathBuf)| {
            Some((to.iter().chain(path.strip_prefix(from).ok()?).collect(), origin.clone()))
        };
        let inner: Vec<(PathBuf, PathBuf)> = within.filter_map(rebased).collect();
        self.origins.extend(inner);
        self.origins.insert(to.to_owned(), origin);
    }
}
