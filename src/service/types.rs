//! The types of lower layers that requests and replies are made of. A front end gets them from here.

pub use crate::{
    agents::profiles::{
        Agent,
        install::{Effect, Features, is_on_path},
        redacted_line,
        transcript::{self, EditCall, FileEdit, Transcript, Turn},
    },
    engine::{
        history::{History, Hunk, PatchStyle, Pickaxe, Row, Stat, StepSet, Undone, missing_file, parse_time},
        loss::{Loss, LostCount, LostItem, WayBack},
        maintain::{prune::Chore, transfer::Direction},
        restore::{Conclusion, Options, RefusalReason, Steps},
    },
    scan::{
        capture::Observer,
        project::{Project, failures::Failure},
    },
    storage::{
        git::Repository,
        settings::Dirs,
        store::Grounds,
        timeline::{About, Timeline, Whereabouts},
    },
};
