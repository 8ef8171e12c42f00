use std::{fs, io, os::windows::io::AsRawHandle, path::Path};

use interprocess::os::windows::security_descriptor::{AsSecurityDescriptor, SecurityDescriptor};
use windows_sys::Win32::{
    Foundation::{ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, LocalFree},
    Security::{
        Authorization::ConvertSidToStringSidW, DACL_SECURITY_INFORMATION, GetTokenInformation,
        PROTECTED_DACL_SECURITY_INFORMATION, SetKernelObjectSecurity, TOKEN_USER, TokenUser,
    },
    Storage::FileSystem::{READ_CONTROL, WRITE_DAC},
};

use super::Owner;
use crate::platform::sys::{
    metadata::Metadata,
    win32::{self, Links, succeeded},
};

/// Who may use a file follows from its folder's access list, whoever has made it. So there is nothing to hand over.
impl Owner {
    pub fn of(_: &Metadata) -> Self {
        Self { user: 0, group: 0 }
    }

    pub fn served_at(_: &Path) -> Option<Self> {
        None
    }

    pub fn is_this_user(self) -> bool {
        true
    }

    pub fn give(self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

pub fn is_root() -> bool {
    false
}

pub(super) fn create_dir(dir: &Path, _: u32) -> io::Result<()> {
    fs::create_dir(dir)
}

pub fn close_to_others(dir: &Path) -> io::Result<()> {
    let (dir, access) = (win32::open(dir, READ_CONTROL | WRITE_DAC, Links::Stop)?, private_access()?);
    let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: the handle is open, and `access` outlives the call.
    match succeeded(unsafe { SetKernelObjectSecurity(dir.as_raw_handle(), parts, access.as_sd().cast_mut()) }) {
        // FAT has no access lists.
        Err(error) if win32::is_code(&error, &[ERROR_NOT_SUPPORTED, ERROR_INVALID_FUNCTION]) => Ok(()),
        set => set,
    }
}

/// All rights for this user and for the system, and none for anybody else.
pub(in crate::platform::sys) fn private_access() -> io::Result<SecurityDescriptor> {
    let text = format!("D:P(A;OICI;FA;;;{})(A;OICI;FA;;;SY)", this_user()?);
    SecurityDescriptor::deserialize(&widestring::U16CString::from_str_truncate(text))
}

/// As `S-1-5-21-…`. "The owner" would not do, since what an elevated process makes belongs to all administrators.
fn this_user() -> io::Result<String> {
    // The handle that always stands for this process's token.
    let token = std::ptr::without_provenance_mut(-4_isize as usize);
    let (mut found, mut size, mut text) = ([0_u64; 32], 0, std::ptr::null_mut());
    // SAFETY: `found` is aligned for a `TOKEN_USER`, and has room for that and the longest id. `text` is a string
    // that ends in a NUL and is ours to free, once the second call has succeeded.
    unsafe {
        let room = size_of_val(&found) as u32;
        succeeded(GetTokenInformation(token, TokenUser, found.as_mut_ptr().cast(), room, &mut size))?;
        succeeded(ConvertSidToStringSidW((*found.as_ptr().cast::<TOKEN_USER>()).User.Sid, &mut text))?;
        let user = widestring::U16CStr::from_ptr_str(text).to_string_lossy();
        LocalFree(text.cast());
        Ok(user)
    }
}
