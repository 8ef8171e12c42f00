use std::{fs::File, io::Read, time::Instant};

use anyhow::Result;
use rustix::process::{Pid, test_kill_process};

use super::{Detached, Relaunch, Waiter};
use crate::platform::sys::descriptors::{self, Inherited};

/// The program that shows a URL in the user's browser.
pub const URL_OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether it is certain that no process has this id.
pub fn has_ended(pid: i32) -> bool {
    Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}

/// Runs `work` in a process of its own, and waits until it drops its argument or `deadline` comes.
/// If this process has other threads or cannot fork, `work` runs here, however long it takes.
pub fn detach(deadline: Instant, _: impl FnOnce() -> Result<Relaunch>, work: impl FnOnce(Waiter)) -> Detached {
    let pipe = is_single_threaded().then(std::io::pipe).and_then(Result::ok);
    // SAFETY: the process has one thread, so the child can do whatever the parent could.
    match pipe.map(|pipe| (unsafe { libc::fork() }, pipe)) {
        None | Some((-1, _)) => {
            tracing::warn!("this process cannot fork, so its work ends with it");
            work(Waiter { pipe: None, answer: false });
            Detached::InTime { answer: false }
        }
        Some((0, (_, done))) => {
            leave_the_caller();
            work(Waiter { pipe: Some(Box::new(done)), answer: false });
            std::process::exit(0)
        }
        Some((_, (mut waiting, done))) => {
            drop(done);
            if !descriptors::wait_for_input(&waiting, deadline) {
                return Detached::Late;
            }
            let mut byte = [0];
            waiting.read_exact(&mut byte).map_or(Detached::Killed, |()| Detached::InTime { answer: byte == [1] })
        }
    }
}

/// An agent waits for its hook's output to close, and may then kill the hook's process group.
fn leave_the_caller() {
    let _ = rustix::process::setsid();
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
        let _ = rustix::stdio::dup2_stderr(&null);
    }
    descriptors::close_inherited(Inherited::Streams);
}

/// Without `/proc` this cannot be seen, and only a hook, which starts no thread, detaches.
#[cfg(target_os = "linux")]
fn is_single_threaded() -> bool {
    std::fs::read_dir("/proc/self/task").map_or(true, |threads| threads.count() == 1)
}

#[cfg(target_os = "macos")]
fn is_single_threaded() -> bool {
    unsafe extern "C" {
        safe fn pthread_is_threaded_np() -> libc::c_int;
    }
    pthread_is_threaded_np() == 0
}
