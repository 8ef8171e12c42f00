//! The one history: reading it, adding to it, judging it, going back in it and thinning it.

pub mod history;
pub mod loss;
pub mod maintain;
pub mod record;
pub mod restore;
pub mod room;
