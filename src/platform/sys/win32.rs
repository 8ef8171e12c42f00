//! What the Windows halves of the other modules have in common.

use std::{
    ffi::OsStr,
    fs::{File, OpenOptions},
    io,
    os::windows::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::Path,
    thread,
    time::Duration,
};

use windows_sys::{
    Win32::{
        Foundation::{ERROR_ACCESS_DENIED, ERROR_LOCK_VIOLATION, ERROR_SHARING_VIOLATION, WIN32_ERROR},
        Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT},
    },
    core::BOOL,
};

/// Whether a symlink or junction at the end of a path is gone through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Links {
    Follow,
    Stop,
}

pub fn succeeded(result: BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn is_code(error: &io::Error, codes: &[WIN32_ERROR]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}

/// As UTF-16 with a NUL at its end.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Opens a file or a folder. Others may still read, write, rename and delete it.
pub fn open(path: &Path, access: u32, links: Links) -> io::Result<File> {
    let flags = FILE_FLAG_BACKUP_SEMANTICS | if links == Links::Stop { FILE_FLAG_OPEN_REPARSE_POINT } else { 0 };
    OpenOptions::new().access_mode(access).custom_flags(flags).open(path)
}

/// Tries again for a moment while another program, such as a virus scanner, has the file to itself.
pub fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for milliseconds in [1, 10, 20, 40, 80] {
        match attempt() {
            // Renaming over a file that is open gives the last of these.
            Err(error) if is_code(&error, &[ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_ACCESS_DENIED]) => {
                thread::sleep(Duration::from_millis(milliseconds));
            }
            result => return result,
        }
    }
    attempt()
}
