//! Gathering all that a store's timelines name in its rescue store.

use std::collections::HashSet;

use anyhow::Result;

use crate::{
    model::{ContentId, Location, Selection, TimelineId},
    platform::base::files::{self, Durability},
    storage::{
        saved::{Present, References, SavedReader},
        store::Store,
        timeline::Timeline,
    },
};

/// The copies that are to go although a record names them.
#[derive(Clone, Copy)]
pub enum GivenUp<'a> {
    Nothing,
    Versions(&'a HashSet<ContentId>),
    /// Those of these places, in one timeline.
    Places(TimelineId, &'a Selection),
}

/// The caller holds the rescue store's lock. A snapshot that cannot be read goes to `on_unreadable`.
pub fn gather<'a>(
    store: &Store,
    reader: &'a SavedReader,
    given_up: GivenUp,
    on_unreadable: impl Fn(anyhow::Error) -> Result<()>,
) -> Result<References<'a>> {
    let (mut references, objects) = (References::new(reader), store.objects());
    let mut timelines = own_timelines(store)?;
    timelines.sort_by_key(|timeline| given_up.places_in(timeline).is_some());

    for timeline in &timelines {
        let erased = &given_up.places_in(timeline).map(|_| erased_in(timeline)).unwrap_or_default();
        let is_wanted_in = |sequence: u64| {
            move |at: &Location, id: ContentId| match given_up {
                GivenUp::Versions(ids) => !ids.contains(&id),
                _ if erased.iter().any(|(until, places)| sequence <= *until && places.contains(at)) => false,
                _ => given_up.places_in(timeline).is_none_or(|places| !places.contains(at)),
            }
        };
        // What leaves the present is in a snapshot by then, so the present is read first.
        let present = Present::of(timeline)?;
        references.add_present(&present, &is_wanted_in(present.awaited.map_or(u64::MAX, |it| it.sequence)))?;
        for call in timeline.ledger().open {
            references.add([call.base.state.record, None], None, &is_wanted_in(u64::MAX))?;
        }
        // Newest first, since a part that records share is read only once.
        for pin in timeline.pins()?.into_iter().rev() {
            match timeline.read(&pin, &objects) {
                Ok(snapshot) => references.add_snapshot(&snapshot, &is_wanted_in(pin.sequence))?,
                Err(error) => on_unreadable(error)?,
            }
        }
    }

    Ok(references)
}

/// Content that had two names outlives the erasing of the first, and has to go with that of the second.
pub fn note_erased(timeline: &Timeline, places: &Selection) -> Result<()> {
    let mut erased = erased_in(timeline);
    erased.extend(timeline.pins()?.last().map(|newest| (newest.sequence, places.clone())));
    files::write_packed(&timeline.state("erased"), &erased, Durability::Synced)
}

/// Places, each with the last snapshot in which their copies were given up.
fn erased_in(timeline: &Timeline) -> Vec<(u64, Selection)> {
    files::read_packed(&timeline.state("erased")).ok().flatten().unwrap_or_default()
}

impl<'a> GivenUp<'a> {
    fn places_in(self, timeline: &Timeline) -> Option<&'a Selection> {
        if let Self::Places(id, places) = self { (id == timeline.id).then_some(places) } else { None }
    }
}

/// The records of fetched snapshots stayed where they were taken.
pub fn own_timelines(store: &Store) -> Result<Vec<Timeline>> {
    let mut timelines = Timeline::all_in(store)?;
    timelines.retain(|timeline| timeline.about().is_none_or(|about| about.fetched.is_none()));
    Ok(timelines)
}
