//! The time, which `WIPSNAP_NOW` can replace.

use std::sync::LazyLock;

use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};

use super::error::problem;

/// The time to stamp snapshots with and to measure ages from.
pub fn now() -> Timestamp {
    replacement().ok().flatten().unwrap_or_else(Timestamp::now)
}

/// The user's time zone. To learn its name, which is never shown, jiff would list every zone that the system has.
pub fn zone() -> TimeZone {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
        let rules = std::env::var_os("TZ").is_none().then(|| std::fs::read("/etc/localtime").ok()).flatten();
        rules.and_then(|rules| TimeZone::tzif("Local", &rules).ok()).unwrap_or_else(TimeZone::system)
    });
    ZONE.clone()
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
