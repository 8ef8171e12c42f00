//! Keeping what snapshots leave out: ignored, large and secret files, files outside the project, and git's state.
//!
//! A [`RescueRecorder`] scans wherever a capture has looked, copies what has changed, and writes the record that the
//! next snapshot names. Nothing here decides what is a loss.

mod backup;
mod calls;
mod catcher;
mod caught;
mod clones;
mod compare;
mod copier;
mod databases;
mod git_damage;
mod git_drops;
mod git_files;
mod git_settings;
mod git_state;
mod guard;
mod holding;
mod incidental;
mod jobs;
mod loading;
mod mirror;
mod news;
mod outside_secrets;
mod places;
mod preview;
mod recorder;
mod repositories;
mod saving;
mod scan;
mod search;
mod secrecy;
mod space;

pub use self::{
    backup::{MAX_BACKUP_BYTES, reserve_on_disk},
    calls::CallContext,
    catcher::Catcher,
    git_damage::{Condition, Damage, Depth},
    git_settings::{is_behind_link, merge_settings, with_settings_of_branch},
    git_state::{is_current, repository_of},
    guard::Coming,
    incidental::incidental_budget,
    recorder::{End, Recorded, RescueRecorder, Scanned, Visit},
    secrecy::is_private_place,
    space::Shortage,
};
