//! One file's diff as a table, split or unified, with unchanged stretches folded away.

use std::ops::Range;

use bstr::ByteSlice;
use maud::{Markup, html};
use similar::{DiffOp, DiffTag};

use super::{
    address::{Action, Address, name_of},
    long_lines::{Excerpt, excerpts_of},
    paint::{self, Painter},
    request::Request,
    search::hits_in,
    view::Item,
};
use crate::model::{Version, diff_lines};

const CONTEXT_ROWS: usize = 3;
/// A fold takes a row itself, so it is not worth making for fewer.
const MIN_FOLD: usize = 3;
/// What lies past this many rows is fetched when the reader gets there.
const MAX_ROWS: usize = 400;

/// A line of the old side beside one of the new, as positions from 0.
#[derive(Clone, Copy)]
struct Row {
    lines: [Option<usize>; 2],
    is_changed: bool,
    /// The line of the new side at which its hunk starts.
    hunk: Option<usize>,
    starts_hunk: bool,
}

pub struct Table<'a> {
    rows: Vec<Row>,
    lines: [Vec<&'a [u8]>; 2],
    painters: [Painter; 2],
    has_numbers: bool,
    /// Where more of its rows can be had.
    place: Address,
    /// The new side's id, if its hunks can be undone one by one.
    undoable: Option<Version>,
}

impl<'a> Table<'a> {
    pub fn new(request: &Request, item: &Item, sides: &'a [Vec<u8>; 2], place: Address, can_undo: bool) -> Self {
        let lines = sides.each_ref().map(|content| content.lines_with_terminator().collect::<Vec<_>>());
        let squeezed = |side: usize| {
            Vec::from_iter(lines[side].iter().map(|line| line.fields().flatten().copied().collect::<Vec<_>>()))
        };
        let operations = match place.spaces.map(|_| [squeezed(0), squeezed(1)]) {
            Some([old, new]) => diff_lines(
                &Vec::from_iter(old.iter().map(Vec::as_slice)),
                &Vec::from_iter(new.iter().map(Vec::as_slice)),
            ),
            None => diff_lines(&lines[0], &lines[1]),
        };
        let (mut rows, mut new_lines) = (Vec::<Row>::new(), 0);
        for (tag, mut old, mut new) in operations.iter().map(DiffOp::as_tag_tuple) {
            let (count, is_changed) = (old.len().max(new.len()), tag != DiffTag::Equal);
            let going_on = rows.last().and_then(|last| last.hunk);
            let hunk = is_changed.then(|| going_on.unwrap_or(new_lines));
            new_lines += new.len();
            let starts_hunk = |row| row == 0 && hunk != going_on && is_changed;
            rows.extend((0..count).map(|row| Row {
                lines: [old.next(), new.next()],
                is_changed,
                hunk,
                starts_hunk: starts_hunk(row),
            }));
        }
        let change = &item.change;
        let is_edit = !change.is_concurrent() && change.from.is_none() && change.before.file().is_some();
        let undoable = change.after.file().filter(|_| can_undo && is_edit && place.spaces.is_none());
        let painters = [(); 2].map(|()| Painter::new(&item.change.at, request.deadline));
        Self { rows, lines, painters, has_numbers: !item.is_excerpt, place, undoable }
    }

    pub fn whole(mut self) -> Markup {
        if self.rows.iter().all(|row| !row.is_changed) {
            return html! { p.aside { "Only whitespace changed." } };
        }
        let layout = if self.is_unified() { "unified" } else { "split" };
        html! { table.diff.(layout) {
            colgroup {
                @if self.is_unified() { col.number; col.number; col; } @else { col.number; col; col.number; col; }
            }
            tbody { (self.rows(0, None)) }
        } }
    }

    /// The rows from `start` on, as the view has them, or all of those up to `end`.
    pub fn rows(&mut self, start: usize, end: Option<usize>) -> Markup {
        let may_fold = end.is_none() && self.place.context.is_none();
        let last = end.unwrap_or(usize::MAX).min(self.rows.len());
        let (mut parts, mut position, mut room) = (Vec::new(), start, MAX_ROWS);
        while position < last && room > 0 {
            let is_changed = self.rows[position].is_changed;
            let run_end = (position..last).find(|row| self.rows[*row].is_changed != is_changed).unwrap_or(last);
            let hidden = position + if position == 0 { 0 } else { CONTEXT_ROWS }
                ..run_end.saturating_sub(if run_end == last { 0 } else { CONTEXT_ROWS });
            if may_fold && !is_changed && hidden.len() >= MIN_FOLD {
                parts.extend([
                    self.run(position..hidden.start),
                    self.fold(hidden.clone()),
                    self.run(hidden.end..run_end),
                ]);
                (position, room) = (run_end, room.saturating_sub(2 * CONTEXT_ROWS));
            } else {
                let shown = position..run_end.min(position + room);
                (position, room) = (shown.end, room - shown.len());
                parts.push(self.run(shown));
            }
        }
        html! {
            @for part in parts { (part) }
            @if position < last {
                tr.fold data-load=(Address { start: Some(position), end, ..self.place.clone() }.at("/file")) {
                    td colspan=(self.columns()) { "Loading…" }
                }
            }
        }
    }

