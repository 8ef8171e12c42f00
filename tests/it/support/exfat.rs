//! A filesystem that ignores letter case, on a loop device.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Run, has_program, wait_until};

pub struct Exfat {
    device: String,
    mount_point: PathBuf,
}

impl Exfat {
    /// `None` where this user or machine cannot mount one.
    pub fn mount(mount_point: &Path) -> Option<Self> {
        if !has_program("mkfs.exfat") || !has_program("mount.exfat-fuse") {
            return None;
        }
        let image = mount_point.with_extension("img");
        File::create(&image).unwrap().set_len(1 << 30).unwrap();
        Command::new("mkfs.exfat").arg(&image).ok();
        let attached = Command::new("losetup").args(["--find", "--show"]).arg(&image).finish();
        if attached.code != 0 || !Path::new("/dev/fuse").exists() {
            eprintln!("skipped: no loop device or FUSE here");
            return None;
        }
        let disk = Self { device: attached.stdout.trim().to_owned(), mount_point: mount_point.to_owned() };
        Command::new("mount.exfat-fuse").arg(&disk.device).arg(mount_point).ok();
        Some(disk)
    }
}

impl Drop for Exfat {
    fn drop(&mut self) {
        let is_mounted = || Command::new("mountpoint").arg("-q").arg(&self.mount_point).finish().code == 0;
        wait_until("the disk to be unmounted", || {
            Command::new("umount").arg("--lazy").arg(&self.mount_point).finish();
            !is_mounted()
        });
        Command::new("losetup").args(["--detach", &self.device]).finish();
    }
}
