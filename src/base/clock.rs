//! The time, which `WIPSNAP_NOW` can replace.

use anyhow::Result;
use jiff::Timestamp;

use super::error::problem;

/// By how many nanoseconds file times may trail the real time: the longest tick of a kernel's clock.
pub const FILE_TIME_LAG: i64 = 10_000_000;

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

/// The real time in nanoseconds since 1970, to compare with file times.
pub fn real_nanos() -> i64 {
    i64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(i64::MAX)
}

/// A time that no write from now on can be stamped earlier than.
pub fn file_time_floor() -> i64 {
    #[cfg(target_os = "linux")]
    {
        // File times come from the kernel's tick, which trails the real time.
        let tick = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        tick.tv_sec.saturating_mul(1_000_000_000).saturating_add(tick.tv_nsec)
    }
    #[cfg(not(target_os = "linux"))]
    {
        real_nanos() - FILE_TIME_LAG
    }
}
