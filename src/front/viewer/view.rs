//! What the right side of a page is about: a heading, some facts, and a list of changed files.

use std::collections::HashSet;

use anyhow::{Result, anyhow};

use super::{
    address::{Address, PAGE_FILES, PAGE_ROWS, spell, unspell},
    rebuilt::{self, Rebuilt},
    request::Request,
    search,
};
use crate::{
    model::{Change, Content, Kind, Location, Selection, SessionId, Snapshot, TurnId},
    platform::base::{error::problem, fingerprint, text},
    service::{
        ops::{Comparison, DatabaseSummary},
        types::{Stat, StepSet, missing_file},
    },
};

/// A turn is taken to be over once this many older steps are not its own.
const MAX_GAP_IN_TURN: usize = 500;
/// Larger changes get no total, which would hold up the page.
const MAX_COUNTED_FILES: usize = 300;
const MAX_COUNTED_BYTES: u64 = 4 << 20;
const MAX_NAMED_TURNS: usize = 10;
/// A file's history shows this many changes, and links to the rest.
const HISTORY_PAGE: usize = 30;

#[derive(Default)]
pub struct View {
    /// Where it stays, even if the request only asked for the newest.
    pub location: Address,
    /// The same for the parts that it loads later, which no later step or mark changes.
    pub pinned: Address,
    /// What kind of thing it is, in a word or two.
    pub label: String,
    pub title: String,
    pub facts: Vec<Fact>,
    pub notice: Option<&'static str>,
    pub links: Vec<(&'static str, Address)>,
    pub items: Vec<Item>,
    pub databases: Vec<DatabaseSummary>,
    /// How many items there are without the filter.
    pub unfiltered: usize,
    /// The step, or the steps of the turns, that it shows. Newest first.
    pub steps: Vec<Snapshot>,
    pub undoable: Option<Undoable>,
    /// The number that its prompt has in its session.
    pub prompt: Option<usize>,
}

pub struct Undoable {
    pub noun: &'static str,
    /// What `undo` takes for it, if one command does.
    pub arguments: Option<String>,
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
    /// What that step did to its tables, if it is a database.
    pub tables: Option<String>,
}

impl View {
    pub fn of(request: &Request) -> Result<Self> {
        let mut view = Self::unfiltered(request, &request.location)?;
        view.unfiltered = view.items.len();
        if let Some(text) = request.location.filter() {
            let is_searched = view.items.len() <= search::MAX_SEARCHED_FILES;
            let has_text = |Item { change, .. }: &Item| {
                search::is_in_path(&text, &change.at)
                    || (is_searched && search::is_in_lines(&text, change, &request.review))
            };
            if view.items.iter().any(has_text) {
                view.items.retain(has_text);
            }
        }
        Ok(view)
    }

    /// The number of its page of files, from 1.
    pub fn page(&self) -> usize {
        self.location.page.unwrap_or(1).clamp(1, self.items.len().div_ceil(PAGE_FILES).max(1))
    }

    /// The items on that page, with their positions.
    pub fn items_on_page(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().skip((self.page() - 1) * PAGE_FILES).take(PAGE_FILES)
    }

    /// Where one of its items is.
    pub fn place_of(&self, number: usize, item: &Item) -> Address {
        Address { item: Some(number), path: Some(spell(&item.change.at)), ..self.pinned.clone() }
    }

    /// Whether it is the net change of some steps, which can be marked as seen.
    pub fn is_of_turns(&self) -> bool {
        self.location.step.is_none() && !self.steps.is_empty()
    }

    /// The item that `location` names, with its position.
    pub fn item(&self, location: &Address) -> Result<(usize, &Item)> {
        let mut named = self.items.iter().enumerate().filter(|(_, item)| Some(spell(&item.change.at)) == location.path);
        let found = named.clone().find(|(number, _)| Some(*number) == location.item).or_else(|| named.next());
        found.ok_or_else(|| anyhow!("that file is no longer part of this view"))
    }

