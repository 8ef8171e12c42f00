//! A stand-in for FSEvents, so that tests on Linux run the logic that macOS needs.
//!
//! It makes the events of a recursive inotify watch as bad as Apple's and Watchman's documentation allow:
//! they come late and out of order, those of one folder merge and may name only that folder, and now and then
//! all that arrives is the advice to look at everything.

use std::{collections::BTreeSet, path::Path, thread, time::Duration};

use notify::{Event, EventHandler, EventKind, event::Flag};

const LATENCY: Duration = Duration::from_millis(30);
const FOLDERS_ONLY_EVERY: usize = 3;
const RESCAN_EVERY: usize = 50;

/// The handler that passes events on to `deliver` as FSEvents might.
pub fn like_fsevents(mut deliver: impl EventHandler) -> impl EventHandler {
    let (gather, gathered) = crossbeam_channel::unbounded::<notify::Result<Event>>();
    thread::spawn(move || {
        for (round, first) in (1_usize..).zip(&gathered) {
            thread::sleep(LATENCY);
            let (mut paths, mut must_rescan) = (BTreeSet::new(), round.is_multiple_of(RESCAN_EVERY));
            for event in std::iter::once(first).chain(gathered.try_iter()) {
                must_rescan |= event.as_ref().map_or(true, Event::need_rescan);
                paths.extend(event.into_iter().flat_map(|event| event.paths));
            }
            if must_rescan {
                deliver.handle_event(Ok(Event::new(EventKind::Other).set_flag(Flag::Rescan)));
                continue;
            }
            if round.is_multiple_of(FOLDERS_ONLY_EVERY) {
                paths = paths.iter().filter_map(|path| path.parent()).map(Path::to_owned).collect();
            }
            for path in paths.into_iter().rev() {
                deliver.handle_event(Ok(Event::new(EventKind::Any).add_path(path)));
            }
        }
    });
    move |event| drop(gather.send(event))
}
