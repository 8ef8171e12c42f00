//! Changes as patches that `git apply` accepts.

use std::io::Write;

use anyhow::Result;
use bstr::ByteSlice;
use flate2::{Compression, write::ZlibEncoder};
use similar::DiffTag;

use super::changes::{Change, ChangeStatus};
use crate::{
    model::{FileKind, Slot, Version, diff_lines, is_binary},
    storage::objects::Objects,
};

const CONTEXT_LINES: usize = 3;

/// The patch for one change. It is empty for what git has no way to say: a skip, or a file turned private.
pub fn write_patch(out: &mut Vec<u8>, change: &Change, objects: &Objects) -> Result<()> {
    let (before, after) = (change.before.file(), change.after.file());
    let is_link = |version: Version| version.kind == FileKind::Symlink;
    if let (Some(before), Some(after)) = (before, after) {
        if is_link(before) != is_link(after) {
            let path = change.old_path.clone().unwrap_or_else(|| change.path.clone());
            write_patch(out, &Change { path, old_path: None, after: Slot::Absent, ..change.clone() }, objects)?;
            return write_patch(out, &Change { old_path: None, before: Slot::Absent, ..change.clone() }, objects);
        }
        if (before.blob, before.kind) == (after.blob, after.kind) && change.old_path.is_none() {
            return Ok(());
        }
    }
    if change.status() == ChangeStatus::Skipped {
        return Ok(());
    }
    let old_path = change.old_path.as_ref().unwrap_or(&change.path);
    let (old_name, new_name) = (name("a/", old_path), name("b/", &change.path));
    writeln!(out, "diff --git {old_name} {new_name}")?;
    let mode = |version: Version| version.kind.tree_mode().as_octal_str();
    let mut same_mode = String::new();
    match (before, after) {
        (None, Some(after)) => writeln!(out, "new file mode {}", mode(after))?,
        (Some(before), None) => writeln!(out, "deleted file mode {}", mode(before))?,
        (Some(before), Some(after)) if before.kind != after.kind => {
            writeln!(out, "old mode {}\nnew mode {}", mode(before), mode(after))?
        }
        _ => same_mode = after.map(|after| format!(" {}", mode(after))).unwrap_or_default(),
    }
    if change.old_path.is_some() {
        writeln!(out, "rename from {}\nrename to {}", name("", old_path), name("", &change.path))?;
    }
    let [old_id, new_id] =
        [before, after].map(|version| version.map_or(gix::ObjectId::null(objects.hash), |version| version.blob.0));
    if old_id == new_id {
        return Ok(());
    }
    let [old, new] = change.contents(objects)?;
    if is_binary(&old) || is_binary(&new) {
        // Git applies a binary patch only with ids in full.
        writeln!(out, "index {old_id}..{new_id}{same_mode}\nGIT binary patch")?;
        write_binary(out, &new)?;
        return write_binary(out, &old);
    }
    writeln!(out, "index {}..{}{same_mode}", old_id.to_hex_with_len(8), new_id.to_hex_with_len(8))?;
    if old == new {
        return Ok(());
    }
    for (marker, version, name) in [("---", before, old_name), ("+++", after, new_name)] {
        match version {
            None => writeln!(out, "{marker} /dev/null")?,
            Some(_) => writeln!(out, "{marker} {name}{}", if name.contains(' ') { "\t" } else { "" })?,
        }
    }
    write_hunks(out, &old, &new)
}

fn name(prefix: &str, path: &[u8]) -> String {
    let whole = [prefix.as_bytes(), path].concat();
    gix::quote::ansi_c::quote(whole.as_bstr()).to_string()
}

fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> Result<()> {
    let [old, new] = [old, new].map(|content| content.lines_with_terminator().collect::<Vec<_>>());
    let mut shift = 0;
    for hunk in similar::group_diff_ops(diff_lines(&old, &new), CONTEXT_LINES) {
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
            old[operation.old_range()]
                .iter()
                .for_each(|line| write_line(out, if is_equal { b' ' } else { b'-' }, line));
            new[operation.new_range()].iter().filter(|_| !is_equal).for_each(|line| write_line(out, b'+', line));
        }
    }
    Ok(())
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