    pub fn unfiltered(request: &Request, location: &Address) -> Result<Self> {
        let view = match location {
            Address { step: Some(id), .. } => Self::step(request, &request.history().resolve(id)?),
            Address { turn: Some(id), session, .. } => Self::turn(request, id, session.as_ref()),
            Address { unseen: Some(true), .. } => Self::unseen(request),
            Address { blame: Some(path), .. } => Self::blame(request, &unspell(path)),
            Address { lost: Some(true), .. } => Ok(Self { title: "Missing something?".to_owned(), ..Self::default() }),
            Address { session: Some(id), .. } => Self::session(request, id),
            Address { from: Some(from), to, .. } => Self::comparison(request, from, to.as_deref()),
            Address { history: Some(path), .. } => Self::file_history(request, &unspell(path)),
            Address { rebuilt: Some(id), call, .. } => Self::rebuilt(request, id, *call),
            _ => return newest(request).map_or_else(|| Ok(Self::empty(location)), |at| Self::unfiltered(request, &at)),
        };
        let (view, mut location) = (view?, location.whole());
        // A time or a name may come to mean another snapshot.
        if view.pinned.from.is_some() {
            (location.from, location.to) =
                (view.pinned.from.clone(), location.to.filter(|to| !to.trim().is_empty()).and(view.pinned.to.clone()));
        }
        let pinned = Address { upto: Some(request.upto()), review: view.pinned.review, ..location.clone() };
        Ok(Self { location, pinned, ..view })
    }

