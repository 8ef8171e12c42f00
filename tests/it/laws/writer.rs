//! A program that runs beside the agents, and keeps adding to a file.

use std::{
    fs::File,
    io::Write,
    path::PathBuf,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

const PACE: Duration = Duration::from_millis(15);

/// It stops when it is dropped.
pub struct Writer(Option<(Sender<()>, JoinHandle<()>)>);

impl Writer {
    pub fn start(path: PathBuf) -> Self {
        let (stop, stopped) = mpsc::channel();
        let write = move || {
            for number in (0..).take_while(|_| stopped.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout)) {
                let mut file = File::options().append(true).create(true).open(&path).unwrap();
                file.write_all(format!("event {number}\n").as_bytes()).unwrap();
            }
        };
        Self(Some((stop, thread::spawn(write))))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        let _ = thread.join();
    }
}
