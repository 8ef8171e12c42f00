//! The user's databases: telling them on the disk, reading one at a single moment, and asking SQLite itself.

mod moment;
mod pages;
mod sqlite;

use std::{io::Read, path::Path};

pub use self::{
    moment::{Image, Moment, Reading},
    pages::Outline,
    sqlite::{Reload, Unpacked},
};
use crate::{
    model::database::{Engine, FolderEngine, START_BYTES},
    platform::sys::{file, stamp::Stamp},
};

/// The engine of the file at `path`, if that is a database.
pub fn engine_at(path: &Path) -> Option<Engine> {
    Stamp::of_entry(path).filter(|stamp| !stamp.is_dir() && Engine::may_have_size(stamp.size))?;
    let mut start = [0; START_BYTES];
    file::open_regular(path).and_then(|(mut opened, _)| opened.read_exact(&mut start)).ok()?;
    Engine::of(&start)
}

/// The engine of the folder `dir`, if that is a database.
pub fn folder_engine_at(dir: &Path) -> Option<FolderEngine> {
    FolderEngine::of(|name| Some(Stamp::of_entry(&dir.join(name))?.size))
}
