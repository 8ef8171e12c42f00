//! `wipsnap hook`. Whatever happens, it exits 0 and returns by its deadline.

use std::{
    ffi::OsString,
    io::{self, Write as _},
    path::PathBuf,
    process::ExitCode,
};

use super::context::shell_dir;
use crate::{
    platform::sys::bytes,
    service::{daemon, ops::hook},
};

/// Take a snapshot for a coding agent's hook, with its payload on stdin
///
/// This always exits 0 and returns within hook_timeout_ms. Without --tell or --guard it prints nothing.
/// Failures show in `status`.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap hook claude --start-watcher\n  wipsnap hook </dev/null    a plain snapshot \
                  that can never fail a script"
)]
pub struct Args {
    /// claude, codex, gemini, cursor, copilot, opencode, kimi, qwen, droid, pi or cline; detected if left out
    agent: Option<String>,
    /// The event's name, for payloads that do not say
    event: Option<String>,
    /// Also start a background watcher if none runs; it exits after an idle hour
    #[arg(long)]
    start_watcher: bool,
    /// Tell the model of lost work and of files that a person put back, and stop a call that would destroy wipsnap's own data
    #[arg(long)]
    tell: bool,
    /// Also stop a call that would destroy work that could not be saved, or prune snapshots
    #[arg(long)]
    guard: bool,
}

/// A hook's command line, read so that nothing in it can be a mistake.
#[derive(Default)]
pub struct Invocation {
    directory: Option<PathBuf>,
    /// `hook`, the agent and the event.
    words: Vec<String>,
    start_watcher: bool,
    tells: bool,
    guards: bool,
    takes_over: bool,
}

impl Invocation {
    pub fn recognize(arguments: &[OsString]) -> Option<Self> {
        let mut invocation = Self::default();
        let mut arguments = arguments.iter().skip(1);
        while let Some(argument) = arguments.next() {
            match argument.as_encoded_bytes() {
                b"-h" | b"--help" => return None,
                b"-C" => invocation.directory = arguments.next().map(PathBuf::from),
                [b'-', b'C', dir @ ..] => invocation.directory = Some(bytes::as_path(dir).to_owned()),
                b"--start-watcher" => invocation.start_watcher = true,
                b"--tell" => invocation.tells = true,
                b"--guard" => invocation.guards = true,
                flag if flag == daemon::TAKE_OVER_FLAG.as_bytes() => invocation.takes_over = true,
                [b'-', ..] => {}
                word if invocation.words.is_empty() && word != b"hook" => return None,
                _ => invocation.words.push(argument.to_string_lossy().into_owned()),
            }
        }
        (!invocation.words.is_empty()).then_some(invocation)
    }

    pub fn run(self) -> ExitCode {
        if self.takes_over {
            return daemon::take_over_from_hook().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        let mut words = self.words.into_iter().skip(1);
        let request = hook::Request {
            directory: self.directory,
            agent: words.next(),
            event: words.next(),
            start_watcher: self.start_watcher,
            tells: self.tells,
            guards: self.guards,
            shell_dir: shell_dir().unwrap_or_default(),
        };
        if let Ok(Ok(Some(answer))) = std::panic::catch_unwind(|| request.run()) {
            let _ = writeln!(io::stdout(), "{answer}");
        }
        ExitCode::SUCCESS
    }
}
