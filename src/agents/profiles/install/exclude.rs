//! Keeping the files that `install` makes out of `git status`, and so out of the way of `git clean -fd`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::replace_keeping_mode;
use crate::{model::RepoPath, platform::base::error::IfPresent, storage::git::Repository};

const MARKER: &str = "# wipsnap install";

/// Has the repository's own list of ignored files name `path`, or no longer.
pub fn set_excluded(repository: &Repository, root: &Path, path: &RepoPath, is_excluded: bool) -> Result<()> {
    let file = repository.common_dir.join("info/exclude");
    let before = fs::read(&file).if_present()?.unwrap_or_default();
    let entry = format!("{MARKER}\n/{path}\n");
    // Another worktree may still have the file.
    let is_needed =
        is_excluded || repository.worktrees().iter().any(|top| top != root && path.as_listed_in(top).exists());
    let after = match (is_needed, before.contains_str(&entry)) {
        (false, true) => before.replace(&entry, ""),
        (true, false) if is_excluded => {
            let separator = if before.is_empty() || before.ends_with(b"\n") { "" } else { "\n" };
            [&before, separator.as_bytes(), entry.as_bytes()].concat()
        }
        _ => return Ok(()),
    };
    replace_keeping_mode(&file, &after).with_context(|| format!("cannot write {}", file.display()))
}
