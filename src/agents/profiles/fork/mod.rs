//! Making a new conversation that ends before one of another's prompts. The original is only read.
//!
//! The formats are private, so a transcript in which the prompt cannot be told for certain is refused.

pub(super) mod claude;
pub(super) mod codex;
pub(super) mod copilot;
pub(super) mod gemini;
pub(super) mod opencode;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Agent, redact};
use crate::{
    model::{Conversation, Prompt, SessionId},
    platform::{
        base::{
            files::{self, Durability},
            text,
        },
        sys::child,
    },
};

/// A client writes a prompt down within this time of running its hook.
const SAME_MOMENT: SignedDuration = SignedDuration::from_secs(30);

pub struct Cut<'a> {
    pub conversation: &'a Conversation,
    /// The first to be dropped.
    pub prompt: &'a Prompt,
    /// Where the new conversation is to go on.
    pub dir: &'a Path,
}

pub struct Forked {
    /// `None` if nothing came before the prompt, so that the agent is simply started.
    pub session: Option<SessionId>,
    pub transcript: Option<PathBuf>,
    pub resume: Vec<String>,
}

impl Agent {
    pub fn can_fork(self) -> bool {
        self.profile().fork.is_some()
    }

    pub fn fork(self, cut: &Cut) -> Result<Forked> {
        self.profile().fork.with_context(|| format!("wipsnap knows no way to fork one of {}'s", self.name()))?(cut)
    }
}

impl Forked {
    fn afresh(program: &str) -> Self {
        Self { session: None, transcript: None, resume: vec![program.to_owned()] }
    }

    /// The session's id follows the words of `resume`.
    fn of(session: String, transcript: Option<PathBuf>, resume: &[&str]) -> Self {
        let resume = resume.iter().map(|word| (*word).to_owned()).chain([session.clone()]).collect();
        Self { session: Some(SessionId(session)), transcript, resume }
    }
}

impl Cut<'_> {
    fn transcript(&self) -> Result<&Path> {
        self.conversation.home.transcript.as_deref().context("its hooks named no transcript")
    }

    fn has_moved(&self) -> bool {
        self.conversation.home.dir.as_deref() != Some(self.dir)
    }

    /// Where the prompt is among `rows`, for a client whose hooks give it no id that lasts. `typed` gives the time and
    /// the text of a row that is a prompt.
    fn find(&self, rows: &[Value], typed: impl Fn(&Value) -> Option<(Timestamp, &str)>) -> Result<usize> {
        let distance = |(position, row): (usize, &Value)| {
            let (time, text) = typed(row)?;
            let has_its_text = |own: &String| *own == redact::first_line(redact::typed_part(text));
            let distance = time.duration_since(self.prompt.time).abs();
            (distance < SAME_MOMENT && self.prompt.text.as_ref().is_none_or(has_its_text))
                .then_some((distance, position))
        };
        Ok(rows.iter().enumerate().filter_map(distance).min().context(NOT_FOUND)?.1)
    }
}

const NOT_FOUND: &str = "that prompt is not in its transcript";

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The rows of a JSON Lines file, up to the first that cannot be read. What is passed over would be forgotten unsaid.
fn read_rows(path: &Path) -> Result<Vec<Value>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", text::path(path)))?;
    Ok(serde_json::Deserializer::from_slice(&bytes).into_iter().map_while(Result::ok).collect())
}

fn write_rows(path: &Path, rows: &[Value]) -> Result<()> {
    files::create_private_dir(path.parent().unwrap_or(path))?;
    let lines = String::from_iter(rows.iter().map(|row| format!("{row}\n")));
    files::replace(path, lines.as_bytes(), Durability::Synced)
}

/// Gives `row` another value at `pointer`, if it has one there.
fn change(row: &mut Value, pointer: &str, value: impl Into<Value>) {
    if let Some(place) = row.pointer_mut(pointer) {
        *place = value.into();
    }
}

fn client(program: &str, dir: &Path) -> Command {
    let mut command = child::program(program);
    command.current_dir(dir).env("PWD", dir).stdin(Stdio::null());
    command
}

fn run(command: &mut Command) -> Result<()> {
    let program = text::printable(command.get_program().as_encoded_bytes());
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", text::one_line(&output.stderr.to_str_lossy(), 300));
    Ok(())
}
