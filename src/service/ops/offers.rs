//! Offers as replies show them, each with a command that can be pasted.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::json;
use crate::{
    engine::loss::{How, LostItem, Offer, Offers, WayBack},
    model::{Location, Oid},
    platform::{base::text, sys::platform::is_windows},
    scan::project::{
        Project,
        failures::{self, Failure, Source},
    },
};

/// A reply lists so many of a step's files.
const MAX_FILES: usize = 100;

#[derive(Clone, Default, Serialize)]
pub struct Offered {
    /// Most likely first.
    pub offers: Vec<OfferedStep>,
    /// What wipsnap could not have seen in the latest steps, as one sentence.
    pub unseen: Option<String>,
    /// The top of the project whose steps they are.
    #[serde(skip)]
    pub root: std::path::PathBuf,
}

#[derive(Clone, Serialize)]
pub struct OfferedStep {
    /// `None` for what has happened since the last snapshot.
    pub id: Option<Oid>,
    pub time: Timestamp,
    pub subject: String,
    pub files: Vec<OfferedFile>,
    pub file_count: usize,
    /// It runs anywhere. `None` if nothing has a copy.
    pub command: Option<String>,
    /// The command takes the files back as a whole, and so takes back what has been done to them since.
    pub replaces_later_work: bool,
    #[serde(skip)]
    pub way_back: Option<WayBack>,
}

#[derive(Clone, Serialize)]
pub struct OfferedFile {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: Location,
    pub how: How,
    /// Why it has no copy.
    pub detail: Option<&'static str>,
}

impl Offered {
    pub fn of(offers: Option<Offers>, project: &Project) -> Self {
        let Some(offers) = offers else { return Self::default() };
        Self {
            unseen: Some(unseen(&offers, project)),
            root: project.root.clone(),
            offers: offers.steps.iter().map(|it| OfferedStep::of(it, &project.root)).collect(),
        }
    }
}

impl OfferedStep {
    fn of(offer: &Offer, root: &Path) -> Self {
        let file = |item: &LostItem| OfferedFile {
            path: item.at.clone(),
            how: item.how,
            detail: item.no_copy.map(|why| why.explanation()),
        };
        let way_back = offer.way_back();
        let mut step = Self {
            id: offer.id,
            time: offer.time,
            subject: offer.subject.clone(),
            files: offer.items.iter().take(MAX_FILES).map(file).collect(),
            file_count: offer.items.len(),
            command: None,
            replaces_later_work: matches!(way_back, Some(WayBack::Restore(..))),
            way_back,
        };
        step.command = step.command_after(&text::command_in(root));
        step
    }

    /// Its command, with `start` for the program and its options.
    pub fn command_after(&self, start: &str) -> Option<String> {
        // The `./` keeps a name from passing for an id or an option.
        let word = |at: &Location| {
            text::shell_word([if at.is_outside() { "" } else { "./" }.as_bytes(), at.as_bytes()].concat())
        };
        let words = |places: &[Location]| Vec::from_iter(places.iter().map(word)).join(" ");
        Some(match self.way_back.as_ref()? {
            WayBack::Recover(id) => format!("{start} recover {}", id.short()),
            WayBack::RecoverPaths(places) => format!("{start} recover {}", words(places)),
            WayBack::Restore(id, places) => {
                format!("{start} restore {} {}", text::shell_word(id.short() + "^"), words(places))
            }
            WayBack::Undo(id, places) if places.is_empty() => format!("{start} undo {}", id.short()),
            WayBack::Undo(id, places) => format!("{start} undo {} -- {}", id.short(), words(places)),
        })
    }
}

fn unseen(offers: &Offers, project: &Project) -> String {
    let start = if is_windows() { "wipsnap" } else { "Except under `run --everywhere`, wipsnap" };
    let mut sentence = format!("{start} cannot see what programs did outside the project");
    for (folders, verb) in [(&offers.changed_unseen, "changed"), (&offers.gone_unseen, "went")] {
        if let Some(names) = text::some_and_more(5, folders.iter()) {
            sentence += &format!(", and does not normally keep {names}, which {verb}");
        }
    }
    if project.is_paused() {
        sentence += "; this project is paused, so its latest work was not recorded";
    }
    let is_of_recording =
        |it: &&Failure| !it.late && matches!(it.source, Source::Hook | Source::Watcher | Source::Rescue);
    if let Some(time) = failures::recent(project).iter().filter(is_of_recording).map(|it| it.time).max() {
        sentence += &format!("; recording failed {}, as `wipsnap status` explains", text::age(time));
    }
    sentence + "."
}
