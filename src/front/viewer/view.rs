//! What the right side of a page is about: a heading, some facts, and a list of changed files.

use anyhow::{Result, anyhow};
use bstr::ByteSlice;

use super::{
    address::{Address, PAGE_ROWS, spell, unspell},
    rebuilt::{self, Rebuilt},
    request::Request,
};
use crate::service::ops::DatabaseSummary;
use crate::{
    model::{Change, Kind, Location, Selection, SessionId, Snapshot, TurnId},
    platform::base::{error::problem, text},
    service::{
        ops::Comparison,
        types::{Pickaxe, Stat, StepSet},
    },
};

/// A turn is taken to be over once this many older steps are not its own.
const MAX_GAP_IN_TURN: usize = 500;
/// Larger changes get no total, which would hold up the page.
const MAX_COUNTED_FILES: usize = 300;
const MAX_COUNTED_BYTES: u64 = 4 << 20;
/// A file's history shows this many changes, and links to the rest.
const HISTORY_PAGE: usize = 30;

#[derive(Default)]
pub struct View {
    /// Where it stays, even if the request only asked for the newest.
    pub location: Address,
    /// What kind of thing it is, in a word or two.
    pub label: String,
    pub title: String,
    pub facts: Vec<Fact>,
    pub notice: Option<&'static str>,
    /// Each with what it does.
    pub commands: Vec<(String, String)>,
    pub links: Vec<(&'static str, Address)>,
    pub items: Vec<Item>,
    pub databases: Vec<DatabaseSummary>,
    /// How many items there are without the filter.
    pub unfiltered: usize,
    /// The step, or the steps of the turns, that it shows. Newest first.
    pub steps: Vec<Snapshot>,
    /// What `undo` would call it, if that can take it back.
    pub undoable: Option<&'static str>,
}

pub struct Fact {
    pub name: &'static str,
    pub value: String,
    pub link: Option<Address>,
}

pub struct Item {
    pub change: Change,
    /// Its sides are only parts of the file, so line numbers would mislead.
    pub is_excerpt: bool,
    /// The step that made it, in a view of several.
    pub caption: Option<(String, Address)>,
}

impl View {
    pub fn of(request: &Request) -> Result<Self> {
        let mut view = Self::unfiltered(request, &request.location)?;
        view.unfiltered = view.items.len();
        if let Some(text) = request.location.filter() {
            let (pickaxe, contents) = (Pickaxe::Text(text.clone()), &request.history().contents);
            let has_text = |Item { change, .. }: &Item| {
                change.at.as_bytes().to_lowercase().contains_str(&text)
                    || pickaxe.matches(change, contents).unwrap_or(false)
            };
            if view.items.iter().any(has_text) {
                view.items.retain(has_text);
            }
        }
        Ok(view)
    }

    /// The item that `location` names, with its position.
    pub fn item(&self, location: &Address) -> Result<(usize, &Item)> {
        let mut named = self.items.iter().enumerate().filter(|(_, item)| Some(spell(&item.change.at)) == location.path);
        let found = named.clone().find(|(number, _)| Some(*number) == location.item).or_else(|| named.next());
        found.ok_or_else(|| anyhow!("that file is no longer part of this view"))
    }

    fn unfiltered(request: &Request, location: &Address) -> Result<Self> {
        let view = match location {
            Address { step: Some(id), .. } => Self::step(request, &request.history().resolve(id)?),
            Address { turn: Some(id), session, .. } => Self::turn(request, id, session.as_ref()),
            Address { unseen: Some(true), .. } => Self::unseen(request),
            Address { blame: Some(path), .. } => Ok(Self::blame(request, path)),
            Address { session: Some(id), .. } => Self::session(request, id),
            Address { from: Some(from), to, .. } => Self::comparison(request, from, to.as_deref()),
            Address { history: Some(path), .. } => Self::file_history(request, &unspell(path)),
            Address { rebuilt: Some(id), call, .. } => Self::rebuilt(request, id, *call),
            _ => return newest(request).map_or_else(|| Ok(Self::empty(location)), |at| Self::unfiltered(request, &at)),
        };
        Ok(Self { location: location.whole(), ..view? })
    }

