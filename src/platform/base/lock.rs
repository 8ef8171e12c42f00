//! Kernel file locks, which die with their holder and so are never stale and never stolen.

use std::{
    fs::{File, TryLockError},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{error::problem, files};
use crate::platform::sys::file::{try_lock, unlock};

/// How long a command waits for another wipsnap process before it gives up.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Access {
    Shared,
    Exclusive,
}

/// A held lock. Dropping it releases it.
pub struct Lock(File);

impl Lock {
    /// Takes the lock, or fails after `timeout`.
    pub fn acquire(path: &Path, access: Access, timeout: Duration) -> Result<Self> {
        Self::try_for(path, access, timeout)?.ok_or_else(|| {
            problem(
                format!("another wipsnap process has held {} for {} s", path.display(), timeout.as_secs()),
                "try again; if that process is paused, resume or end it",
            )
        })
    }

    /// Takes the lock, or returns `None` after `timeout`.
    pub fn try_for(path: &Path, access: Access, timeout: Duration) -> Result<Option<Self>> {
        let file = files::open_private(path)?;
        let started = Instant::now();
        loop {
            let attempt = try_lock(&file, matches!(access, Access::Shared));
            let waited = started.elapsed();
            match attempt {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", path.display()));
                }
                Err(TryLockError::WouldBlock) if waited >= timeout => return Ok(None),
                // The kernel offers no timed wait for these locks.
                Err(TryLockError::WouldBlock) => {
                    thread::sleep((waited / 8).clamp(Duration::from_micros(200), Duration::from_millis(10)));
                }
            }
        }
    }

    /// Whether some process holds the lock exclusively.
    pub fn is_held(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| matches!(try_lock(&file, true), Err(TryLockError::WouldBlock)))
    }

    /// The locked file, whose content belongs to the holder.
    pub fn file(&self) -> &File {
        &self.0
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked still shares the descriptor.
        let _ = unlock(&self.0);
    }
}
