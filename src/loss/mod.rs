//! What was lost, and what would be.
//!
//! What a step *discarded* is a fact about that moment: `judge` gathers the contents, `rule` decides, and
//! `register` keeps the answer. Whether it is *lost* depends on the present, since a stash can be dropped and
//! a file can come back, so `query` decides that each time it is asked.

mod judge;
mod query;
mod record;
mod register;
mod returns;
mod risks;
mod rule;
mod surroundings;

pub use self::{
    query::{Loss, Losses, catch_up, dismiss, find_loss, forget},
    record::Unsaved,
    register::register_folder,
    risks::{Risk, RiskKind, risks_of_deleting},
    rule::How,
};
