use std::{
    ffi::OsString,
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Nothing in these folders outlasts a restart.
pub const NO_DISK: [&str; 5] = ["/dev", "/proc", "/sys", "/run/user", "/run/lock"];

const TABLE: &str = "/proc/self/mountinfo";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where it appears.
    pub point: PathBuf,
    /// Which folder of its filesystem appears there. It is `/` unless this is a bind mount.
    pub inner: PathBuf,
    device: String,
    kind: String,
    source: String,
    options: String,
}

impl Mount {
    /// Every mount, oldest first.
    pub fn all() -> Vec<Self> {
        Self::all_in(Path::new(TABLE))
    }

    /// The same for the process whose table this is.
    pub(in crate::platform::sys) fn all_in(file: &Path) -> Vec<Self> {
        // The table claims to be empty, and the kernel makes it anew for each small read.
        let mut table = Vec::with_capacity(32 << 10);
        let _ = fs::File::open(file).and_then(|mut file| file.read_to_end(&mut table));
        table.lines().filter_map(Self::parse).collect()
    }

    /// The mount that `path` is on, or would be if it existed.
    pub fn holding(path: &Path) -> Option<Self> {
        let above = Self::all().into_iter().filter(|mount| path.starts_with(&mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// The paths by which this process may know what another one has at `path` on this mount.
    #[cfg(target_os = "linux")]
    pub(in crate::platform::sys) fn paths_here(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(within) = path.strip_prefix(&self.point).map(|rest| self.inner.join(rest)) else { return Vec::new() };
        let here = |own: Self| Some(own.point.iter().chain(within.strip_prefix(&own.inner).ok()?).collect());
        Self::all().into_iter().filter(|own| own.device == self.device).filter_map(here).collect()
    }

    /// A name for its filesystem that no other has, and that outlasts a restart where it can.
    pub fn volume(&self) -> String {
        let filesystem_id = || rustix::fs::statvfs(&self.point).map_or(0, |stats| stats.f_fsid);
        let upper_layer = self.options.split(',').find(|option| option.starts_with("upperdir="));
        let name = match (upper_layer, filesystem_id()) {
            (Some(upper_layer), _) => upper_layer.to_owned(),
            (None, id) if self.is_transient() => format!("{id:x} {}", self.device),
            (None, 0) => self.source.clone(),
            (None, id) => format!("{id:x}"),
        };
        format!("{} {name}", self.kind)
    }

    /// Whether its files go when it is unmounted or its container is removed.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind.as_str(), "tmpfs" | "ramfs" | "overlay")
    }

    /// Parsed here because the crates for this file take its paths for UTF-8, and leave them escaped.
    fn parse(line: &[u8]) -> Option<Self> {
        let (mount, filesystem) = line.split_once_str(" - ")?;
        let [_, _, device, inner, point, ..] = mount.split_str(" ").collect::<Vec<_>>()[..] else { return None };
        let [kind, source, options, ..] = filesystem.split_str(" ").collect::<Vec<_>>()[..] else { return None };
        let [device, kind, source, options] = [device, kind, source, options].map(|it| it.to_str_lossy().into_owned());
        Some(Self { point: unescaped(point), inner: unescaped(inner), device, kind, source, options })
    }
}

fn unescaped(field: &[u8]) -> PathBuf {
    let path = field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    OsString::from_vec(path).into()
}

/// Notices that something was mounted or unmounted, for the price of one system call.
pub struct MountAlarm(Option<File>);

impl MountAlarm {
    pub fn new() -> Self {
        Self(File::open(TABLE).ok())
    }

    /// Whether that has happened since the last call.
    pub fn has_rung(&self) -> bool {
        let Some(table) = &self.0 else { return false };
        poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
    }
}

/// Whether `path` is installed with the system, or is a folder that is nobody's as a whole.
pub fn is_the_systems(path: &Path) -> bool {
    const SHARED: &str = "/ /etc /opt /private/tmp /run /tmp /usr /usr/local /var /var/tmp";
    const INSTALLED: &str = "/Applications /Library /System /bin /boot /dev /lib /lib32 /lib64 /nix /opt/homebrew /proc \
        /sbin /snap /sys /usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec /usr/local/bin /usr/local/include \
        /usr/local/lib /usr/local/share /usr/sbin /usr/share";
    SHARED.split(' ').any(|dir| path == Path::new(dir))
        || (INSTALLED.split_whitespace().any(|dir| path.starts_with(dir)) && !path.starts_with("/dev/shm"))
}

pub fn is_mount_point(dir: &Path) -> bool {
    let device = |dir: &Path| fs::metadata(dir).ok().map(|metadata| metadata.dev());
    device(dir).is_some_and(|own| dir.parent().and_then(device) != Some(own))
}

/// The kind of filesystem at `dir`, if it is one that others can change without an event here.
#[cfg(target_os = "linux")]
pub fn eventless_filesystem(dir: &Path) -> Option<&'static str> {
    match rustix::fs::statfs(dir).ok()?.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => Some("SMB"),
        0x0102_1997 => Some("9p"),
        // The stand-in for macOS takes exFAT, which Linux mounts this way, for a local disk that ignores case.
        0x6573_5546 if !crate::platform::sys::platform::is_like_macos() => Some("FUSE"),
        0x00c3_6400 => Some("Ceph"),
        0x786f_4256 => Some("VirtualBox"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x5346_414f | 0x6b41_4653 => Some("AFS"),
        _ => None,
    }
}

#[cfg(target_os = "macos")]
pub fn eventless_filesystem(dir: &Path) -> Option<&'static str> {
    (rustix::fs::statfs(dir).ok()?.f_flags & libc::MNT_LOCAL as u32 == 0).then_some("network")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_mount_with_odd_names_is_read_exactly() {
        let line = b"36 35 98:0 /a\\040b/\xff /work\\134040 rw master:1 - ext4 /dev/root rw,errors=continue";
        let mount = Mount::parse(line).unwrap();
        assert_eq!(mount.inner.as_os_str().as_encoded_bytes(), b"/a b/\xff");
        assert_eq!((mount.point, mount.kind.as_str()), (PathBuf::from("/work\\040"), "ext4"));
    }
}