    fn empty(location: &Address) -> Self {
        Self {
            location: location.clone(),
            title: "No snapshots yet".to_owned(),
            notice: Some("Run `wipsnap install` or `wipsnap watch` in the project. This page follows along."),
            ..Self::default()
        }
    }

    fn step(request: &Request, step: &Snapshot) -> Result<Self> {
        let (home, id) = (request.location.home(), step.id.short());
        let changes = request.review.changes(Comparison::Step(step), &Selection::default())?;
        let mut view = Self {
            label: if step.kind() == Kind::Tool { "tool call".to_owned() } else { step.kind().to_string() },
            title: step.subject.clone(),
            notice: step.is_approximate().then_some(
                "Approximate: the start or the end of this call was not seen, so it may hold changes that others made.",
            ),
            links: vec![("Compare with latest", Address { from: Some(id.clone()), ..home.clone() })],
            databases: request.review.databases(Comparison::Step(step), &changes),
            items: changes.into_iter().map(Item::of).collect(),
            steps: vec![step.clone()],
            ..Self::default()
        };
        view.items.sort_by_key(|item| item.change.is_concurrent());
        view.add("Snapshot", Some(&id), None);
        view.add("Time", Some(text::local_time(step.time, "%Y-%m-%d %H:%M:%S")), None);
        view.add("Branch", step.branch(), None);
        view.add_agent(step, &home);
        let turn = step.prompt().or(step.turn().map(|id| &**id));
        view.add("Turn", turn, Some(home.of_turn(step)));
        view.add("Call", step.call().and_then(|call| call.id.as_ref()), None);
        if step.kind() != Kind::Baseline {
            view.offer_undo(request, if step.call().is_some() { "call" } else { "step" }, &id);
        }
        let elsewhere = format!("wipsnap restore {id} --timeline {} --to rescued", step.origin.timeline);
        if request.is_fetched() {
            view.commands.push(("Copy the command that writes its files out".to_owned(), elsewhere));
        } else if !request.losses().iter().any(|loss| loss.is_named_by(step.id)) {
            let command = format!("{} restore {id}", text::command_in(request.root()));
            view.commands.push(("Copy the command that puts all files back to here".to_owned(), command));
        }
        Ok(view)
    }

    fn turn(request: &Request, id: &TurnId, session: Option<&SessionId>) -> Result<Self> {
        let is_own = |step: &&Snapshot| step.turn() == Some(id) && session.is_some() && step.session() == session;
        let (mut steps, mut gap) = (Vec::new(), 0);
        for step in request.history().newest_first().map(|(_, step)| step).skip_while(|step| !is_own(step)) {
            gap = if is_own(&step) { 0 } else { gap + 1 };
            match gap {
                0 => steps.push(step),
                MAX_GAP_IN_TURN => break,
                _ => {}
            }
        }
        if steps.is_empty() {
            steps = request.history().steps_of(&StepSet::Turn(id.clone(), session.cloned()))?;
        }
        let title = steps.iter().find_map(|step| step.prompt().map(str::to_owned));
        let mut view = Self::net(request, "turn", title.unwrap_or_else(|| "(no prompt recorded)".to_owned()), &steps)?;
        let session = steps[0].session().map(text::shell_word).unwrap_or_default();
        view.offer_undo(request, "turn", &format!("--turn {} --session {session}", text::shell_word(id)));
        Ok(view)
    }

    fn session(request: &Request, id: &SessionId) -> Result<Self> {
        let steps = request.history().steps_of(&StepSet::Session(id.clone()))?;
        let mut view = Self::net(request, "session", format!("All that session {} did", text::short_id(id)), &steps)?;
        view.offer_undo(request, "session", &format!("--session {}", text::shell_word(id)));
        Ok(view)
    }

