use std::{
    env,
    path::{Path, PathBuf},
};

use windows_sys::Win32::{Storage::FileSystem::GetDriveTypeW, System::WindowsProgramming::DRIVE_REMOTE};

use crate::platform::sys::win32::wide;

pub const NO_DISK: [&str; 1] = ["/dev"];

/// There are none to list: a drive is a part of the path, and a volume in a folder is a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    pub inner: PathBuf,
}

impl Mount {
    pub fn all() -> Vec<Self> {
        Vec::new()
    }

    pub fn holding(_: &Path) -> Option<Self> {
        None
    }

    pub fn volume(&self) -> String {
        String::new()
    }

    pub fn is_transient(&self) -> bool {
        false
    }
}

pub struct MountAlarm;

impl MountAlarm {
    pub fn new() -> Self {
        Self
    }

    pub fn has_rung(&self) -> bool {
        false
    }
}

pub fn is_the_systems(path: &Path) -> bool {
    let installed = ["SystemRoot", "ProgramFiles", "ProgramFiles(x86)"].into_iter().filter_map(env::var_os);
    is_mount_point(path) || path == env::temp_dir() || installed.into_iter().any(|dir| path.starts_with(dir))
}

pub fn is_mount_point(dir: &Path) -> bool {
    dir.parent().is_none()
}

pub fn eventless_filesystem(dir: &Path) -> Option<&'static str> {
    let top = wide(dir.ancestors().last()?.join(""));
    // SAFETY: `top` ends in a NUL.
    (unsafe { GetDriveTypeW(top.as_ptr()) } == DRIVE_REMOTE).then_some("network")
}
