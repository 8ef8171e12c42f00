//! Saying that a loss was meant.

use anyhow::Result;
use serde::Serialize;

use super::{
    caller::Caller,
    elsewhere::{LossElsewhere, Reach, losses_elsewhere},
    lost::with_disk,
    snapshot,
};
use crate::{
    engine::{
        history::History,
        loss::{self, Loss, Losses},
    },
    model::{Location, Oid, Trigger},
    platform::base::{error::problem, text},
    scan::project::Project,
};

pub enum Dismiss {
    One(String),
    All,
}

#[derive(Default, Serialize)]
pub struct Dismissed {
    /// The first of them. `None` if all were asked for, and there was none.
    pub dismissed: Option<Oid>,
    pub losses: usize,
    pub files: usize,
    #[serde(skip)]
    pub paths: Vec<Location>,
}

impl Dismiss {
    pub fn run(self, caller: &Caller) -> Result<Dismissed> {
        let project = caller.project();
        let mut elsewhere = losses_elsewhere(&project, Reach::Everywhere);
        for removed in elsewhere.extract_if(.., |it| it.is_removal).filter(|_| matches!(self, Self::All)) {
            let place = text::path(&removed.project.root);
            caller
                .audience
                .note(&format!("what went with the worktree {place} stays listed until its timeline expires"));
        }
        let losses = match self {
            Self::One(word) => {
                let other = elsewhere.into_iter().find(|it| it.loss.has_id(&word)).map(|it| it.project);
                let owner = other.unwrap_or_else(|| project.clone());
                vec![(loss_named(&with_disk(caller, &owner, None)?, &word)?, owner)]
            }
            Self::All => {
                let own = all_in(caller, &project)?.into_iter().map(|loss| (loss, project.clone()));
                own.chain(elsewhere.into_iter().map(|LossElsewhere { loss, project, .. }| (loss, project))).collect()
            }
        };
        if losses.iter().any(|(loss, _)| loss.id.is_none()) {
            return Err(problem("that loss has not been recorded yet", "run `wipsnap snapshot`, then `wipsnap lost`"));
        }

        let mut reply = Dismissed::default();
        for (loss, owner) in &losses {
            owner.find_timeline()?.map_or(Ok(()), |timeline| loss::dismiss(&timeline, loss))?;
            reply.dismissed = reply.dismissed.or(loss.id);
            reply.paths.extend(loss.listed().into_iter().map(|item| item.at.seen_from(&owner.root, &project.root)));
        }
        Ok(Dismissed { losses: losses.len(), files: reply.paths.len(), ..reply })
    }
}

fn all_in(caller: &Caller, project: &Project) -> Result<Vec<Loss>> {
    if project.root.is_dir() && project.has_timeline() {
        snapshot::record(caller, project, &Trigger::Idle)?;
    }
    Losses::of(&with_disk(caller, project, None)?)?.outstanding()
}

/// Later steps may have joined the loss since its id was read, and nobody has said that they were meant.
fn loss_named(history: &History, word: &str) -> Result<Loss> {
    let step = history.resolve(word)?;
    let losses = Losses::of(history)?.outstanding_until(step.sequence)?;
    losses.into_iter().find(|loss| loss.is_named_by(step.id)).ok_or_else(|| {
        problem(format!("nothing that {} discarded is still lost", step.id.short()), "`wipsnap lost` lists what is")
    })
}
