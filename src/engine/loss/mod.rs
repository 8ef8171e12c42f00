//! What was lost, and what would be.
//!
//! What a step *discarded* is a fact about that moment: `judge` gathers the contents, `rule` decides, and
//! `cache` keeps the answer. Whether it is *lost* depends on the present, since a stash can be dropped and
//! a file can come back, so `query` decides that each time it is asked. The rule decides only
//! alarms and pins: `harm` has all that a step took away, which is what comes back and what `offers` lists.

mod cache;
mod context;
mod dismissed;
mod file_work;
mod git_work;
mod harm;
mod item;
mod judge;
mod missing;
mod offers;
mod query;
mod quiet;
mod returns;
mod risks;
mod rule;
mod screen;
mod step;
mod table_work;
mod tidy;
mod upkeep;

pub use self::{
    cache::cache_folder,
    dismissed::{dismiss, dismiss_steps},
    item::{ItemKind, LostItem},
    missing::Loss,
    offers::{Offer, Offers, WayBack},
    query::{Losses, LostCount, catch_up, forget, review},
    quiet::find_loss,
    risks::{Risk, RiskKind, risks_of_deleting},
    rule::{How, lacks_work_of},
    screen::may_have_discarded,
};
