//! The agents' sessions on a timeline.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    engine::history::{History, Stat},
    model::{Selection, SessionId, Snapshot, TurnId},
};

pub struct Request {
    pub limit: Option<usize>,
    pub timeline: Option<String>,
}

#[derive(Serialize)]
pub struct Session {
    pub session: SessionId,
    pub agent: String,
    pub model: Option<String>,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub steps: usize,
    /// These three are of its net change.
    pub files_changed: usize,
    pub added: usize,
    pub removed: usize,
    /// Oldest first.
    pub turns: Vec<TurnSummary>,
}

#[derive(Serialize)]
pub struct TurnSummary {
    pub turn: Option<TurnId>,
    pub prompt: Option<String>,
    pub time: Timestamp,
    pub steps: usize,
}

impl Request {
    /// The one that was active last comes first.
    pub fn run(self, caller: &Caller) -> Result<Vec<Session>> {
        let history = caller.history(&caller.project(), self.timeline.as_deref())?;
        let mut by_session = HashMap::<_, Vec<_>>::new();
        for (_, step) in history.newest_first() {
            step.session().into_iter().for_each(|id| by_session.entry(id).or_default().push(step));
        }
        let mut sessions = Vec::from_iter(by_session);
        sessions.sort_by_key(|(_, steps)| std::cmp::Reverse(steps[0].sequence));
        sessions
            .into_iter()
            .take(self.limit.unwrap_or(usize::MAX))
            .map(|(id, steps)| describe(id, &steps, &history))
            .collect()
    }
}

fn describe(id: &SessionId, steps: &[&Snapshot], history: &History) -> Result<Session> {
    let stat: Stat = history
        .net_change(steps, &Selection::default())?
        .iter()
        .map(|change| history.contents.stat(change))
        .sum::<Result<_>>()?;
    let mut turns = Vec::<TurnSummary>::new();
    for step in steps.iter().rev() {
        match turns.iter_mut().rfind(|it| it.turn.as_ref() == step.turn()) {
            Some(turn) => turn.steps += 1,
            None => turns.push(TurnSummary {
                turn: step.turn().cloned(),
                prompt: step.prompt().map(str::to_owned),
                time: step.time,
                steps: 1,
            }),
        }
    }
    let authors = || steps.iter().filter_map(|step| step.author());
    Ok(Session {
        session: id.clone(),
        agent: authors().next().map(|it| it.agent.clone()).unwrap_or_default(),
        model: authors().find_map(|it| it.model.clone()),
        began: steps[steps.len() - 1].time,
        ended: steps[0].time,
        steps: steps.len(),
        files_changed: stat.files,
        added: stat.added,
        removed: stat.removed,
        turns,
    })
}
