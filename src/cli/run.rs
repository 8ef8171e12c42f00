//! `wipsnap run`

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
};

use super::{
    Context, Done,
    output::{failure, warn},
    snapshot::record,
};
use crate::{
    agent::redacted_line,
    base::{
        error::{self, problem},
        text,
    },
    daemon,
    timeline::{Project, Trigger},
};

/// Run a command under a watcher, with a snapshot before and after
///
/// The command gets this terminal and any signal, and its exit code is passed on.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap run -- aider\n  wipsnap run -- ./codemod.sh src/")]
pub struct Args {
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        context.check_dir_exists()?;
        let project = context.project();
        project.check_capturable()?;
        protect(&project, &Trigger::Idle);
        // Beside another watcher, it stands by in case that one ends first.
        let mut watcher = daemon::spawn_leashed_watcher(&project.root)?;
        let status = self.run_forwarding_signals(context);
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        protect(&project, &Trigger::Manual { message: Some(format!("[run] {}", redacted_line(&words.join(" ")))) });
        // Waiting closes its standard input, which is what stops it.
        if !watcher.wait()?.success() {
            warn("no watcher ran, so there are snapshots only from before and after the command; see `wipsnap status`");
        }
        match status {
            Ok(status) => {
                if let Some(signal) = status.signal() {
                    signal_hook::low_level::emulate_default_handler(signal)?;
                }
                Ok(Done::With(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
            }
            Err(error) => {
                failure(
                    &problem(
                        format!("cannot run {}: {error}", text::printable(&*words[0])),
                        "check its name and your PATH",
                    ),
                    false,
                );
                Ok(Done::With(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
            }
        }
    }

    fn run_forwarding_signals(&self, context: &Context) -> io::Result<ExitStatus> {
        // One that is ignored, as under `nohup`, has to stay so for the command.
        let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().filter(|it| !is_ignored(*it));
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(forwarded.chain([SIGCHLD]))?;
        let mut child = Command::new(&self.command[0]).args(&self.command[1..]).current_dir(&context.dir).spawn()?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            for info in signals.wait().filter(|info| info.si_signo != SIGCHLD) {
                // SAFETY: the kernel fills in the sender for every one of these signals.
                let is_from_terminal = unsafe { info.si_pid() } == 0
                    && matches!(info.si_signo, SIGINT | SIGQUIT)
                    && File::open("/dev/tty").is_ok();
                // The terminal sends its signals to the command too, and twice would mean "quit now" to many.
                if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !is_from_terminal) {
                    let _ = kill_process(Pid::from_child(&child), signal);
                }
            }
        }
    }
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}

/// The user's command runs, and its exit code counts, even if this fails.
fn protect(project: &Project, trigger: &Trigger) {
    if let Err(error) = record(project, trigger) {
        warn(&format!("no snapshot was taken: {}", error::describe(&error)));
    }
}
