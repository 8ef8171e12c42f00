//! Starting work that outlives the command that started it.

use std::{
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::protocol;
use crate::{
    engine::maintain::prune::Chore,
    platform::sys::{child, process},
    scan::project::Project,
    storage::settings::Dirs,
};

/// The hidden flag of `watch` that makes it stop when its standard input closes.
pub const LEASH_FLAG: &str = "leashed";

/// The hidden flag of `run` that makes it the stand-in of another.
pub const STAND_IN_FLAG: &str = "stand-in";

/// The hidden flag of `hook` that makes it do the work of another.
pub const TAKE_OVER_FLAG: &str = "--take-over";

/// A watcher that is denied its socket never answers.
const START_TIMEOUT: Duration = Duration::from_secs(3);

/// Starts a watcher that exits after an idle hour.
pub fn spawn_watcher(root: &Path) -> Result<()> {
    spawn(wipsnap().args(["watch", "--background"]).arg(root))
}

/// Starts a watcher that exits when the child's standard input is closed, as it is when we die.
/// Returns once a watcher listens, so that what the caller does next is watched.
pub fn spawn_leashed_watcher(project: &Project) -> Result<Child> {
    let mut command = wipsnap();
    command.args(["watch", "--background", &format!("--{LEASH_FLAG}")]).arg(&project.root).stdin(Stdio::piped());
    let (mut child, give_up) = (command.spawn().context("cannot start a watcher")?, Instant::now() + START_TIMEOUT);
    while protocol::ping(project).is_none() && child.try_wait()?.is_none() && Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(child)
}

pub fn spawn_maintenance(chore: Chore) -> Result<()> {
    spawn(wipsnap().args(["prune", "--background"]).args((chore == Chore::Packing).then_some("--only-pack")))
}

/// Starts a hook with no event, which goes on to copy the large files.
pub fn spawn_hook(root: &Path) -> Result<()> {
    spawn(wipsnap().args(["hook", "-C"]).arg(root))
}

pub fn for_hook(work: Vec<u8>) -> process::Relaunch {
    let mut command = wipsnap();
    command.args(["hook", TAKE_OVER_FLAG]);
    process::Relaunch { command, input: work }
}

pub fn stand_in() -> Command {
    let mut command = wipsnap();
    command.args(["run", &format!("--{STAND_IN_FLAG}")]);
    command
}

fn spawn(command: &mut Command) -> Result<()> {
    let mut child = command.spawn().context("cannot start wipsnap in the background")?;
    std::thread::Builder::new().spawn(move || child.wait())?;
    Ok(())
}

fn wipsnap() -> Command {
    let mut command = Command::new(process::own_program());
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).env_remove("NOTIFY_SOCKET");
    // It must not keep the project's directory busy, so a relative home has to be spelled out.
    if let Ok(dirs) = Dirs::from_environment() {
        command.envs(dirs.is_chosen.then_some(("WIPSNAP_HOME", dirs.data))).current_dir("/");
    }
    child::start_in_own_session(&mut command);
    command
}
