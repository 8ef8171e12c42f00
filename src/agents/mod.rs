//! What agents say and run, turned into wipsnap's own types.

pub mod profiles;
pub mod shell;
