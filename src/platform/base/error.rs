//! Errors that carry the user's next step beside their cause.

use std::io;

/// An error with the next step for the user. It reads as the error itself, and has the same causes.
#[derive(Debug)]
struct Hinted {
    error: anyhow::Error,
    hint: String,
}

impl std::fmt::Display for Hinted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.error)
    }
}

impl std::error::Error for Hinted {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

/// A new error with a hint that says what to do about it.
pub fn problem(cause: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    with_hint(anyhow::Error::msg(cause.into()), hint)
}

/// `error` with this hint in place of any other.
pub fn with_hint(error: anyhow::Error, hint: impl Into<String>) -> anyhow::Error {
    anyhow::Error::new(Hinted { error, hint: hint.into() })
}

#[derive(Debug, thiserror::Error)]
#[error("{what}")]
struct Damage {
    what: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

/// An error that says that something in a store is not as it was written.
pub fn damage(what: impl Into<String>) -> anyhow::Error {
    anyhow::Error::new(Damage { what: what.into(), source: None })
}

/// As [`damage`], with the error that showed it.
pub fn damage_shown_by(source: impl Into<anyhow::Error>, what: impl Into<String>) -> anyhow::Error {
    anyhow::Error::new(Damage { what: what.into(), source: Some(source.into().into()) })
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
