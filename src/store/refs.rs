//! Listing a store's refs, damaged ones included.

use std::fs;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::Store;
use crate::{
    base::{error::IfPresent, oid::Oid},
    project::read_packed_refs,
};

pub const SNAPSHOT_REFS: &str = "refs/wip-snapshots/";
pub const CHECKPOINT_REFS: &str = "refs/wip-checkpoints/";

#[derive(Clone, Debug)]
pub struct Ref {
    pub name: String,
    /// `None` if the ref's file is damaged.
    pub target: Option<Oid>,
}

impl Store {
    /// The refs beneath any of `prefixes`, which end in a slash, sorted by name.
    ///
    /// Unlike a project's refs, these decide what is deleted, so one that cannot be read is an error.
    pub fn refs(&self, prefixes: &[&str]) -> Result<Vec<Ref>> {
        self.refs_where(prefixes, &|_| true)
    }

    /// As [`Self::refs`], without reading those whose names are not wanted.
    pub fn refs_where(&self, prefixes: &[&str], is_wanted: &dyn Fn(&[u8]) -> bool) -> Result<Vec<Ref>> {
        // Loose refs come first: packing writes `packed-refs` before it removes them.
        let mut refs = Vec::new();
        for prefix in prefixes {
            self.loose_refs(prefix, is_wanted, &mut refs)
                .with_context(|| format!("cannot list the refs in {}", self.git_dir.display()))?;
        }
        let path = self.git_dir.join("packed-refs");
        let packed = fs::read(&path)
            .if_present()
            .with_context(|| format!("cannot read {}", path.display()))?
            .unwrap_or_default();
        for prefix in prefixes {
            refs.extend(
                read_packed_refs(&packed, prefix)
                    .filter(|(name, _)| is_wanted(name))
                    .map(|(name, id)| Ref { name: name.to_str_lossy().into_owned(), target: Some(id) }),
            );
        }
        refs.sort_by(|a, b| a.name.cmp(&b.name));
        refs.dedup_by(|packed, loose| {
            let is_same = packed.name == loose.name;
            if is_same {
                loose.target = loose.target.or(packed.target);
            }
            is_same
        });
        Ok(refs)
    }

    /// The target of a ref that has not been packed.
    pub fn loose_ref(&self, name: &str) -> Option<Oid> {
        Oid::from_hex(fs::read(self.git_dir.join(name)).ok()?.trim_end())
    }

    /// Whether every line of `packed-refs` can be read, so that no ref is missing from a listing.
    pub fn has_whole_packed_refs(&self) -> Result<bool> {
        let Some(packed) = fs::read(self.git_dir.join("packed-refs")).if_present()? else { return Ok(true) };
        let ref_lines = packed.lines().filter(|line| !line.starts_with(b"#") && !line.starts_with(b"^"));
        Ok(packed.ends_with(b"\n") && ref_lines.count() == read_packed_refs(&packed, "refs/").count())
    }

    fn loose_refs(&self, prefix: &str, is_wanted: &dyn Fn(&[u8]) -> bool, refs: &mut Vec<Ref>) -> std::io::Result<()> {
        for entry in fs::read_dir(self.git_dir.join(prefix)).if_present()?.into_iter().flatten() {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                self.loose_refs(&format!("{name}/"), is_wanted, refs)?;
            } else if !name.ends_with(".lock")
                && is_wanted(name.as_bytes())
                && let Some(content) = fs::read(entry.path()).if_present()?
            {
                refs.push(Ref { name, target: Oid::from_hex(content.trim_end()) });
            }
        }
        Ok(())
    }
}
