//! Reading a hook's payload in bounded time and memory, and picking fields out of it leniently.

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde_json::value::RawValue;

use crate::platform::{base::text, sys::descriptors};

/// 64 MB of content, with room for the JSON around it.
const MAX_PAYLOAD_BYTES: usize = 68 << 20;
/// No real payload has this many fields, and each costs memory.
const MAX_FIELDS: usize = 1000;
pub const MAX_ID_CHARS: usize = 200;
/// A sender that leaves the pipe open and says nothing for this long has finished.
const SILENCE: Duration = Duration::from_secs(1);

/// What is on standard input. It is empty if there is nothing, or too much.
pub fn read_payload(deadline: Instant) -> String {
    let stdin = io::stdin();
    let (mut bytes, mut total) = (Vec::new(), 0);
    while !stdin.is_terminal() {
        let now = Instant::now();
        if now >= deadline {
            break;
        }
        // The excess is read too, so that the agent does not write into a closed pipe.
        if total > MAX_PAYLOAD_BYTES {
            bytes.clear();
        }
        let Some(count) = descriptors::read_stdin_into(&mut bytes, deadline.min(now + SILENCE)) else { break };
        total += count;
    }
    if total > MAX_PAYLOAD_BYTES {
        return String::new();
    }
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// A JSON object whose values are decoded only when asked for, so that file bodies and tool output
/// never are. A field of the wrong type counts as missing.
#[derive(Default)]
pub struct Fields<'a>(HashMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}'));
        serde::Deserializer::deserialize_map(&mut deserializer, Self::default()).ok()
    }

    /// The JSON text of the first of `names` that is there.
    pub fn raw(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().filter_map(|name| Some(self.0.get(*name)?.get())).find(|json| *json != "null")
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(&[name]).is_some()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.raw(&[name]) == Some("true")
    }

    /// The first of `names` that is a string with something in it, or a number.
    pub fn text(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| text_of(self.raw(&[name])?))
    }

    /// As [`Self::text`], cut to one short line.
    pub fn identifier(&self, names: &[&str]) -> Option<String> {
        Some(text::one_line(&self.text(names)?, MAX_ID_CHARS)).filter(|id| !id.is_empty())
    }

    /// The JSON text of each of the first `limit` items of an array.
    pub fn items(&self, name: &str, limit: usize) -> Option<Vec<&'a str>> {
        let json = self.raw(&[name])?;
        serde::Deserializer::deserialize_seq(&mut serde_json::Deserializer::from_str(json), Items(limit)).ok()
    }
}

pub fn text_of(json: &str) -> Option<String> {
    match json.as_bytes().first()? {
        // As bytes, because JavaScript cuts strings in the middle of surrogate pairs.
        b'"' => Some(serde_json::from_str::<BString>(json).ok()?.to_str_lossy().into_owned())
            .filter(|text| !text.is_empty()),
        b'0'..=b'9' => Some(json.to_owned()),
        _ => None,
    }
}

impl<'a> serde::de::Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: serde::de::MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, value)) = map.next_entry()? {
            if self.0.len() < MAX_FIELDS {
                self.0.insert(name, value);
            }
        }
        Ok(self)
    }
}

struct Items(usize);

impl<'a> serde::de::Visitor<'a> for Items {
    type Value = Vec<&'a str>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<S: serde::de::SeqAccess<'a>>(self, mut array: S) -> Result<Self::Value, S::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element::<&RawValue>()? {
            if items.len() < self.0 {
                items.push(item.get());
            }
        }
        Ok(items)
    }
}
