//! The steps that an agent took in one turn or one session.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use anyhow::Result;

use super::{
    History,
    own::{Run, net_of, own_runs},
    prompts::numbered_prompt,
};
use crate::{
    model::{Change, Location, Oid, Selection, SessionId, Snapshot, TurnId},
    platform::base::{error::problem, text},
};

/// Names a turn or a session. One with an id is named by that, by a start of it that no other has, or as `latest`.
#[derive(Clone, Debug)]
pub enum StepSet {
    /// With its session, if several have a turn with that id.
    Turn(TurnId, Option<SessionId>),
    /// A turn by the number of its prompt, by default in the latest session.
    Prompt(usize, Option<SessionId>),
    Session(SessionId),
}

/// A shorter word is too likely to be meant as a number.
const MIN_TURN_ID_START: usize = 4;

impl StepSet {
    /// The turn that a person means by `word`.
    pub fn turn(word: TurnId, session: Option<SessionId>) -> Self {
        match word.parse().ok().filter(|_| word.len() < MIN_TURN_ID_START) {
            Some(number) => Self::Prompt(number, session),
            None => Self::Turn(word, session),
        }
    }
}

/// The steps that are undone right now, given `later` steps from newest to oldest.
#[derive(Default)]
pub struct Undone(HashSet<Oid>);

impl Undone {
    /// Takes in the next older step, and says whether it still stands.
    pub fn stands(&mut self, step: &Snapshot) -> bool {
        let stands = !self.0.contains(&step.id);
        if stands {
            self.0.extend(step.undoes());
        }
        stands
    }
}

type IdOf = fn(&Snapshot) -> Option<&str>;

impl History {
    /// The net change of `steps`, which come newest first, less what has been undone of them.
    pub fn net_change(&self, steps: &[&Snapshot], selection: &Selection) -> Result<Vec<Change>> {
        let (undos, runs) = (self.undos_of(steps), own_runs(steps, self, selection)?);
        if undos.is_empty() {
            return net_of(runs, &self.contents);
        }
        let own = Vec::from_iter(runs.into_iter().map(|run| run.change.at));
        let former_names = self.former_names(&own, steps[0].sequence)?;
        let mut all = [steps, &undos].concat();
        all.sort_by_key(|step| Reverse(step.sequence));

        // An undo of more than these steps has other files too.
        let ids = HashSet::<_>::from_iter(all.iter().map(|step| step.id));
        let mut wider = match all.iter().flat_map(|step| step.undoes()).all(|id| ids.contains(id)) {
            true => selection.clone(),
            false if own.is_empty() => return Ok(Vec::new()),
            false => Selection::of(own),
        };
        if !wider.is_everything() {
            wider.paths.extend(former_names.keys().cloned());
        }
        // An edit is undone under the name that its file has been given since.
        let mut runs = own_runs(&all, self, &wider)?;
        for Run { change, .. } in runs.iter_mut().filter(|run| run.first_step.restoration().is_some()) {
            change.at = former_names.get(&change.at).unwrap_or(&change.at).clone();
        }
        net_of(runs, &self.contents)
    }

    /// Those of `places` whose files have been renamed after the snapshot `sequence`, by their present names.
    fn former_names(&self, places: &[Location], sequence: u64) -> Result<HashMap<Location, Location>> {
        let (Some(newest), mut names) = (self.newest(), HashMap::new()) else { return Ok(HashMap::new()) };
        for at in places {
            if self.contents.at(&newest.state, at)?.is_absent() {
                names.extend(self.later_name(at, sequence)?.map(|present| (present, at.clone())));
            }
        }
        Ok(names)
    }

