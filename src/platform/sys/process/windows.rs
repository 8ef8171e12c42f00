use std::{
    env,
    io::{self, Read, Write},
    os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle},
    process::Stdio,
    thread,
    time::Instant,
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use windows_sys::Win32::{
    Foundation::{ERROR_INVALID_PARAMETER, WAIT_OBJECT_0},
    System::Threading::{OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject},
};

use super::{Detached, Relaunch, Waiter};
use crate::platform::sys::win32::is_code;

pub const URL_OPENER: &str = "explorer";

pub fn host_name() -> String {
    env::var("COMPUTERNAME").unwrap_or_default()
}

pub fn has_ended(pid: i32) -> bool {
    // SAFETY: the call takes no pointers.
    let process = unsafe { OpenProcess(PROCESS_SYNCHRONIZE, 0, pid.cast_unsigned()) };
    if process.is_null() {
        return is_code(&io::Error::last_os_error(), &[ERROR_INVALID_PARAMETER]);
    }
    // SAFETY: the handle has just been opened, and nothing else owns it.
    unsafe { WaitForSingleObject(OwnedHandle::from_raw_handle(process).as_raw_handle(), 0) == WAIT_OBJECT_0 }
}

pub fn detach(deadline: Instant, relaunch: impl FnOnce() -> Result<Relaunch>, work: impl FnOnce(Waiter)) -> Detached {
    match relaunch().and_then(start).map(|answers| answers.recv_deadline(deadline)) {
        Ok(Ok(answer)) => Detached::InTime { answer },
        Ok(Err(RecvTimeoutError::Timeout)) => Detached::Late,
        Ok(Err(RecvTimeoutError::Disconnected)) => Detached::Killed,
        Err(error) => {
            tracing::warn!("no process could be started, so the work ends with this one: {error}");
            work(Waiter { pipe: None, answer: false });
            Detached::InTime { answer: false }
        }
    }
}

fn start(Relaunch { mut command, input }: Relaunch) -> Result<Receiver<bool>> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().map(|mut pipe| pipe.write_all(&input)).transpose()?;
    let (sender, answers) = crossbeam_channel::bounded(1);
    thread::Builder::new().spawn(move || {
        let mut byte = [0];
        child.stdout?.read_exact(&mut byte).ok()?;
        sender.send(byte == [1]).ok()
    })?;
    Ok(answers)
}
