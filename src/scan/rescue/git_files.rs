//! Telling the files of a git directory that are as git would never leave them.

use std::{fs, path::Path};

use bstr::ByteSlice;
use gix::config::{File as Config, Source};

use crate::{
    model::{HashKind, Oid, RepoPath},
    platform::sys::bytes,
    storage::git::{Git, Repository, packed_lines, parse_index},
};

/// Judges the files in the common directory of one repository, by their paths there.
pub struct FileCheck<'a> {
    pub repository: &'a Repository,
    pub hash: HashKind,
    /// Whether a ref may point at this object.
    pub exists: &'a dyn Fn(Oid) -> bool,
}

/// What a file is to git.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Settings,
    Index,
    SharedIndex,
    Head,
    Ref,
    PackedRefs,
    Other,
}

/// Whether git can read the settings and the index of `repository`. One that it cannot is not worth recording.
pub fn is_usable(repository: &Repository) -> bool {
    let check = FileCheck { repository, hash: repository.hash_kind(), exists: &|_| true };
    let own_dir = RepoPath::within(&repository.common_dir, &repository.git_dir).unwrap_or_default();
    !check.is_junk(RepoPath::new("config"), 0) && !check.is_junk(&own_dir.join("index"), 0)
}

impl Role {
    pub fn of(path: &RepoPath) -> Self {
        let is_under = |folder: &str| path.parent().components().any(|name| name == folder.as_bytes());
        match path.name().as_bytes() {
            _ if is_under("logs") && !path.starts_with(b"refs/") => Self::Other,
            _ if is_under("refs") => Self::Ref,
            _ if is_under("hooks") => Self::Other,
            b"config" => Self::Settings,
            b"index" => Self::Index,
            b"HEAD" => Self::Head,
            b"packed-refs" => Self::PackedRefs,
            name if name.starts_with(b"sharedindex.") => Self::SharedIndex,
            _ => Self::Other,
        }
    }
}

impl FileCheck<'_> {
    /// Whether a file is there that git cannot use. It once had `former_size`.
    pub fn is_junk(&self, path: &RepoPath, former_size: u64) -> bool {
        let (file, role) = (path.as_listed_in(&self.repository.common_dir), Role::of(path));
        let is_judged = role != Role::Other && !file.is_symlink();
        let Some(bytes) = is_judged.then(|| fs::read(&file).ok()).flatten() else { return false };
        match role {
            Role::Settings => {
                // Git starts afresh if they are gone, but without the line that it writes first of all.
                let is_fresh = (bytes.len() as u64) < former_size
                    && !bytes.to_ascii_lowercase().contains_str("repositoryformatversion");
                is_fresh || self.are_refused_settings(&file)
            }
            Role::Index => !self.is_sound_index(&bytes) || self.is_garbled_index(&bytes),
            Role::SharedIndex => !self.is_sound_index(&bytes),
            Role::Head | Role::Ref => !self.is_sound_ref(path, &bytes),
            Role::PackedRefs => bytes.is_empty() || !bytes.lines().all(is_packed_line) || is_out_of_order(&bytes),
            Role::Other => false,
        }
    }

    /// Whether git is worse off without this file, which it once had and would not have removed.
    pub fn is_missed(&self, path: &RepoPath) -> bool {
        let common_dir = &self.repository.common_dir;
        let folder = path.parent().as_listed_in(common_dir);
        let is_named_by_index = || {
            let id = path.name().rsplit_once_str(".").and_then(|(_, hex)| Oid::from_hex(hex));
            id.zip(fs::read(folder.join("index")).ok()).is_some_and(|(id, index)| index.contains_str(id.0.as_bytes()))
        };
        let has_stash = || self.repository.resolve("refs/stash".into()).is_some();
        match Role::of(path) {
            _ if *path == *RepoPath::new("logs/refs/stash") => has_stash(),
            _ if *path == *RepoPath::new("refs/stash") => !has_stash() && common_dir.join("logs/refs/stash").exists(),
            // A worktree or a submodule that git removes takes its whole folder along.
            _ if !path.parent().is_root() && !folder.join("HEAD").exists() => false,
            Role::Settings | Role::Index | Role::Head => true,
            Role::SharedIndex => is_named_by_index(),
            Role::PackedRefs => !self.repository.uses_reftable(),
            Role::Ref | Role::Other => false,
        }
    }

    /// Whether git can make nothing of the tables in which it keeps refs.
    pub fn has_junk_tables(&self) -> bool {
        let folder = self.repository.common_dir.join("reftable");
        // Git takes a repository that lacks a table for an empty one.
        let has_all =
            |list: Vec<u8>| !list.is_empty() && list.lines().all(|name| folder.join(bytes::as_path(name)).is_file());
        !fs::read(folder.join("tables.list")).is_ok_and(has_all)
            || Git::local(&self.repository.git_dir).args(["for-each-ref", "--count=1", "--format="]).finds_fault()
    }

    /// Git has the last word, since gix refuses a few things that it allows.
    fn are_refused_settings(&self, file: &Path) -> bool {
        let git = || Git::in_dir(Path::new("/")).args(["config", "--no-includes", "--list", "--file"]).args([file]);
        Config::from_path_no_includes(file.to_owned(), Source::Local).is_err() && git().finds_fault()
    }

    fn is_sound_index(&self, bytes: &[u8]) -> bool {
        let (body, checksum) = bytes.split_at(bytes.len().saturating_sub(self.hash.len_in_bytes()));
        let mut hasher = gix::hash::hasher(self.hash);
        hasher.update(body);
        // `index.skipHash` leaves the checksum out.
        let is_left_out = checksum == self.hash.null().as_bytes();
        body.starts_with(b"DIRC") && (is_left_out || hasher.try_finalize().is_ok_and(|it| it.as_bytes() == checksum))
    }

    /// `git status` writes a garbled index back with a good checksum. Only half of a split one is in order.
    fn is_garbled_index(&self, bytes: &[u8]) -> bool {
        parse_index(bytes, self.hash, |_| None).is_some_and(|index| index.verify_entries().is_err())
    }

    /// Beside its tables, git leaves a decoy for older versions of itself. A submodule has objects of its own.
    fn is_sound_ref(&self, path: &RepoPath, bytes: &[u8]) -> bool {
        let is_there = |id| path.starts_with(b"modules/") || (self.exists)(id);
        bytes.starts_with(b"ref: refs/")
            || Oid::from_hex(bytes.trim_end()).is_some_and(is_there)
            || (Role::of(path) == Role::Ref && self.repository.uses_reftable())
    }
}

fn is_packed_line(line: &[u8]) -> bool {
    let is_ref = |(name, id): (&[u8], &[u8])| name.starts_with(b"refs/") && Oid::from_hex(id).is_some();
    line.starts_with(b"# pack-refs with:") || line.starts_with(b"^") || packed_lines(line).any(is_ref)
}

/// Git finds a packed ref by bisection if the file says that they are sorted.
fn is_out_of_order(packed: &[u8]) -> bool {
    packed.lines().next().is_some_and(|header| header.starts_with(b"#") && header.contains_str(" sorted"))
        && !packed_lines(packed).is_sorted_by_key(|(name, _)| name)
}