    fn unseen(request: &Request) -> Result<Self> {
        let steps = request.seen.new_steps(request.history(), request.upto());
        let mut view = Self::net(request, "review", "New since you last looked".to_owned(), &steps)?;
        view.facts.retain(|fact| !["Agent", "Model", "Session"].contains(&fact.name));
        for turn in steps.chunk_by(|a, b| a.turn_key() == b.turn_key()).take(10).collect::<Vec<_>>().into_iter().rev() {
            view.add(
                "Turn",
                Some(turn[0].prompt().unwrap_or("(no prompt recorded)")),
                Some(request.location.of_turn(turn[0])),
            );
        }
        Ok(view)
    }

    fn blame(request: &Request, path: &str) -> Self {
        let links = vec![("History", Address { history: Some(path.to_owned()), ..request.location.home() })];
        Self { label: "blame".to_owned(), title: unspell(path).to_string(), links, ..Self::default() }
    }

    /// What `steps`, which come newest first, did together.
    fn net(request: &Request, label: &str, title: String, steps: &[&Snapshot]) -> Result<Self> {
        let steps = &steps[steps.partition_point(|step| step.sequence > request.upto())..];
        let mut view = Self::comparing(request, label, title, Comparison::Net(steps))?;
        view.steps = steps.iter().copied().cloned().collect();
        if let Some(first) = steps.last() {
            view.add("Began", Some(text::local_time(first.time, "%Y-%m-%d %H:%M:%S")), None);
            view.add_agent(first, &request.location.home());
        }
        view.add("Net change of", Some(text::count(steps.len(), "step")), None);
        let is_quick = view.items.len() <= MAX_COUNTED_FILES
            && view.items.iter().map(|it| request.review.size(&it.change)).sum::<u64>() <= MAX_COUNTED_BYTES;
        let total = is_quick
            .then(|| view.items.iter().map(|it| request.review.stat(&it.change)).sum::<Result<Stat>>().ok())
            .flatten();
        view.add("Total", total.map(|it| format!("+{} −{}", it.added, it.removed)), None);
        Ok(view)
    }

    fn comparison(request: &Request, from: &str, to: Option<&str>) -> Result<Self> {
        let to = to.map(str::trim).filter(|to| !to.is_empty()).unwrap_or("latest");
        let (from, to) = (request.history().resolve(from.trim())?, request.history().resolve(to)?);

        let title = format!("{} → {}", from.id.short(), to.id.short());
        let mut view = Self::comparing(request, "comparison", title, Comparison::States(&from.state, &to.state))?;
        for (name, step) in [("From", from), ("To", to)] {
            view.add(name, Some(&step.subject), Some(request.location.of_step(step.id.short())));
        }
        Ok(view)
    }

    fn file_history(request: &Request, path: &Location) -> Result<Self> {
        let (location, history) = (&request.location, request.history());
        let mut view = Self { label: "file history".to_owned(), title: text::printable(path), ..Self::default() };
        let only = Selection::only(path);
        let steps = history.rows_changing(only.clone(), false).map(|(row, _)| row.snapshot);
        for step in steps.filter(|step| location.before.is_none_or(|before| step.sequence < before)) {
            if view.items.len() >= HISTORY_PAGE {
                view.links.push(("Earlier changes", Address { before: Some(step.sequence + 1), ..location.clone() }));
                break;
            }
            let caption =
                || Some((format!("{}  {}", step.id.short(), step.subject), location.of_step(step.id.short())));
            let changes = request.review.changes(Comparison::Step(step), &only)?;
            view.items.extend(changes.into_iter().map(|change| Item { caption: caption(), ..Item::of(change) }));
        }
        Ok(view)
    }

