//! Git object ids, in a form that can be stored and sent.

use std::{fmt, str::FromStr};

use anyhow::{Result, anyhow};
pub use gix::{hash::Kind as HashKind, objs::Kind as ObjectKind};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The id of a git object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Oid(pub gix::ObjectId);

impl Oid {
    /// The id that git gives to an object with this content.
    pub fn of(hash: HashKind, kind: ObjectKind, data: &[u8]) -> Result<Self> {
        Ok(Self(gix::objs::compute_hash(hash, kind, data)?))
    }

    pub fn empty_tree(hash: HashKind) -> Self {
        Self(gix::ObjectId::empty_tree(hash))
    }

    pub fn from_hex(hex: &[u8]) -> Option<Self> {
        gix::ObjectId::from_hex(hex).ok().map(Self)
    }

    pub fn is_empty_tree(self) -> bool {
        self.0.is_empty_tree()
    }

    pub fn hash_kind(self) -> HashKind {
        self.0.kind()
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    /// The first digits, as listings show them.
    pub fn short(self) -> String {
        self.0.to_hex_with_len(8).to_string()
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl FromStr for Oid {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_hex(text.as_bytes()).ok_or_else(|| anyhow!("`{text}` is not an object id"))
    }
}

impl Serialize for Oid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bytes(self.as_bytes())
        }
    }
}

impl<'de> Deserialize<'de> for Oid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return String::deserialize(deserializer)?.parse().map_err(de::Error::custom);
        }
        let bytes = <&[u8]>::deserialize(deserializer)?;
        gix::ObjectId::try_from(bytes).map(Self).map_err(|_| de::Error::custom("not an object id"))
    }
}

/// What an entry of a git tree is.
pub type Mode = gix::objs::tree::EntryKind;
