//! What each URL's path is answered with.

use anyhow::Result;
use axum::http::StatusCode;
use maud::Markup;

use super::{
    actions,
    address::Address,
    address::name_of,
    files, page,
    request::{Request, Site},
    sidebar,
    view::View,
};
use crate::platform::base::error;

const HTML: &str = "text/html; charset=utf-8";

/// The routes that change anything. They take a POST, from the viewer's own origin.
pub const WRITING: [&str; 2] = ["/apply", "/mark"];

pub struct Reply {
    pub status: StatusCode,
    pub media_type: &'static str,
    pub body: Vec<u8>,
}

pub fn answer(site: &Site, route: &str, location: Address) -> Reply {
    let _one_at_a_time = WRITING.contains(&route).then(|| site.turn_to_write.lock());
    let render = match route {
        "/review.js" => return Reply::of("text/javascript; charset=utf-8", include_str!("review.js")),
        "/preview" | "/apply" if !site.allows_undo => {
            return Reply::text(StatusCode::FORBIDDEN, "Start the viewer with --allow-undo for that.");
        }
        "/preview" => |request: &Request| Ok(Reply::html(actions::preview(request))),
        "/apply" => |request: &Request| Ok(Reply::html(actions::apply(request))),
        "/mark" => |request: &Request| actions::mark(request).map(|()| Reply::text(StatusCode::OK, "")),
        "/viewer.css" => return Reply::of("text/css; charset=utf-8", include_str!("viewer.css")),
        "/viewer.js" => return Reply::of("text/javascript; charset=utf-8", include_str!("viewer.js")),
        "/icon.svg" => return Reply::of("image/svg+xml", include_str!("icon.svg")),
        "/" => whole_page,
        "/pulse" => |request: &Request| Ok(Reply::text(StatusCode::OK, &request.pulse())),
        "/sidebar" => |request: &Request| sidebar::render(request, None).map(Reply::html),
        "/figures" => |request: &Request| sidebar::figures_of_step(request).map(Reply::html),
        "/file" => |request: &Request| files::fragment(request, &View::of(request)?).map(Reply::html),
        "/image" => image,
        _ => return Reply::text(StatusCode::NOT_FOUND, "There is no such page."),
    };
    let reply = Request::new(site, location, route == "/").and_then(|request| render(&request));
    reply.unwrap_or_else(|error| Reply::text(StatusCode::NOT_FOUND, &error::describe(&error)))
}

fn whole_page(request: &Request) -> Result<Reply> {
    let view = View::of(request);
    let status = if view.is_ok() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    Ok(Reply { status, ..Reply::html(page::render(request, &view)?) })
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

    fn html(markup: Markup) -> Self {
        Self::of(HTML, markup.into_string())
    }

    fn of(media_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: StatusCode::OK, media_type, body: body.into() }
    }
}
