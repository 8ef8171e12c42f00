use std::{
    ffi::OsStr,
    fs::File,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
};

use rustix::process::{Pid, Signal};

use crate::platform::sys::owner::Owner;

/// Runs the program that a shell would run for this name.
pub fn program(name: impl AsRef<OsStr>) -> Command {
    Command::new(name)
}

/// Runs a line that the user wrote for the system's shell.
pub fn shell(line: &OsStr) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(line);
    command
}

pub fn run_as(command: &mut Command, owner: Owner) {
    command.uid(owner.user).gid(owner.group);
}

/// Leaves `file` open in the child, and any lock on it held.
pub fn pass_on(command: &mut Command, file: File) {
    let inherit = move || Ok(rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?);
    // SAFETY: the closure makes one `fcntl` call, which is allowed between fork and exec.
    unsafe { command.pre_exec(inherit) };
}

/// The child gets no terminal, and leads a process group of its own.
pub fn start_in_own_session(command: &mut Command) {
    // SAFETY: `setsid` is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Has the child told to stop when this process dies. Only Linux can.
pub fn end_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one `prctl` call, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    #[cfg(not(target_os = "linux"))]
    let _ = command;
}

/// Whether a fault of its own has ended it, and not a signal from outside.
pub fn has_crashed(status: ExitStatus) -> bool {
    [Signal::SEGV, Signal::BUS, Signal::ABORT].iter().any(|signal| status.signal() == Some(signal.as_raw()))
}

/// A child that was started in its own session, with all that it has started.
pub struct ProcessGroup(Pid);

impl ProcessGroup {
    pub fn led_by(child: &Child) -> Self {
        Self(Pid::from_child(child))
    }

    pub fn kill(&self) {
        let _ = rustix::process::kill_process_group(self.0, Signal::KILL);
    }
}
