//! The ids of timelines, and those that agents give to their sessions, turns and calls.

use std::{convert::Infallible, fmt, str::FromStr};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Names one timeline, here and on any remote. It is written as 16 hex digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TimelineId(pub u64);

impl TimelineId {
    /// The first digits, as listings show them.
    pub fn short(self) -> String {
        format!("{:08x}", self.0 >> 32)
    }

    /// Another id, which is always the same for this one.
    pub fn stand_in(self) -> Self {
        let hash = blake3::hash(self.to_string().as_bytes());
        Self(u64::from_be_bytes(hash.as_bytes().as_chunks().0[0]))
    }
}

impl fmt::Display for TimelineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TimelineId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = Self(u64::from_str_radix(text, 16)?);
        ensure!(id.to_string() == text, "`{text}` is not a timeline's id");
        Ok(id)
    }
}

impl TryFrom<String> for TimelineId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<TimelineId> for String {
    fn from(id: TimelineId) -> Self {
        id.to_string()
    }
}

/// Defines an id that an agent chose, and that may therefore be any text.
macro_rules! text_id {
    ($name:ident) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub String);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }

        impl FromStr for $name {
            type Err = Infallible;

            fn from_str(text: &str) -> Result<Self, Infallible> {
                Ok(Self(text.to_owned()))
            }
        }
    };
}

text_id!(SessionId);
text_id!(TurnId);
text_id!(CallId);