    fn rebuilt(request: &Request, id: &str, only: Option<usize>) -> Result<Self> {
        let all = Rebuilt::find(request, false);
        let found = all.turns().find(|(_, turn)| turn.id == id);
        let (transcript, turn) =
            found.ok_or_else(|| problem("no transcript has that turn", "choose one on the left"))?;
        let whole = Address { rebuilt: Some(id.to_owned()), ..request.location.home() };
        let mut view = Self {
            label: "reconstructed".to_owned(),
            title: turn.prompt.clone().unwrap_or_else(|| "(no prompt recorded)".to_owned()),
            notice: Some(
                "Reconstructed from the agent's transcript, since this turn has no snapshots. \
                 Changes made by shell commands are missing from it, and it cannot be restored.",
            ),
            ..Self::default()
        };
        view.add("Time", turn.time.map(|time| text::local_time(time, "%Y-%m-%d %H:%M:%S")), None);
        view.add("Agent", Some(transcript.agent.name()), None);
        view.add("Session", Some(text::short_id(&transcript.session)), None);
        for (number, call) in
            turn.calls.iter().enumerate().filter(|(number, _)| only.is_none_or(|only| only == *number))
        {
            let caption = (rebuilt::subject_of(call, request.root()), Address { call: Some(number), ..whole.clone() });
            for edit in &call.files {
                let change = rebuilt::change_of(edit, request)?;
                view.items.push(Item { change, is_excerpt: edit.is_excerpt, caption: Some(caption.clone()) });
            }
        }
        Ok(view)
    }

    fn comparing(request: &Request, label: &str, title: String, comparison: Comparison) -> Result<Self> {
        let changes = request.review.changes(comparison, &Selection::default())?;
        let databases = request.review.databases(comparison, &changes);
        let items = changes.into_iter().map(Item::of).collect();
        Ok(Self { label: label.to_owned(), title, items, databases, ..Self::default() })
    }

    fn add(&mut self, name: &'static str, value: Option<impl AsRef<[u8]>>, link: Option<Address>) {
        self.facts.extend(value.map(|value| Fact { name, value: text::printable(value), link }));
    }

    fn add_agent(&mut self, step: &Snapshot, home: &Address) {
        let session = step.session().cloned();
        self.add("Agent", step.author().map(|author| &author.agent), None);
        self.add("Model", step.author().and_then(|author| author.model.as_ref()), None);
        self.add(
            "Session",
            session.as_deref().map(text::short_id),
            Some(Address { session: session.clone(), ..home.clone() }),
        );
    }

    fn offer_undo(&mut self, request: &Request, noun: &'static str, arguments: &str) {
        if request.can_act() {
            self.undoable = Some(noun);
        } else if !request.is_fetched() {
            let command = format!("{} undo {arguments}", text::command_in(request.root()));
            self.commands.push((format!("Copy the command that undoes this {noun}"), command));
        }
    }
}

impl Item {
    fn of(change: Change) -> Self {
        Self { change, is_excerpt: false, caption: None }
    }
}

/// What is new since a review, else the newest turn, unless that is long past. Else the newest step, or the newest turn of a transcript.
fn newest(request: &Request) -> Option<Address> {
    let home = request.location.home();
    let mut recent = request.history().newest_first().take(PAGE_ROWS);
    if !request.seen.new_steps(request.history(), request.upto()).is_empty() {
        return Some(Address { unseen: Some(true), ..home });
    }
    if let Some((_, step)) = recent.find(|(_, step)| step.turn().is_some()) {
        return Some(home.of_turn(step));
    }
    let step = request.history().newest();
    let of_transcript = || {
        let all = Rebuilt::find(request, request.is_hurried);
        let (_, turn) = all.turns().max_by_key(|(_, turn)| turn.time)?;
        Some(Address { rebuilt: Some(turn.id.clone()), ..home.clone() })
    };
    let of_step = |step: &Snapshot| home.of_step(step.id.short());
    step.filter(|step| step.kind() != Kind::Baseline).map(of_step).or_else(of_transcript).or(step.map(of_step))
}
