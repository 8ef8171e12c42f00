//! The `Wipsnap-Name: value` lines of a commit message, which can carry any bytes.

use std::{borrow::Cow, collections::BTreeSet, str::FromStr};

use anyhow::{Result, anyhow};
use bstr::ByteSlice;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::model::{Oid, RepoPathBuf};

/// With these escaped, and all that is not ASCII, no value can end its line or start another.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A commit message that is being written.
pub struct Message(String);

impl Message {
    pub fn new(subject: &str) -> Self {
        Self(format!("{subject}\n\n"))
    }

    /// Adds a line for each of `values`.
    pub fn add<T: ToString>(&mut self, name: &str, values: impl IntoIterator<Item = T>) {
        self.add_bytes(name, values.into_iter().map(|value| value.to_string()));
    }

    pub fn add_bytes<T: AsRef<[u8]>>(&mut self, name: &str, values: impl IntoIterator<Item = T>) {
        for value in values {
            self.0 += &format!("Wipsnap-{name}: {}\n", percent_encode(value.as_ref(), ESCAPED));
        }
    }

    pub fn add_flag(&mut self, name: &str, is_set: bool) {
        self.add(name, is_set.then_some(true));
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.into_bytes()
    }
}

/// The names and values in a message that has been read.
pub struct Trailers<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Trailers<'a> {
    pub fn parse(text: &'a [u8]) -> Self {
        let split = |line: &'a [u8]| {
            let line = line.strip_prefix(b"Wipsnap-")?;
            let colon = line.find_byte(b':')?;
            Some((&line[..colon], line.get(colon + 2..)?))
        };
        Self(text.lines().filter_map(split).collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let named = self.0.iter().filter(move |(found, _)| *found == name.as_bytes());
        named.map(|(_, value)| percent_decode(value).into())
    }

    pub fn paths(&self, name: &str) -> BTreeSet<RepoPathBuf> {
        self.all(name).map(|path| path.into_owned().into()).collect()
    }

    pub fn ids(&self, name: &str) -> Vec<Oid> {
        self.all(name).filter_map(|id| Oid::from_hex(&id)).collect()
    }

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.all(name).next().map(Cow::into_owned)
    }

    pub fn value<T: FromStr>(&self, name: &str) -> Option<T> {
        self.all(name).next()?.to_str().ok()?.parse().ok()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.value(name).unwrap_or(false)
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.value(name).ok_or_else(|| anyhow!("its Wipsnap-{name} trailer is missing or damaged"))
    }
}
