//! The lock that whoever changes a timeline holds, and the token in it that says who did so last.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Timeline;
use crate::platform::{
    base::{
        files,
        lock::{Access, Lock},
        random_number,
    },
    sys::file::FileAt,
};

pub struct TimelineLock(Lock);

/// A random number that is replaced before any change. While it stays, what was read of the timeline is true.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Token(u64);

impl TimelineLock {
    pub fn token(&self) -> Token {
        let mut bytes = [0; 8];
        Token(self.0.file().read_exact_at(&mut bytes, 0).map_or(0, |()| u64::from_le_bytes(bytes)))
    }

    pub fn renew_token(&self) -> Result<Token> {
        let number = random_number()?;
        self.0.file().write_all_at(&number.to_le_bytes(), 0).context("cannot write to the store")?;
        Ok(Token(number))
    }
}

impl Timeline {
    pub fn lock(&self, patience: Duration) -> Result<TimelineLock> {
        Lock::acquire(&self.dir.join("lock"), Access::Exclusive, patience).map(TimelineLock)
    }

    /// The lock, if nobody has it right now.
    pub fn try_lock(&self) -> Result<Option<TimelineLock>> {
        files::create_private_dir(&self.dir)?;
        Ok(Lock::try_for(&self.dir.join("lock"), Access::Exclusive, Duration::ZERO)?.map(TimelineLock))
    }

    /// Takes the lock in order to delete from the timeline, and has every recorder read it afresh.
    pub fn lock_for_deleting(&self, patience: Duration) -> Result<TimelineLock> {
        files::create_private_dir(&self.dir)?;
        let lock = self.lock(patience)?;
        lock.renew_token()?;
        Ok(lock)
    }
}