    /// A new or deleted file has one side, and needs the room of both.
    fn is_unified(&self) -> bool {
        self.place.layout.is_some() || self.lines.iter().any(Vec::is_empty)
    }

    fn columns(&self) -> usize {
        if self.is_unified() { 3 } else { 4 }
    }

    fn fold(&self, hidden: Range<usize>) -> Markup {
        let source = Address { start: Some(hidden.start), end: Some(hidden.end), ..self.place.clone() };
        html! { tr.fold { td colspan=(self.columns()) {
            button data-expand=(source.at("/file")) { "Show " (hidden.len()) " unchanged lines" }
        } } }
    }

    /// Rows that are all changed or all unchanged.
    fn run(&mut self, range: Range<usize>) -> Markup {
        let rows: Vec<_> = range.map(|position| (self.rows[position], self.paint(self.rows[position]))).collect();
        let number =
            |line: Option<usize>| html! { @if let Some(line) = line.filter(|_| self.has_numbers) { (line + 1) } };
        let class = |row: &Row, side: usize| match (row.is_changed, row.lines[side]) {
            (false, _) => "same",
            (true, None) => "blank",
            (true, Some(_)) => ["removed", "added"][side],
        };
        let line_of = |row: &Row, side: usize| row.lines[side].filter(|_| self.has_numbers).map(|line| line + 1);
        let undo = |row: &Row| {
            let hunk =
                |version| Address { hunk: row.hunk, blob: Some(name_of(version)), ..self.place.doing(Action::Undo) };
            html! { @if let Some(version) = self.undoable.filter(|_| row.starts_hunk) { button.hunk data-preview=(hunk(version).at("/preview")) aria-label="Undo this hunk" {} } }
        };
        let first_side = |row: &Row| usize::from(row.lines[0].is_none());
        html! {
            @if !self.is_unified() {
                @for (row, code) in &rows {
                    tr data-hunk=[row.hunk] {
                        @for side in 0..2 {
                            th class=(class(row, side)) data-line=[line_of(row, side)] data-old[side == 0] { (number(row.lines[side])) }
                            td class=(class(row, side)) { @if side == 1 { (undo(row)) } (code[side]) }
                } } }
            } @else { @for side in 0..2 {
                @for (row, code) in rows.iter().filter(|(row, _)| row.lines[side].is_some() && (row.is_changed || side == 1)) {
                    tr data-hunk=[row.hunk] {
                        @for column in 0..2 {
                            @let is_shown = column == side || !row.is_changed;
                                th class=(class(row, side)) data-line=[line_of(row, column).filter(|_| is_shown)] data-old[column == 0] {
                                    (number(row.lines[column].filter(|_| is_shown)))
                                }
                            }
                            td class=(class(row, side)) { @if side == first_side(row) { (undo(row)) } (code[side]) }
                    }
                }
            } }
        }
    }

    fn paint(&mut self, row: Row) -> [Markup; 2] {
        let raw = [0, 1].map(|side| row.lines[side].map(|line| self.lines[side][line]));
        let is_pair = row.is_changed && raw.iter().all(Option::is_some);
        let excerpts = raw[0].zip(raw[1]).filter(|_| is_pair).and_then(|(old, new)| excerpts_of([old, new]));
        let is_whole = excerpts.is_none();
        let shown = excerpts.unwrap_or_else(|| {
            let texts = raw.map(|line| paint::visible_part(line.unwrap_or_default()).into_owned());
            let mut marks =
                if is_pair { paint::changed_words(&texts[0], &texts[1]) } else { Default::default() }.into_iter();
            texts.map(|text| Excerpt { text, marks: marks.next().unwrap_or_default(), more: 0 })
        });
        // An ending is named where it is not the one that would be expected.
        let expected = |side: usize| raw[1 - side].or(self.lines[0].first().copied().filter(|it| it.ends_with(b"\n")));
        let sought = self.place.filter().filter(|_| row.is_changed);
        [0, 1].map(|side| {
            let Some((position, line)) = row.lines[side].zip(raw[side]) else { return html! {} };
            let Excerpt { text, marks, more } = &shown[side];
            let colours = Some(self.painters[side].colours(&self.lines[side], position)).filter(|_| is_whole);
            let is_unusual = !line.ends_with(b"\n") || ending_of(line) != expected(side).map_or("LF", ending_of);
            html! {
                (paint::line(text, &colours.unwrap_or_default(), marks, &hits_in(sought.as_deref(), text)))
                @if is_whole && line.len() > paint::MAX_LINE_BYTES + 2 {
                    span.badge { "and " (line.len() - paint::MAX_LINE_BYTES) " more bytes" }
                }
                @if *more > 0 { span.badge { "and " (more) " more changes" } }
                @if row.is_changed && is_unusual { span.badge { (ending_of(line)) } }
            }
        })
    }
}

fn ending_of(line: &[u8]) -> &'static str {
    match line {
        [.., b'\r', b'\n'] => "CRLF",
        [.., b'\n'] => "LF",
        _ => "no newline",
    }
}
