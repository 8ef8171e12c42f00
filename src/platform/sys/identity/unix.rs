use std::fs::Metadata;

pub(super) fn generation(dir: &Metadata) -> Option<i64> {
    super::birth(dir)
}

/// Differs after each start of the machine. It is empty where the system has none.
#[cfg(target_os = "linux")]
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

#[cfg(target_os = "macos")]
pub fn boot_id() -> String {
    let mut id = [0_u8; 64];
    let mut length = id.len();
    // SAFETY: the name ends in a NUL, and the kernel writes at most `length` bytes to `id`.
    unsafe {
        libc::sysctlbyname(
            c"kern.bootsessionuuid".as_ptr(),
            id.as_mut_ptr().cast(),
            &mut length,
            std::ptr::null_mut(),
            0,
        )
    };
    String::from_utf8_lossy(&id).trim_end_matches('\0').to_owned()
}
