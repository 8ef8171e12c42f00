//! The Prometheus endpoint.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU64},
};

use anyhow::Result;
use axum::{
    Router,
    http::{StatusCode, header},
};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::health::{Health, SharedHealth};
use crate::platform::base::{clock, error::problem, files, http, text};

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The projects that are being watched, by root.
pub type Watched = Arc<Mutex<BTreeMap<PathBuf, SharedHealth>>>;
type Labels = [(&'static str, String); 1];

pub fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0005, 2.0, 16))
}

/// Serves the metrics until the process ends, and returns the address that it got.
pub fn serve(address: SocketAddr, watched: Watched, latency: Histogram) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .map_err(|error| problem(format!("cannot serve metrics on {address}: {error}"), "choose another address"))?;
    let address = listener.local_addr()?;
    let metrics = move || async move {
        let body = render(&watched, &latency).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        body.map(|body| ([(header::CONTENT_TYPE, MEDIA_TYPE)], body))
    };
    let elsewhere = || async { (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n") };
    let router = Router::new().route("/metrics", axum::routing::get(metrics)).fallback(elsewhere);
    std::thread::Builder::new().name("metrics".into()).spawn(move || http::serve(listener, router))?;
    Ok(address)
}

fn render(watched: &Watched, latency: &Histogram) -> Result<String> {
    let healths: Vec<(PathBuf, Health)> =
        watched.lock().iter().map(|(root, health)| (root.clone(), health.lock().clone())).collect();
    let mut registry = Registry::with_prefix("wipsnap");
    let mut gauge = |name: &str, help: &str, values: &mut dyn Iterator<Item = (Labels, f64)>| {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        values.for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        registry.register(name, help, family);
    };
    let each = |value: fn(&Health) -> Option<f64>| {
        healths.iter().filter_map(move |(root, health)| Some((label("project", root), value(health)?)))
    };
    let age = |health: &Health| Some(clock::now().duration_since(health.last_snapshot?).as_secs_f64());
    gauge("last_snapshot_age_seconds", "Time since the newest snapshot", &mut each(age));
    gauge(
        "skipped_files",
        "Files that snapshots leave out, ignored ones aside",
        &mut each(|health| Some(health.skipped as f64)),
    );
    gauge("suspended", "1 while snapshots fail", &mut each(|health| Some(health.is_suspended.into())));
    gauge(
        "polling",
        "1 while file events cannot be had",
        &mut each(|health| Some(health.info.polling_reason.is_some().into())),
    );
    let stores: BTreeSet<_> = healths.iter().map(|(_, health)| &health.store).collect();
    gauge(
        "store_bytes",
        "Disk space that a store takes",
        &mut stores.into_iter().map(|store| (label("store", store), files::disk_usage(store) as f64)),
    );

    let mut counter = |name: &str, help: &str, value: fn(&Health) -> u64| {
        let family = Family::<Labels, Counter>::default();
        healths
            .iter()
            .for_each(|(root, health)| _ = family.get_or_create(&label("project", root)).inc_by(value(health)));
        registry.register(name, help, family);
    };
    counter("snapshots", "Snapshots that this watcher has recorded", |health| health.snapshots);
    counter("failures", "Times that snapshots began to fail", |health| health.failures);
    counter("overflows", "Times that file events were lost and everything was looked at again", |health| {
        health.overflows
    });
    registry.register("snapshot_latency_seconds", "Time from a request or timer to its snapshot", latency.clone());

    let mut body = String::new();
    prometheus_client::encoding::text::encode(&mut body, &registry)?;
    Ok(body)
}

fn label(name: &'static str, path: &Path) -> Labels {
    // Nothing in a value may need escaping, whether or not the encoder would do it.
    [(name, text::path(path).replace(['\\', '"'], "_"))]
}
