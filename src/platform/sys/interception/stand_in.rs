//! The process that lets calls go on when the listener does not.

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, poll};

use super::{line::Line, touch::Verdict};
use crate::platform::sys::descriptors::{self, Inherited};

const TICK: Duration = Duration::from_millis(250);
/// A listener is stuck if a call has waited for so many ticks, and it has not got on.
const PATIENCE_TICKS: u32 = 8;

#[derive(PartialEq, Eq)]
pub enum Readiness {
    Idle,
    Asked,
    /// No process is under the filter any more.
    Ended,
}

/// Its standard streams are the leash, the line and the shared page. It returns when the last filtered process has ended.
pub fn stand_in() -> io::Result<()> {
    descriptors::close_inherited(Inherited::All);
    // Whoever ends every wipsnap does not mean to break the programs that it has started.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let line = Line::new(io::stdout().as_fd().try_clone_to_owned()?, &File::from(io::stderr().as_fd().try_clone_to_owned()?))?;
    let has_listener_ended = |wait| descriptors::wait_for_input(io::stdin(), Instant::now() + wait);

    let (mut pulses, mut ticks) = (0, 0);
    while !has_listener_ended(TICK) {
        let is_asked = readiness(&line, Some(Duration::ZERO)) == Readiness::Asked || line.is_waiting(line.in_hand());
        let before = std::mem::replace(&mut pulses, line.pulses().load(Relaxed));
        ticks = if is_asked && pulses == before { ticks + 1 } else { 0 };
        if ticks >= PATIENCE_TICKS {
            answer_while(&line, Some(TICK), || line.pulses().load(Relaxed) == pulses);
        }
    }
    answer_while(&line, None, || true);
    Ok(())
}

fn answer_while(line: &Line, timeout: Option<Duration>, goes_on: impl Fn() -> bool) {
    let allow = |id| _ = line.missed().fetch_add(line.answer(id, &Verdict::Allow).into(), Relaxed);
    allow(line.in_hand());
    while goes_on() {
        match readiness(line, timeout) {
            Readiness::Ended => return,
            Readiness::Asked if let Ok(call) = line.take() => allow(call.id),
            // A listener that is stuck elsewhere may have been handed one more.
            _ => allow(line.in_hand()),
        }
    }
}

pub fn readiness(line: &Line, timeout: Option<Duration>) -> Readiness {
    let mut polled = [PollFd::new(&line.descriptor, PollFlags::IN)];
    let _ = poll(&mut polled, timeout.and_then(|it| it.try_into().ok()).as_ref());
    match polled[0].revents() {
        events if events.contains(PollFlags::IN) => Readiness::Asked,
        events if events.intersects(PollFlags::HUP | PollFlags::NVAL) => Readiness::Ended,
        _ => Readiness::Idle,
    }
}
