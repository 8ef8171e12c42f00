//! The rescue store: a second, local place for what snapshots leave out.
//!
//! A [`Keeper`] looks at the precious files and at git's own state whenever the project is captured. What it
//! finds goes into the [`Catalogue`], what has changed since into a [`Look`], and content into the [`Vault`].
//! Nothing here decides what is a loss.

mod copier;
mod git_state;
mod git_turnover;
mod guard;
mod intake;
mod keeper;
mod kept;
mod mirror;
mod notice;
mod parking;
mod records;
mod search;
mod secrets;
pub mod sqlite;
mod upkeep;
mod vault;

pub use self::{
    git_state::{GitPlace, GitState, Stash},
    git_turnover::{Dropped, GitTurnover},
    keeper::{Keeper, Visit},
    kept::{Backing, Digest, Fate, Gap, Kept, Turnover},
    notice::Occasion,
    parking::Errand,
    records::{Catalogue, Look, LookFile, Rescue, entries_within},
    upkeep::References,
    vault::Vault,
};
