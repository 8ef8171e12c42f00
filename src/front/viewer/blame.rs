//! A file's lines, each leading to the call and the prompt that wrote it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use maud::{Markup, html};

use super::{
    address::Address,
    paint::{self, Painter, visible_part},
    request::Request,
    view::{Item, View},
};
use crate::{
    model::{Whitespace, split_lines},
    platform::base::text,
    service::ops::blame::{Line, LineOrigin, lines_of, text_of},
};

const PAGE_LINES: usize = 2000;

pub fn render(request: &Request, view: &View, item: &Item) -> Result<Markup> {
    let (history, location, path) = (request.history(), &view.location, &item.change.at);
    let content = text_of(history, path, item.change.after.file().context("that is no file")?)?;
    let (lines, texts) = (lines_of(history, path, &content, Whitespace::Counts)?, split_lines(&content));
    let page = location.page.unwrap_or(1).clamp(1, lines.len().div_ceil(PAGE_LINES).max(1));
    let shown = &lines[(page - 1) * PAGE_LINES..lines.len().min(page * PAGE_LINES)];
    let mut painter = Painter::new(path, Instant::now() + Duration::from_secs(1));
    let turn_to = |page| Address { page: Some(page), ..location.clone() }.href();
    Ok(html! {
        section.file #file-0 data-path=(path) data-comment=(view.place_of(0, item).at("/comment")) {
            table.diff.blame {
                colgroup { col.origin; col.number; col; }
                @for run in shown.chunk_by(|a, b| (a.id, a.origin) == (b.id, b.origin)) {
                    tbody {
                        @for (position, line) in run.iter().enumerate() {
                            tr {
                                @if position == 0 { td.origin rowspan=(run.len()) { (origin(line, location)) } }
                                th data-line=(line.line) { (line.line) }
                                td { (paint::line(&visible_part(texts[line.line - 1]), &painter.colours(&texts, line.line - 1), &[], &[])) }
                            }
                        }
                    }
                }
            }
        }
        p.pager {
            @if page > 1 { a rel="prev" href=(turn_to(page - 1)) { "Previous" } }
            @if page * PAGE_LINES < lines.len() { a rel="next" href=(turn_to(page + 1)) { "Next" } }
        }
    })
}

fn origin(line: &Line, location: &Address) -> Markup {
    let turn = Address { turn: line.turn.clone(), session: line.session.clone(), ..location.home() };
    let subject = line.subject.as_deref().unwrap_or("Someone else, during a call");
    html! {
        @match line.id {
            Some(id) => {
                a.call href=(location.of_step(id.short()).href()) title=(subject) { (id.short()) }
                @match &line.prompt {
                    Some(prompt) => a href=(turn.href()) title=(text::printable(prompt)) { (text::printable(prompt)) },
                    None => span { (subject) },
                }
            }
            None if line.origin == LineOrigin::Pruned => span { "Its step was pruned" },
            None => span { "Older than the timeline" },
        }
    }
}
