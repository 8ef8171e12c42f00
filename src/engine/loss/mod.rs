//! What was lost, and what would be.
//!
//! What a step *discarded* is a fact about that moment: `judge` gathers the contents, `rule` decides, and
//! `register` keeps the answer. Whether it is *lost* depends on the present, since a stash can be dropped and
//! a file can come back, so `query` decides that each time it is asked.

mod beyond;
mod git_work;
mod judge;
mod missing;
mod precious;
mod present;
mod query;
mod record;
mod register;
mod returns;
mod risks;
mod rule;
mod step;
mod surroundings;
mod suspicion;

pub use self::{
    missing::{Item, ItemKind, Loss},
    query::{Losses, catch_up, dismiss, find_loss, forget},
    record::{Standing, Unsaved},
    register::register_folder,
    risks::{Risk, RiskKind, risks_of_deleting},
    rule::How,
    suspicion::may_have_discarded,
};
