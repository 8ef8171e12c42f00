//! What changes no file and is still part of the story: prompts and commits.

use anyhow::Result;
use bstr::ByteSlice;

use super::locked::{Draft, LockedTimeline};
use crate::{
    model::{Cause, Conversation, ConversationHome, Oid, Prompt, Snapshot},
    platform::base::clock,
    storage::{
        git::{Move, Repository},
        timeline::Turn,
    },
};

/// A script that makes more commits than this between two snapshots gets rows for the last ones.
const MAX_COMMITS: usize = 20;

impl LockedTimeline<'_> {
    /// Adds the prompt that begins `turn` to its conversation. All that came before it has been recorded.
    pub(super) fn note_prompt(&self, turn: &Turn, home: &ConversationHome) -> Result<()> {
        let session = &turn.actor.session;
        let mut conversation = self.timeline.conversation(session).unwrap_or_else(|| Conversation {
            agent: turn.actor.agent.clone(),
            session: session.clone(),
            home: home.clone(),
            prompts: Vec::new(),
            fork: None,
        });
        conversation.home.transcript = home.transcript.clone().or(conversation.home.transcript);
        if conversation.prompts.iter().any(|known| (&known.session, &known.turn) == (session, &turn.id)) {
            return Ok(());
        }
        let head = self.repository.as_ref().map(Repository::head).unwrap_or_default();
        conversation.prompts.push(Prompt {
            session: session.clone(),
            turn: turn.id.clone(),
            text: turn.prompt.clone(),
            time: clock::now(),
            timeline: self.timeline.id,
            sequence: self.tip.newest.as_ref().map_or(0, |newest| newest.sequence),
            head: head.commit,
            branch: head.branch.map(|branch| branch.to_string()),
        });
        self.timeline.save_conversation(&conversation)
    }

    /// The commits that have been made here since the newest snapshot, oldest first.
    pub(super) fn new_commits(&self) -> Vec<(Oid, String)> {
        let known = self.tip.newest.as_ref().filter(|newest| newest.checkout.is_some()).map(Snapshot::head);
        let Some((known, repository)) = known.zip(self.repository.as_ref()) else { return Vec::new() };
        if repository.head().commit == known {
            return Vec::new();
        }
        let moves = repository.moves_of("HEAD".into());
        let first = match known {
            Some(known) => moves.iter().rposition(|it| it.to == known).map_or(moves.len(), |last| last + 1),
            None => 0,
        };
        let subject = |it: &Move| {
            let (_, subject) = it.message.split_once_str(": ").unwrap_or_default();
            format!("Commit {}: {}", it.to.short(), subject.to_str_lossy())
        };
        let made = moves[first..].iter().filter(|it| it.is_commit());
        let mut commits = Vec::from_iter(made.map(|it| (it.to, subject(it))));
        commits.split_off(commits.len().saturating_sub(MAX_COMMITS))
    }

    /// Gives each of `commits` a row. The disk has been recorded, so they change nothing.
    pub(super) fn record_commits(&mut self, commits: Vec<(Oid, String)>) -> Result<()> {
        for (id, subject) in commits {
            self.commit(Draft { subject: Some(subject), ..Draft::new(Cause::Commit(id)) })?;
        }
        Ok(())
    }
}
