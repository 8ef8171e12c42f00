//! A scratch folder that is made to hold one snapshot after another, beside what snapshots leave out.

#![expect(clippy::disallowed_methods, reason = "all that is removed here is a copy in a scratch folder")]

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    fs,
    io::Write as _,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    base::files,
    capture::{Rebuildable, Skipped, is_safe_to_write, secret_paths},
    model::{FileKind, RepoPath, RepoPathBuf, Selection, SkipReason, State, Version},
    objects::Objects,
    project::Project,
    sys::{bytes, file, stamp::Stamp},
};

/// These are shared through a link: they are large, and a test run does not change them.
const DEPENDENCIES: [&str; 8] =
    ["node_modules", ".venv", "venv", "vendor", "Pods", "bower_components", ".pnpm-store", ".terraform"];
/// A precious file or folder that is larger is linked too, and not copied.
const MAX_COPIED_BYTES: u64 = 256 << 20;

pub struct Checkout {
    folder: TempDir,
    /// What was written, as it was left.
    files: HashMap<RepoPathBuf, (Version, Option<Stamp>)>,
    /// Tools tell changed files by their times, and some only by whole seconds.
    time: SystemTime,
}

impl Checkout {
    pub fn new(project: &Project, left_out: &[Skipped]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("wipsnap-bisect-").tempdir()?;
        let checkout = Self { folder, files: HashMap::new(), time: SystemTime::now() };
        let (rebuildable, is_secret) =
            (Rebuildable::new(project.settings()), secret_paths(&project.root, &project.dirs.data, project.settings()));
        for Skipped { path, reason, is_dir, .. } in left_out.iter().filter(|it| it.reason != SkipReason::Special) {
            let (from, to) = (path.on_disk(&project.root), path.on_disk(checkout.root()));
            let is_dependency =
                DEPENDENCIES.iter().any(|name| path.name() == *name) || from.join("pyvenv.cfg").exists();
            // Another version's outputs and caches would only mislead a build.
            if *is_dir && !is_dependency && !rebuildable.is_precious(path, *reason, Some(true)) {
                continue;
            }
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
            // No copy of a secret is left behind if this process is killed.
            let is_linked = |path: &RepoPath| is_secret(path) || *reason == SkipReason::Secret;
            if is_dependency || from.is_symlink() || files::disk_usage(&from) > MAX_COPIED_BYTES {
                file::symlink(&from, &to)?;
                continue;
            }
            for entry in files::descendants(&from) {
                let Some(inner) = RepoPath::within(&project.root, entry.path()) else { continue };
                let to = inner.on_disk(checkout.root());
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                let is_plain = entry.file_type().is_some_and(|kind| kind.is_file()) && !is_linked(inner);
                if !is_plain || reflink_copy::reflink_or_copy(entry.path(), &to).is_err() {
                    file::symlink(entry.path(), &to)?;
                }
            }
        }
        Ok(checkout)
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// Writes the files of `state` that differ from those there, and removes the others that were written.
    pub fn switch_to(&mut self, state: &State, objects: &Objects) -> Result<()> {
        let (top, wanted) = (self.root().to_owned(), BTreeMap::from_iter(objects.files(state, &Selection::default())?));
        self.time = SystemTime::now().max(self.time + Duration::from_secs(1));
        let is_stale = |path: &RepoPathBuf, (version, stamp): &mut (Version, Option<Stamp>)| {
            wanted.get(path) != Some(version) || Stamp::of_entry(&path.on_disk(&top)) != *stamp
        };
        for (path, _) in Vec::from_iter(self.files.extract_if(is_stale)) {
            clear_way(&top, &path)?;
            let _ = path.parents().rev().try_for_each(|dir| fs::remove_dir(dir.on_disk(&top)));
        }
        for (path, version) in wanted {
            if let hash_map::Entry::Vacant(place) = self.files.entry(path) {
                let (on_disk, content) = (place.key().on_disk(&top), objects.blob(version.blob)?);
                clear_way(&top, place.key())?;
                fs::create_dir_all(on_disk.parent().unwrap_or(&top))?;
                if version.kind == FileKind::Symlink {
                    file::symlink(bytes::as_path(&content), &on_disk)?;
                } else {
                    let mode = if version.kind == FileKind::Executable { 0o777 } else { 0o666 };
                    let mut created = file::options_with_mode(mode).write(true).create_new(true).open(&on_disk)?;
                    created.write_all(&content)?;
                    created.set_modified(self.time)?;
                }
                place.insert((version, Stamp::of_entry(&on_disk)));
            }
        }
        Ok(())
    }
}

/// Removes what is at `path`, or the link or file above it, so that nothing is written through a link.
fn clear_way(top: &Path, path: &RepoPath) -> Result<()> {
    ensure!(is_safe_to_write(path), "{path} would lead out of the scratch folder");
    for part in path.parents().chain([path]) {
        let on_disk = part.on_disk(top);
        match Stamp::of_entry(&on_disk) {
            None => break,
            Some(stamp) if !stamp.is_dir() => return Ok(fs::remove_file(on_disk)?),
            Some(_) if part == path => fs::remove_dir_all(on_disk)?,
            Some(_) => {}
        }
    }
    Ok(())
}
