//! The timeline in a browser. Pages are made here, and a small script only fetches the slow parts.
//!
//! What a page shows is pinned to the snapshots that it opened on. All that can change meanwhile comes from `now`.
//! This file decides who may ask. Only `actions` and `rewinding` write to a project, and only if the user has allowed that.

mod actions;
mod address;
mod blame;
mod dialog;
mod files;
mod heading;
mod long_lines;
mod losses;
mod marks;
mod now;
mod page;
mod paint;
mod rebuilt;
mod request;
mod rewinding;
mod routes;
mod rows;
mod search;
mod sidebar;
mod site;
mod standing;
mod view;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
};

use anyhow::Result;
use axum::{
    Router,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};

use self::{address::Address, routes::Reply, site::Site};
use crate::{
    platform::base::{error::problem, http, random_hex},
    service::types::{Project, Timeline},
};

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Viewer {
    listener: TcpListener,
    port: u16,
    site: Arc<Site>,
}

impl Viewer {
    /// Listens on loopback. Port 0 is any free one.
    pub fn bind(project: Project, timeline: Option<Timeline>, port: u16, allows_undo: bool) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            problem(format!("cannot listen on port {port}: {error}"), "choose another, or leave out --port")
        })?;

        let site = Site::new(random_hex(16)?, project, timeline, allows_undo);
        Ok(Self { port: listener.local_addr()?.port(), listener, site: Arc::new(site) })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.site.token)
    }

    /// Answers requests until the process ends.
    pub fn serve(self) -> Result<()> {
        http::serve(self.listener, Router::new().fallback(answer).with_state(self.site))
    }
}

async fn answer(State(site): State<Arc<Site>>, method: Method, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let reply = match admit(&site, &method, &uri, &headers) {
        Ok(location) => tokio::task::spawn_blocking(move || routes::answer(&site, uri.path(), location, body))
            .await
            .unwrap_or_else(|_| Reply::text(StatusCode::INTERNAL_SERVER_ERROR, "The viewer failed on this page.")),
        Err(refusal) => refusal,
    };
    (reply.status, HEADERS, [(header::CONTENT_TYPE, reply.media_type)], reply.body).into_response()
}

fn admit(site: &Site, method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<Address, Reply> {
    // Any other name may be a web page's own, pointed at this machine. Any port is fine, for tunnels.
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    if !["127.0.0.1", "localhost", "[::1]"].contains(&name) {
        return Err(Reply::text(StatusCode::FORBIDDEN, "The viewer answers only as 127.0.0.1 or localhost."));
    }
    let Query(location) = Query::<Address>::try_from_uri(uri)
        .map_err(|error| Reply::text(StatusCode::BAD_REQUEST, &error.body_text()))?;
    // Hashes compare in constant time.
    if blake3::hash(location.token.as_bytes()) != blake3::hash(site.token.as_bytes()) {
        return Err(Reply::text(StatusCode::FORBIDDEN, "Open the whole URL that `wipsnap ui` printed."));
    }
    let writes = routes::WRITING.contains(&uri.path());
    if if writes { method != Method::POST } else { ![Method::GET, Method::HEAD].contains(method) } {
        return Err(Reply::text(StatusCode::METHOD_NOT_ALLOWED, "That is not how this is asked for."));
    }
    if writes && headers.get(header::ORIGIN).is_none_or(|origin| *origin != format!("http://{host}")) {
        return Err(Reply::text(StatusCode::FORBIDDEN, "Only the viewer's own pages may ask for that."));
    }
    Ok(location)
}
