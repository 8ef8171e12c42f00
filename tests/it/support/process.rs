//! Running commands to their end, or beside a test.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::process::ExitStatusExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{is_under_wine, wait_for};

pub struct Finished {
    command: String,
    pub code: i32,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\nstdout: {}\nstderr: {}", self.command, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{}: {error}:\n{}", self.command, self.stdout))
    }

    /// Both streams.
    pub fn said(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

pub trait Run {
    fn feed(&mut self, input: &[u8]) -> Finished;
    fn start(&mut self) -> Running;

    fn finish(&mut self) -> Finished {
        self.feed(b"")
    }

    #[track_caller]
    fn exits(&mut self, code: i32) -> Finished {
        self.finish().expect(code)
    }

    #[track_caller]
    fn ok(&mut self) -> Finished {
        self.exits(0)
    }
}

impl Run for Command {
    fn feed(&mut self, input: &[u8]) -> Finished {
        let mut child = spawn(self);
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        Finished {
            command: format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>()),
            code: shell_code(output.status),
            stdout: printed(&output.stdout),
            stderr: printed(&output.stderr),
            bytes: output.stdout,
        }
    }

    fn start(&mut self) -> Running {
        let mut child = spawn(self);
        let lines = Arc::default();
        collect(child.stdout.take().unwrap(), Arc::clone(&lines));
        collect(child.stderr.take().unwrap(), Arc::clone(&lines));
        Running { child, lines }
    }
}

/// A process that is killed when this is dropped.
pub struct Running {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Closes its input, and returns its exit code.
    #[track_caller]
    pub fn end_input(mut self) -> i32 {
        drop(self.child.stdin.take());
        self.wait()
    }

    /// What it has printed so far, on either stream.
    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().clone()
    }

    /// The first line that contains `part`.
    #[track_caller]
    pub fn wait_for_line(&self, part: &str) -> String {
        self.wait_for_lines(part, 1).remove(0)
    }

    #[track_caller]
    pub fn wait_for_lines(&self, part: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} lines with {part:?}"), || {
            let matching: Vec<_> = self.lines().into_iter().filter(|line| line.contains(part)).collect();
            (matching.len() >= count).then_some(matching)
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[cfg(any(debug_assertions, feature = "failpoints"))]
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        shell_code(wait_for("a process to end", || self.child.try_wait().unwrap()))
    }

    /// Asks it to stop, and returns its exit code.
    #[track_caller]
    pub fn stop(mut self) -> i32 {
        // Wine turns the one into Ctrl-C, and dies of the other.
        self.signal(if is_under_wine() { Signal::INT } else { Signal::TERM });
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("process {} printed:\n{}", self.pid(), self.lines().join("\n"));
        }
    }
}

fn spawn(command: &mut Command) -> Child {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    spawned.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

fn collect(stream: impl Read + Send + 'static, lines: Arc<Mutex<Vec<String>>>) {
    std::thread::spawn(move || {
        BufReader::new(stream)
            .lines()
            .map_while(Result::ok)
            .for_each(|line| lines.lock().push(printed(line.as_bytes())))
    });
}

/// Wine has this machine's files on drive Z.
pub(super) fn printed(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if is_under_wine() { text.replace("Z:/", "/") } else { text.into_owned() }
}

fn shell_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
}
