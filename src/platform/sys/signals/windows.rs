use std::{
    io,
    process::{self, Child, ExitStatus},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use windows_sys::{
    Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler},
    core::BOOL,
};

use super::Demand;
use crate::platform::sys::win32::succeeded;

pub fn listen(handle: impl Fn(Demand) + Send + 'static) -> io::Result<()> {
    let is_stopping = AtomicBool::new(false);
    on_interruption(move || if is_stopping.swap(true, Relaxed) { process::exit(130) } else { handle(Demand::Stop) })
}

pub struct ExitTimer(Sender<Instant>);

impl ExitTimer {
    pub fn new() -> io::Result<Self> {
        let (sender, deadlines) = crossbeam_channel::unbounded();
        thread::Builder::new().spawn(move || {
            let mut next = deadlines.recv().map_err(Into::into);
            while let Ok(deadline) = next {
                next = deadlines.recv_deadline(deadline);
            }
            if next.is_err_and(|error| error.is_timeout()) {
                process::exit(0);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn set(&self, timeout: Duration) {
        let _ = self.0.send(Instant::now() + timeout + Duration::from_secs(2));
    }
}

/// The console sends its interruptions to the command too.
pub fn run_forwarding(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<ExitStatus> {
    on_interruption(|| {})?;
    spawn()?.wait()
}

pub fn note_interruptions() -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    let to_set = flag.clone();
    on_interruption(move || to_set.store(true, Relaxed)).map(|()| flag)
}

/// A code that does not fit in a byte ends this process at once.
pub fn end_like(status: ExitStatus) -> io::Result<u8> {
    let code = status.code().unwrap_or(1);
    Ok(u8::try_from(code).unwrap_or_else(|_| process::exit(code)))
}

/// Has `handle` called, in the place of any earlier one, at Ctrl-C and when the console closes.
fn on_interruption(handle: impl Fn() + Send + 'static) -> io::Result<()> {
    static HANDLER: Mutex<Option<Box<dyn Fn() + Send>>> = Mutex::new(None);
    extern "system" fn receive(event: u32) -> BOOL {
        HANDLER.lock().iter().for_each(|handle| handle());
        // After any other, the process is ended as soon as this returns.
        while ![CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event) {
            thread::park();
        }
        1
    }
    *HANDLER.lock() = Some(Box::new(handle));
    // SAFETY: `receive` has the right type, and may run on any thread.
    succeeded(unsafe { SetConsoleCtrlHandler(Some(receive), 1) })
}
