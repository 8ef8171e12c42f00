//! Reading the files that a walk marked stale, and storing what is new.

use std::{
    io,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{
    git_rules::GitRulesCache,
    index::{Basis, Content, Dir, File, Node, Skip, Trust},
    names,
    observer::Observer,
    rules::{Rules, log_left_out},
    twins::KnownSecrets,
};
use crate::{
    model::{
        ObjectKind, PrivateKey, RepoPath, RepoPathBuf, SkipReason, count_lines,
        database::{self, Engine},
        find_private_key, has_git_credentials,
    },
    platform::{
        base::{error::IfPresent, on_all_cores, paths},
        sys::{file, file_clock, folder::Folder, metadata, resources::is_exhaustion, stamp::Stamp},
    },
    storage::{databases::Image, objects::Sink},
};

/// Fewer files than this are read sooner than threads are started.
const PARALLEL_FROM: usize = 32;
/// The longest tick of a kernel's file clock.
const TICK: Duration = Duration::from_millis(11);

pub struct Reader<'a> {
    pub root: &'a Path,
    pub rules: &'a Rules,
    pub git_rules: &'a GitRulesCache,
    pub sink: &'a dyn Sink,
    /// What to take for the content of some files, in place of reading them.
    pub substitutes: &'a [(RepoPathBuf, Image)],
    /// Gets the files that were read and may be parts of databases.
    pub database_files: &'a Mutex<Vec<RepoPathBuf>>,
}

impl Reader<'_> {
    /// Reads every stale file and returns how many there were.
    pub fn read_stale(&self, root: &mut Dir, secrets: &mut KnownSecrets, observer: &dyn Observer) -> Result<usize> {
        let mut stale = Vec::new();
        root.for_each_leaf(RepoPath::root(), Dir::is_touched, &mut |dir, name, node| {
            if let Node::File(file @ File { trust: Trust::Stale, .. }) = *node {
                stale.push((dir.join(name), file, node));
            } else if let Node::Skipped(Skip { reason: SkipReason::Secret, tracked, stamp, .. }) = *node
                && ((stamp.is_regular() && !tracked) || (stamp.is_symlink() && !self.leads_to_tracked(&dir.join(name))))
            {
                // What a link leads to is then told by its bytes, as a copy is.
                secrets.note(self.root, dir.join(name), stamp);
            }
        });
        let (total, done) = (stale.len(), AtomicUsize::new(0));
        let (finder, twins) = (secrets.finder(self.root), Mutex::new(Vec::new()));
        let is_twin = |path: &RepoPath, stamp, bytes: &[u8]| {
            let is_one = finder.is_twin(path, stamp, bytes)
                && !self.rules.allows_secret(path, false)
                && !self.git_rules.tracks(path, false);
            if is_one {
                twins.lock().push((path.to_owned(), stamp));
            }
            is_one
        };
        let read = |loader: &mut Loader, (path, file, node): (RepoPathBuf, File, &mut Node)| -> Result<()> {
            *node = self.read(&path, file, loader, &is_twin)?;
            observer.progress(done.fetch_add(1, Relaxed) + 1, total);
            Ok(())
        };
        self.sink.expect(total);
        if total < PARALLEL_FROM {
            let mut loader = Loader::default();
            stale.into_iter().try_for_each(|job| read(&mut loader, job))?;
        } else {
            on_all_cores(|| stale.into_par_iter().with_max_len(256).try_for_each_init(Loader::default, read))??;
        }
        secrets.update(self.root, twins.into_inner());
        Ok(total)
    }

    fn leads_to_tracked(&self, link: &RepoPath) -> bool {
        let target = paths::canonical(&link.as_listed_in(self.root));
        RepoPath::within(self.root, &target).is_some_and(|path| self.git_rules.tracks(&path, false))
    }

    fn read(
        &self,
        path: &RepoPath,
        file: File,
        loader: &mut Loader,
        is_twin: &impl Fn(&RepoPath, Stamp, &[u8]) -> bool,
    ) -> Result<Node> {
        let is_tracked = || self.git_rules.tracks(path, false);
        let left_out = |reason: SkipReason, basis, stamp| {
            log_left_out(path, format_args!("reading it showed it to be {}", reason.name()));
            Ok(Node::Skipped(Skip { reason, basis, stamp, tracked: is_tracked() }))
        };
        let limit = self.rules.settings.max_file_bytes;
        let floor = file_clock::file_time_floor();
        let substitute =
            self.substitutes.iter().find(|(of, _)| **of == *path).map(|(_, it)| Ok((it.stamp, &*it.bytes)));
        let loaded = substitute.unwrap_or_else(|| loader.load(self.root, path, file.stamp, limit));
        let (stamp, buffer) = match loaded.if_present() {
            Ok(Some(loaded)) => loaded,
            Ok(None) => return Ok(Node::Absent),
            Err(error) if is_exhaustion(&error) => return Err(error.into()),
            Err(_) => return left_out(SkipReason::Unreadable, Basis::Nature, file.stamp),
        };
        if self.substitutes.is_empty()
            && (Engine::of(buffer).is_some() || database::owner_by_name(path.name()).is_some())
        {
            self.database_files.lock().push(path.to_owned());
        }
        let is_racy = stamp.is_racy(floor) || !self.substitutes.is_empty();
        let by_content = if is_racy { Basis::Nature } else { Basis::Content };
        let mut key = PrivateKey::None;
        if !stamp.is_symlink() {
            if buffer.len() as u64 > limit {
                return left_out(SkipReason::TooLarge, Basis::Nature, stamp);
            }
            if !names::is_representable_content(path, buffer) {
                return left_out(SkipReason::Unrepresentable, by_content, stamp);
            }
            key = find_private_key(buffer);
        }
        let has_credentials = key != PrivateKey::None || has_git_credentials(buffer);
        let is_secret = has_credentials && !self.rules.allows_secret(path, false);
        if (is_secret && (key == PrivateKey::AtStart || !is_tracked())) || is_twin(path, stamp, buffer) {
            return left_out(SkipReason::Secret, by_content, stamp);
        }
        Ok(Node::File(File {
            stamp,
            content: Some(self.store(buffer, file.content)?),
            trust: if is_racy { Trust::Suspect } else { Trust::Settled },
            needs_tracking: file.needs_tracking || is_secret,
            has_credentials,
        }))
    }

    /// Stores `bytes`, unless they are what the file held `before`.
    fn store(&self, bytes: &[u8], before: Option<Content>) -> Result<Content> {
        let lines = || u32::try_from(count_lines(bytes)).unwrap_or(u32::MAX);
        let fingerprint = fingerprint(bytes);
        match before {
            Some(known) if known.fingerprint == fingerprint => Ok(known),
            _ => Ok(Content { blob: self.sink.put(ObjectKind::Blob, bytes)?, fingerprint, lines: lines() }),
        }
    }
}

