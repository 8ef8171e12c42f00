//! What git's index proves about a file that has not been touched since git last saw it.

use std::path::Path;

use super::{attributes, committed::Committed, config::GitSettings};
use crate::{
    model::{Oid, RepoPath},
    platform::{base::files::Sources, sys::stamp::Stamp},
};

/// The id of the file with this stamp in the worktree at `top`, if that is certain without reading it.
///
/// The stamp shows that git made the blob from this content, or the content from the blob. Line endings and LFS
/// change the size. `ident`, encodings, other filters and replaced objects need not, so where those apply nothing is certain.
pub fn clean_id(git: &Committed, top: &Path, path: &RepoPath, stamp: Stamp) -> Option<Oid> {
    let blob = git.untouched(path, stamp).filter(|blob| git.size(*blob) == Some(stamp.size))?;
    let settings = GitSettings::read(top, Some(&git.repository), &mut Sources::default());
    // Git reads attributes that are missing from the disk out of its index, so those may say anything.
    let converts_in = |folder: &RepoPath| {
        let file = folder.join(".gitattributes");
        attributes::may_convert(&file.as_listed_in(top)).unwrap_or_else(|| git.staged(&file).is_some())
    };
    let may_differ = settings.has_own_filters
        || settings.attributes_files.iter().any(|file| attributes::may_convert(file) == Some(true))
        || path.parents().chain([RepoPath::root()]).any(converts_in)
        || !git.repository.refs("refs/replace/").is_empty();
    (!may_differ).then_some(blob)
}
