//! Prompts by their numbers.

use std::sync::Arc;

use anyhow::Result;

use super::History;
use crate::{
    model::{Conversation, Prompt, SessionId, Snapshot},
    platform::base::{error::problem, text},
};

impl History {
    /// The number that the prompt of `step` has in its session.
    pub fn prompt_number(&self, step: &Snapshot) -> Option<usize> {
        self.conversation(step.session()?)?.number_of(step)
    }

    pub fn conversation(&self, session: &SessionId) -> Option<Arc<Conversation>> {
        let read = || self.timeline.as_ref()?.conversation(session).map(Arc::new);
        self.conversations.borrow_mut().entry(session.clone()).or_insert_with(read).clone()
    }

    /// The steps for the prompt with this number and for the later ones, newest first.
    pub fn steps_from(&self, conversation: &Conversation, number: usize) -> Vec<&Snapshot> {
        let began = conversation.prompt(number).map_or(u64::MAX, |prompt| prompt.sequence);
        let later = self.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > began);
        later.filter(|step| conversation.has_from(number, step)).collect()
    }

    /// The conversation whose id is or starts with `wanted`. By default, the one that had a prompt last.
    pub fn find_conversation(&self, wanted: Option<&SessionId>) -> Result<Conversation> {
        let mut all = self.timeline.as_ref().map(|timeline| timeline.conversations()).unwrap_or_default();
        let hint = "`wipsnap sessions` lists the sessions, and `wipsnap undo --turn ID` needs no recorded prompt";
        let Some(wanted) = wanted.filter(|wanted| wanted.0 != "latest") else {
            return all.into_iter().next().ok_or_else(|| problem("no prompt has been recorded here", hint));
        };
        if let Some(exact) = all.iter().position(|it| it.session == *wanted) {
            return Ok(all.swap_remove(exact));
        }
        all.retain(|it| !wanted.is_empty() && it.session.starts_with(&**wanted));
        match (all.pop(), text::printable(&wanted.0)) {
            (Some(only), _) if all.is_empty() => Ok(only),
            (Some(_), shown) => Err(problem(format!("several sessions start with `{shown}`"), hint)),
            (None, shown) => Err(problem(format!("no prompt of a session `{shown}` has been recorded here"), hint)),
        }
    }
}

/// The prompt of `conversation` that has this number.
pub fn numbered_prompt(conversation: &Conversation, number: usize) -> Result<&Prompt> {
    conversation.prompt(number).ok_or_else(|| {
        let session = text::printable(text::short_id(&conversation.session));
        problem(
            format!(
                "the session {session} has {}, and none is number {number}",
                text::count(conversation.prompts.len(), "prompt")
            ),
            "`wipsnap sessions` numbers each session's prompts, and --session picks another",
        )
    })
}
