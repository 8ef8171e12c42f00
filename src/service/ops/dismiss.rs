//! Saying that a loss was meant.

use anyhow::Result;
use serde::Serialize;

use super::{
    caller::Caller,
    elsewhere::{Reach, losses_elsewhere, removed_worktrees},
    lost::with_disk,
    snapshot,
};
use crate::{
    engine::{
        history::History,
        loss::{self, Loss, Losses},
    },
    model::{Oid, Trigger},
    platform::base::error::problem,
    scan::project::Project,
};

pub enum Dismiss {
    One(String),
    All,
}

#[derive(Serialize)]
pub struct Dismissed {
    /// The first of them that has an id.
    pub dismissed: Option<Oid>,
    pub losses: usize,
    pub files: usize,
    /// Each with the project that it fell in.
    #[serde(skip)]
    pub all: Vec<(Project, Loss)>,
}

impl Dismiss {
    pub fn run(self, caller: &Caller) -> Result<Dismissed> {
        let project = caller.project();
        let elsewhere = losses_elsewhere(&project, Reach::Everywhere);
        let mut all = Vec::new();
        match self {
            Self::One(word) => {
                let owner = elsewhere.into_iter().find(|it| it.loss.has_id(&word)).map_or(project, |it| it.project);
                let loss = loss_named(&with_disk(caller, &owner, None)?, &word)?;
                all.push((owner, loss));
            }
            Self::All => {
                let removed = removed_worktrees(&project, &project.store()?);
                let removed = removed.iter().map(|it| Project::at(&caller.dirs, &it.project));
                for owner in [project].into_iter().chain(removed) {
                    all.extend(all_in(caller, &owner)?.into_iter().map(|loss| (owner.clone(), loss)));
                }
                all.extend(elsewhere.into_iter().filter(|it| !it.is_removal).map(|it| (it.project, it.loss)));
            }
        }
        if all.iter().any(|(owner, loss)| loss.has_pending_step() && owner.root.exists()) {
            return Err(problem("that loss has not been recorded yet", "run `wipsnap snapshot`, then `wipsnap lost`"));
        }

        for (owner, loss) in &mut all {
            owner.find_timeline()?.map_or(Ok(()), |timeline| loss::dismiss(&timeline, loss))?;
            loss.is_dismissed = true;
        }
        Ok(Dismissed {
            dismissed: all.iter().find_map(|(_, loss)| loss.id),
            losses: all.len(),
            files: all.iter().map(|(_, loss)| loss.count()).sum(),
            all,
        })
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
