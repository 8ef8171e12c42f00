//! Opening and linking files, and asking a filesystem about itself.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{io, ops::Deref, path::Path};

use tempfile::TempPath;

pub use self::system::*;

pub type Bytes = Box<dyn Deref<Target = [u8]>>;

/// Renames a temporary file over `to`. `tempfile`'s own way fails on Windows for a long path, or if `to` is being read.
pub fn persist(mut temporary: TempPath, to: &Path) -> io::Result<()> {
    // There this clears the mark that has the system put off writing the file.
    #[cfg(windows)]
    TempPath::try_from_path(temporary.canonicalize()?)?.keep()?;
    rename(&temporary, to).map(|()| temporary.disable_cleanup(true))
}
