//! One admitted request: the timeline that it is about, and how long it may take.

use std::{
    cell::OnceCell,
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use super::address::Address;
use crate::{
    platform::sys::stamp::Stamp,
    service::{
        ops::{Review, Seen},
        types::{About, History, Loss, Project, Timeline, Transcript},
    },
};

/// What a page has not made by then is left to fragments, which the browser asks for.
const PAGE_TIME: Duration = Duration::from_millis(70);
const FRAGMENT_TIME: Duration = Duration::from_secs(3);

pub struct Request<'a> {
    pub site: &'a Site,
    pub location: Address,
    pub review: Review,
    pub about: Option<About>,
    pub seen: Seen,
    losses: OnceCell<Vec<Loss>>,
    /// It is for a whole page, so anything slow should be put off.
    pub is_hurried: bool,
    pub deadline: Instant,
}

impl<'a> Request<'a> {
    pub fn new(site: &'a Site, location: Address, is_hurried: bool) -> Result<Self> {
        let deadline = Instant::now() + if is_hurried { PAGE_TIME } else { FRAGMENT_TIME };
        let review = match (location.timeline, &site.timeline) {
            (None, Some(timeline)) => Review::of(timeline)?,
            (id, _) => Review::open(&site.project, id)?,
        };
        let about = review.history().timeline.as_ref().and_then(Timeline::about);
        Ok(Self {
            site,
            location,
            seen: Seen::of(review.history()),
            losses: OnceCell::new(),
            review,
            about,
            is_hurried,
            deadline,
        })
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

    pub fn is_gone(&self) -> bool {
        self.about.as_ref().is_some_and(|about| about.fetched.is_none() && !about.exists())
    }

    /// Whether its buttons may change the project.
    pub fn can_act(&self) -> bool {
        self.site.allows_undo && !self.is_fetched()
    }

    /// The newest step that the page is about.
    pub fn upto(&self) -> u64 {
        self.location.upto.or(self.history().pins().last().map(|pin| pin.sequence)).unwrap_or(0)
    }

    /// What is still missing, newest first. `verify` is the place to hear of a step that cannot be judged.
    pub fn losses(&self) -> &[Loss] {
        self.losses.get_or_init(|| match self.history().timeline.as_ref().filter(|_| self.is_gone()) {
            Some(timeline) => {
                Review::of(timeline).and_then(Review::with_removal).and_then(|it| it.losses()).unwrap_or_default()
            }
            None => self.review.losses().unwrap_or_default(),
        })
    }

    pub fn is_out_of_time(&self) -> bool {
        self.is_hurried && Instant::now() > self.deadline
    }

    /// The newest step's number, and then a word that changes whenever the timeline or its losses do.
    pub fn pulse(&self) -> String {
        let (pins, lost) = (self.history().pins(), self.losses().iter().map(Loss::count).sum::<usize>());
        format!("{}-{}-{lost}", pins.last().map_or(0, |pin| pin.sequence), pins.len())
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
    pub allows_undo: bool,
    /// Requests that write take turns.
    pub turn_to_write: Mutex<()>,
}

/// The transcripts that have been read, for as long as their files stay unchanged.
#[derive(Default)]
pub struct Transcripts(pub Mutex<HashMap<PathBuf, (Stamp, Arc<Transcript>)>>);
