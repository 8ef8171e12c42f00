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
    let Action::AfterCall(call) = &event.action else { return outcome };
    let is_cleared = || {
        // A few rows can go from a large database without a sign that is quick to see.
        let may_delete_rows = ["delete ", "drop "].iter().any(|word| call.subject.to_lowercase().contains(word));
        let step = recorder.newest().filter(|step| step.commit().is_none() && !call.runs_git && !may_delete_rows)?;
        Some(!loss::may_have_discarded(step, recorder.contents()?).ok()?)
    };
    Outcome { may_have_discarded: event.tells && outcome.created && is_cleared() != Some(true), ..outcome }
}
