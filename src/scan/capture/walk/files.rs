//! Deciding from its path and its stamp what one file's entry should be.

use super::{Shelter, Site, Walk, skip};
use crate::{
    model::{RepoPath, SkipReason},
    platform::sys::{
        file_clock::FILE_TIME_LAG,
        metadata::{self, Metadata},
        stamp::Stamp,
    },
    scan::capture::{
        index::{Basis, File, Node, Skip, Trust},
        names::EntryKind,
        rules::{Ruling, log_left_out},
    },
};

impl Walk<'_> {
    /// What the entry for a file should become, or `None` if it is right as it is.
    pub(super) fn update_file(
        &self,
        node: &mut Node,
        site: &Site,
        name: &[u8],
        metadata: &Metadata,
        had_event: bool,
    ) -> Option<Node> {
        let stamp = Stamp::of(metadata);
        let path = || site.path.join(name);
        let known = if let Node::File(file) = node { Some(*file) } else { None };
        // An event outranks the stamp, which a second write through the same mapping leaves alone.
        let is_unchanged = known.is_some_and(|file| file.stamp == stamp && file.trust == Trust::Settled && !had_event);
        let fits = stamp.is_symlink() || stamp.size <= self.rules.settings.max_file_bytes;
        let note_hard_link = || {
            if metadata::link_count(metadata) > 1 {
                self.hard_links.lock().push(path());
            }
        };
        if is_unchanged && fits && site.has_same_rules && known.is_some_and(|file| !file.needs_tracking) {
            note_hard_link();
            return None;
        }

        let path = path();
        let kind = if stamp.is_symlink() { EntryKind::Symlink } else { EntryKind::File };
        let verdict = self.rules.judge(&site.scope, &path, kind);
        let is_tracked = || site.scope.git.tracks(&path, false);
        let left_out = |reason, basis| Skip { reason, basis, stamp, tracked: is_tracked() };
        if let Ruling::Skip(reason) = verdict {
            return skip(node, self.skip_by_pattern(site, &path, reason, stamp, false));
        }
        if let Some(reason) = self.sheltered_as(node, site, stamp).filter(|reason| {
            *reason == SkipReason::Secret && !self.rules.allows_secret(&path, false)
                || verdict == Ruling::Capture && !is_tracked()
        }) {
            log_left_out(&path, "an ignore file that has since gone left it out");
            return skip(node, left_out(reason, Basis::DeletedPattern));
        }
        if !metadata.is_file() && !stamp.is_symlink() {
            log_left_out(&path, "it is no file, folder or symlink");
            return skip(node, left_out(SkipReason::Special, Basis::Nature));
        }
        note_hard_link();
        if !fits {
            log_left_out(&path, "it is larger than max_file_kb");
            return skip(node, left_out(SkipReason::TooLarge, Basis::Nature));
        }
        match node {
            Node::Skipped(old)
                if old.basis == Basis::Content
                    && old.stamp == stamp
                    && site.has_same_rules
                    && old.tracked == is_tracked() =>
            {
                log_left_out(&path, format_args!("its content is still {}", old.reason.name()));
                None
            }
            // Its content was let in on the strength of rules or of being tracked, and both still hold.
            Node::File(file)
                if is_unchanged
                    && (site.has_same_rules || !file.has_credentials)
                    && (!file.needs_tracking || is_tracked()) =>
            {
                file.needs_tracking |= matches!(verdict, Ruling::Tracked(_));
                None
            }
            _ => {
                // To an empty index, every file is new.
                if self.previous_walk > 0 && known.is_none_or(|file| file.stamp.inode != stamp.inode) {
                    // Its times alone cannot tell if it was made just before the last walk.
                    let was_seen =
                        matches!(node, Node::Skipped(old) if old.stamp.inode == stamp.inode && old.reason.is_quiet());
                    self.traffic.note_arrival(
                        path,
                        metadata,
                        was_seen.then_some(self.previous_walk - FILE_TIME_LAG - 1),
                    );
                }
                Some(Node::File(File {
                    stamp,
                    content: known.and_then(|file| file.content),
                    trust: Trust::Stale,
                    needs_tracking: matches!(verdict, Ruling::Tracked(_)),
                    has_credentials: false,
                }))
            }
        }
    }

    fn sheltered_as(&self, node: &Node, site: &Site, stamp: Stamp) -> Option<SkipReason> {
        match (node, site.shelter) {
            (_, Shelter::End) => None,
            (Node::Absent, Shelter::All(reason)) => (stamp.ctime <= self.previous_walk).then_some(reason),
            (Node::Skipped(old), shelter) if old.stamp == stamp => (old.basis == Basis::DeletedPattern
                || (old.basis == Basis::Pattern && shelter == Shelter::Start))
                .then_some(old.reason),
            _ => None,
        }
    }

    pub(super) fn skip_by_pattern(
        &self,
        site: &Site,
        path: &RepoPath,
        reason: SkipReason,
        stamp: Stamp,
        is_dir: bool,
    ) -> Skip {
        Skip { reason, basis: Basis::Pattern, stamp, tracked: site.scope.git.tracks(path, is_dir) }
    }
}
