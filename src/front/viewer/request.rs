//! One admitted request: the timeline that it is about, and how long it may take.

use std::{
    cell::OnceCell,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{address::Address, site::Site, standing::Standing};
use crate::{
    platform::base::text,
    service::{
        ops::{Caller, Comments, Remarks, Review, Seen, lost},
        types::{About, History, Loss, Timeline},
    },
};

/// What a page has not made by then is left to fragments, which the browser asks for.
const PAGE_TIME: Duration = Duration::from_millis(70);
const FRAGMENT_TIME: Duration = Duration::from_secs(3);

pub struct Request<'a> {
    pub site: &'a Site,
    pub location: Address,
    pub body: String,
    /// The timeline as it was when the page opened.
    pub review: Review,
    /// The whole of it, if it has grown since.
    grown: Option<Review>,
    pub about: Option<About>,
    pub seen: Seen,
    pub comments: Comments,
    standing: OnceCell<Arc<Standing>>,
    /// It is for a whole page, so anything slow should be put off.
    pub is_hurried: bool,
    pub deadline: Instant,
}

impl<'a> Request<'a> {
    pub fn new(site: &'a Site, location: Address, body: String, is_hurried: bool) -> Result<Self> {
        let deadline = Instant::now() + if is_hurried { PAGE_TIME } else { FRAGMENT_TIME };
        let whole = match (location.timeline, &site.timeline) {
            (None, Some(timeline)) => Review::of(timeline)?,
            (id, _) => Review::open(&site.project, id)?,
        };
        let (review, grown) = match location.upto.filter(|upto| *upto < newest_in(whole.history())) {
            Some(upto) => (whole.until(upto), Some(whole)),
            None => (whole, None),
        };
        Ok(Self {
            site,
            location,
            body,
            about: review.history().timeline.as_ref().and_then(Timeline::about),
            seen: Seen::of(review.history()),
            comments: Comments::of(review.history()),
            standing: OnceCell::new(),
            review,
            grown,
            is_hurried,
            deadline,
        })
    }

    /// As it was when the page opened.
    pub fn history(&self) -> &History {
        self.review.history()
    }

    pub fn now(&self) -> &Review {
        self.grown.as_ref().unwrap_or(&self.review)
    }

    /// The newest step that the page is about.
    pub fn upto(&self) -> u64 {
        newest_in(self.history())
    }

    pub fn root(&self) -> &Path {
        self.about.as_ref().map_or(&self.site.project.root, |about| &about.project)
    }

    /// A command for this project that runs anywhere.
    pub fn command(&self, arguments: &str) -> String {
        format!("{} {arguments}", text::command_in(self.root())).trim_end().to_owned()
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

    /// Somebody in the timeline's directory. Fails if that is not this timeline's any more.
    pub fn caller(&self) -> Result<Caller> {
        let caller = self.caller_at_root();
        let id_of = |timeline: Option<&Timeline>| timeline.map(|timeline| timeline.id);
        let is_its_timeline =
            id_of(caller.project().find_timeline()?.as_ref()) == id_of(self.history().timeline.as_ref());
        ensure!(is_its_timeline, "another directory is at this timeline's path now");
        Ok(caller)
    }

    fn caller_at_root(&self) -> Caller {
        Caller {
            dirs: self.site.project.dirs.clone(),
            dir: self.root().to_owned(),
            audience: Box::new(Remarks::default()),
        }
    }

    /// A hurried page has only what the snapshots show, and its script asks for the rest at once.
    pub fn standing(&self) -> &Standing {
        let look = || {
            let timeline =
                self.history().timeline.as_ref().filter(|_| self.caller().is_err()).map(|it| it.id.to_string());
            let request = lost::Request {
                timeline,
                paths: Vec::new(),
                since: None,
                all: false,
                with_tidy_ups: false,
                with_offers: true,
            };
            request.run(&self.caller_at_root())
        };
        self.standing.get_or_init(|| match self.is_hurried && self.location.lost.is_none() {
            true => Arc::new(Standing { losses: self.now().losses().unwrap_or_default(), ..Standing::default() }),
            false => self.site.looks.at(self.now().history(), look),
        })
    }

    /// What is still missing, newest first.
    pub fn losses(&self) -> &[Loss] {
        &self.standing().losses
    }

    pub fn is_out_of_time(&self) -> bool {
        self.is_hurried && Instant::now() > self.deadline
    }
}

fn newest_in(history: &History) -> u64 {
    history.pins().last().map_or(0, |pin| pin.sequence)
}
