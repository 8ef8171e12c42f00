//! Writing to a project's own repository while its `git gc` runs.
//!
//! With `--prune=now`, gc deletes every object that no ref pinned when it looked, however new. It spares
//! a pack that has a `.keep` file. So objects go into such packs while it runs, and the `.keep` files
//! are removed once it has ended.

use std::{fs, time::Duration};

use anyhow::Result;

use super::Store;
use crate::platform::{
    base::{
        files,
        lock::{Access, Lock},
        scratch,
    },
    sys::process,
};

/// The content of our `.keep` files, which tells them from the user's.
pub(super) const KEEP_NOTE: &[u8] = b"wipsnap: kept until git gc has ended\n";

/// Git itself disregards an older `gc.pid`.
const LONGEST_GC: Duration = Duration::from_secs(12 * 3600);

impl Store {
    pub(super) fn is_being_collected(&self) -> bool {
        let file = self.git_dir.join("gc.pid");
        let Some(Ok(holder)) = self.is_guest().then(|| fs::read_to_string(&file)) else { return false };
        let local_process = match holder.split_once(' ') {
            Some((pid, host)) if host == process::host_name() => pid.parse().ok(),
            _ => None,
        };
        let has_died = local_process.is_some_and(process::has_ended);
        !has_died && !scratch::is_older(&file, LONGEST_GC)
    }

    /// Hands our packs over to git's gc, unless that or one of our writers is at work.
    pub fn release_kept_packs(&self) -> Result<()> {
        if !self.is_guest() {
            return Ok(());
        }
        let mut keeps = files::children(&self.pack_dir());
        keeps.retain(|path| path.extension().is_some_and(|suffix| suffix == "keep"));
        keeps.retain(|path| fs::read(path).is_ok_and(|note| note == KEEP_NOTE));
        if keeps.is_empty() {
            return Ok(());
        }
        let no_writers = Lock::try_for(&self.own("objects.lock"), Access::Exclusive, Duration::ZERO)?;
        if no_writers.is_some() && !self.is_being_collected() {
            keeps.iter().try_for_each(|keep| scratch::discard(keep))?;
        }
        Ok(())
    }
}
