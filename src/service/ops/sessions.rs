//! The agents' sessions on a timeline.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    engine::history::{History, Stat},
    model::{Conversation, Prompt, Selection, SessionId, Snapshot, TurnId},
    storage::timeline::Timeline,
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
    /// `None` if no prompt was seen to begin it.
    pub number: Option<usize>,
    pub prompt: Option<String>,
    pub time: Timestamp,
    pub steps: usize,
    /// It is of the session that this one was forked from, which has its steps.
    #[serde(rename = "inherited")]
    pub is_inherited: bool,
}

impl Request {
    /// The one that was active last comes first.
    pub fn run(self, caller: &Caller) -> Result<Vec<Session>> {
        let history = caller.history(&caller.project(), self.timeline.as_deref())?;
        let mut by_session = HashMap::<_, Vec<_>>::new();
        for (_, step) in history.newest_first() {
            step.session().into_iter().for_each(|id| by_session.entry(id).or_default().push(step));
        }
        let mut conversations = history.timeline.as_ref().map(Timeline::conversations).unwrap_or_default();
        conversations.retain(Conversation::has_own_prompts);
        let last_prompts = HashMap::<_, _>::from_iter(conversations.iter().map(|it| (&it.session, it.prompts.last())));
        last_prompts.keys().for_each(|id| _ = by_session.entry(*id).or_default());

        let mut sessions = Vec::from_iter(by_session);
        sessions.sort_by_key(|(id, steps)| {
            let prompt = last_prompts.get(id).copied().flatten().map(|prompt| (prompt.sequence, Some(prompt.time)));
            std::cmp::Reverse(steps.first().map(|step| (step.sequence, None)).max(prompt))
        });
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
    let conversation = history.conversation(id);
    let summary = |(prompt, number): (&Prompt, usize)| TurnSummary {
        turn: Some(prompt.turn.clone()),
        number: Some(number),
        prompt: prompt.text.clone(),
        time: prompt.time,
        steps: 0,
        is_inherited: prompt.session != *id,
    };
    let mut turns = Vec::from_iter(conversation.iter().flat_map(|it| it.prompts.iter().zip(1..)).map(summary));
    for step in steps.iter().rev() {
        match turns.iter_mut().rfind(|it| it.turn.as_ref() == step.turn()) {
            Some(turn) => turn.steps += 1,
            None => turns.push(TurnSummary {
                turn: step.turn().cloned(),
                number: None,
                prompt: step.prompt().map(str::to_owned),
                time: step.time,
                steps: 1,
                is_inherited: false,
            }),
        }
    }
    turns.sort_by_key(|turn| turn.time);

    let times = || turns.iter().filter(|it| !it.is_inherited).map(|it| it.time).chain(steps.first().map(|it| it.time));
    let authors = || steps.iter().filter_map(|step| step.author());
    Ok(Session {
        session: id.clone(),
        agent: authors()
            .next()
            .map(|it| it.agent.clone())
            .or(conversation.map(|it| it.agent.clone()))
            .unwrap_or_default(),
        model: authors().find_map(|it| it.model.clone()),
        began: times().min().unwrap_or_default(),
        ended: times().max().unwrap_or_default(),
        steps: steps.len(),
        files_changed: stat.files,
        added: stat.added,
        removed: stat.removed,
        turns,
    })
}
