//! How paths are written in JSON: as text, and also in base64 if that would lose something.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use bstr::ByteSlice;
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    model::{Location, RepoPathBuf},
    platform::sys::bytes,
};

/// The fields `path` and `path_base64`. Use it with `flatten`, as the three below.
pub fn path<S: Serializer>(path: &impl AsRef<[u8]>, serializer: S) -> Result<S::Ok, S::Error> {
    fields("path", Some(path.as_ref()), serializer)
}

pub fn optional_path<S: Serializer>(path: &Option<RepoPathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    fields("path", path.as_ref().map(AsRef::as_ref), serializer)
}

pub fn old_path<S: Serializer>(path: &Option<Location>, serializer: S) -> Result<S::Ok, S::Error> {
    fields("old_path", path.as_ref().map(AsRef::as_ref), serializer)
}

pub fn project<S: Serializer>(root: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    fields("project", Some(&bytes::of_path(root)), serializer)
}

/// A path as text alone.
pub fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&bytes::of_path(path).to_str_lossy())
}

pub fn optional_lossy<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(|path| bytes::of_path(path).to_string()).serialize(serializer)
}

pub fn names<S: Serializer>(paths: &[Location], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.as_bytes().to_str_lossy()))
}

pub fn display<S: Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn fields<S: Serializer>(name: &str, path: Option<&[u8]>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(None)?;
    fields.serialize_entry(name, &path.map(ByteSlice::to_str_lossy))?;
    if let Some(path) = path.filter(|path| !path.is_utf8()) {
        fields.serialize_entry(&format!("{name}_base64"), &STANDARD.encode(path))?;
    }
    fields.end()
}
