use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_DWORD, RegGetValueW};

use crate::platform::sys::{
    metadata::{self, Metadata},
    win32::wide,
};

/// NTFS counts the uses of each number in its top 16 bits. The time of creation would not do, since a new folder takes
/// that over from one that had its name a moment before.
pub(super) fn generation(dir: &Metadata) -> Option<i64> {
    i64::try_from(metadata::number(dir) >> 48).ok().filter(|uses| *uses > 0)
}

pub fn boot_id() -> String {
    let key = wide(r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management\PrefetchParameters");
    let (name, mut count, mut size) = (wide("BootId"), 0_u32, 4);
    // SAFETY: both names end in a NUL, and at most `size` bytes are written to `count`.
    let failure = unsafe {
        let (kind, value) = (std::ptr::null_mut(), (&raw mut count).cast());
        RegGetValueW(HKEY_LOCAL_MACHINE, key.as_ptr(), name.as_ptr(), RRF_RT_REG_DWORD, kind, value, &mut size)
    };
    if failure == 0 { count.to_string() } else { String::new() }
}
