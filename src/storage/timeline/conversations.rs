//! The prompts of each session, in a file of its own.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Timeline;
use crate::{
    model::{Conversation, Prompt, SessionId},
    platform::base::{
        files::{self, Durability},
        paths, scratch,
    },
};

impl Timeline {
    pub fn conversation(&self, session: &SessionId) -> Option<Conversation> {
        files::read_json(&self.conversation_file(session))
    }

    /// The one that had a prompt last comes first.
    pub fn conversations(&self) -> Vec<Conversation> {
        let files = files::children(&self.state("conversations"));
        let mut all: Vec<Conversation> = files.iter().filter_map(|file| files::read_json(file)).collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.prompts.last().map(|last| last.time)));
        all
    }

    pub fn save_conversation(&self, conversation: &Conversation) -> Result<()> {
        files::create_private_dir(&self.state("conversations"))?;
        files::write_json(&self.conversation_file(&conversation.session), conversation, Durability::Synced)
    }

    /// Removes the conversations that are in no turn, and of which no prompt can be gone back to any more.
    pub fn forget_old_conversations(&self) -> Result<()> {
        let (pins, turns) = (self.pins()?, self.ledger().turns);
        let is_kept = |prompt: &Prompt| {
            prompt.timeline != self.id || pins.binary_search_by_key(&prompt.sequence.max(1), |pin| pin.sequence).is_ok()
        };
        for Conversation { session, prompts, .. } in self.conversations() {
            let is_open = turns.iter().any(|turn| turn.actor.session == session && !turn.has_ended);
            if !is_open && !prompts.iter().any(is_kept) {
                scratch::discard(&self.conversation_file(&session))?;
            }
        }
        Ok(())
    }

    fn conversation_file(&self, session: &SessionId) -> PathBuf {
        self.state("conversations").join(paths::key(Path::new(&session.0)))
    }
}
