//! Which files are sealed. This errs on the side of too many, since a sealed file comes back like any other.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use crate::{
    model::{
        Digest, FileKind, Location, NoCopyReason, RepoPath, SavedVersion, Secrecy, SkipReason, has_secret_name,
        is_template_name,
    },
    platform::{
        base::{files, paths},
        sys::{
            bytes,
            stamp::{FileId, Stamp},
        },
    },
    scan::capture::{MAX_COMPARED_BYTES, Scanner, may_be_secret},
};

/// Where tools keep credentials in a home directory, under names that do not show it.
const SECRET_PLACES: [&str; 12] = [
    "/.ssh/",
    "/.gnupg/",
    "/.aws/",
    "/.kube/",
    "/.docker/config.json",
    "/.config/gh/hosts.yml",
    "/.config/gcloud/",
    "/AppData/Roaming/GitHub CLI/hosts.yml",
    "/AppData/Roaming/gcloud/",
    "/.cargo/credentials",
    "/.credentials.json",
    "/.codex/auth.json",
];

/// So many files of one folder are looked at for secrets.
const MAX_LOOKED_AT: usize = 256;

pub struct Sealing<'a> {
    root: &'a Path,
    scanner: &'a Scanner,
    home: Option<PathBuf>,
    /// The files that have a sealed name, whichever name they are found by.
    files: HashMap<FileId, Secrecy>,
    /// The same for the folders that symlinks lead to.
    folders: Vec<(PathBuf, Secrecy)>,
    /// The secrets that a file may be a copy of, each with its size.
    originals: Vec<(u64, PathBuf)>,
}

impl<'a> Sealing<'a> {
    /// `names` may lead to files that are found by another name.
    pub fn new<'n>(root: &'a Path, scanner: &'a Scanner, names: impl Iterator<Item = &'n Location>) -> Self {
        let home = paths::user_home().map(|home| paths::canonical(&home));
        let in_home = home
            .iter()
            .flat_map(|home| files::children(home))
            .filter(|it| is_for_tools(it.file_name().unwrap_or_default()));
        let in_home = Vec::from_iter(in_home.map(|path| Location::of(root, &path)));
        let mut sealing =
            Self { root, scanner, home, files: HashMap::new(), folders: Vec::new(), originals: Vec::new() };
        in_home.iter().for_each(|at| sealing.add_name(at));
        names.for_each(|at| sealing.add_name(at));
        let known = scanner.secrets.outside().filter_map(|(at, _)| at.on_disk(root).ok());
        let comparable = |file: PathBuf| Some((Stamp::at(&file).filter(|it| is_comparable(*it))?.size, file));
        sealing.originals.extend(known.filter_map(comparable));
        sealing
    }

    /// The secrets that are at `paths`, or are directly in a folder there.
    pub fn secrets_at<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> Vec<(Location, Stamp)> {
        let is_named_so = |file: &PathBuf| self.of_name(&Location::of(self.root, file), file) == Secrecy::Secret;
        let files_at = |path: &Path| -> Vec<PathBuf> {
            let children = fs::read_dir(path).into_iter().flatten().flatten().take(MAX_LOOKED_AT);
            children.map(|entry| entry.path()).filter(is_named_so).chain([path.to_owned()]).collect()
        };
        let secret = |file: PathBuf| {
            let (at, stamp) = (Location::of(self.root, &file), Stamp::at(&file).filter(|it| is_comparable(*it))?);
            let secrecy = self.of(&at, SavedVersion::without_copy(stamp, None, NoCopyReason::Pending));
            (secrecy == Secrecy::Secret).then_some((at, stamp))
        };
        paths.flat_map(files_at).filter_map(secret).collect()
    }

    fn add_name(&mut self, at: &Location) {
        let Ok(on_disk) = at.on_disk(self.root) else { return };
        let secrecy = self.of_name(at, &on_disk);
        match (secrecy > Secrecy::None).then(|| Stamp::at(&on_disk)).flatten() {
            Some(target) if !target.is_dir() => {
                let known = self.files.entry(target.inode).or_default();
                *known = secrecy.max(*known);
                if secrecy == Secrecy::Secret && is_comparable(target) {
                    self.originals.push((target.size, on_disk));
                }
            }
            Some(_) if on_disk.is_symlink() => {
                let inside = self.of_name(&at.join("x"), &on_disk.join("x"));
                self.folders.push((paths::canonical(&on_disk), inside));
            }
            _ => {}
        }
    }

    /// That of the file at `at`, as far as can be told without reading it.
    pub fn of(&self, at: &Location, version: SavedVersion) -> Secrecy {
        let Ok(on_disk) = at.on_disk(self.root) else { return Secrecy::Secret };
        let by_folder =
            self.folders.iter().filter(|(folder, _)| on_disk.starts_with(folder)).map(|(_, secrecy)| *secrecy);
        // A whole project may be what a dot-name in the home directory leads to.
        let by_other_names = by_folder
            .filter(|it| at.is_outside() || *it == Secrecy::Secret)
            .chain(self.files.get(&version.stamp.inode).copied());
        let is_original = |(size, file): &(u64, PathBuf)| {
            let read = |file| files::read_limited(file, *size).ok();
            let has_it = |bytes: Vec<u8>| may_be_secret(&bytes) && Some(bytes) == read(&on_disk);
            *size == version.stamp.size && *file != on_disk && read(file).is_some_and(has_it)
        };
        let is_renamed = || self.scanner.secrets.outside().any(|(_, it)| it.identity() == version.stamp.identity());
        let digest = || files::read_limited(&on_disk, MAX_COMPARED_BYTES).ok().map(|bytes| Digest::of(&bytes));
        let is_copy =
            || self.originals.iter().any(is_original) || self.scanner.secrets.contents.has(version.stamp.size, digest);
        let is_twin = || !is_template_name(RepoPath::new(at.name())) && (is_renamed() || is_copy());
        let by_rules = (version.reason == Some(SkipReason::Secret) || is_twin()).then_some(Secrecy::Secret);
        let by_mode = FileKind::is_private(version.stamp.mode).then_some(Secrecy::Precaution);
        by_other_names.chain(by_rules).chain(by_mode).fold(self.of_name(at, &on_disk).max(version.secrecy), Ord::max)
    }

    fn of_name(&self, at: &Location, on_disk: &Path) -> Secrecy {
        let relative = at.as_bytes().strip_prefix(b"/").unwrap_or(at.as_bytes());
        let rooted = [b"/", relative].concat();
        if self.scanner.is_secret(RepoPath::new(relative))
            || SECRET_PLACES.iter().any(|place| rooted.contains_str(place))
        {
            return Secrecy::Secret;
        }
        if let Some((_, in_git_dir)) = rooted.rsplit_once_str(".git/") {
            return in_git_dir_secrecy(RepoPath::new(in_git_dir)).max(self.of_place(at, on_disk));
        }
        self.of_place(at, on_disk)
    }

    fn of_place(&self, at: &Location, on_disk: &Path) -> Secrecy {
        let in_home = self.home.as_ref().and_then(|home| on_disk.strip_prefix(home).ok());
        let is_ordinary = !at.is_outside() || in_home.is_some_and(|path| !path.iter().any(is_for_tools));
        if is_ordinary { Secrecy::None } else { Secrecy::Precaution }
    }
}

