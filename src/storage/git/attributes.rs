//! Whether git's attributes could make a blob differ from its file and still have its size.

use std::{collections::HashMap, path::Path};

use bstr::ByteSlice;

use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::base::{error::IfPresent, files},
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Whether the attributes in `file` name an encoding, or a filter other than LFS. Their patterns are not looked at.
/// `None` if there is no such file.
pub fn may_convert(file: &Path) -> Option<bool> {
    let Ok(text) = files::read_limited(file, MAX_FILE_BYTES).if_present() else { return Some(true) };
    let converts = |word: &[u8]| {
        word.starts_with(b"working-tree-encoding=") || word.strip_prefix(b"filter=").is_some_and(|name| name != b"lfs")
    };
    Some(text?.fields().any(converts))
}

/// The folders of one worktree for which that holds, by their own `.gitattributes` or one above.
#[derive(Default)]
pub struct ConvertedFolders(HashMap<RepoPathBuf, bool>);

impl ConvertedFolders {
    /// Git reads a file that is missing from the disk out of its index, so one that `is_staged` may say anything.
    pub fn contains(&mut self, top: &Path, folder: &RepoPath, is_staged: &dyn Fn(&RepoPath) -> bool) -> bool {
        if let Some(known) = self.0.get(folder) {
            return *known;
        }
        let file = folder.join(".gitattributes");
        let is_converted = may_convert(&file.as_listed_in(top)).unwrap_or_else(|| is_staged(&file))
            || (!folder.is_root() && self.contains(top, folder.parent(), is_staged));
        self.0.insert(folder.to_owned(), is_converted);
        is_converted
    }
}
