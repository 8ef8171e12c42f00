use std::{
    io,
    path::{Path, PathBuf},
};

use super::UserFolder;
use crate::platform::sys::bytes;

/// What stands between the paths in a variable such as `PATH`.
pub const LIST_SEPARATOR: &str = ":";

/// Fails for a name that no file can have here.
pub fn check(name: &[u8]) -> io::Result<()> {
    if name.contains(&0) { Err(io::ErrorKind::InvalidFilename.into()) } else { Ok(()) }
}

/// The one true spelling of an existing path, with no links in it.
pub fn canonicalize(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

/// Where a word leads that a shell in `dir` gives to a program.
pub fn resolve_word(dir: &Path, word: &[u8]) -> PathBuf {
    dir.join(bytes::as_path(word))
}

/// Whether a word is a path that does not start in the present folder.
pub fn is_rooted(word: &[u8]) -> bool {
    word.starts_with(b"/")
}

/// Where wipsnap's folder of this kind is if no variable says. macOS follows XDG too.
pub fn default_folder(folder: UserFolder, home: Option<PathBuf>) -> Option<PathBuf> {
    Some(home?.join(match folder {
        UserFolder::Data => ".local/share/wipsnap",
        UserFolder::Settings => ".config/wipsnap",
        UserFolder::State => ".local/state/wipsnap",
    }))
}
