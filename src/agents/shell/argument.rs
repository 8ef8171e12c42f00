//! One argument of a command, of which any part may be unknown.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::machine::Machine;
use crate::{
    model::Extent,
    platform::sys::{bytes, names},
};

/// Stands in a text for a part that is not known. No real argument can have this byte.
pub const HOLE: u8 = 0;

/// A larger folder is taken whole, and not searched for the start of a name.
const MAX_SEARCHED_NAMES: usize = 20_000;

/// One argument, after every expansion.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Argument {
    pub text: BString,
    /// Unless this is `All`, it stands for something beneath the folder `text`.
    pub extent: Extent,
    /// Without this, the command may never get it.
    pub is_sure: bool,
}

impl Argument {
    pub fn new(text: impl Into<BString>) -> Self {
        Self { text: text.into(), extent: Extent::All, is_sure: true }
    }

    pub fn of_path(path: &Path) -> Self {
        Self::new(bytes::of_path(path))
    }

    /// One of which nothing is known.
    pub fn unknown() -> Self {
        Self::new([HOLE])
    }

    pub fn unsure(self) -> Self {
        Self { is_sure: false, ..self }
    }

    pub fn with_text(&self, text: impl Into<BString>) -> Self {
        Self { text: text.into(), ..self.clone() }
    }

    pub fn is_known(&self) -> bool {
        self.extent == Extent::All && !self.has_hole()
    }

    pub fn has_hole(&self) -> bool {
        self.text.contains(&HOLE)
    }

    /// Not even the folder that it is in is known.
    pub fn may_be_anywhere(&self) -> bool {
        self.text.starts_with(&[HOLE])
    }

    /// Whether it is one of `words`, which are between spaces.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.text == word)
    }

    /// The text, as a part of a longer one.
    pub fn inlined(&self) -> BString {
        if self.extent == Extent::All {
            self.text.clone()
        } else {
            [self.text.as_slice(), b"/", &[HOLE]].concat().into()
        }
    }

    /// As far as it is known.
    pub fn path_from(&self, dir: &Path) -> PathBuf {
        names::resolve_word(dir, self.known_start())
    }

    /// The paths that it may be, or be beneath. There are none if it may be anywhere.
    pub fn places(&self, dir: &Path, machine: &dyn Machine) -> Vec<PathBuf> {
        if self.text.is_empty() || self.may_be_anywhere() {
            return Vec::new();
        }
        let known = self.known_start();
        let (folder, start) = known.split_at(known.rfind_byte(b'/').map_or(0, |slash| slash + 1));
        if !self.has_hole() || start.is_empty() {
            return vec![self.path_from(dir)];
        }
        let folder = names::resolve_word(dir, folder);
        let mut names = machine.names_in(&folder, MAX_SEARCHED_NAMES);
        if names.len() == MAX_SEARCHED_NAMES {
            return vec![folder];
        }
        names.retain(|name| name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start)));
        names.sort();
        names.iter().map(|name| folder.join(bytes::as_path(name))).collect()
    }

    fn known_start(&self) -> &[u8] {
        &self.text[..self.text.find_byte(HOLE).unwrap_or(self.text.len())]
    }
}

/// Whether `path` may be of something outside the present folder.
pub fn leads_away(path: &[u8]) -> bool {
    names::is_rooted(path) || path.split_str("/").any(|name| name == b"..")
}
