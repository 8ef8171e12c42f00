//! Following a capture as it runs.

use std::path::Path;

/// Told what a capture is doing, by watchers that must follow it and terminals that show it.
pub trait Observer: Sync {
    /// Called before a directory is listed. It `is_new` unless the same directory was listed before.
    fn entering(&self, _dir: &Path, _is_new: bool) {}
    /// The same for one with a tool's likely outputs, whose changes are in no hurry.
    fn entering_outputs(&self, dir: &Path, is_new: bool) {
        self.entering(dir, is_new);
    }

    /// A directory that was captured is now left out.
    fn leaving(&self, _dir: &Path) {}
    /// `done` of `total` files have been read.
    fn progress(&self, _done: usize, _total: usize) {}
}

impl<O: Observer + ?Sized> Observer for &O {
    fn entering(&self, dir: &Path, is_new: bool) {
        O::entering(self, dir, is_new);
    }

    fn entering_outputs(&self, dir: &Path, is_new: bool) {
        O::entering_outputs(self, dir, is_new);
    }

    fn leaving(&self, dir: &Path) {
        O::leaving(self, dir);
    }

    fn progress(&self, done: usize, total: usize) {
        O::progress(self, done, total);
    }
}

pub struct Unobserved;

impl Observer for Unobserved {}
