//! Codex forks a thread itself, when its app server is asked to.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{Cut, Forked, client};
use crate::platform::base::text;

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn fork(cut: &Cut) -> Result<Forked> {
    let mut command = client("codex", cut.dir);
    command.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = command.spawn().context("cannot run codex")?;
    let thread = ask_for_fork(&mut server, cut);
    // It ends when its input does, and has then written the fork down.
    if thread.is_err() {
        let _ = server.kill();
    }
    server.wait()?;
    let id = thread?["id"].as_str().context("codex named no new thread")?.to_owned();
    Ok(Forked::of(id, None, &["codex", "resume"]))
}

fn ask_for_fork(server: &mut Child, cut: &Cut) -> Result<Value> {
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).context("cannot talk to codex")?;
    let (sender, messages) = mpsc::channel::<Value>();
    std::thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|message| sender.send(message))
    });
    let deadline = Instant::now() + TIMEOUT;
    let result_of = |id: u32| loop {
        let mut message = messages
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .context("codex gave no answer")?;
        match message["error"]["message"].as_str() {
            _ if message["id"] != id || message["method"].is_string() => {}
            Some(why) => bail!("codex refused: {}", text::one_line(why, 300)),
            None => return Ok(message["result"].take()),
        }
    };

    let client = json!({"name": "wipsnap", "version": env!("CARGO_PKG_VERSION")});
    // Cutting before a turn, as opposed to after one, counts as experimental.
    let greeting = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
    writeln!(input, "{}", json!({"id": 1, "method": "initialize", "params": greeting}))?;
    result_of(1)?;
    writeln!(input, "{}", json!({"method": "initialized"}))?;
    let (thread, dir) = (&cut.conversation.session, cut.dir.to_string_lossy());
    let request = json!({"threadId": thread, "beforeTurnId": cut.prompt.turn, "cwd": dir, "excludeTurns": true});
    writeln!(input, "{}", json!({"id": 2, "method": "thread/fork", "params": request}))?;
    Ok(result_of(2)?["thread"].take())
}
