//! Errors that carry the user's next step beside their cause.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
struct Hinted {
    cause: String,
    hint: String,
}

/// An error with a hint that says what to do about it.
pub fn problem(cause: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    anyhow::Error::new(Hinted { cause: cause.into(), hint: hint.into() })
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Damage(String);

/// An error that says that something in a store is not as it was written.
pub fn damage(cause: impl Into<String>) -> anyhow::Error {
    anyhow::Error::new(Damage(cause.into()))
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<Damage>())
}

/// The next step for `error`: its own hint, else one that fits the system error behind it.
pub fn hint_for(error: &anyhow::Error) -> Option<String> {
    error.chain().find_map(|cause| {
        if let Some(hinted) = cause.downcast_ref::<Hinted>() {
            return Some(hinted.hint.clone());
        }
        if cause.is::<Damage>() {
            return Some("`wipsnap verify` names what is affected, and `--repair` mends it".to_owned());
        }
        let hint = match cause.downcast_ref::<io::Error>()?.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some disk space, then try again",
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                "check that you own that path and that its filesystem is writable"
            }
            io::ErrorKind::Unsupported => "set WIPSNAP_HOME to a folder on a filesystem that has symlinks and locks",
            _ => return None,
        };
        Some(hint.to_owned())
    })
}

/// Runs `attempt`, and again if it met damage, which the next attempt mends as it begins.
pub fn retrying_after_damage<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    const RETRIES: usize = 3;
    for _ in 0..RETRIES {
        match attempt() {
            Err(error) if is_damage(&error) => {}
            result => return result,
        }
    }
    attempt()
}

/// Cause and hint on one line, for logs.
pub fn describe(error: &anyhow::Error) -> String {
    match hint_for(error) {
        Some(hint) => format!("{error:#} ({hint})"),
        None => format!("{error:#}"),
    }
}

/// Running out of descriptors or memory, which says nothing about the file that was asked for.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Turns "no such file" into `None`.
pub trait IfPresent<T> {
    fn if_present(self) -> io::Result<Option<T>>;
}

impl<T> IfPresent<T> for io::Result<T> {
    fn if_present(self) -> io::Result<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
