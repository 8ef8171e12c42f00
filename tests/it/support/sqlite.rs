//! The real `sqlite3` as a server: a connection that stays open, with no busy timeout.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;

use super::{Project, Run, Running};

pub const JOURNAL_MODES: [&str; 2] = ["delete", "wal"];

pub struct Server {
    pub process: Running,
    asked: AtomicUsize,
}

/// Has a server run a statement again and again, until this is dropped.
pub struct Writer {
    server: Arc<Mutex<Server>>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// What a new connection prints.
#[track_caller]
pub fn query(project: &Project, database: &str, sql: &str) -> String {
    project
        .sandbox
        .command("sqlite3")
        .current_dir(&project.root)
        .args([database, sql])
        .ok()
        .stdout
        .trim_end()
        .to_owned()
}

impl Server {
    pub fn open(project: &Project, database: &str) -> Self {
        let process = project.sandbox.command("sqlite3").current_dir(&project.root).arg(database).start();
        let server = Self { process, asked: AtomicUsize::new(0) };
        server.ask("select count(*) from sqlite_schema");
        server
    }

    /// The one value that a query gives.
    #[track_caller]
    pub fn ask(&self, query: &str) -> String {
        let label = format!("answer {}: ", self.asked.fetch_add(1, Relaxed));
        self.process.send(&format!("select '{label}' || ({query});"));
        self.process.wait_for_line(&label)[label.len()..].to_owned()
    }

    #[track_caller]
    pub fn execute(&self, statements: &str) {
        self.process.send(&format!("{statements};"));
        self.ask("1");
    }

    pub fn errors(&self) -> Vec<String> {
        self.process.lines().into_iter().filter(|line| !line.starts_with("answer ")).collect()
    }
}

impl Writer {
    pub fn start(server: Server, statement: &'static str, pace: Duration) -> Self {
        let (server, (stop, stopped)) = (Arc::new(Mutex::new(server)), mpsc::channel());
        let shared = server.clone();
        let write = move || {
            while stopped.recv_timeout(pace) == Err(RecvTimeoutError::Timeout) {
                shared.lock().process.send(statement);
            }
        };
        Self { server, thread: Some((stop, thread::spawn(write))) }
    }

    /// Runs `work` while nothing is being written.
    pub fn paused<T>(&self, work: impl FnOnce(&Server) -> T) -> T {
        let server = self.server.lock();
        server.ask("1");
        work(&server)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let (stop, thread) = self.thread.take().unwrap();
        drop(stop);
        let _ = thread.join();
    }
}
