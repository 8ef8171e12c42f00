//! Looking at the disk: which project it is, what has changed, and what to keep of that.

pub mod capture;
pub mod project;
pub mod rescue;
pub mod watch;
