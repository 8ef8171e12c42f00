//! What was seen during a step that its two states cannot tell. These types are stored, so their order is format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{git_state::GitItem, location::Location};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepNotes {
    /// The files that a call changed by name.
    pub named: BTreeMap<Location, Handling>,
    /// The files that were made in the turn that changed them, or are temporary.
    pub scratch: BTreeSet<Location>,
    /// What a call moved by name, each with where to.
    pub moves: BTreeMap<Location, Location>,
    /// What repositories had before, and lack now.
    pub dropped: Vec<GitItem>,
}

/// What a call's own words said that it would do to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handling {
    Edited,
    WrittenAnew,
    /// Another file may have taken its place. `sed -i` does that.
    Removed,
}

impl StepNotes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn absorb(&mut self, later: Self) {
        self.named.extend(later.named);
        self.scratch.extend(later.scratch);
        self.moves.extend(later.moves);
        self.dropped.extend(later.dropped);
    }

    /// Where a move that a call named has taken what was at `from`.
    pub fn destination_of(&self, from: &Location) -> Option<Location> {
        let of_folder = |folder: Location| Some(self.moves.get(&folder)?.join(from.below(&folder)?));
        self.moves.get(from).cloned().or_else(|| from.parents().find_map(of_folder))
    }
}
