use std::{
    fs::{self, DirEntry, File},
    io,
    ops::Deref,
    os::windows::io::AsRawHandle,
    path::Path,
};

use windows_sys::Win32::{
    Foundation::ERROR_DELETE_PENDING,
    Storage::FileSystem::{
        BY_HANDLE_FILE_INFORMATION, FILE_BASIC_INFO, FILE_ID_INFO, FILE_INFO_BY_HANDLE_CLASS, FILE_READ_ATTRIBUTES,
        FileBasicInfo, FileIdInfo, GetFileInformationByHandle, GetFileInformationByHandleEx,
    },
};

use crate::platform::sys::{
    names,
    win32::{self, Links, succeeded},
};

/// File times count steps of 100 ns since 1601.
const STEPS_BEFORE_1970: i64 = 116_444_736_000_000_000;

/// All of it comes from a handle. A folder's listing is out of date for a file that is open or has other names.
#[derive(Clone, Debug)]
pub struct Metadata {
    common: fs::Metadata,
    number: u128,
    volume: u32,
    links: u32,
    times: [i64; 2],
}

impl Deref for Metadata {
    type Target = fs::Metadata;

    fn deref(&self) -> &fs::Metadata {
        &self.common
    }
}

pub fn of(file: &File) -> io::Result<Metadata> {
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and `info` is what the call fills in.
    succeeded(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) })?;
    // SAFETY: each class is asked for with its own structure.
    let (basic, id) =
        unsafe { (query::<FILE_BASIC_INFO>(file, FileBasicInfo)?, query::<FILE_ID_INFO>(file, FileIdInfo)) };
    // Only ReFS needs the long number, and FAT has none.
    let short_number = u128::from(info.nFileIndexHigh) << 32 | u128::from(info.nFileIndexLow);
    // FAT keeps no time of the last change either.
    let changed = if basic.ChangeTime == 0 { basic.LastWriteTime } else { basic.ChangeTime };
    Ok(Metadata {
        common: file.metadata()?,
        number: id.map_or(short_number, |id| u128::from_le_bytes(id.FileId.Identifier)),
        volume: info.dwVolumeSerialNumber,
        links: info.nNumberOfLinks,
        times: [basic.LastWriteTime, changed].map(|time| time.saturating_sub(STEPS_BEFORE_1970).saturating_mul(100)),
    })
}

pub fn at(path: &Path) -> io::Result<Metadata> {
    look(path, Links::Follow)
}

pub fn of_entry(path: &Path) -> io::Result<Metadata> {
    look(path, Links::Stop)
}

pub fn listed(entry: &DirEntry) -> io::Result<Metadata> {
    of_entry(&entry.path())
}

pub fn link_count(metadata: &Metadata) -> u64 {
    metadata.links.into()
}

pub fn device(metadata: &Metadata) -> u64 {
    metadata.volume.into()
}

pub fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.len().next_multiple_of(4096)
}

pub(in crate::platform::sys) fn number(metadata: &Metadata) -> u128 {
    metadata.number
}

/// A junction counts as a symlink. Of the permissions there is only "read-only", which means nothing for a folder.
pub(in crate::platform::sys) fn mode(metadata: &Metadata) -> u32 {
    match metadata.file_type() {
        kind if kind.is_symlink() => 0o120_777,
        kind if kind.is_dir() => 0o040_755,
        _ if metadata.permissions().readonly() => 0o100_444,
        _ => 0o100_644,
    }
}

pub(in crate::platform::sys) fn times(metadata: &Metadata) -> [i64; 2] {
    metadata.times
}

/// Asking only for attributes gets in nobody's way, not even of one who wants the file to themselves.
fn look(path: &Path, links: Links) -> io::Result<Metadata> {
    // Such a name would lead to a device, or to another file.
    path.file_name().map_or(Ok(()), |name| names::check(name.as_encoded_bytes()))?;
    match win32::open(path, FILE_READ_ATTRIBUTES, links) {
        Err(error) if win32::is_code(&error, &[ERROR_DELETE_PENDING]) => Err(io::ErrorKind::NotFound.into()),
        opened => of(&opened?),
    }
}

/// # Safety
///
/// `T` must be the structure that belongs to `class`.
unsafe fn query<T: Default>(file: &File, class: FILE_INFO_BY_HANDLE_CLASS) -> io::Result<T> {
    let mut info = T::default();
    let (handle, size) = (file.as_raw_handle(), size_of::<T>() as u32);
    // SAFETY: the handle is open, and at most `size` bytes are written to `info`.
    succeeded(unsafe { GetFileInformationByHandleEx(handle, class, (&raw mut info).cast(), size) })?;
    Ok(info)
}
