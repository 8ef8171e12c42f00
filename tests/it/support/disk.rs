//! Reading folders and commits without any of wipsnap's code.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};

use super::{Run, Sandbox};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File(BString),
    Executable(BString),
    Link(BString),
}

pub type Tree = BTreeMap<BString, Entry>;

pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

pub fn children(dir: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    found.sort();
    found
}

/// Everything below `dir` that is not a directory.
pub fn descendants(dir: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() && !path.is_symlink() { descendants(&path) } else { vec![path] };
    children(dir).into_iter().flat_map(below).collect()
}

/// The space that `dir` takes on the disk.
pub fn usage(dir: &Path) -> u64 {
    descendants(dir).iter().filter_map(|path| path.symlink_metadata().ok()).map(|found| found.blocks() * 512).sum()
}

/// The files and links below `root`, outside any `.git`.
pub fn read(root: &Path) -> Tree {
    read_where(root, |path| !path.iter().any(|name| name == ".git"))
}

pub fn read_with_git(root: &Path) -> Tree {
    read_where(root, |_| true)
}

pub fn read_where(root: &Path, is_wanted: impl Fn(&Path) -> bool) -> Tree {
    let entry = |path: &Path| match path.symlink_metadata().unwrap() {
        found if found.is_symlink() => Some(Entry::Link(fs::read_link(path).unwrap().as_os_str().as_bytes().into())),
        found if !found.is_file() => None,
        found if found.mode() & 0o100 != 0 => Some(Entry::Executable(fs::read(path).unwrap().into())),
        _ => Some(Entry::File(fs::read(path).unwrap().into())),
    };
    let name = |path: &Path| BString::from(path.strip_prefix(root).unwrap().as_os_str().as_bytes());
    let wanted = descendants(root).into_iter().filter(|path| is_wanted(path.strip_prefix(root).unwrap()));
    wanted.filter_map(|path| Some((name(&path), entry(&path)?))).collect()
}

/// A commit's files, as stock git reads them.
#[track_caller]
pub fn read_commit(sandbox: &Sandbox, git_dir: &Path, id: &str) -> Tree {
    let git = |arguments: &[&str], input: &[u8]| {
        sandbox.command("git").arg("--git-dir").arg(git_dir).args(arguments).feed(input).expect(0).bytes
    };
    let listing = git(&["ls-tree", "-r", "-z", id], b"");
    let rows: Vec<_> = listing.split_str("\0").filter_map(|row| row.split_once_str("\t")).collect();
    let ids: Vec<_> = rows.iter().flat_map(|(about, _)| [about.fields().last().unwrap(), b"\n"].concat()).collect();
    let blobs = git(&["cat-file", "--batch=%(objectsize)"], &ids);
    let mut rest = blobs.as_slice();
    let mut tree = Tree::new();
    for (about, path) in rows {
        let (size, tail) = rest.split_once_str("\n").unwrap();
        let size: usize = size.to_str_lossy().parse().unwrap_or_else(|_| panic!("{id}: {}", size.as_bstr()));
        let content = BString::from(&tail[..size]);
        rest = &tail[size + 1..];
        let entry = match &about[..6] {
            b"100644" => Entry::File(content),
            b"100755" => Entry::Executable(content),
            b"120000" => Entry::Link(content),
            mode => panic!("{} has mode {}", path.as_bstr(), mode.as_bstr()),
        };
        tree.insert(path.into(), entry);
    }
    tree
}

pub fn names(tree: &Tree) -> Vec<String> {
    tree.keys().map(ToString::to_string).collect()
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