    fn empty(location: &Address) -> Self {
        Self {
            location: location.whole(),
            pinned: location.whole(),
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
        view.add("Commit", step.commit().map(|commit| commit.to_string()), None);
        if step.kind() != Kind::Baseline && step.commit().is_none() {
            view.undoable =
                Some(Undoable { noun: if step.call().is_some() { "call" } else { "step" }, arguments: Some(id) });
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
        let conversation = session.and_then(|session| request.now().history().conversation(session));
        let prompts = conversation.iter().flat_map(|it| it.prompts.iter().zip(1..));
        let prompt = prompts.filter(|(prompt, _)| prompt.turn == *id).last();
        if steps.is_empty() && prompt.is_none() {
            steps = request.history().steps_of(&StepSet::Turn(id.clone(), session.cloned()))?;
        }
        let title = steps.iter().find_map(|step| step.prompt()).or(prompt.and_then(|(it, _)| it.text.as_deref()));
        let mut view = Self::net(request, "turn", title.unwrap_or("(no prompt recorded)").to_owned(), &steps)?;
        view.prompt = prompt.map(|(_, number)| number);
        view.label = view.prompt.map_or(view.label, |number| format!("prompt {number}"));
        if let Some(session) = steps.first().and_then(|step| step.session()) {
            let arguments = format!("--turn {} --session {}", text::shell_word(id), text::shell_word(session));
            view.undoable = Some(Undoable { noun: "turn", arguments: Some(arguments) });
        }
        Ok(view)
    }

    fn session(request: &Request, id: &SessionId) -> Result<Self> {
        let steps = request.history().steps_of(&StepSet::Session(id.clone()))?;
        let mut view = Self::net(request, "session", format!("All that session {} did", text::short_id(id)), &steps)?;
        view.undoable =
            Some(Undoable { noun: "session", arguments: Some(format!("--session {}", text::shell_word(id))) });
        Ok(view)
    }

    fn unseen(request: &Request) -> Result<Self> {
        let opened_on = request.location.review.and_then(|key| request.site.reviews.lock().get(&key).cloned());
        let steps = match opened_on {
            Some(sequences) => sequences.iter().filter_map(|it| request.history().numbered(*it)).collect(),
            None => request.seen.new_steps(request.history()),
        };
        let mut view = Self::net(request, "review", "New since you last looked".to_owned(), &steps)?;
        let sequences = Vec::from_iter(steps.iter().map(|step| step.sequence));
        view.pinned.review = Some(fingerprint(&sequences));
        request.site.reviews.lock().insert(fingerprint(&sequences), sequences);
        view.undoable = (!steps.is_empty()).then_some(Undoable { noun: "new work", arguments: None });
        view.facts.retain(|fact| !["Agent", "Model", "Session"].contains(&fact.name));
        let mut known = HashSet::new();
        let turns = Vec::from_iter(steps.iter().rev().filter(|step| known.insert((step.session(), step.turn()))));
        let earlier = turns.len().saturating_sub(MAX_NAMED_TURNS);
        view.add("Earlier", (earlier > 0).then(|| text::count(earlier, "turn")), None);
        for step in &turns[earlier..] {
            view.add(
                "Turn",
                Some(step.prompt().unwrap_or("(no prompt recorded)")),
                Some(request.location.of_turn(step)),
            );
        }
        Ok(view)
    }

    fn blame(request: &Request, path: &Location) -> Result<Self> {
        let history = request.history();
        let (newest, at) = (
            history.newest().map_or_else(|| history.resolve("latest"), |it| Ok(it.clone()))?,
            history.present_name(path)?,
        );
        let content = history.contents.at(&newest.state, &at)?;
        content.file().ok_or_else(|| missing_file(&newest, &at, &history.contents))?;
        Ok(Self {
            label: "blame".to_owned(),
            title: at.to_string(),
            links: vec![("History", Address { history: Some(spell(&at)), ..request.location.home() })],
            items: vec![Item::of(Change::new(at, Content::Absent, content))],
            ..Self::default()
        })
    }

    /// What `steps`, which come newest first, did together.
    fn net(request: &Request, label: &str, title: String, steps: &[&Snapshot]) -> Result<Self> {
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
        let spelled = |step: &Snapshot| {
            if request.history().numbered(step.sequence).is_none_or(|it| it.state == step.state) {
                step.id.short()
            } else {
                step.id.short() + "^"
            }
        };
        (view.pinned.from, view.pinned.to) = (Some(spelled(&from)), Some(spelled(&to)));
        for (name, step) in [("From", from), ("To", to)] {
            view.add(name, Some(&step.subject), Some(request.location.of_step(step.id.short())));
        }
        Ok(view)
    }

    fn file_history(request: &Request, path: &Location) -> Result<Self> {
        let (location, history) = (&request.location, request.history());
        let path = history.present_name(path)?;
        let mut view = Self { label: "file history".to_owned(), title: text::printable(&path), ..Self::default() };
        let steps = history.rows_changing(Selection::only(&path), false).map(|(row, names)| (row.snapshot, names));
        for (step, names) in steps.filter(|(step, _)| location.before.is_none_or(|before| step.sequence < before)) {
            if view.items.len() >= HISTORY_PAGE {
                view.links.push(("Earlier changes", Address { before: Some(step.sequence + 1), ..location.whole() }));
                break;
            }
            let caption =
                || Some((format!("{}  {}", step.id.short(), step.subject), location.of_step(step.id.short())));
            let changes = history.listed_changes(step, &names, None)?;
            let databases = request.review.databases(Comparison::Step(step), &changes);
            for change in changes {
                let tables = databases.iter().find(|it| it.path == change.at).map(|it| it.tables.to_string());
                view.items.push(Item { caption: caption(), tables, ..Item::of(change) });
            }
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
                view.items.push(Item {
                    is_excerpt: edit.is_excerpt,
                    caption: Some(caption.clone()),
                    ..Item::of(change)
                });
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
}

impl Item {
    fn of(change: Change) -> Self {
        Self { change, is_excerpt: false, caption: None, tables: None }
    }
}

/// The newest step that has what is searched for. Else what is new since a review, else the newest turn, unless that is long past. Else the newest step, or the newest turn of a transcript.
fn newest(request: &Request) -> Option<Address> {
    let home = request.location.home();
    let mut recent = request.history().newest_first().take(PAGE_ROWS);
    let mut steps = request.history().rows(false).map(|row| row.snapshot);
    if let Some(step) =
        home.filter().and_then(|text| steps.find(|step| search::is_in_step(&text, step, &request.review)))
    {
        return Some(home.of_step(step.id.short()));
    }
    if !request.seen.new_steps(request.history()).is_empty() {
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
