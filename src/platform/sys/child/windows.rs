use std::{
    ffi::OsStr,
    fs::File,
    os::windows::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
};

use windows_sys::Win32::System::{
    JobObjects::{
        JOB_OBJECT_LIMIT_BREAKAWAY_OK, JOBOBJECT_BASIC_LIMIT_INFORMATION, JobObjectBasicLimitInformation,
        QueryInformationJobObject,
    },
    Threading::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW},
};

use crate::platform::sys::{descriptors, owner::Owner};

/// What npm installs is a `.cmd`, which the standard library does not look for.
pub fn program(name: impl AsRef<OsStr>) -> Command {
    which::which_global(&name).map_or_else(|_| Command::new(name), Command::new)
}

pub fn shell(line: &OsStr) -> Command {
    let mut command = Command::new("cmd");
    command.args(["/d", "/c"]).raw_arg(line);
    command
}

/// Never needed, since no process here serves another user.
pub fn run_as(_: &mut Command, _: Owner) {}

/// A lock ends with the process that took it, whoever else has the handle.
pub fn pass_on(_: &mut Command, _: File) {}

/// The child gets a console of its own that has no window, and so what it starts opens none.
pub fn start_in_own_session(command: &mut Command) {
    descriptors::keep_standard_streams_from_children();
    let leaves_job = if may_leave_job() { CREATE_BREAKAWAY_FROM_JOB } else { 0 };
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP | leaves_job);
}

/// An agent may end all that is in its hook's job. To ask to leave a job that does not allow it is an error.
fn may_leave_job() -> bool {
    let mut limits = JOBOBJECT_BASIC_LIMIT_INFORMATION::default();
    let (size, none) = (size_of_val(&limits) as u32, std::ptr::null_mut());
    // SAFETY: no handle means this process's own job, and at most `size` bytes are written to `limits`.
    unsafe {
        QueryInformationJobObject(none, JobObjectBasicLimitInformation, (&raw mut limits).cast(), size, none.cast())
    };
    limits.LimitFlags & JOB_OBJECT_LIMIT_BREAKAWAY_OK != 0
}

pub fn end_with_parent(_: &mut Command) {}

/// A crash has an exit code like any other failure.
pub fn has_crashed(_: ExitStatus) -> bool {
    false
}

pub struct ProcessGroup(u32);

impl ProcessGroup {
    pub fn led_by(child: &Child) -> Self {
        Self(child.id())
    }

    pub fn kill(&self) {
        let mut command = Command::new("taskkill");
        command.args(["/f", "/t", "/pid", &self.0.to_string()]).stdout(Stdio::null()).stderr(Stdio::null());
        let _ = command.status();
    }
}
