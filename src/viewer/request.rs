//! One admitted request: the timeline that it is about, and how long it may take.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use super::location::Location;
use crate::{
    agent::transcript::Transcript,
    history::History,
    ops::Review,
    project::Project,
    sys::stamp::Stamp,
    timeline::{About, Timeline},
};

/// What a page has not made by then is left to fragments, which the browser asks for.
const PAGE_TIME: Duration = Duration::from_millis(70);
const FRAGMENT_TIME: Duration = Duration::from_secs(3);

pub struct Request<'a> {
    pub site: &'a Site,
    pub location: Location,
    pub review: Review,
    pub about: Option<About>,
    /// It is for a whole page, so anything slow should be put off.
    pub is_hurried: bool,
    pub deadline: Instant,
}

impl<'a> Request<'a> {
    pub fn new(site: &'a Site, location: Location, is_hurried: bool) -> Result<Self> {
        let deadline = Instant::now() + if is_hurried { PAGE_TIME } else { FRAGMENT_TIME };
        let review = match (location.timeline, &site.timeline) {
            (None, Some(timeline)) => Review::of(timeline)?,
            (id, _) => Review::open(&site.project, id)?,
        };
        let about = review.history().timeline.as_ref().and_then(Timeline::about);
        Ok(Self { site, location, review, about, is_hurried, deadline })
    }

    pub fn history(&self) -> &History {
        self.review.history()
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
        let pins = self.history().pins();
        format!("{}-{}", pins.len(), pins.last().map_or(0, |pin| pin.sequence))
    }
}

/// What all requests share.
pub struct Site {
    /// It travels in every URL. A cookie would be sent to every other port on this machine too.
    pub token: String,
    pub project: Project,
    /// The one that was asked for, or the project's own if it had one at the start.
    pub timeline: Option<Timeline>,
    pub transcripts: Transcripts,
}

/// The transcripts that have been read, for as long as their files stay unchanged.
#[derive(Default)]
pub struct Transcripts(pub Mutex<HashMap<PathBuf, (Stamp, Arc<Transcript>)>>);
