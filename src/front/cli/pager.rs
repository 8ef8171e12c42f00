//! Paging long results on a terminal, as git does.

use std::{
    fs::File,
    io::{self, IsTerminal, Write as _},
    process::{Child, Stdio},
    sync::OnceLock,
};

use crate::{
    platform::sys::{child, descriptors, signals},
    service::types::is_on_path,
};

/// The terminal's width, once standard output leads to a pager instead.
static WIDTH: OnceLock<usize> = OnceLock::new();

/// Standard output goes through it until it is dropped.
pub struct Pager(Child);

impl Pager {
    /// `None` if there is no terminal, or no pager is wanted or installed.
    pub fn start() -> Option<Self> {
        let width = terminal_width()?;
        let chosen = ["WIPSNAP_PAGER", "GIT_PAGER", "PAGER"].into_iter().find_map(std::env::var_os);
        let line = chosen
            .or_else(|| is_on_path("less").then(|| "less".into()))
            .filter(|line| !line.is_empty() && line != "cat")?;
        let colours = anstream::AutoStream::choice(&io::stdout());
        let mut command = child::shell(&line);
        command.stdin(Stdio::piped()).env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()));
        let mut child = command.spawn().ok()?;
        descriptors::send_stdout_to(child.stdin.take()?).ok()?;
        colours.write_global();
        WIDTH.get_or_init(|| width);
        Some(Self(child))
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        let _ = io::stdout().flush();
        // The pager has the terminal until it ends, and takes Ctrl-C for itself.
        let _ = signals::note_interruptions();
        if File::create(descriptors::NULL_DEVICE).and_then(descriptors::send_stdout_to).is_ok() {
            let _ = self.0.wait();
        }
    }
}

/// `None` unless the results are for a terminal.
pub fn terminal_width() -> Option<usize> {
    let own = || console::Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
    WIDTH.get().copied().or_else(|| io::stdout().is_terminal().then(own))
}

pub fn is_for_terminal() -> bool {
    terminal_width().is_some()
}
