//! A reviewer's comments on lines, which are kept beside the timeline until they have been handed to their agent.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use similar::{DiffOp, DiffTag};

use crate::{
    engine::history::{History, MAX_READ_BYTES},
    model::{Digest, Location, SessionId, diff_lines, split_lines},
    platform::base::{
        files::{self, Durability},
        text,
    },
};

const MAX_COMMENTS: usize = 1000;
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Default, Hash, Serialize, Deserialize)]
pub struct Comments(Vec<Comment>);

#[derive(Hash, Serialize, Deserialize)]
pub struct Comment {
    /// Tells the line that it was written on, in the content that was shown.
    pub id: String,
    /// Whose work it is about.
    pub session: Option<SessionId>,
    pub text: String,
    code: String,
    /// Where the line was in the snapshot with this number.
    sequence: u64,
    at: Location,
    place: Place,
}

/// A line, counted from 0.
#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
enum Place {
    At(usize),
    /// It has been changed or removed, and was about here.
    Near(usize),
}

/// A file as a page shows it.
pub struct Shown<'a> {
    /// Its name in the newest snapshot.
    pub at: &'a Location,
    pub content: &'a [u8],
}

impl Shown<'_> {
    fn id_start(&self) -> String {
        format!("{:.16}-", Digest::of(&[self.at.as_bytes(), self.content].concat()).to_string())
    }
}

impl Comments {
    pub fn of(history: &History) -> Self {
        history.timeline.as_ref().and_then(|timeline| files::read_json(&timeline.state("comments"))).unwrap_or_default()
    }

    pub fn save(&self, history: &History) -> Result<()> {
        let timeline = history.timeline.as_ref().context("this project has no timeline to keep comments with")?;
        files::write_json(&timeline.state("comments"), self, Durability::Synced)
    }

    pub fn all(&self) -> &[Comment] {
        &self.0
    }

    /// Puts `text` in the place of any comment on that line. An empty text only removes.
    pub fn write(
        &mut self,
        history: &History,
        shown: &Shown,
        line: usize,
        session: Option<SessionId>,
        text: &str,
    ) -> Result<()> {
        let code = *split_lines(shown.content).get(line).context("that file has no such line")?;
        let earlier =
            Vec::from_iter(self.on(history, shown, true).filter(|(it, _)| *it == line).map(|(_, it)| it.id.clone()));
        self.0.retain(|comment| !earlier.contains(&comment.id));
        if text.trim().is_empty() {
            return Ok(());
        }
        ensure!(self.0.len() < MAX_COMMENTS, "there are {MAX_COMMENTS} comments already; copy those first");
        let sequence = history.newest().map_or(0, |newest| newest.sequence);
        let then = content_in(history, sequence, shown.at).unwrap_or_default();
        self.0.push(Comment {
            id: format!("{}{line}", shown.id_start()),
            session,
            text: text.trim().to_owned(),
            code: code.trim().to_str_lossy().into_owned(),
            sequence,
            at: shown.at.clone(),
            place: Place::At(line).followed(shown.content, &then),
        });
        Ok(())
    }

    /// The comments on a file, each with its line there. Without `follows`, only those that were written on this very content.
    pub fn on<'a>(
        &'a self,
        history: &'a History,
        shown: &'a Shown,
        follows: bool,
    ) -> impl Iterator<Item = (usize, &'a Comment)> {
        let id_start = shown.id_start();
        self.0.iter().filter_map(move |comment| match comment.id.strip_prefix(&id_start) {
            Some(line) => Some((line.parse().ok()?, comment)),
            None if follows && comment.name_in(history) == *shown.at => {
                match comment.place_in(history, shown.content) {
                    Place::At(line) => Some((line, comment)),
                    Place::Near(_) => None,
                }
            }
            None => None,
        })
    }

    /// The comments for `session` as one prompt, with the names and numbers that their lines have on the disk now.
    pub fn as_prompt(&self, history: &History, root: &Path, session: Option<&SessionId>) -> String {
        let describe = |comment: &Comment| {
            let at = comment.name_in(history);
            let on_disk = at.on_disk(root).and_then(|path| files::read_limited(&path, MAX_READ_BYTES)).ok();
            let (line, place) = match on_disk.map(|content| comment.place_in(history, &content)) {
                Some(Place::At(line)) => (line, format!("{at}:{}", line + 1)),
                Some(Place::Near(line)) => {
                    (line, format!("{at}, a line that is no longer there, near line {}", line + 1))
                }
                None => (0, format!("{at}, which is no longer there")),
            };
            (at, line, format!("{place}\n> {}\n{}", text::one_line(&comment.code, MAX_QUOTED_CHARS), comment.text))
        };
        let mut items = Vec::from_iter(self.0.iter().filter(|it| it.session.as_ref() == session).map(describe));
        items.sort();
        let items = items.into_iter().map(|(.., item)| item);
        Vec::from_iter(["Please address these review comments.".to_owned()].into_iter().chain(items)).join("\n\n")
    }

    pub fn remove_those_for(&mut self, session: Option<&SessionId>) {
        self.0.retain(|comment| comment.session.as_ref() != session);
    }
}

impl Comment {
    fn name_in(&self, history: &History) -> Location {
        history.later_name(&self.at, self.sequence).ok().flatten().unwrap_or_else(|| self.at.clone())
    }

    fn place_in(&self, history: &History, content: &[u8]) -> Place {
        let (Place::At(line) | Place::Near(line)) = self.place;
        let then = content_in(history, self.sequence, &self.at);
        let followed = then.map_or(Place::Near(line), |then| self.place.followed(&then, content));
        // It may have been moved, indented or put back.
        let mut alike = content.lines().enumerate().filter(|(_, line)| line.trim() == self.code.as_bytes());
        match (followed, alike.next(), alike.next()) {
            (Place::Near(_), Some((only, _)), None) if self.code.contains(char::is_alphanumeric) => Place::At(only),
            _ => followed,
        }
    }
}

impl Place {
    /// Where this place of `old` is in `new`.
    fn followed(self, old: &[u8], new: &[u8]) -> Self {
        let (Self::At(line) | Self::Near(line)) = self;
        let (old, new) = (split_lines(old), split_lines(new));
        let mut new_line = 0;
        for (tag, before, after) in diff_lines(&old, &new).iter().map(DiffOp::as_tag_tuple) {
            match tag {
                _ if !before.contains(&line) => new_line += after.len(),
                DiffTag::Equal if self == Self::At(line) => return Self::At(new_line + line - before.start),
                _ => {
                    new_line += (line - before.start).min(after.len());
                    break;
                }
            }
        }
        Self::Near(new_line.min(new.len().saturating_sub(1)))
    }
}

fn content_in(history: &History, sequence: u64, at: &Location) -> Option<Vec<u8>> {
    history.contents.read_text(history.contents.at(&history.numbered(sequence)?.state, at).ok()?.file()?)
}
