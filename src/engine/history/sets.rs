//! The steps that an agent took in one turn or one session.

use anyhow::Result;

use super::History;
use crate::{
    model::{SessionId, Snapshot, TurnId},
    platform::base::{error::problem, text},
};

/// Names a turn or a session by its id, by a start of it that no other has, or as `latest`.
#[derive(Clone, Debug)]
pub enum StepSet {
    /// With its session, if several have a turn with that id.
    Turn(TurnId, Option<SessionId>),
    Session(SessionId),
}

type IdOf = fn(&Snapshot) -> Option<&str>;

impl History {
    /// The calls and turn ends in `set`, newest first.
    pub fn steps_of(&self, set: &StepSet) -> Result<Vec<&Snapshot>> {
        let all = || self.newest_first().map(|(_, step)| step).collect();
        let of_session = |id| narrow(all(), "session", id, |step| Some(step.session()?));
        let (id, session) = match set {
            StepSet::Session(id) => return of_session(id),
            StepSet::Turn(id, session) => (id, session.as_deref()),
        };
        let mut steps = narrow(session.map_or_else(|| Ok(all()), of_session)?, "turn", id, |step| Some(step.turn()?))?;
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
}

/// Those of `steps` that have the id `wanted`. There is at least one.
fn narrow<'a>(mut steps: Vec<&'a Snapshot>, noun: &str, wanted: &str, id_of: IdOf) -> Result<Vec<&'a Snapshot>> {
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