/// Trusts each suspect file that still holds the same bytes once the file clock has moved on.
pub fn trust_unchanged(root: &Path, dir: &mut Dir) {
    let mut loader = Loader::default();
    let give_up = std::time::Instant::now() + TICK;
    dir.for_each_leaf(RepoPath::root(), |_| true, &mut |dir, name, node| {
        let Node::File(file @ File { trust: Trust::Suspect, content: Some(_), .. }) = node else { return };
        while file.stamp.is_racy(file_clock::file_time_floor()) {
            if std::time::Instant::now() > give_up {
                return;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        if let Ok((stamp, bytes)) = loader.load(root, &dir.join(name), file.stamp, file.stamp.size)
            && stamp == file.stamp
            && file.content.is_some_and(|content| content.fingerprint == fingerprint(bytes))
        {
            file.trust = Trust::Settled;
        }
    });
}

/// Reads one file after another. Most are in the folder of the one before, so that stays open.
#[derive(Default)]
struct Loader {
    folder: Option<(RepoPathBuf, Folder)>,
    buffer: Vec<u8>,
}

impl Loader {
    /// A link's target, or up to `limit` + 1 bytes of a file. The stamp is from before the read, so a write
    /// during it shows as a change next time.
    fn load(&mut self, root: &Path, path: &RepoPath, seen: Stamp, limit: u64) -> io::Result<(Stamp, &[u8])> {
        let folder = match self.folder.take().filter(|(open, _)| **open == *path.parent()) {
            Some(same) => same,
            None => (path.parent().to_owned(), Folder::open(&path.parent().as_listed_in(root))?),
        };
        let (_, folder) = self.folder.insert(folder);
        if seen.is_symlink() {
            self.buffer = folder.read_link(path.name())?;
            return Ok((seen, &self.buffer));
        }
        let opened = folder.open_file(path.name())?;
        let metadata = metadata::of(&opened)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        file::read_up_to(&opened, metadata.len(), limit + 1, &mut self.buffer)?;
        Ok((Stamp::of(&metadata), &self.buffer))
    }
}

fn fingerprint(content: &[u8]) -> [u8; 16] {
    let hash = blake3::hash(content);
    std::array::from_fn(|position| hash.as_bytes()[position])
}
