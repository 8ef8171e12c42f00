//! What each URL's path is answered with.

use anyhow::{Context, Result};
use axum::http::StatusCode;
use maud::Markup;

use super::{
    actions,
    address::{Action, Address, name_of},
    dialog::{self, Dialog},
    files, marks,
    now::Now,
    page,
    request::Request,
    rewinding, sidebar,
    site::Site,
    view::View,
};
use crate::platform::base::error;

const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The routes that change anything. They take a POST, from the viewer's own origin.
pub const WRITING: [&str; 4] = ["/apply", "/mark", "/comment", "/hand-over"];

pub struct Reply {
    pub status: StatusCode,
    pub media_type: &'static str,
    pub body: Vec<u8>,
}

pub fn answer(site: &Site, route: &str, location: Address, body: String) -> Reply {
    let _one_at_a_time = WRITING.contains(&route).then(|| site.turn_to_write.lock());
    let render = match route {
        _ if let Some((_, script)) = page::SCRIPTS.iter().find(|(name, _)| *name == route) => {
            return Reply::of(SCRIPT, *script);
        }
        "/preview" | "/apply" if !site.allows_undo => {
            return Reply::text(StatusCode::FORBIDDEN, "Start the viewer with --allow-undo for that.");
        }
        "/preview" => |request: &Request| Ok(Reply::html(dialog::render(request, act(request, None)))),
        "/apply" => apply,
        "/mark" => |request: &Request| marks::mark(request).map(|()| Reply::nothing()),
        "/comment" => |request: &Request| marks::comment(request).map(|()| Reply::nothing()),
        "/prompt" => |request: &Request| Ok(Reply::text(StatusCode::OK, &marks::prompt(request))),
        "/hand-over" => |request: &Request| marks::hand_over(request).map(|()| Reply::nothing()),
        "/viewer.css" => return Reply::of("text/css; charset=utf-8", include_str!("viewer.css")),
        "/viewer.js" => return Reply::of(SCRIPT, include_str!("scripts/viewer.js")),
        "/icon.svg" => return Reply::of("image/svg+xml", include_str!("icon.svg")),
        "/" => whole_page,
        "/now" => now,
        "/figures" => |request: &Request| sidebar::figures_of_step(request).map(Reply::html),
        "/file" => |request: &Request| files::fragment(request, &View::of(request)?).map(Reply::html),
        "/image" => image,
        _ => return Reply::text(StatusCode::NOT_FOUND, "There is no such page."),
    };
    let reply = Request::new(site, location, body, route == "/").and_then(|request| render(&request));
    reply.unwrap_or_else(|error| Reply::text(StatusCode::NOT_FOUND, &error::describe(&error)))
}

fn whole_page(request: &Request) -> Result<Reply> {
    let view = View::of(request);
    let status = if view.is_ok() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    Ok(Reply { status, ..Reply::html(page::render(request, &view)?) })
}

fn now(request: &Request) -> Result<Reply> {
    Now::of(request).map_or(Ok(Reply::nothing()), |now| Ok(Reply::of("application/json", serde_json::to_vec(&now)?)))
}

fn apply(request: &Request) -> Result<Reply> {
    let expected = request.location.expected.context("nothing is changed without a preview");
    let done = expected.and_then(|expected| act(request, Some(expected)));
    request.site.looks.forget();
    Ok(Reply::html(dialog::render(request, done)))
}

/// Without the fingerprint of a preview, it is one.
fn act(request: &Request, expected: Option<u64>) -> Result<Dialog> {
    match (request.location.action, expected) {
        (Some(Action::Rewind), _) => rewinding::rewind(request, expected),
        (Some(Action::Dismiss), _) => actions::dismiss(request, expected),
        (_, Some(expected)) => actions::apply(request, expected),
        (_, None) => actions::preview(request),
    }
}

fn image(request: &Request) -> Result<Reply> {
    let view = View::of(request)?;
    let change = &view.item(&request.location)?.1.change;
    let [before, after] = request.review.sides(change)?;
    let content = if change.after.file().map(name_of) == request.location.blob { after } else { before };
    let media_type = files::image_type(&content).ok_or_else(|| anyhow::anyhow!("that is no picture"))?;
    Ok(Reply::of(media_type, content))
}

impl Reply {
    pub fn text(status: StatusCode, text: &str) -> Self {
        Self { status, ..Self::of("text/plain; charset=utf-8", text) }
    }

    fn nothing() -> Self {
        Self::text(StatusCode::NO_CONTENT, "")
    }

    fn html(markup: Markup) -> Self {
        Self::of(HTML, markup.into_string())
    }

    fn of(media_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: StatusCode::OK, media_type, body: body.into() }
    }
}