/// That of the file at `path` in a git directory. Settings, hooks and logs often have credentials.
pub fn in_git_dir_secrecy(path: &RepoPath) -> Secrecy {
    let is_plain = ["objects", "refs"].iter().any(|folder| path.is_within(RepoPath::new(folder)))
        || ["index", "packed-refs", "gitdir"].iter().any(|name| path.name() == *name)
        || path.name().starts_with(b"sharedindex.");
    if is_plain { Secrecy::None } else { Secrecy::Precaution }
}

/// Whether text that is written to `path` is likely to be for its owner alone, in the project at `root` or not.
pub fn is_private_place(path: &Path, root: &Path) -> bool {
    let in_home = paths::user_home().and_then(|home| path.strip_prefix(home).ok()?.iter().next());
    is_secret_place(path)
        || Stamp::at(path).is_some_and(|stamp| stamp.is_regular() && FileKind::is_private(stamp.mode))
        || (!path.starts_with(root) && in_home.is_some_and(is_for_tools))
}

pub fn is_secret_place(path: &Path) -> bool {
    SECRET_PLACES.iter().any(|place| bytes::of_path(path).contains_str(place))
}

/// The files at any depth in a folder whose name makes them secrets. A copy of it loses that name.
pub fn files_in_secret_folder(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let all = is_folder_of_secrets(path).then(|| files::descendants(&path.join("")));
    all.into_iter().flatten().take(MAX_LOOKED_AT).map(walkdir::DirEntry::into_path)
}

/// Where tools keep this user's credentials.
pub fn secret_places_at_home() -> Vec<PathBuf> {
    let Some(home) = paths::user_home().map(|home| paths::canonical(&home)) else { return Vec::new() };
    let places = SECRET_PLACES.iter().map(|place| home.join(place.trim_matches('/'))).filter(|place| place.exists());
    let is_secret = |path: &PathBuf| has_secret_name(RepoPath::new(&bytes::of_path(path)));
    places.chain(files::children(&home).into_iter().filter(is_secret)).collect()
}

pub fn is_folder_of_secrets(path: &Path) -> bool {
    is_secret_place(&path.join("")) && path.is_dir()
}

fn is_comparable(stamp: Stamp) -> bool {
    stamp.is_regular() && (1..=MAX_COMPARED_BYTES).contains(&stamp.size)
}

/// Whether tools keep their own files under this name in a home directory.
fn is_for_tools(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "AppData"
}
