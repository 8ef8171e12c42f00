//! What is lost or offered right now, as `wipsnap lost` says it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use crate::{
    model::TimelineId,
    platform::base::{error, fingerprint},
    service::{
        ops::{LossElsewhere, Offered, lost},
        types::{History, Loss},
    },
};

/// A look scans the disk, so the next one waits for so many times as long, unless a snapshot has come.
const REST_FACTOR: u32 = 15;
const LEAST_REST: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Standing {
    /// Newest first.
    pub losses: Vec<Loss>,
    pub elsewhere: Vec<LossElsewhere>,
    pub offered: Offered,
    /// Why it could not be told.
    pub failure: Option<String>,
}

/// The last look at each timeline.
#[derive(Default)]
pub struct Looks(Mutex<HashMap<TimelineId, Look>>);

struct Look {
    standing: Arc<Standing>,
    newest: Option<u64>,
    good_until: Instant,
}

impl Standing {
    /// It changes when anything does that a page shows of this.
    pub fn fingerprint(&self) -> u64 {
        let losses = self.losses.iter().chain(self.elsewhere.iter().map(|it| &it.loss));
        let losses =
            losses.map(|loss| (loss.id, Vec::from_iter(loss.listed().into_iter().map(|it| (&it.at, it.has_copy())))));
        let offers = self.offered.offers.iter().map(|offer| (offer.id, offer.file_count));
        fingerprint(&(Vec::from_iter(losses), Vec::from_iter(offers), &self.failure))
    }
}

impl Looks {
    pub fn at(&self, history: &History, look: impl FnOnce() -> Result<lost::Reply>) -> Arc<Standing> {
        let Some(timeline) = &history.timeline else { return Arc::default() };
        let (mut looks, newest) = (self.0.lock(), history.pins().last().map(|pin| pin.sequence));
        if let Some(last) = looks.get(&timeline.id).filter(|it| it.newest == newest && Instant::now() < it.good_until) {
            return last.standing.clone();
        }
        let started = Instant::now();
        let standing = Arc::new(match look() {
            Ok(lost::Reply { losses, elsewhere, offered, .. }) => {
                Standing { losses, elsewhere, offered, failure: None }
            }
            Err(cause) => Standing { failure: Some(error::describe(&cause)), ..Standing::default() },
        });
        let good_until = Instant::now() + LEAST_REST.max(started.elapsed() * REST_FACTOR);
        looks.insert(timeline.id, Look { standing: standing.clone(), newest, good_until });
        standing
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }
}
