//! One admitted request: the timeline that it is about, how long it may take, and its reply.

use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::StatusCode;
use maud::Markup;

use super::{Site, files, location::Location, page, sidebar, view::View};
use crate::{
    base::error::{self, problem},
    timeline::{About, History, Timeline},
};

/// What a page has not made by then is left to fragments, which the browser asks for.
const PAGE_TIME: Duration = Duration::from_millis(70);
const FRAGMENT_TIME: Duration = Duration::from_secs(3);
const HTML: &str = "text/html; charset=utf-8";

pub struct Reply {
    pub status: StatusCode,
    pub media_type: &'static str,
    pub body: Vec<u8>,
}

pub struct Request<'a> {
    pub site: &'a Site,
    pub location: Location,
    pub history: History,
    pub about: Option<About>,
    /// It is for a whole page, so anything slow should be put off.
    pub is_hurried: bool,
    pub deadline: Instant,
}

pub fn answer(site: &Site, route: &str, location: Location) -> Reply {
    let render = match route {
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
    let content = request.history.objects.blob(request.location.blob.as_deref().unwrap_or_default().parse()?)?;
    let media_type = files::image_type(&content).ok_or_else(|| anyhow::anyhow!("that is no picture"))?;
    Ok(Reply::of(media_type, content))
}

impl<'a> Request<'a> {
    fn new(site: &'a Site, location: Location, is_hurried: bool) -> Result<Self> {
        let deadline = Instant::now() + if is_hurried { PAGE_TIME } else { FRAGMENT_TIME };
        let history = match (&location.timeline, &site.timeline) {
            (Some(id), _) => {
                let found = Timeline::all(&site.project.dirs).into_iter().find(|timeline| timeline.id == *id);
                History::of(&found.ok_or_else(|| problem("that timeline is gone", "open the URL of `wipsnap ui`"))?)?
            }
            (None, Some(timeline)) => History::of(timeline)?,
            (None, None) => History::of_project(&site.project)?,
        };
        let about = history.timeline.as_ref().and_then(Timeline::about);
        Ok(Self { site, location, history, about, is_hurried, deadline })
    }

    pub fn root(&self) -> &std::path::Path {
        self.about.as_ref().map_or(&self.site.project.root, |about| &about.project)
    }

    pub fn is_fetched(&self) -> bool {
        self.about.as_ref().is_some_and(|about| about.fetched.is_some())
    }

    pub fn is_out_of_time(&self) -> bool {
        self.is_hurried && Instant::now() > self.deadline
    }

    /// A word that changes whenever the timeline does.
    pub fn pulse(&self) -> String {
        let pins = self.history.pins();
        format!("{}-{}", pins.len(), pins.last().map_or(0, |pin| pin.sequence))
    }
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
