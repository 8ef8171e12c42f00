use std::{
    fs::File,
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
    process::{Child, ExitStatus},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::{
    consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{Signals, SignalsInfo, exfiltrator::WithRawSiginfo},
};

use super::Demand;

/// Calls `handle` on a thread of its own for each signal. A second Ctrl-C ends the process at once.
pub fn listen(handle: impl Fn(Demand) + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let had_terminal = io::stderr().is_terminal();
    let receive = move || {
        let mut is_stopping = false;
        for signal in &mut signals {
            if signal == SIGINT && is_stopping {
                std::process::exit(130);
            }
            let has_hung_up = had_terminal && !io::stderr().is_terminal();
            is_stopping |= signal != SIGHUP || has_hung_up;
            handle(if is_stopping { Demand::Stop } else { Demand::Reload });
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(receive).map(drop)
}

/// The last resort against a hung filesystem: a timer that makes the process exit 0.
pub struct ExitTimer(());

impl ExitTimer {
    pub fn new() -> io::Result<Self> {
        signal_hook::flag::register_conditional_shutdown(SIGALRM, 0, Arc::new(AtomicBool::new(true)))?;
        Ok(Self(()))
    }

    /// It goes off a second or two after `timeout`.
    pub fn set(&self, timeout: Duration) {
        // SAFETY: `alarm` has no preconditions.
        unsafe { libc::alarm(u32::try_from(timeout.as_secs() + 2).unwrap_or(u32::MAX)) };
    }
}

/// Runs a command to its end, and passes on each signal that this process gets meanwhile. Any other child that ends
/// meanwhile is reaped too.
pub fn run_forwarding(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<ExitStatus> {
    // One that is ignored, as under `nohup`, has to stay so for the command.
    let forwarded = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter().filter(|it| !is_ignored(*it));
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(forwarded.chain([SIGCHLD]))?;
    let child = spawn()?;
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == Pid::from_child(&child) {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
        // The terminal sends its signals to the command too, and twice would mean "quit now" to many.
        for info in signals.wait().filter(|info| info.si_signo != SIGCHLD && !is_from_terminal(info)) {
            if let Some(signal) = Signal::from_named_raw(info.si_signo) {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

/// From now on a signal that asks this process to stop only sets the flag.
pub fn note_interruptions() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|it| !is_ignored(*it)) {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

/// The exit code that passes on `status`. If a signal ended the child, the same ends this process.
pub fn end_like(status: ExitStatus) -> io::Result<u8> {
    if let Some(signal) = status.signal() {
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    // SAFETY: the kernel fills in the sender for every signal that is forwarded.
    let has_no_sender = unsafe { info.si_pid() } == 0;
    has_no_sender && matches!(info.si_signo, SIGINT | SIGQUIT) && File::open("/dev/tty").is_ok()
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}
