//! The clock that the kernel stamps files with.

use jiff::Timestamp;

/// By how many nanoseconds file times may trail the real time: the longest tick of a kernel's clock.
pub const FILE_TIME_LAG: i64 = if cfg!(windows) { 16_000_000 } else { 10_000_000 };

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

/// Returns once any file that is made will seem younger than all that there are now.
pub fn wait_for_tick() {
    let now = real_nanos();
    // The clock may be set back meanwhile.
    while file_time_floor() <= now && real_nanos() >= now {
        std::thread::sleep(std::time::Duration::from_micros(250));
    }
}
