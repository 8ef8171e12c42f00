//! The open calls, as the rescue store sees them.

use std::path::Path;

use jiff::SignedDuration;

use crate::{
    model::RepoPathBuf,
    platform::base::clock,
    scan::rescue::Occasion,
    storage::timeline::{Ledger, OpenCall},
};

/// A call that has been open for longer belongs to an agent that died, and destroys nothing any more.
const LIFETIME: SignedDuration = SignedDuration::from_hours(1);

pub fn occasions_in(ledger: &Ledger) -> Vec<Occasion<'_>> {
    let is_running = |open: &&OpenCall| clock::now().duration_since(open.began) < LIFETIME && !open.superseded;
    ledger.open.iter().filter(is_running).map(|open| occasion_of(open, ledger)).collect()
}

fn occasion_of<'a>(open: &'a OpenCall, ledger: &Ledger) -> Occasion<'a> {
    let turn = ledger
        .turns
        .iter()
        .rfind(|turn| turn.actor.is_same_session(&open.actor) && Some(&turn.id) == open.turn.as_ref());
    Occasion {
        dangers: &open.dangers,
        is_declared: open.call.targets.is_some(),
        turn_began: turn.and_then(|turn| turn.began_on_disk).filter(|_| !open.call.discards_with_git),
    }
}

/// Notes which of the open calls may have done something to `paths`, and says whether that is news.
pub fn attribute(ledger: &mut Ledger, root: &Path, paths: &[RepoPathBuf]) -> bool {
    let mut has_news = false;
    for open in ledger.open.iter_mut().filter(|open| !open.has_rescues) {
        let is_declared = |path: &RepoPathBuf| open.dangers.iter().any(|danger| danger.covers(&path.on_disk(root)));
        open.has_rescues = paths.iter().any(|path| open.call.targets.is_none() || is_declared(path));
        has_news |= open.has_rescues;
    }
    has_news
}
