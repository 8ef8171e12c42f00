//! Everything that a URL can say, so that each view has its own.

use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Location, OutsidePath, RepoPathBuf, SessionId, Snapshot, TimelineId, TurnId, Version},
    platform::{base::fingerprint, sys::bytes},
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    pub token: String,
    pub timeline: Option<TimelineId>,
    /// Text or a part of a path that the entries must have.
    pub q: Option<String>,
    /// The sidebar ends before this sequence number.
    pub before: Option<u64>,
    pub layout: Option<Layout>,
    pub context: Option<Context>,
    pub spaces: Option<Spaces>,

    // What is shown. With none of these, it is the newest turn, whichever that is by now.
    pub step: Option<String>,
    pub turn: Option<TurnId>,
    pub session: Option<SessionId>,
    pub from: Option<String>,
    pub to: Option<String>,
    /// The file whose history is shown, as [`spell`] writes it.
    pub history: Option<String>,
    /// A turn that only a transcript has, and perhaps one call of it.
    pub rebuilt: Option<String>,
    pub call: Option<usize>,
    /// The file whose lines are traced.
    pub blame: Option<String>,
    /// What agents have done that is not marked as seen.
    pub unseen: Option<bool>,
    /// All that is lost, and the offers.
    pub lost: Option<bool>,
    pub page: Option<usize>,

    // Which part of it a fragment is.
    /// Later steps are left out, so that the parts of one page agree.
    pub upto: Option<u64>,
    /// Which steps were new when the page opened.
    pub review: Option<u64>,
    /// The sidebar goes back at least to this sequence number.
    pub after: Option<u64>,
    /// What the page has last heard of the present.
    pub pulse: Option<String>,
    pub item: Option<usize>,
    pub path: Option<String>,
    pub start: Option<usize>,
    pub end: Option<usize>,
    pub blob: Option<String>,

    // What is to be done with it.
    pub action: Option<Action>,
    /// The name that the file at `path` had before it was renamed.
    pub former: Option<String>,
    /// The line of `blob` at which a hunk starts, from 0.
    pub hunk: Option<usize>,
    /// The line that is commented on, from 1, and whether it is on the old side.
    pub line: Option<usize>,
    pub old: Option<bool>,
    /// Where a rewind is to make a worktree.
    pub worktree: Option<String>,
    /// The fingerprint of the preview that was shown.
    pub expected: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Undo,
    Recover,
    /// Recover, also over later work.
    Replace,
    /// Take up the offer of a step.
    Offer,
    Dismiss,
    Rewind,
    See,
    Unsee,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spaces {
    Ignore,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Unified,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Context {
    Full,
}

impl Address {
    /// The same timeline and preferences, with nothing chosen.
    pub fn home(&self) -> Self {
        let Self { token, timeline, q, before, layout, context, spaces, .. } = self.clone();
        Self { token, timeline, q, before, layout, context, spaces, ..Self::default() }
    }

    pub fn of_step(&self, id: impl ToString) -> Self {
        Self { step: Some(id.to_string()), ..self.home() }
    }

    /// The turn that `step` belongs to.
    pub fn of_turn(&self, step: &Snapshot) -> Self {
        Self { turn: step.turn().cloned(), session: step.session().cloned(), ..self.home() }
    }

    /// The whole of what this is a part of.
    pub fn whole(&self) -> Self {
        let Self { step, turn, session, from, to, history, rebuilt, call, blame, unseen, lost, page, .. } =
            self.clone();
        Self { step, turn, session, from, to, history, rebuilt, call, blame, unseen, lost, page, ..self.home() }
    }

    /// The opening page.
    pub fn start(&self) -> Self {
        Self { q: None, before: None, ..self.home() }
    }

    pub fn of_losses(&self) -> Self {
        Self { lost: Some(true), ..self.start() }
    }

    pub fn doing(&self, action: Action) -> Self {
        Self { action: Some(action), ..self.clone() }
    }

    pub fn is_following(&self) -> bool {
        self.whole() == self.home()
    }

    /// Whether both show the same thing on the right.
    pub fn has_subject_of(&self, other: &Self) -> bool {
        Self { page: None, ..self.whole() } == *other
    }

    pub fn filter(&self) -> Option<String> {
        self.q.as_ref().map(|text| text.trim().to_lowercase()).filter(|text| !text.is_empty())
    }

    pub fn href(&self) -> String {
        self.at("/")
    }

    pub fn at(&self, route: &str) -> String {
        format!("{route}?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }
}

/// A path as text from which its bytes can be had again.
pub fn spell(at: &Location) -> String {
    const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
    percent_encode(at.as_ref(), ESCAPED).to_string()
}

pub fn unspell(text: &str) -> Location {
    let path = Vec::from_iter(percent_decode_str(text));
    if bytes::as_path(&path).is_absolute() {
        Location::Outside(OutsidePath::new(&path))
    } else {
        RepoPathBuf::from(path).into()
    }
}

/// What a URL calls one version of a file.
pub fn name_of(version: Version) -> String {
    format!("{:x}", fingerprint(&version.id()))
}

pub const PAGE_FILES: usize = 100;
pub const PAGE_ROWS: usize = 120;
