use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    os::windows::{
        fs::{FileExt, OpenOptionsExt},
        io::AsRawHandle,
    },
    path::Path,
    ptr,
};

use windows_sys::Win32::{
    Foundation::{ERROR_LOCK_VIOLATION, GENERIC_READ, GENERIC_WRITE},
    Storage::FileSystem::{
        FILE_READ_ATTRIBUTES, FILE_WRITE_ATTRIBUTES, GetDiskFreeSpaceExW, LOCKFILE_EXCLUSIVE_LOCK,
        LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
    },
    System::IO::OVERLAPPED,
};

use super::Bytes;
use crate::platform::sys::{
    metadata::{self, Metadata},
    win32::{self, Links, patiently, succeeded},
};

/// While a file is open, nobody can have it to themselves, replace it, or rename a folder above it.
pub const CAN_HOLD_UNNOTICED: bool = false;

/// A lock keeps others from reading the bytes that it covers, so it covers one that is far past any file's end.
const LOCKED_OFFSET_HIGH: u32 = 1 << 30;

/// Reading and writing at an offset, which leaves the file's own position as it is.
pub trait FileAt {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        // A file gives less than is asked for only at its end.
        let count = self.read_at(buffer, offset)?;
        if count == buffer.len() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl FileAt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        keeping_position(self, |file| file.seek_read(buffer, offset))
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        keeping_position(self, |mut file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes)))
    }
}

fn keeping_position<T>(mut file: &File, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    let position = file.stream_position()?;
    let result = work(file);
    file.seek(SeekFrom::Start(position)).and(result)
}

/// A link to a folder that this user may not make as a symlink becomes a junction.
pub fn symlink(target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};
    let (target, link) = (target.as_ref().components().collect::<std::path::PathBuf>(), link.as_ref());
    let whole = link.parent().unwrap_or(link).join(&target);
    let made = if whole.is_dir() {
        symlink_dir(&target, link).or_else(|_| junction::create(&whole, link))
    } else {
        symlink_file(&target, link)
    };
    // Wine reports success and makes nothing.
    made.and_then(|()| link.read_link().map(drop)).map_err(|error| {
        io::Error::other(format!("Windows did not make this link ({error}); Developer Mode may allow it"))
    })
}

pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    patiently(|| fs::rename(&from, &to))
}

/// A file that is read-only, as git's objects are, can be deleted as it is only on NTFS.
#[expect(clippy::disallowed_methods, reason = "this function is disallowed in its place")]
pub fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    let remove = || fs::remove_file(&path);
    remove().or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Err(error)
        } else {
            while_writable(path.as_ref(), || patiently(remove))
        }
    })
}

/// Lifts "read-only" from the file at `path` for `work`, and puts it back if that fails.
pub(in crate::platform::sys) fn while_writable(path: &Path, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|it| it.is_file() && it.permissions().readonly()) {
        return work();
    }
    set_mode_at(path, 0o644)?;
    work().inspect_err(|_| _ = set_mode_at(path, 0o444))
}

pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    // Opened as itself, a file that is stored in the cloud or deduplicated would not give its bytes.
    if path.is_symlink() { Err(not_regular()) } else { open_regular_target(path) }
}

pub fn open_regular_target(path: &Path) -> io::Result<(File, Metadata)> {
    let file = patiently(|| win32::open(path, GENERIC_READ, Links::Follow))?;
    let metadata = metadata::of(&file)?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(not_regular()) }
}

fn not_regular() -> io::Error {
    io::Error::other("it is not a regular file")
}

/// Nothing is mapped, since a file that is cannot be replaced.
pub fn bytes_of(mut opened: &File) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    opened.read_to_end(&mut bytes).map(|_| Box::new(bytes) as Bytes)
}

pub fn read_up_to(file: &File, expected: u64, limit: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    buffer.reserve(expected.min(limit) as usize + 1);
    file.take(limit).read_to_end(buffer).map(drop)
}

/// A new file has the access list of its folder.
pub fn options_with_mode(_: u32) -> OpenOptions {
    OpenOptions::new()
}

pub fn temporary_with_mode(_: u32) -> tempfile::Builder<'static, 'static> {
    tempfile::Builder::new()
}

/// Only whether its owner may write to a file is kept.
pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    let metadata = file.metadata()?;
    let mut permissions = metadata.permissions();
    permissions.set_readonly(mode & 0o200 == 0);
    if metadata.is_dir() || permissions == metadata.permissions() { Ok(()) } else { file.set_permissions(permissions) }
}

pub fn set_mode_at(path: &Path, mode: u32) -> io::Result<()> {
    set_mode(&open_for_stamping(path)?, mode)
}

pub fn open_for_stamping(path: &Path) -> io::Result<File> {
    win32::open(path, FILE_READ_ATTRIBUTES | FILE_WRITE_ATTRIBUTES, Links::Follow)
}

pub fn open_alone(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).share_mode(0).open(path)
}

pub fn try_lock(file: &File, is_shared: bool) -> Result<(), TryLockError> {
    let flags = LOCKFILE_FAIL_IMMEDIATELY | if is_shared { 0 } else { LOCKFILE_EXCLUSIVE_LOCK };
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = LOCKED_OFFSET_HIGH;
    // SAFETY: the handle is open and not overlapped, so the call is done with `place` when it returns.
    match succeeded(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) }) {
        Err(error) if win32::is_code(&error, &[ERROR_LOCK_VIOLATION]) => Err(TryLockError::WouldBlock),
        locked => locked.map_err(TryLockError::Error),
    }
}

pub fn unlock(file: &File) -> io::Result<()> {
    // SAFETY: the handle is open, and the call takes no pointers.
    succeeded(unsafe { UnlockFile(file.as_raw_handle(), 0, LOCKED_OFFSET_HIGH, 1, 0) })
}

pub fn check_write_access(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_dir() {
        return tempfile::tempfile_in(path).map(drop);
    }
    win32::open(path, GENERIC_WRITE, Links::Follow).map(drop)
}

pub fn free_space(path: &Path) -> Option<u64> {
    space(path).map(|[free, _]| free)
}

pub fn total_space(path: &Path) -> Option<u64> {
    space(path).map(|[_, total]| total)
}

fn space(path: &Path) -> Option<[u64; 2]> {
    path.ancestors().find_map(|dir| {
        let (dir, [mut free, mut total]) = (win32::wide(dir.join("")), [0; 2]);
        // SAFETY: `dir` ends in a NUL, and each of the others is a number to fill in or null.
        succeeded(unsafe { GetDiskFreeSpaceExW(dir.as_ptr(), &mut free, &mut total, ptr::null_mut()) }).ok()?;
        Some([free, total])
    })
}

/// The space comes back when the whole file goes.
pub fn free_range(_: &File, _: std::ops::Range<u64>) {}
