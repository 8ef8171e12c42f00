//! Getting to know the secrets outside the project, before they turn up under other names.

use std::path::Path;

use bstr::BString;

use super::{
    recorder::RescueRecorder,
    secrecy::{files_in_secret_folder, secret_places_at_home},
};
use crate::{
    model::{NoCopyReason, SavedVersion, Secrecy},
    platform::sys::bytes,
    scan::capture::Scanner,
    storage::saved::{Caught, Deed, Spool},
};

impl RescueRecorder {
    /// Those that a command has named.
    pub fn note_secrets_at(&self, paths: &[BString], scanner: &mut Scanner) {
        let named = paths.iter().map(|path| bytes::as_path(path));
        let beneath = named.clone().flat_map(files_in_secret_folder);
        self.note_secrets(&Vec::from_iter(beneath.chain(named.map(Path::to_owned))), scanner);
    }

    /// Those that any program may find by itself.
    pub fn note_secrets_at_home(&self, scanner: &mut Scanner) {
        self.note_secrets(&secret_places_at_home(), scanner);
    }

    /// Those that the next capture may find: any in the home directory, and any that `run --everywhere` saw moved.
    pub fn note_secrets_before_capture(&self, scanner: &mut Scanner) {
        let mut spools = Spool::all_of(&self.timeline);
        if scanner.secrets.is_time_to_look_at_home() || !spools.is_empty() {
            self.note_secrets_at_home(scanner);
        }
        if spools.is_empty() {
            return;
        }
        let sealing = self.sealing(scanner, &[]);
        let is_moved_secret = |Caught { at, deed, stamp, .. }: &Caught| {
            let version = SavedVersion::without_copy(*stamp, None, NoCopyReason::Pending);
            matches!(deed, Deed::Moved(_)) && at.is_outside() && sealing.of(at, version) == Secrecy::Secret
        };
        let caught = spools.iter_mut().flat_map(Spool::read_news).map(|(caught, _)| caught);
        let moved = caught.filter(is_moved_secret).map(|caught| (caught.at, caught.stamp)).collect();
        scanner.secrets.note_outside(&self.search.root, moved);
    }

    fn note_secrets(&self, paths: &[impl AsRef<Path>], scanner: &mut Scanner) {
        let outside = Vec::from_iter(paths.iter().map(AsRef::as_ref).filter(|it| !it.starts_with(&self.search.root)));
        if !outside.is_empty() {
            let secrets = self.sealing(scanner, &[]).secrets_at(outside.into_iter());
            scanner.secrets.note_outside(&self.search.root, secrets);
        }
    }
}
