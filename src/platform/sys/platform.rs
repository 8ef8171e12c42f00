//! Which system's ways to follow, where that is a matter of logic and not of system calls.

use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Platform {
    /// inotify: a watch for each directory, an event for each write, and a barrier.
    Linux,
    /// FSEvents: one recursive watch, whose events are late and coalesced, and no barrier.
    MacOs,
    /// One recursive watch, which reports a write only once that has left the cache. So there is no barrier.
    Windows,
    /// Linux, made to behave like macOS by a test.
    StandIn,
}

impl Platform {
    /// A build with fail points is a stand-in if `LIKE_MACOS` is set.
    pub fn here() -> Self {
        static HERE: LazyLock<Platform> = LazyLock::new(|| {
            let is_for_tests = cfg!(any(debug_assertions, feature = "failpoints"));
            if cfg!(target_os = "macos") {
                Platform::MacOs
            } else if cfg!(windows) {
                Platform::Windows
            } else if is_for_tests && std::env::var_os("LIKE_MACOS").is_some() {
                Platform::StandIn
            } else {
                Platform::Linux
            }
        });
        *HERE
    }
}

pub fn is_like_macos() -> bool {
    matches!(Platform::here(), Platform::MacOs | Platform::StandIn)
}

pub fn is_windows() -> bool {
    cfg!(windows)
}

/// Whether one recursive watch serves a whole project, and there is no barrier.
pub fn has_one_watch() -> bool {
    Platform::here() != Platform::Linux
}
