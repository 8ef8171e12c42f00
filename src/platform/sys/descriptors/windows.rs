use std::{
    io::{self, Read},
    os::windows::io::{AsRawHandle, OwnedHandle},
    sync::LazyLock,
    thread,
    time::Instant,
};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use windows_sys::Win32::{
    Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation},
    System::Console::{STD_OUTPUT_HANDLE, SetStdHandle},
};

use super::Inherited;
use crate::platform::sys::win32::succeeded;

pub const NULL_DEVICE: &str = "NUL";

/// Inherited handles cannot be listed, so the parent holds them back instead.
pub fn close_inherited(_: Inherited) {}

/// A child gets every inheritable handle, and an agent waits until its hook's output has been closed by all.
pub(in crate::platform::sys) fn keep_standard_streams_from_children() {
    for stream in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: this only clears a flag, and fails for a handle that is not open.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
}

/// A pipe cannot be waited on with a timeout, so a thread does the reading.
pub fn read_stdin_into(bytes: &mut Vec<u8>, deadline: Instant) -> Option<usize> {
    static PIECES: LazyLock<Receiver<Vec<u8>>> = LazyLock::new(|| {
        let (sender, pieces) = crossbeam_channel::bounded(1);
        thread::spawn(move || {
            let mut piece = vec![0; 64 << 10];
            while let Ok(count @ 1..) = io::stdin().read(&mut piece) {
                let _ = sender.send(piece[..count].to_vec());
            }
        });
        pieces
    });
    let piece = PIECES.recv_deadline(deadline).ok()?;
    bytes.extend(&piece);
    Some(piece.len())
}

pub fn send_stdout_to(target: impl Into<OwnedHandle>) -> io::Result<()> {
    static IN_USE: Mutex<Option<OwnedHandle>> = Mutex::new(None);
    let target = target.into();
    // SAFETY: the handle stays open until another has taken its place.
    succeeded(unsafe { SetStdHandle(STD_OUTPUT_HANDLE, target.as_raw_handle()) })?;
    *IN_USE.lock() = Some(target);
    Ok(())
}
