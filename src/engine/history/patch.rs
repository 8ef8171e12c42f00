//! Changes as patches that `git apply` accepts.

use std::io::Write;

use anyhow::Result;
use bstr::ByteSlice;
use flate2::{Compression, write::ZlibEncoder};
use similar::DiffTag;

use super::contents::Contents;
use crate::model::{Change, FileKind, HashKind, Location, ObjectKind, Oid, Whitespace, is_binary, notebook};

const CONTEXT_LINES: usize = 3;

/// Only the default gives a patch that applies.
#[derive(Clone, Copy, Default)]
pub struct PatchStyle {
    pub whitespace: Whitespace,
    /// A notebook shows as its cells.
    pub is_for_reading: bool,
}

impl Contents {
    /// The patch for one change. It is empty for what cannot be shown, and for what git has no way to say, such as a
    /// file turned private.
    pub fn patch(&self, change: &Change, style: PatchStyle) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        let Some([old, new]) = self.sides(change)? else { return Ok(patch) };
        let (before, after) = (change.before.file().map(|it| it.kind()), change.after.file().map(|it| it.kind()));
        let [old, new] = [(before, old), (after, new)].map(|(kind, bytes)| kind.map(|kind| Side { kind, bytes }));

        let is_link = |kind: FileKind| kind == FileKind::Symlink;
        let from = change.from.as_ref().unwrap_or(&change.at);
        if before.zip(after).is_some_and(|(before, after)| is_link(before) != is_link(after)) {
            write_patch(&mut patch, [from, from], [old, None], self.objects.hash, style)?;
            write_patch(&mut patch, [&change.at, &change.at], [None, new], self.objects.hash, style)?;
        } else if old != new || change.from.is_some() {
            write_patch(&mut patch, [from, &change.at], [old, new], self.objects.hash, style)?;
        }
        Ok(patch)
    }
}

#[derive(PartialEq)]
struct Side {
    kind: FileKind,
    bytes: Vec<u8>,
}

fn write_patch(
    out: &mut Vec<u8>,
    [from, to]: [&Location; 2],
    sides: [Option<Side>; 2],
    hash: HashKind,
    style: PatchStyle,
) -> Result<()> {
    let [before, after] = sides.each_ref().map(|side| side.as_ref().map(|side| side.kind));
    let (old_name, new_name, start) = (name("a/", from), name("b/", to), out.len());
    writeln!(out, "diff --git {old_name} {new_name}")?;
    let mode = |kind: FileKind| kind.tree_mode().as_octal_str();
    let mut same_mode = String::new();
    match (before, after) {
        (None, Some(after)) => writeln!(out, "new file mode {}", mode(after))?,
        (Some(before), None) => writeln!(out, "deleted file mode {}", mode(before))?,
        (Some(before), Some(after)) if before != after => {
            writeln!(out, "old mode {}\nnew mode {}", mode(before), mode(after))?
        }
        _ => same_mode = after.map(|after| format!(" {}", mode(after))).unwrap_or_default(),
    }
    if from != to {
        writeln!(out, "rename from {}\nrename to {}", name("", from), name("", to))?;
    }
    let id_of = |side: &Option<Side>| {
        side.as_ref().map_or(Ok(hash.null()), |it| Oid::of(hash, ObjectKind::Blob, &it.bytes).map(|id| id.0))
    };
    let (old_id, new_id) = (id_of(&sides[0])?, id_of(&sides[1])?);
    if old_id == new_id {
        return Ok(());
    }
    let [old, new] = sides.map(|side| side.map(|it| it.bytes).unwrap_or_default());
    if is_binary(&old) || is_binary(&new) {
        // Git applies a binary patch only with ids in full.
        writeln!(out, "index {old_id}..{new_id}{same_mode}\nGIT binary patch")?;
        write_binary(out, &new)?;
        return write_binary(out, &old);
    }
    writeln!(out, "index {}..{}{same_mode}", old_id.to_hex_with_len(8), new_id.to_hex_with_len(8))?;
    let as_cells = |content: &Vec<u8>| if content.is_empty() { Some(Vec::new()) } else { notebook::as_text(content) };
    let is_notebook = style.is_for_reading && notebook::has_its_name(to.as_bytes());
    let cells = is_notebook.then(|| as_cells(&old).zip(as_cells(&new))).flatten();
    let (is_as_cells, (old, new)) = (cells.is_some(), cells.unwrap_or((old, new)));
    let hunks = hunks(&old, &new, style.whitespace)?;
    if hunks.is_empty() {
        if is_as_cells {
            writeln!(out, "Only outputs or metadata have changed.")?;
        } else if before == after && from == to {
            out.truncate(start);
        }
        return Ok(());
    }
    for (marker, version, name) in [("---", before, old_name), ("+++", after, new_name)] {
        match version {
            None => writeln!(out, "{marker} /dev/null")?,
            Some(_) => writeln!(out, "{marker} {name}{}", if name.contains(' ') { "\t" } else { "" })?,
        }
    }
    Ok(out.write_all(&hunks)?)
}

/// As in git, a path outside the project loses its first slash.
fn name(prefix: &str, at: &Location) -> String {
    let whole = [prefix.as_bytes(), at.as_bytes().trim_start_with(|it| it == '/')].concat();
    gix::quote::ansi_c::quote(whole.as_bstr()).to_string()
}

fn hunks(old: &[u8], new: &[u8], whitespace: Whitespace) -> Result<Vec<u8>> {
    let [old, new] = [old, new].map(|content| content.lines_with_terminator().collect::<Vec<_>>());
    let (mut out, mut shift) = (Vec::new(), 0);
    for hunk in similar::group_diff_ops(whitespace.diff(&old, &new), CONTEXT_LINES) {
        let Some(first) = hunk.first() else { continue };
        let old_length: usize = hunk.iter().map(|operation| operation.old_range().len()).sum();
        let new_length: usize = hunk.iter().map(|operation| operation.new_range().len()).sum();
        // Only a hunk at the very top of a file starts without context.
        let old_line = if first.tag() == DiffTag::Equal { first.old_range().start } else { 0 };
        let new_line = old_line.saturating_add_signed(shift);
        shift += new_length as isize - old_length as isize;
        let range = |start: usize, length: usize| {
            if length == 1 { format!("{}", start + 1) } else { format!("{},{length}", start + length.min(1)) }
        };
        writeln!(out, "@@ -{} +{} @@", range(old_line, old_length), range(new_line, new_length))?;
        for operation in hunk {
            let is_equal = operation.tag() == DiffTag::Equal;
            old[operation.old_range()].iter().filter(|_| !is_equal).for_each(|line| write_line(&mut out, b'-', line));
            new[operation.new_range()]
                .iter()
                .for_each(|line| write_line(&mut out, if is_equal { b' ' } else { b'+' }, line));
        }
    }
    Ok(out)
}

fn write_line(out: &mut Vec<u8>, sign: u8, line: &[u8]) {
    out.push(sign);
    out.extend(line);
    if !line.ends_with(b"\n") {
        out.extend(b"\n\\ No newline at end of file\n");
    }
}

/// Git's own base 85, in lines that each start with their length.
fn write_binary(out: &mut Vec<u8>, content: &[u8]) -> Result<()> {
    const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content)?;
    writeln!(out, "literal {}", content.len())?;
    for line in encoder.finish()?.chunks(52) {
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|position| group.get(position).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|power| DIGITS[(value / 85_u32.pow(power) % 85) as usize]));
        }
        out.push(b'\n');
    }
    out.push(b'\n');
    Ok(())
}
