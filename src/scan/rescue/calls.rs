//! The calls that are running, and what their own words say of each path.

use std::{collections::HashMap, path::Path};

use crate::model::{Certainty, Danger, Extent, Handling, Harm, RepoPathBuf};

/// A call that is running, or a restore.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub dangers: &'a [Danger],
    /// The project paths that an edit tool says it writes.
    pub targets: &'a [RepoPathBuf],
    /// It writes these files and no others.
    pub is_declared: bool,
    /// When its turn began, on the clock of file times. `None` if nothing that it discards is a tidy-up.
    pub turn_began: Option<i64>,
}

impl<'a> CallContext<'a> {
    /// One that does nothing but this.
    pub fn declaring(dangers: &'a [Danger]) -> Self {
        Self { dangers, targets: &[], is_declared: true, turn_began: None }
    }
}

/// The dangers of some calls, by their paths. One call may have thousands.
pub struct Threats<'a> {
    calls: &'a [CallContext<'a>],
    by_path: HashMap<&'a Path, Vec<&'a Danger>>,
}

impl<'a> Threats<'a> {
    pub fn of(calls: &'a [CallContext<'a>]) -> Self {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for danger in calls.iter().flat_map(|call| call.dangers) {
            by_path.entry(danger.path.as_path()).or_default().push(danger);
        }
        Self { calls, by_path }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Danger> {
        self.calls.iter().flat_map(|call| call.dangers)
    }

    pub fn targets(&self) -> impl Iterator<Item = &'a RepoPathBuf> {
        self.calls.iter().flat_map(|call| call.targets)
    }

    pub fn to(&self, on_disk: &Path) -> impl Iterator<Item = &'a Danger> {
        let around = on_disk.ancestors().filter_map(|dir| self.by_path.get(dir)).flatten().copied();
        around.filter(move |danger| danger.covers(on_disk))
    }

    /// Whether a call may change the files in a `.git` in the project at `root` by other means than git.
    pub fn reach_git(&self, root: &Path) -> bool {
        self.all().any(|danger| root.starts_with(&danger.path) || danger.path.iter().any(|name| name == ".git"))
    }

    /// The worst that a call has said it will do to the file at `on_disk`.
    pub fn handling_of(&self, on_disk: &Path) -> Option<Handling> {
        // A file that a program is given, or that a command spares, may be no more than edited.
        let may_stay = |danger: &Danger| danger.is_a_guess() || danger.certainty == Certainty::UnlessExcluded;
        let harm = |danger: &'a Danger| if may_stay(danger) { &Harm::Edit } else { &danger.harm };
        let harms = Vec::from_iter(self.to(on_disk).filter(|it| it.extent == Extent::All).map(harm));
        match harms.as_slice() {
            [] => None,
            harms if harms.contains(&&Harm::Write) => Some(Handling::WrittenAnew),
            harms if harms.contains(&&Harm::Remove) => Some(Handling::Removed),
            _ => Some(Handling::Edited),
        }
    }

    /// Whether a call may have changed the file at `on_disk` in the turn in which that was `born`.
    pub fn is_of_own_turn(&self, on_disk: &Path, born: i64) -> bool {
        let may_have_changed_it =
            |call: &CallContext| !call.is_declared || call.dangers.iter().any(|danger| danger.covers(on_disk));
        self.calls.iter().any(|call| call.turn_began.is_some_and(|began| born > began) && may_have_changed_it(call))
    }
}
