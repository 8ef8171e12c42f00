//! The log that explains decisions. `WIPSNAP_LOG` sets its level.
//!
//! Paths and ids may be logged. The content of files, commands and prompts never is.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{error::problem, lines};

/// With the older file beside it, the log takes twice this at most.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Logs to stderr, if `WIPSNAP_LOG` asks for anything.
pub fn to_stderr() -> Result<()> {
    if let Some(level) = wanted_level()? {
        let logger = tracing_subscriber::fmt().with_max_level(level).without_time().with_writer(io::stderr);
        let _ = logger.finish().with(only_our_own()).try_init();
    }
    Ok(())
}

/// Logs to `path`, for a process whose stderr nobody reads. Warnings and deletions need no `WIPSNAP_LOG`.
pub fn to_file(path: PathBuf) {
    let level = wanted_level().ok().flatten().unwrap_or(LevelFilter::INFO);
    let logger = tracing_subscriber::fmt().with_max_level(level).log_internal_errors(false);
    let _ = logger.with_writer(move || RotatingFile(path.clone())).finish().with(only_our_own()).try_init();
}

/// The shell's parser, for one, logs each word of a command.
fn only_our_own() -> Targets {
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::TRACE)
}

fn wanted_level() -> Result<Option<LevelFilter>> {
    let Some(text) = std::env::var_os("WIPSNAP_LOG").filter(|text| !text.is_empty()) else { return Ok(None) };
    let text = text.to_string_lossy();
    let not_a_level =
        |_| problem(format!("WIPSNAP_LOG is `{text}`, which is no level"), "use debug, info, warn or off");
    text.parse().map(Some).map_err(not_a_level)
}

/// Opens the file for each line, so that any number of processes can share it and rotate it.
struct RotatingFile(PathBuf);

impl io::Write for RotatingFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A home that was deleted must not come back for the sake of its log.
        if self.0.ancestors().nth(2).is_some_and(Path::exists) {
            lines::append_bytes(&self.0, MAX_FILE_BYTES, line).map_err(io::Error::other)?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
