//! Printing changes: as figures, and as patches.

use std::io::{self, Write as _};

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    output::{BOLD, CYAN, DIM, GREEN, PURPLE, RED, diffstat, line_counts, paint, say},
    pager::is_for_terminal,
};
use crate::{
    model::{Change, ChangeKind},
    platform::base::text,
    service::{ops::CountedChange, types::PatchStyle},
};

pub fn print_stats(changes: &[CountedChange]) -> Result<()> {
    let name = |change: &Change| match &change.from {
        Some(old) => format!("{old} → {}", change.at),
        None => change.at.to_string(),
    };
    let width = changes.iter().map(|counted| name(&counted.change).chars().count()).max().unwrap_or(0).min(60);
    for CountedChange { change, stat } in changes {
        let mut notes = vec![if stat.binary { "binary".to_owned() } else { line_counts(*stat) }];
        // A saved version may be a secret, or have no copy to count the lines of.
        let is_uncounted = change.is_secret()
            || [&change.before, &change.after].iter().filter_map(|it| it.file()).any(|it| !it.is_captured());
        if change.kind() == ChangeKind::Skipped || (is_uncounted && stat.added + stat.removed == 0 && !stat.binary) {
            notes.clear();
        }
        notes.extend(change.remark().map(|remark| paint(DIM, remark)));
        notes.extend(change.is_concurrent().then(|| paint(PURPLE, "● concurrent")));
        notes.extend(change.is_shared().then(|| paint(PURPLE, "● shared with someone else")));
        say!(" {:<8}  {:<width$}  {}", change.kind().name(), name(change), notes.join("  "));
    }
    say!(" {}", diffstat(changes.iter().map(|counted| counted.stat).sum()));
    Ok(())
}

/// As git's `--name-only` has it, or its `--name-status`.
pub fn print_name(change: &Change, with_status: bool) -> Result<()> {
    let letter = if change.before.is_absent() {
        'A'
    } else if change.after.is_absent() {
        'D'
    } else {
        'M'
    };
    match &change.from {
        _ if !with_status => say!("{}", change.at),
        Some(from) => say!("R\t{from}\t{}", change.at),
        None => say!("{letter}\t{}", change.at),
    }
    Ok(())
}

/// What goes into a pipe may be given to `git apply`.
pub fn patch_style() -> PatchStyle {
    PatchStyle { is_for_reading: is_for_terminal(), ..PatchStyle::default() }
}

/// A pipe gets the exact bytes. A terminal gets colours, and no control code from any file.
pub fn print_patch(patch: &[u8]) -> Result<()> {
    if is_for_terminal() {
        return write_patch_to(&mut anstream::stdout(), patch);
    }
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(patch).and_then(|()| stdout.flush())?)
}

pub fn write_patch_to(out: &mut dyn io::Write, patch: &[u8]) -> Result<()> {
    let (mut in_header, mut in_binary) = (true, false);
    for line in patch.lines() {
        if line.starts_with(b"diff --git ") {
            (in_header, in_binary) = (true, false);
        }
        in_header &= !line.starts_with(b"@@");
        let (style, line) = match line {
            _ if in_binary => continue,
            b"GIT binary patch" if in_header => {
                in_binary = true;
                (anstyle::Style::new(), b"Binary file changed".as_slice())
            }
            _ if in_header => (BOLD, line),
            [b'@', ..] => (CYAN, line),
            [b'+', ..] => (GREEN, line),
            [b'-', ..] => (RED, line),
            _ => (anstyle::Style::new(), line),
        };
        writeln!(out, "{}", paint(style, text::printable_lines(line)))?;
    }
    Ok(())
}
