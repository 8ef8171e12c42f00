//! OpenCode imports a cut export. Its own fork keeps the original's directory.

use std::io::{BufReader, Seek};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

use super::{Cut, Forked, change, client, run};
use crate::platform::base::random_hex;

/// So many characters at the end of an id are random. The others give the order.
const RANDOM_CHARS: usize = 12;

pub fn fork(cut: &Cut) -> Result<Forked> {
    // It cuts a long export short if that goes into a pipe.
    let mut exported = tempfile::tempfile()?;
    run(client("opencode", cut.dir).arg("export").arg(&cut.conversation.session.0).stdout(exported.try_clone()?))?;
    exported.rewind()?;
    let mut session: Value = serde_json::from_reader(BufReader::new(exported)).context("its export cannot be read")?;

    let messages = session["messages"].as_array_mut().context("its export has no messages")?;
    messages.truncate(cut.find(messages, typed)?);
    if messages.is_empty() {
        return Ok(Forked::afresh("opencode"));
    }
    renew_ids(&mut session, &random_hex(RANDOM_CHARS / 2)?);
    change(&mut session, "/info/directory", cut.dir.to_string_lossy());
    let id = session["info"]["id"].as_str().context("its export has no id")?.to_owned();

    let copy = tempfile::Builder::new().suffix(".json").tempfile()?;
    std::fs::write(&copy, session.to_string())?;
    run(client("opencode", cut.dir).arg("import").arg(copy.path()))?;
    Ok(Forked::of(id, None, &["opencode", "--session"]))
}

fn typed(message: &Value) -> Option<(Timestamp, &str)> {
    let info = Some(&message["info"]).filter(|info| info["role"] == "user")?;
    let text = message["parts"].as_array()?.iter().find(|part| part["type"] == "text")?["text"].as_str()?;
    Some((Timestamp::from_millisecond(info["time"]["created"].as_i64()?).ok()?, text))
}

/// Gives the session, its messages and their parts ids of their own, or importing them would change the original's.
fn renew_ids(session: &mut Value, ending: &str) {
    let renew = |holder: &mut Value| {
        for field in ["/id", "/sessionID", "/messageID", "/parentID", "/tail_start_id"] {
            if let Some(Value::String(id)) = holder.pointer_mut(field) {
                *id = format!("{}{ending}", &id[..id.floor_char_boundary(id.len().saturating_sub(RANDOM_CHARS))]);
            }
        }
    };
    session.get_mut("info").into_iter().for_each(renew);
    for message in session["messages"].as_array_mut().into_iter().flatten() {
        message.get_mut("info").into_iter().for_each(renew);
        message.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten().for_each(renew);
    }
}
