//! The time, which `WIPSNAP_NOW` can replace.

use anyhow::Result;
use jiff::Timestamp;

use super::error::problem;

/// The time to stamp snapshots with and to measure ages from.
pub fn now() -> Timestamp {
    replacement().ok().flatten().unwrap_or_else(Timestamp::now)
}

/// The value of `WIPSNAP_NOW`.
pub fn replacement() -> Result<Option<Timestamp>> {
    let Some(text) = std::env::var_os("WIPSNAP_NOW").filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let text = text.to_string_lossy();
    text.parse().map(Some).map_err(|_| {
        problem(
            format!("WIPSNAP_NOW is `{text}`, which is not a time"),
            "write it like 2026-03-01T14:05:00Z, or unset it",
        )
    })
}
