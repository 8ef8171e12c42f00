//! The system calls that can destroy a file, and from the arguments of one to the files that it touches.

use std::{
    fs::{self, File, Metadata},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use libc::{AT_FDCWD, O_ACCMODE, O_APPEND, O_NOFOLLOW, O_PATH, O_RDONLY, O_TRUNC, c_long, seccomp_notif};

use super::touch::{Act, Process, Touch};
use crate::platform::sys::{bytes, mounts::Mount};

/// Memory is read by pages, since the one after a path may not be there. No system has smaller ones.
const PAGE_BYTES: u64 = 4096;

/// The numbers of the arguments that name a file.
#[derive(Clone, Copy)]
pub enum Name {
    Path(usize),
    /// A folder's descriptor, and a path from there.
    At(usize, usize),
    Descriptor(usize),
}

#[derive(Clone, Copy)]
pub enum Flags {
    In(usize),
    /// At the start of the structure that this argument points to.
    Behind(usize),
    Always(i32),
}

#[derive(Clone, Copy)]
pub enum Call {
    Remove(Name),
    Rename(Name, Name, Flags),
    Open(Name, Flags),
}

pub const CALLS: &[(c_long, Call)] = &[
    (libc::SYS_openat, Call::Open(Name::At(0, 1), Flags::In(2))),
    (libc::SYS_openat2, Call::Open(Name::At(0, 1), Flags::Behind(2))),
    (libc::SYS_unlinkat, Call::Remove(Name::At(0, 1))),
    (SYS_RENAMEAT, Call::Rename(Name::At(0, 1), Name::At(2, 3), Flags::Always(0))),
    (libc::SYS_renameat2, Call::Rename(Name::At(0, 1), Name::At(2, 3), Flags::In(4))),
    (libc::SYS_truncate, Call::Open(Name::Path(0), Flags::Always(libc::O_WRONLY))),
    (libc::SYS_ftruncate, Call::Open(Name::Descriptor(0), Flags::Always(libc::O_WRONLY))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Call::Open(Name::Path(0), Flags::In(1))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, Call::Open(Name::Path(0), Flags::Always(O_TRUNC))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, Call::Remove(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rmdir, Call::Remove(Name::Path(0))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Call::Rename(Name::Path(0), Name::Path(1), Flags::Always(0))),
];

/// `libc` lacks it for some targets.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

struct Asked {
    process: Process,
    arguments: [u64; 6],
}

/// Fails if the process cannot be looked into.
pub fn touches_of(notification: &seccomp_notif) -> io::Result<Vec<Touch>> {
    let asked = Asked { process: Process(notification.pid), arguments: notification.data.args };
    let touch = |(path, metadata), act| Touch { path, metadata, act };
    Ok(match CALLS.iter().find(|(number, _)| *number == c_long::from(notification.data.nr)).map(|(_, call)| *call) {
        None => Vec::new(),
        Some(Call::Remove(name)) => Vec::from_iter(asked.find(&asked.way_to(name)?, O_NOFOLLOW).map(|it| touch(it, Act::Remove))),
        Some(Call::Open(name, flags)) => {
            let flags = asked.flags(flags)?;
            let act = match flags {
                _ if flags & O_TRUNC != 0 => Act::Overwrite,
                _ if flags & O_ACCMODE == O_RDONLY => return Ok(Vec::new()),
                _ if flags & O_APPEND != 0 => Act::Append,
                _ => Act::Write,
            };
            let found = asked.find(&asked.way_to(name)?, flags & O_NOFOLLOW);
            Vec::from_iter(found.filter(|(_, metadata)| metadata.is_file()).map(|it| touch(it, act)))
        }
        Some(Call::Rename(from, to, flags)) => asked.rename(&asked.way_to(from)?, &asked.way_to(to)?, asked.flags(flags)? as u32),
    })
}

impl Asked {
    fn rename(&self, from: &Path, to: &Path, flags: u32) -> Vec<Touch> {
        let (source, target) = (self.find(from, O_NOFOLLOW), self.find(to, O_NOFOLLOW));
        let moved = |(path, metadata), to, replaces| Touch { path, metadata, act: Act::Move { to, replaces } };
        match (source, target) {
            (None, _) => Vec::new(),
            (Some(source), None) => {
                let free_name = || Some(self.find(to.parent()?, 0)?.0.join(to.file_name()?));
                Vec::from_iter(free_name().map(|to| moved(source, to, false)))
            }
            (Some(source), Some(target)) if flags & libc::RENAME_NOREPLACE != 0 || is_same(&source.1, &target.1) => Vec::new(),
            (Some(source), Some(target)) if flags & libc::RENAME_EXCHANGE != 0 => {
                vec![moved(target.clone(), source.0.clone(), true), moved(source, target.0, true)]
            }
            (Some(source), Some((path, metadata))) => {
                vec![Touch { path: path.clone(), metadata, act: Act::Remove }, moved(source, path, true)]
            }
        }
    }

    fn flags(&self, flags: Flags) -> io::Result<i32> {
        Ok(match flags {
            Flags::Always(flags) => flags,
            Flags::In(argument) => self.arguments[argument] as i32,
            Flags::Behind(argument) => {
                let mut bytes = [0; 4];
                self.read(self.arguments[argument], &mut bytes)?;
                i32::from_le_bytes(bytes)
            }
        })
    }

    /// A path by which this process gets to what the other one names.
    fn way_to(&self, name: Name) -> io::Result<PathBuf> {
        let descriptor = |argument: usize| match self.arguments[argument] as i32 {
            AT_FDCWD => self.process.own("cwd"),
            number => self.process.own(&format!("fd/{number}")),
        };
        let (start, path) = match name {
            Name::Descriptor(argument) => return Ok(descriptor(argument)),
            Name::Path(path) => (self.process.own("cwd"), self.text_at(self.arguments[path])?),
            Name::At(folder, path) => (descriptor(folder), self.text_at(self.arguments[path])?),
        };
        let path = bytes::as_path(&path);
        // These would lead to what is this process's own.
        let own = [("/proc/self", ""), ("/dev/fd", "fd"), ("/dev/stdout", "fd/1"), ("/dev/stderr", "fd/2"), ("/", "root")];
        let absolute = own.iter().find_map(|(top, name)| Some((self.process.own(name), path.strip_prefix(top).ok()?)));
        let (start, rest) = absolute.unwrap_or((start, path));
        Ok(start.iter().chain(rest).collect())
    }

    /// What is at the end of `way`, with the path that it has here. `None` if it has none, or holds no data.
    fn find(&self, way: &Path, flags: i32) -> Option<(PathBuf, Metadata)> {
        let handle = File::options().read(true).custom_flags(O_PATH | flags).open(way).ok()?;
        let metadata = handle.metadata().ok().filter(|it| it.is_file() || it.is_dir() || it.is_symlink())?;
        let theirs = fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()?;
        let leads_there = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| is_same(&it, &metadata));
        if leads_there(&theirs) {
            return Some((theirs, metadata));
        }
        // It has mounts of its own.
        let mounts = if metadata.nlink() > 0 { Mount::all_in(&self.process.own("mountinfo")) } else { Vec::new() };
        let path = mounts.iter().rev().flat_map(|mount| mount.paths_here(&theirs)).find(leads_there)?;
        Some((path, metadata))
    }

    fn text_at(&self, mut address: u64) -> io::Result<Vec<u8>> {
        let (mut text, mut page) = (Vec::new(), [0; PAGE_BYTES as usize]);
        while text.len() < libc::PATH_MAX as usize {
            let rest_of_page = &mut page[..(PAGE_BYTES - address % PAGE_BYTES) as usize];
            self.read(address, rest_of_page)?;
            let end = memchr::memchr(0, rest_of_page);
            text.extend(&rest_of_page[..end.unwrap_or(rest_of_page.len())]);
            if end.is_some() {
                break;
            }
            address += rest_of_page.len() as u64;
        }
        Ok(text)
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        read_memory(self.process, address, buffer)
    }
}

pub fn read_memory(process: Process, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks the other address itself.
    let count = unsafe { libc::process_vm_readv(process.0 as i32, &local, 1, &remote, 1, 0) };
    if count < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn is_same(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
