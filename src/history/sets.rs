//! The steps that an agent took in one turn or one session.

use anyhow::Result;

use super::History;
use crate::{
    base::{error::problem, text},
    model::{SessionId, Snapshot, TurnId},
};

/// Names a turn or a session by its id, or by a start of it that no other has.
#[derive(Clone, Debug)]
pub enum StepSet {
    Turn(TurnId),
    Session(SessionId),
}

impl History {
    /// The calls and turn ends in `set`, newest first.
    pub fn steps_of(&self, set: &StepSet) -> Result<Vec<&Snapshot>> {
        let (noun, wanted, id_of): (_, &str, fn(&Snapshot) -> Option<&str>) = match set {
            StepSet::Turn(id) => ("turn", id, |step| Some(step.turn()?)),
            StepSet::Session(id) => ("session", id, |step| Some(step.session()?)),
        };
        let (shown, hint) = (text::printable(wanted), format!("`wipsnap list` shows each {noun}'s id"));
        // An unset variable in a script must not pass for the start of every id.
        if wanted.is_empty() {
            return Err(problem(format!("the {noun}'s id is empty"), hint));
        }
        let all = self.newest_first().map(|(_, step)| step);
        let mut steps: Vec<_> = all.filter(|step| id_of(step).is_some_and(|id| id.starts_with(wanted))).collect();
        if steps.iter().any(|step| id_of(step) == Some(wanted)) {
            steps.retain(|step| id_of(step) == Some(wanted));
        }
        match steps.first() {
            None => Err(problem(format!("no {noun} `{shown}` has changed anything here"), hint)),
            Some(first) if steps.iter().any(|step| id_of(step) != id_of(first)) => {
                Err(problem(format!("several {noun}s start with `{shown}`"), hint))
            }
            Some(_) => Ok(steps),
        }
    }
}
