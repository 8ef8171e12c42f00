//! What secrets have held, so that a copy is known after its original has changed. All of a store's timelines share it,
//! since worktrees get their secrets from each other.

use std::io::Write;

use anyhow::Result;

use crate::{
    model::Digest,
    platform::{
        base::files::{self, Durability},
        sys::stamp::Stamp,
    },
    storage::store::Store,
};

/// So many are remembered at least.
const MAX_CONTENTS: usize = 1024;
const FILE: &str = "secret-contents";

/// A size and a digest.
type Content = [u8; 40];

#[derive(Default)]
pub struct SecretContents {
    /// The latest last.
    known: Vec<Content>,
    /// How many of those are in the file.
    saved: usize,
    /// That of the file when it was read.
    stamp: Option<Stamp>,
}

impl SecretContents {
    /// Takes up what other processes have come to know.
    pub fn refresh(&mut self, store: &Store) {
        let file = store.own(FILE);
        let stamp = Stamp::at(&file);
        if stamp != self.stamp {
            let known = std::fs::read(file).unwrap_or_default().as_chunks().0.to_vec();
            *self = Self { saved: known.len(), known, stamp };
        }
    }

    /// It takes no lock, so it only appends until the file has grown too long.
    pub fn save(&mut self, store: &Store) -> Result<()> {
        let (file, new) = (store.own(FILE), &self.known[self.saved..]);
        if new.is_empty() {
            return Ok(());
        }
        let is_whole = Stamp::at(&file).is_some_and(|it| it.size.is_multiple_of(size_of::<Content>() as u64));
        if is_whole && self.known.len() <= 2 * MAX_CONTENTS {
            std::fs::File::options().append(true).open(&file)?.write_all(new.as_flattened())?;
        } else {
            self.known.drain(..self.known.len().saturating_sub(MAX_CONTENTS));
            files::replace(&file, self.known.as_flattened(), Durability::Cached)?;
        }
        self.saved = self.known.len();
        Ok(())
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let content = content_of(bytes.len() as u64, Digest::of(bytes));
        if !self.known.iter().rev().take(MAX_CONTENTS).any(|known| *known == content) {
            self.known.push(content);
        }
    }

    /// Whether a secret has had this content. Its `digest` is asked for only if one has had this size.
    pub fn has(&self, size: u64, digest: impl FnOnce() -> Option<Digest>) -> bool {
        self.known.iter().any(|known| known.starts_with(&size.to_le_bytes()))
            && digest().is_some_and(|digest| self.known.contains(&content_of(size, digest)))
    }
}

fn content_of(size: u64, digest: Digest) -> Content {
    let mut content = [0; _];
    content[..8].copy_from_slice(&size.to_le_bytes());
    content[8..].copy_from_slice(&digest.0);
    content
}
