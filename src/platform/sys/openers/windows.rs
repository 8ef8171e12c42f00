use std::path::PathBuf;

use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;

use super::Opener;
use crate::platform::sys::{file::open_alone, win32::is_code};

/// A file that nobody has open can be opened without sharing it.
pub fn among(files: &[PathBuf]) -> Vec<Opener> {
    let is_open = |path: &&PathBuf| open_alone(path).is_err_and(|error| is_code(&error, &[ERROR_SHARING_VIOLATION]));
    let opener = |path: &PathBuf| Opener { pid: 0, program: String::new(), path: path.clone(), is_deleted: false };
    files.iter().filter(is_open).map(opener).collect()
}
