//! What is said over a watcher's socket: one line of JSON each way.

use std::{
    io::{BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    engine::record::Outcome,
    model::Trigger,
    platform::sys::{identity::DirId, socket},
    scan::project::Project,
};

/// Builds that differ in this do not understand each other. The number counts changes to these messages.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "/4");
pub const MAX_MESSAGE_BYTES: u64 = 8 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Ping,
    /// The client's directory, which another at the same path must not answer for.
    RecordIn(DirId, Trigger),
    /// Asks it to see to the files that it holds and that have gone.
    Tend,
    /// Asks a watcher that a hook started to make way.
    Yield,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Pong(WatcherInfo),
    Recorded(Outcome),
    Tended,
    /// The client finds out why by trying for itself.
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WatcherInfo {
    pub pid: u32,

    /// It makes way for a watcher that the user starts.
    pub is_background: bool,
    /// It ends with the `run` that started it.
    pub is_leashed: bool,
    /// Its first snapshot is done.
    pub is_ready: bool,
    pub polling_reason: Option<String>,
    pub held_files: usize,
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all(&line_of(message)?)?)
}

pub fn line_of(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(&(BUILD, message))?;
    line.push(b'\n');
    Ok(line)
}

/// `None` if it is from another build.
pub fn receive<T: DeserializeOwned>(stream: impl Read) -> Result<Option<T>> {
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_MESSAGE_BYTES)).read_until(b'\n', &mut line)?;
    let (build, message): (String, &RawValue) = serde_json::from_slice(&line)?;
    Ok((build == BUILD).then(|| serde_json::from_str(message.get())).transpose()?)
}

pub fn socket_in(timeline_dir: &Path) -> PathBuf {
    timeline_dir.join("run/socket")
}

/// Sends `request` to the watcher of the timeline in this folder, and waits for its answer.
pub fn ask(timeline_dir: &Path, request: &Request, timeout: Duration) -> Result<Response> {
    let answer = socket::exchange(&socket_in(timeline_dir), line_of(request)?, MAX_MESSAGE_BYTES, timeout)?;
    receive(answer.as_slice())?.context("the watcher is of another build")
}

/// What the project's watcher says of itself, if one answers.
pub fn ping(project: &Project) -> Option<WatcherInfo> {
    match ask(&project.find_timeline().ok()??.dir, &Request::Ping, Duration::from_secs(1)) {
        Ok(Response::Pong(info)) => Some(info),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn another_build_is_not_understood() {
        assert_eq!(receive(format!(r#"["{BUILD}","Ping"]"#).as_bytes()).unwrap(), Some(Request::Ping));
        assert_eq!(receive::<Request>(br#"["0.0.0/0","Ping"]"#.as_slice()).unwrap(), None);
    }

    #[test]
    fn an_endless_message_is_cut_off() {
        assert!(receive::<Request>(io::repeat(b'[')).is_err());
    }

    proptest! {
        #![proptest_config(crate::platform::base::seeded_cases())]

        #[test]
        fn a_message_survives_whole_and_fails_cut(message in "(?s).*", cut: prop::sample::Index, garbage: Vec<u8>) {
            let request = Request::RecordIn(DirId { device: 1, inode: 2, born: None }, Trigger::Manual { message: Some(message) });
            let mut line = Vec::new();
            send(&mut line, &request).unwrap();
            prop_assert_eq!(receive::<Request>(line.as_slice()).unwrap(), Some(request));
            prop_assert!(receive::<Request>(&line[..cut.index(line.len() - 1)]).is_err());
            prop_assert!(receive::<Request>(garbage.as_slice()).is_err());
        }
    }
}
