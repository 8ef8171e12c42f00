//! The lock that whoever changes a timeline holds, and the token in it that says who did so last.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Timeline;
use crate::platform::{
    base::{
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
    pub fn lock(&self, timeout: Duration) -> Result<TimelineLock> {
        self.mend_folders()?;
        Lock::acquire(&self.run("lock"), Access::Exclusive, timeout).map(TimelineLock)
    }

    /// The lock, if nobody has it right now.
    pub fn try_lock(&self) -> Result<Option<TimelineLock>> {
        self.create_folders()?;
        Ok(Lock::try_for(&self.run("lock"), Access::Exclusive, Duration::ZERO)?.map(TimelineLock))
    }

    /// Takes the lock in order to delete from the timeline, and has every recorder read it afresh.
    pub fn lock_for_deleting(&self, timeout: Duration) -> Result<TimelineLock> {
        self.create_folders()?;
        let lock = self.lock(timeout)?;
        lock.renew_token()?;
        Ok(lock)
    }
}
