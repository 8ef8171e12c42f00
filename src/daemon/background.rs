//! Starting work that outlives the command that started it.

use std::{
    fs::File,
    io::{PipeWriter, Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::Instant,
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};

use crate::{
    sys::descriptors::{Inherited, close_inherited},
    timeline::prune::Chore,
};

/// The hidden flag of `watch` that makes it stop when its standard input closes.
pub const LEASH_FLAG: &str = "leashed";

/// Dropping this tells the waiting process that it may go on.
pub struct Waiter(Option<PipeWriter>);

impl Drop for Waiter {
    fn drop(&mut self) {
        // A killed process closes the pipe too, but says nothing.
        let _ = self.0.as_mut().map(|pipe| pipe.write_all(b"."));
    }
}

pub enum Detached {
    InTime,
    Late,
    Killed,
}

/// Runs `work` in a process of its own, and waits until it drops its argument or `deadline` comes.
/// The caller must have no other threads.
pub fn detach(deadline: Instant, work: impl FnOnce(Waiter)) -> Detached {
    let Ok((mut waiting, done)) = std::io::pipe() else {
        work(Waiter(None));
        return Detached::InTime;
    };
    // SAFETY: the process has one thread, so the child can do whatever the parent could.
    match unsafe { libc::fork() } {
        -1 => {
            work(Waiter(None));
            Detached::InTime
        }
        0 => {
            // The agent waits for our output to close, and may kill our process group when it has.
            let _ = rustix::process::setsid();
            if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
                let _ = [
                    rustix::stdio::dup2_stdin(&null),
                    rustix::stdio::dup2_stdout(&null),
                    rustix::stdio::dup2_stderr(&null),
                ];
            }
            close_inherited(Inherited::Streams);
            work(Waiter(Some(done)));
            std::process::exit(0)
        }
        _ => {
            drop(done);
            loop {
                let timeout = deadline.saturating_duration_since(Instant::now()).try_into().ok();
                match poll(&mut [PollFd::new(&waiting, PollFlags::IN)], timeout.as_ref()) {
                    Err(rustix::io::Errno::INTR) => {}
                    Ok(0) | Err(_) => return Detached::Late,
                    Ok(_) => return waiting.read_exact(&mut [0]).map_or(Detached::Killed, |()| Detached::InTime),
                }
            }
        }
    }
}

/// Starts a watcher that exits after an idle hour.
pub fn spawn_watcher(root: &Path) -> Result<()> {
    spawn(wipsnap().args(["watch", "--background"]).arg(root))
}

/// Starts a watcher that exits when the child's standard input is closed, as it is when we die.
pub fn spawn_leashed_watcher(root: &Path) -> Result<Child> {
    wipsnap()
        .args(["watch", "--background", &format!("--{LEASH_FLAG}")])
        .arg(root)
        .stdin(Stdio::piped())
        .spawn()
        .context("cannot start a watcher")
}

pub fn spawn_maintenance(chore: Chore) -> Result<()> {
    spawn(wipsnap().args(["prune", "--background"]).args((chore == Chore::Packing).then_some("--only-pack")))
}

fn spawn(command: &mut Command) -> Result<()> {
    let mut child = command.spawn().context("cannot start wipsnap in the background")?;
    std::thread::Builder::new().spawn(move || child.wait())?;
    Ok(())
}

fn wipsnap() -> Command {
    // Linux marks the path of a program that an upgrade has replaced. The new one is what we want.
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let path = std::env::current_exe().unwrap_or_else(|_| "wipsnap".into());
        path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from)
    });
    let mut command = Command::new(&*PROGRAM);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).env_remove("NOTIFY_SOCKET");
    // It must not keep the project's directory busy, so a relative home has to be spelled out.
    if let Ok(dirs) = crate::project::Dirs::from_environment() {
        command.env("WIPSNAP_HOME", dirs.data).current_dir("/");
    }
    // SAFETY: `setsid` is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command
}
