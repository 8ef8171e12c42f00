//! One file's diff as a table, split or unified, with unchanged stretches folded away.

use std::{borrow::Cow, ops::Range};

use bstr::ByteSlice;
use maud::{Markup, html};
use similar::DiffTag;

use super::{
    location::Location,
    paint::{self, Painter},
    request::Request,
    view::Item,
};
use crate::model::diff_lines;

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
}

pub struct Table<'a> {
    rows: Vec<Row>,
    lines: [Vec<&'a [u8]>; 2],
    painters: [Painter; 2],
    has_numbers: bool,
    /// Where more of its rows can be had.
    place: Location,
}

impl<'a> Table<'a> {
    pub fn new(request: &Request, item: &Item, sides: &'a [Vec<u8>; 2], place: Location) -> Self {
        let lines = sides.each_ref().map(|content| content.lines_with_terminator().collect::<Vec<_>>());
        let mut rows = Vec::new();
        for operation in diff_lines(&lines[0], &lines[1]) {
            let (tag, mut old, mut new) = operation.as_tag_tuple();
            let count = old.len().max(new.len());
            rows.extend((0..count).map(|_| Row { lines: [old.next(), new.next()], is_changed: tag != DiffTag::Equal }));
        }
        let painters = [(); 2].map(|()| Painter::new(&item.change.path, request.deadline));
        Self { rows, lines, painters, has_numbers: !item.is_excerpt, place }
    }

    pub fn whole(mut self) -> Markup {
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
                tr.fold data-load=(Location { start: Some(position), end, ..self.place.clone() }.at("/file")) {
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
        let source = Location { start: Some(hidden.start), end: Some(hidden.end), ..self.place.clone() };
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
        html! {
            @if !self.is_unified() {
                @for (row, code) in &rows { tr { @for side in 0..2 {
                    th class=(class(row, side)) { (number(row.lines[side])) } td class=(class(row, side)) { (code[side]) }
                } } }
            } @else { @for side in 0..2 {
                @for (row, code) in rows.iter().filter(|(row, _)| row.lines[side].is_some() && (row.is_changed || side == 1)) {
                    tr {
                        @for column in 0..2 {
                            th class=(class(row, side)) { (number(row.lines[column].filter(|_| column == side || !row.is_changed))) }
                        }
                        td class=(class(row, side)) { (code[side]) }
                    }
                }
            } }
        }
    }

    fn paint(&mut self, row: Row) -> [Markup; 2] {
        let raw = [0, 1].map(|side| row.lines[side].map(|line| self.lines[side][line]));
        let texts = raw.map(|line| line.map_or(Cow::from(""), paint::visible_part));
        let is_pair = row.is_changed && raw.iter().all(Option::is_some);
        let marks = if is_pair { paint::changed_words(&texts[0], &texts[1]) } else { Default::default() };
        [0, 1].map(|side| {
            let Some((position, line)) = row.lines[side].zip(raw[side]) else { return html! {} };
            let colours = self.painters[side].colours(&self.lines[side], position);
            let ending = match line {
                [.., b'\r', b'\n'] => "CRLF",
                [.., b'\n'] => "LF",
                _ => "no newline",
            };
            html! {
                (paint::line(&texts[side], &colours, &marks[side]))
                @if line.len() > paint::MAX_LINE_BYTES + 2 {
                    span.badge { "and " (line.len() - paint::MAX_LINE_BYTES) " more bytes" }
                } @else if is_pair && texts[0] == texts[1] { span.badge { (ending) } }
            }
        })
    }
}
