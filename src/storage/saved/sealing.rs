//! Encrypting content on its way into the rescue store.
//!
//! Each chunk is sealed by itself, with a nonce that is a keyed hash of its bytes. So equal chunks are still stored
//! once, and nothing else about them can be told without the key.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use age::pq;
use anyhow::{Context, Result, anyhow, ensure};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce, aead::Aead};

use super::chunks::{ChunkStore, damaged_copy};
use crate::{
    model::Digest,
    platform::{
        base::{
            files::{self, Durability},
            random_hex, scratch, text,
        },
        sys::{pointer, sync},
    },
    storage::settings::{Dirs, FORMER_KEYS, LoadedSettings},
};

const ID_BYTES: usize = 8;
const NONCE_BYTES: usize = 24;
/// A shorter key could be guessed.
const MIN_KEY_CHARS: usize = 32;
/// How a copy begins that format 1 has sealed.
const AGE_HEADER: &[u8] = b"age-encryption.org/";

pub struct Key {
    pub file: PathBuf,
    text: String,
    /// Each sealed chunk begins with this.
    id: [u8; ID_BYTES],
    nonces: [u8; 32],
    cipher: XChaCha20Poly1305,
}

/// Every key that something in a store may have been sealed with.
pub struct Keys {
    found: Vec<Key>,
    /// Where keys were when they were used.
    used_at: Vec<PathBuf>,
}

impl Key {
    /// The key for new copies in `chunks`. It is made if there is none yet.
    pub fn for_sealing(chunks: &ChunkStore, key_file: Option<&Path>) -> Result<Self> {
        let places =
            key_file.map_or_else(|| Dirs::from_environment().map(|it| it.key_files()), |it| Ok(vec![it.into()]))?;
        let try_next = |key: Result<Self>, file: &PathBuf| key.or_else(|_| Self::read_or_make(file));
        let key = places.iter().fold(Err(anyhow!("a key has no place")), try_next)?;
        // A reader may have other settings and variables.
        files::create_private_dir(&key_links(chunks))?;
        files::point_link(&key_links(chunks).join(format!("{:016x}", u64::from_be_bytes(key.id))), &key.file)?;
        Ok(key)
    }

    fn read_or_make(file: &Path) -> Result<Self> {
        if !file.exists() {
            let folder = file.parent().unwrap_or(file);
            files::create_private_dir(folder)?;
            let mut new = scratch::file_for(folder)?;
            writeln!(new, "{}", random_hex(32)?)?;
            sync::file(new.as_file())?;
            // Another process may have made one meanwhile, which then is the key.
            let _ = new.persist_noclobber(file);
            sync::path(folder)?;
        }
        Self::read(file)
    }

    fn read(file: &Path) -> Result<Self> {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read the key {}", file.display()))?;
        let text = text.trim().to_owned();
        ensure!(text.len() >= MIN_KEY_CHARS, "{} is too short to be a key", file.display());
        let derive = |purpose| blake3::derive_key(purpose, text.as_bytes());
        let id = derive("wipsnap 2 key id");
        Ok(Self {
            file: file.to_owned(),
            id: std::array::from_fn(|position| id[position]),
            nonces: derive("wipsnap 2 chunk nonces"),
            cipher: XChaCha20Poly1305::new(&derive("wipsnap 2 chunk cipher").into()),
            text,
        })
    }

    pub fn seal(&self, chunk: &[u8]) -> Vec<u8> {
        let mut nonce = XNonce::default();
        blake3::Hasher::new_keyed(&self.nonces).update(chunk).finalize_xof().fill(&mut nonce);
        let sealed = self.cipher.encrypt(&nonce, chunk).expect("a chunk is far below the cipher's limit");
        [&self.id[..], &nonce, &sealed].concat()
    }

    pub(super) fn unseal(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.strip_prefix(&self.id)?.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(&XNonce::from(*nonce), rest).ok()
    }
}

impl Keys {
    pub fn of(chunks: &ChunkStore) -> Self {
        let mut used_at = Vec::from_iter(files::children(&key_links(chunks)).iter().flat_map(|it| pointer::read(it)));
        used_at.dedup();
        let mut places = used_at.clone();
        if let Ok(dirs) = Dirs::from_environment() {
            places.extend(LoadedSettings::load(&dirs, None).settings.key_file.into_iter().chain(dirs.key_files()));
        }
        Self { found: places.iter().filter_map(|file| Key::read(file).ok()).collect(), used_at }
    }

    /// Copies the key that `chunks` has used to where it lasts as long as they do, if they have left it behind.
    pub fn take_along(chunks: &ChunkStore, dirs: &Dirs) -> Result<()> {
        let places = dirs.key_files();
        let [best, former] = places.as_slice() else { return Ok(()) };
        if !best.starts_with(&dirs.data) || !former.exists() {
            return Ok(());
        }
        let links = files::children(&key_links(chunks));
        for link in links.iter().filter(|link| pointer::read(link).is_ok_and(|target| target == *former)) {
            let copy = dirs.create(FORMER_KEYS)?.join(link.file_name().unwrap_or_default());
            files::replace(&copy, &fs::read(former)?, Durability::Synced)?;
            files::point_link(link, &copy)?;
        }
        Ok(())
    }

    /// Writes what `chunks` has sealed under `digest` to `out`.
    pub fn unseal_into(&self, chunks: &ChunkStore, digest: Digest, out: &mut dyn Write) -> Result<()> {
        let no_key = || {
            let place = text::first_and_more(self.used_at.iter().map(|file| text::path(file)))
                .unwrap_or("secrets.key".to_owned());
            anyhow!("the key that it was sealed with is missing; put that back at {place}, or name it in key_file")
        };
        let mut whole = blake3::Hasher::new();
        for chunk in chunks.chunks_of(digest)? {
            let sealed = chunks.read_chunk(chunk).map_err(|_| damaged_copy())?;
            if sealed.starts_with(AGE_HEADER) {
                return Ok(out.write_all(&self.unseal_format_1(&chunks.read(digest)?).ok_or_else(no_key)?)?);
            }
            whole.update(&sealed);
            out.write_all(&self.found.iter().find_map(|key| key.unseal(&sealed)).ok_or_else(no_key)?)?;
        }
        if whole.finalize() == digest.0 { Ok(()) } else { Err(damaged_copy()) }
    }

    fn unseal_format_1(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.found.iter().find_map(|key| age::decrypt(&key.text.parse::<pq::Identity>().ok()?, sealed).ok())
    }
}

/// It has a symlink to each key that was used.
fn key_links(chunks: &ChunkStore) -> PathBuf {
    chunks.dir.join("keys")
}
