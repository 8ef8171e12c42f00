//! Sparing a hook that tells the model of losses from judging every call.

use crate::{
    engine::{
        loss,
        record::{Outcome, Recorder},
    },
    model::{Action, Trigger},
};

/// `outcome`, with whether the call that `trigger` ended may have discarded something.
pub fn screened(outcome: Outcome, trigger: &Trigger, recorder: &Recorder) -> Outcome {
    let Trigger::Agent(event) = trigger else { return outcome };
    let Action::AfterCall(_) = &event.action else { return outcome };
    let is_cleared = || {
        let step = recorder.newest().filter(|step| step.commit().is_none() && !event.needs_judging)?;
        Some(!loss::may_have_discarded(step, recorder.contents()?).ok()?)
    };
    Outcome { may_have_discarded: event.tells && outcome.created && is_cleared() != Some(true), ..outcome }
}
