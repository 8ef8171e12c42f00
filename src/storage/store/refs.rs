//! Listing a store's refs, damaged ones included.
//!
//! gix's ref store stops at a damaged line of `packed-refs`. Here damage costs one ref and is seen, which
//! deleting relies on, and the newest refs are found by bisection without reading the rest.

use std::{
    fs::{self, File},
    io::{self, Read},
    ops::Range,
    path::Path,
};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::Store;
use crate::{
    model::Oid,
    platform::{
        base::error::IfPresent,
        sys::{file, file::FileAt},
    },
    storage::git::{packed_lines, read_packed_refs},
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
        let mut refs = self.loose_refs_from(prefixes, "")?;
        let packed = self.packed_refs_from(prefixes, "")?;
        for (name, id) in prefixes.iter().flat_map(|prefix| read_packed_refs(&packed, prefix)) {
            refs.push(Ref { name: name.to_str_lossy().into_owned(), target: Some(id) });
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

    /// Calls `visit` for each ref whose name is one of `prefixes` and a number from `first` on, with the position of
    /// its prefix. A loose ref comes after the packed one that it overrides. A timeline has too many to keep their names.
    pub fn for_each_numbered_ref(
        &self,
        prefixes: &[&str],
        first: u64,
        mut visit: impl FnMut(usize, u64, Option<&gix::ObjectId>),
    ) -> Result<()> {
        let first_name = if first > 0 { format!("{first:010}") } else { String::new() };
        let loose = self.loose_refs_from(prefixes, &first_name)?;
        let packed = self.packed_refs_from(prefixes, &first_name)?;
        let numbered = |name: &[u8]| {
            let (position, digits) = prefixes
                .iter()
                .enumerate()
                .find_map(|(position, prefix)| Some((position, name.strip_prefix(prefix.as_bytes())?)))?;
            Some((position, number_in(digits).filter(|number| *number >= first)?))
        };
        packed_lines(&packed).for_each(|(name, hex)| {
            // Moving an id out of its result takes longer than decoding it.
            if let Some((position, number)) = numbered(name)
                && let Ok(id) = &gix::ObjectId::from_hex(hex)
            {
                visit(position, number, Some(id));
            }
        });
        for Ref { name, target } in &loose {
            if let Some((position, number)) = numbered(name.as_bytes()) {
                visit(position, number, target.as_ref().map(|id| &id.0));
            }
        }
        Ok(())
    }

    /// These must be read first: packing writes `packed-refs` before it removes them.
    fn loose_refs_from(&self, prefixes: &[&str], first: &str) -> Result<Vec<Ref>> {
        let mut refs = Vec::new();
        for prefix in prefixes {
            self.loose_refs(prefix, &format!("{prefix}{first}"), &mut refs)
                .with_context(|| format!("cannot list the refs in {}", self.git_dir.display()))?;
        }
        refs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(refs)
    }

    fn packed_refs_from(&self, prefixes: &[&str], first: &str) -> Result<file::Bytes> {
        let path = self.git_dir.join("packed-refs");
        // A full listing does not rely on the order of the lines, which may be damaged.
        let packed = if first.is_empty() {
            File::open(&path).and_then(|opened| file::bytes_of(&opened))
        } else {
            packed_lines_from(&path, prefixes, first).map(|it| Box::new(it) as _)
        };
        Ok(packed
            .if_present()
            .with_context(|| format!("cannot read {}", path.display()))?
            .unwrap_or_else(|| Box::new(Vec::new())))
    }

    /// Whether every line of `packed-refs` can be read, so that no ref is missing from a listing.
    pub fn has_whole_packed_refs(&self) -> Result<bool> {
        let Some(packed) = fs::read(self.git_dir.join("packed-refs")).if_present()? else { return Ok(true) };
        let ref_lines = packed.lines().filter(|line| !line.starts_with(b"#") && !line.starts_with(b"^"));
        Ok(packed.ends_with(b"\n") && ref_lines.count() == read_packed_refs(&packed, "refs/").count())
    }

    fn loose_refs(&self, prefix: &str, first: &str, refs: &mut Vec<Ref>) -> io::Result<()> {
        for entry in fs::read_dir(self.git_dir.join(prefix)).if_present()?.into_iter().flatten() {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                self.loose_refs(&format!("{name}/"), first, refs)?;
            } else if !name.ends_with(".lock")
                && *name >= *first
                && let Some(content) = read_ref_file(&entry.path()).if_present()?
            {
                refs.push(Ref { name, target: Oid::from_hex(content.trim_end()) });
            }
        }
        Ok(())
    }
}

/// One read has all of a sound one, and a timeline may have hundreds.
fn read_ref_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = [0; 128];
    let length = File::open(path)?.read(&mut content)?;
    Ok(content[..length].to_vec())
}

/// The lines of `packed-refs` from `first` to the end of each prefix, and some around them.
fn packed_lines_from(path: &Path, prefixes: &[&str], first: &str) -> io::Result<Vec<u8>> {
    let (file, mut lines) = (File::open(path)?, Vec::new());
    for prefix in prefixes {
        let start = stretch_around(&file, &format!("{prefix}{first}"))?.start;
        let end = stretch_around(&file, &format!("{prefix}{}", char::MAX))?.end;
        let mut stretch = vec![0; end.saturating_sub(start) as usize];
        file.read_exact_at(&mut stretch, start)?;
        lines.extend(whole_lines(&stretch).flatten());
    }
    Ok(lines)
}

/// A general parser checks each step for overflow, which shows with tens of thousands of refs.
fn number_in(digits: &[u8]) -> Option<u64> {
    let is_number = (1..20).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

/// Bisects `packed-refs` down to a short stretch whose whole lines include the place where `name` belongs.
fn stretch_around(file: &File, name: &str) -> io::Result<Range<u64>> {
    const PROBE_BYTES: u64 = 512;
    let (mut stretch, mut probe) = (0..file.metadata()?.len(), [0; PROBE_BYTES as usize]);
    while stretch.end - stretch.start > 4 * PROBE_BYTES {
        let middle = stretch.start.midpoint(stretch.end);
        file.read_exact_at(&mut probe, middle)?;
        match whole_lines(&probe).find_map(|line| line.trim_end().split_once_str(" ")) {
            Some((_, found)) if found < name.as_bytes() => stretch.start = middle,
            Some(_) => stretch.end = middle + PROBE_BYTES,
            None => break,
        }
    }
    Ok(stretch)
}

/// Leaves out the first line, which is cut or is the header, and a last one that is cut.
fn whole_lines(stretch: &[u8]) -> impl Iterator<Item = &[u8]> {
    stretch.lines_with_terminator().skip(1).filter(|line| line.ends_with(b"\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisecting_finds_every_later_ref_and_reads_few_others() {
        let names =
            ["a", "b", "c"].map(|timeline| (1..=300).map(move |number| format!("refs/{timeline}/{number:010}")));
        let names: Vec<_> = names.into_iter().flatten().collect();
        let lines: String = names.iter().map(|name| format!("{} {name}\n", "1".repeat(40))).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("# pack-refs with: sorted \n{lines}")).unwrap();

        for (position, name) in names.iter().enumerate() {
            let (prefix, first) = name.split_at(7);
            let packed = packed_lines_from(file.path(), &[prefix], first).unwrap();
            let found = read_packed_refs(&packed, prefix).map(|(found, _)| found).filter(|found| **found >= *name);
            let wanted = &names[position..(position + 1).next_multiple_of(300)];
            assert_eq!(found.collect::<Vec<_>>(), wanted);
            assert!(packed.lines().count() < wanted.len() + 80);
        }
    }
}