    /// The restores that have taken back some of `steps`, and those that have taken back such a restore. Oldest first.
    pub fn undos_of(&self, steps: &[&Snapshot]) -> Vec<&Snapshot> {
        let oldest = steps.last().map_or(u64::MAX, |step| step.sequence);
        let later = self.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > oldest);
        let restores = Vec::from_iter(later.filter_map(|step| Some((step, step.restoration()?))));
        let (mut undos, mut ids) = (Vec::new(), HashSet::<_>::from_iter(steps.iter().map(|step| step.id)));
        for (restore, details) in restores.into_iter().rev() {
            // An undo that one of these calls ran is among that call's changes.
            let is_within_them = || steps.iter().any(|call| call.ran_during(restore.sequence));
            if details.undoes.iter().chain(&details.undoes_in_part).any(|id| ids.contains(id)) && !is_within_them() {
                ids.insert(restore.id);
                undos.push(restore);
            }
        }
        undos
    }

    /// The calls and turn ends in `set`, newest first.
    pub fn steps_of(&self, set: &StepSet) -> Result<Vec<&Snapshot>> {
        let all = || self.newest_first().map(|(_, step)| step).collect();
        let of_session = |id| narrow(all(), "session", id, 1, |step| Some(step.session()?));
        let (id, session) = match set {
            StepSet::Session(id) => return of_session(id),
            StepSet::Prompt(number, session) => return self.steps_of_prompt(*number, session.as_ref()),
            StepSet::Turn(id, session) => (id, session.as_deref()),
        };
        let mut steps =
            narrow(session.map_or_else(|| Ok(all()), of_session)?, "turn", id, MIN_TURN_ID_START, |step| {
                Some(step.turn()?)
            })?;
        let (count, newest) = (steps.len(), steps[0].session());
        steps.retain(|step| step.session() == newest);
        if steps.len() < count && &**id != "latest" {
            let shown = text::printable(id);
            return Err(problem(
                format!("several sessions have a turn `{shown}`"),
                "add --session; `wipsnap sessions` lists them",
            ));
        }
        Ok(steps)
    }

    fn steps_of_prompt(&self, number: usize, session: Option<&SessionId>) -> Result<Vec<&Snapshot>> {
        let conversation = match self.find_conversation(session) {
            Ok(conversation) => conversation,
            // A harness that tells of no prompts may number its turns itself.
            Err(none) => {
                return self.steps_of(&StepSet::Turn(TurnId(number.to_string()), session.cloned())).or(Err(none));
            }
        };
        let prompt = numbered_prompt(&conversation, number)?;
        let steps = Vec::from_iter(self.newest_first().map(|(_, step)| step).filter(|step| prompt.has(step)));
        if steps.is_empty() {
            return Err(problem(
                format!("prompt {number} has no steps here"),
                "`wipsnap sessions` shows which prompts have some",
            ));
        }
        Ok(steps)
    }
}

/// Those of `steps` that have the id `wanted`. There is at least one.
fn narrow<'a>(
    mut steps: Vec<&'a Snapshot>,
    noun: &str,
    wanted: &str,
    shortest_start: usize,
    id_of: IdOf,
) -> Result<Vec<&'a Snapshot>> {
    let (shown, hint) =
        (text::printable(wanted), format!("`wipsnap sessions` shows each {noun}'s id; `latest` is the newest"));
    // An unset variable in a script must not pass for the start of every id.
    if wanted.is_empty() {
        return Err(problem(format!("the {noun}'s id is empty"), hint));
    }
    let mut ids = steps.iter().filter_map(|step| id_of(step));
    let id = if ids.clone().any(|id| id == wanted) {
        Some(wanted)
    } else if wanted == "latest" {
        ids.next()
    } else if wanted.len() < shortest_start {
        return Err(problem(format!("the start of a {noun}'s id needs {shortest_start} characters"), hint));
    } else {
        let mut starting = ids.filter(|id| id.starts_with(wanted));
        let first = starting.next();
        if starting.any(|id| Some(id) != first) {
            return Err(problem(format!("several {noun}s start with `{shown}`"), hint));
        }
        first
    };
    let id = id.ok_or_else(|| problem(format!("no {noun} `{shown}` has changed anything here"), hint))?.to_owned();
    steps.retain(|step| id_of(step) == Some(&id));
    Ok(steps)
}
