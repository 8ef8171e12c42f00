//! The hashes that name what is in the rescue store.

use std::{fmt, io, str::FromStr};

use serde::{Deserialize, Serialize};

/// The blake3 hash of some content.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

/// Names a record of all that the rescue store kept at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordId(pub Digest);

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        Self(blake3::hash(content).into())
    }

    pub fn of_stream(source: impl io::Read) -> io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(source)?.finalize().into()))
    }
}

impl FromStr for Digest {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(hex).map(|hash| Self(hash.into()))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl RecordId {
    /// The record of nothing, which needs no storing.
    pub const EMPTY: Self = Self(Digest([0; 32]));
}
