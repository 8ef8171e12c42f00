//! A scratch folder that is made to hold one snapshot after another, beside what snapshots leave out.

#![expect(clippy::disallowed_methods, reason = "all that is removed here is a copy in a scratch folder")]

use std::{
    collections::{HashMap, hash_map},
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    engine::history::Contents,
    model::{Class, FileKind, RepoPath, RepoPathBuf, SkipReason, State, Version},
    platform::{
        base::{files, paths},
        sys::{bytes, file, stamp::Stamp},
    },
    scan::{
        capture::{Classes, Skipped, is_safe_to_write},
        project::Project,
    },
};

/// The packages in these are shared through links: they are large, and can be installed again.
const DEPENDENCIES: [&str; 8] =
    ["node_modules", ".venv", "venv", "vendor", "Pods", "bower_components", ".pnpm-store", ".terraform"];
/// A precious file or folder that is larger is linked, unless its blocks can be shared.
const MAX_COPIED_BYTES: u64 = 256 << 20;

pub struct Checkout {
    folder: TempDir,
    /// What was written, as it was left.
    files: HashMap<RepoPathBuf, (Version, Option<Stamp>)>,
    data: Vec<RepoPathBuf>,
    /// Tools tell changed files by their times, and some only by whole seconds.
    time: SystemTime,
    /// What is precious and too large to copy, so that a write to it reaches the project.
    pub shared: Vec<RepoPathBuf>,
}

impl Checkout {
    pub fn new(project: &Project, left_out: &[Skipped]) -> Result<Self> {
        // It gets copies of secrets, and outlives this process if that is killed.
        let folder = file::temporary_with_mode(0o700).prefix("wipsnap-bisect-").tempdir()?;
        let mut checkout =
            Self { folder, files: HashMap::new(), data: Vec::new(), time: SystemTime::now(), shared: Vec::new() };
        let classes = Classes::new(&project.root, project.settings());
        for skipped @ Skipped { path, is_dir, .. } in left_out.iter().filter(|it| it.reason != SkipReason::Special) {
            let is_dependency = DEPENDENCIES.iter().any(|name| path.name() == *name)
                || path.as_listed_in(&project.root).join("pyvenv.cfg").exists();
            if *is_dir && is_dependency {
                checkout.link_packages(&project.root, path)?;
            // Another version's outputs and caches would only mislead a build.
            } else if !*is_dir || classes.of_skipped(skipped) == Class::Work {
                checkout.copy(&project.root, path)?;
            }
        }
        Ok(checkout)
    }

    /// The folder itself is not linked, so that emptying it harms nothing.
    fn link_packages(&self, root: &Path, folder: &RepoPath) -> Result<()> {
        fs::create_dir_all(folder.as_listed_in(self.root()))?;
        for entry in files::children(&folder.as_listed_in(root)) {
            let Some(path) = RepoPath::within(root, &entry) else { continue };
            let is_group =
                (path.name().starts_with(b"@") || path.name() == ".bin") && !entry.is_symlink() && entry.is_dir();
            if is_group { self.link_packages(root, &path)? } else { self.link(root, &path)? }
        }
        Ok(())
    }

    fn copy(&mut self, root: &Path, top: &RepoPath) -> Result<()> {
        let from = top.as_listed_in(root);
        if from.is_symlink() {
            return self.link(root, top);
        }
        let (is_large, mut is_shared) = (files::disk_usage(&from) > MAX_COPIED_BYTES, false);
        for entry in files::descendants(&from) {
            let Some(path) = RepoPath::within(root, entry.path()) else { continue };
            let to = path.as_listed_in(self.root());
            fs::create_dir_all(path.parent().as_listed_in(self.root()))?;
            let is_plain = entry.file_type().is_file();
            let copy = || {
                reflink_copy::reflink(entry.path(), &to).is_ok() || (!is_large && fs::copy(entry.path(), &to).is_ok())
            };
            if !is_plain || !copy() {
                clear_way(self.root(), &path)?;
                self.link(root, &path)?;
                is_shared |= is_plain;
            }
        }
        self.shared.extend(is_shared.then(|| top.to_owned()));
        Ok(())
    }

    /// A link that leads elsewhere in the project, as to a workspace's package, leads to the version being tried.
    fn link(&self, root: &Path, path: &RepoPath) -> Result<()> {
        let real = path.as_listed_in(root);
        let inner_target = |target| {
            let target = paths::normalized(&path.parent().as_listed_in(root).join(target));
            Some(RepoPath::within(root, &target)?.as_listed_in(self.root()))
        };
        fs::create_dir_all(path.parent().as_listed_in(self.root()))?;
        Ok(file::symlink(
            fs::read_link(&real).ok().and_then(inner_target).unwrap_or(real),
            path.as_listed_in(self.root()),
        )?)
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// Has the copies of these files, which snapshots leave out, follow each state too.
    pub fn follow(&mut self, data: Vec<RepoPathBuf>) -> Result<()> {
        data.iter().try_for_each(|path| clear_way(self.root(), path))?;
        self.data = data;
        Ok(())
    }

    /// Writes the files of `state` that differ from those there, and removes the others that were written.
    pub fn switch_to(&mut self, state: &State, contents: &Contents) -> Result<()> {
        let (top, mut wanted) = (self.root().to_owned(), contents.captured_in(state)?);
        for path in &self.data {
            wanted.extend(contents.at(state, &path.clone().into())?.file().map(|version| (path.clone(), version)));
        }
        self.time = SystemTime::now().max(self.time + Duration::from_secs(1));
        let is_stale = |path: &RepoPathBuf, (version, stamp): &mut (Version, Option<Stamp>)| {
            wanted.get(path) != Some(version) || path.on_disk(&top).ok().and_then(|it| Stamp::of_entry(&it)) != *stamp
        };
        for (path, _) in Vec::from_iter(self.files.extract_if(is_stale)) {
            clear_way(&top, &path)?;
            let _ = path.parents().rev().try_for_each(|dir| fs::remove_dir(dir.on_disk(&top)?));
        }
        for (path, version) in wanted {
            if let hash_map::Entry::Vacant(place) = self.files.entry(path) {
                let on_disk = place.key().on_disk(&top)?;
                clear_way(&top, place.key())?;
                fs::create_dir_all(on_disk.parent().unwrap_or(&top))?;
                if version.is_symlink() {
                    file::symlink(bytes::as_path(&contents.read(version)?), &on_disk)?;
                } else {
                    let mode = if version.kind() == FileKind::Executable { 0o777 } else { 0o666 };
                    let mut created = file::options_with_mode(mode).write(true).create_new(true).open(&on_disk)?;
                    contents.write_into(version, &mut created)?;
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
        let on_disk = part.on_disk(top)?;
        match Stamp::of_entry(&on_disk) {
            None => break,
            Some(stamp) if !stamp.is_dir() => return Ok(fs::remove_file(on_disk)?),
            Some(_) if part == path => fs::remove_dir_all(on_disk)?,
            Some(_) => {}
        }
    }
    Ok(())
}
