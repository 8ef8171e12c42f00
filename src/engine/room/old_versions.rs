//! The versions in a rescue store that may give way, in the order in which they do.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::named::own_timelines;
use crate::{
    engine::{
        history::History,
        loss::{ItemKind, Losses},
    },
    model::{Class, Content, ContentId, GitPart, Location, RecordId, Selection, Snapshot, database},
    platform::{base::clock, sys::stamp::Stamp},
    storage::{
        saved::{Entry, Present, References, SavedReader},
        store::Store,
        timeline::Timeline,
    },
};

#[derive(Clone, PartialEq, PartialOrd)]
pub struct OldVersion {
    pub rank: Rank,
    /// How long it stood, for its age and its size. So a file that churns is thinned, and its distant past the most.
    worth: f64,
    pub id: ContentId,
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Incidental,
    /// A person has said that its loss was meant.
    Dismissed,
    Replaced,
    /// Its file was deleted, which was no loss.
    LastOfItsPlace,
    /// It is still lost, but is past `keep_days`, or a later version of its file was lost too.
    Lost,
}

/// Finds those of one store.
struct Survey<'a> {
    reader: &'a SavedReader,
    /// What never gives way: the present, where open calls began, the newest snapshots and named checkpoints.
    firm: References<'a>,
    /// Nor does the newest lost version of each file.
    lost_last: HashSet<ContentId>,
    lost_before: HashSet<ContentId>,
    /// The last time that some bytes left some place.
    old: HashMap<(ContentId, PathBuf), OldVersion>,
}

/// The least worth comes first.
pub fn of(store: &Store, reader: &SavedReader) -> Result<Vec<OldVersion>> {
    let mut survey = Survey {
        reader,
        firm: References::new(reader),
        lost_last: HashSet::new(),
        lost_before: HashSet::new(),
        old: HashMap::new(),
    };
    for timeline in own_timelines(store)? {
        let history = History::of(&timeline)?;
        survey.add_firm(&timeline, &history)?;
        let mut losses = Losses::of(&history)?;
        survey.add_lost(&timeline, &history, &mut losses)?;
        survey.add_old(&timeline, &history, &given_up(&mut losses)?)?;
    }
    let Survey { firm, lost_last, lost_before, old, .. } = survey;
    let may_go = |version: &OldVersion| !lost_last.contains(&version.id) && !firm.wanted.has(version.id);
    let ranked = |version: OldVersion| {
        if lost_before.contains(&version.id) { OldVersion { rank: Rank::Lost, ..version } } else { version }
    };
    let mut old = Vec::from_iter(most_valued(old.into_values()).filter(may_go).map(ranked));
    old.sort_by(|a, b| a.rank.cmp(&b.rank).then(a.worth.total_cmp(&b.worth)));
    Ok(old)
}

/// The same bytes may have stood in several places.
fn most_valued(all: impl Iterator<Item = OldVersion>) -> impl Iterator<Item = OldVersion> {
    let mut best = HashMap::new();
    for version in all {
        if best.get(&version.id).is_none_or(|known| version > *known) {
            best.insert(version.id, version);
        }
    }
    best.into_values()
}

/// Each step of a dismissed loss, with each file or database of that loss. The root stands for git's state.
fn given_up(losses: &mut Losses) -> Result<HashSet<(u64, Location)>> {
    let quiet = losses.quiet().collect::<Result<Vec<_>>>()?;
    let mut pairs = HashSet::new();
    for loss in quiet.iter().filter(|loss| loss.is_dismissed) {
        // Likely outputs come back with a loss, but nobody was shown them as part of it.
        let shown = loss.items.iter().filter(|item| !item.content.is_incidental());
        let has_repository = loss.items.iter().any(|item| item.is_lost() && item.kind() == ItemKind::Repository);
        let places = shown.map(|item| database::main_file_of(&item.at)).chain(has_repository.then(Location::root));
        pairs.extend(places.flat_map(|at| loss.steps.iter().map(move |step| (step.sequence, at.clone()))));
    }
    Ok(pairs)
}

impl Survey<'_> {
    fn add_firm(&mut self, timeline: &Timeline, history: &History) -> Result<()> {
        let mut present = Present::of(timeline)?;
        present.awaited.take_if(|awaited| history.position_of(awaited.sequence).is_some());
        self.firm.add_present(&present, &|_, _| true)?;
        let is_named = |snapshot: &&Snapshot| snapshot.checkpoint().is_some_and(|checkpoint| !checkpoint.auto);
        let snapshots = history.newest_first().map(|(_, snapshot)| snapshot).filter(is_named).chain(history.newest());
        let mut states = snapshots
            .map(|snapshot| snapshot.state)
            .chain(timeline.ledger().open.into_iter().map(|call| call.base.state));
        states.try_for_each(|state| self.firm.add([state.record, None], None, &|_, _| true))
    }

    fn add_lost(&mut self, timeline: &Timeline, history: &History, losses: &mut Losses) -> Result<()> {
        let days = timeline.settings(&timeline.about().unwrap_or_default()).retention.keep_days;
        let keep = SignedDuration::from_hours(24 * days as i64);
        let mut places = HashSet::new();
        for loss in losses.outstanding_for_certain()? {
            let is_recent = clock::now().duration_since(loss.time) <= keep;
            for item in loss.items.iter().filter(|item| item.has_copy() && !item.content.is_incidental()) {
                let id = match &item.content {
                    Content::File(version) => Some(history.contents.id_of(*version)),
                    Content::Git(git) if let GitPart::Repository(state) = &git.part => {
                        state.index().map(ContentId::Digest)
                    }
                    Content::Git(git) if let GitPart::Settings(file) = &git.part => {
                        Some(ContentId::Digest(file.had.digest))
                    }
                    _ => None,
                };
                if is_recent && places.insert(item.at.clone()) { &mut self.lost_last } else { &mut self.lost_before }
                    .extend(id);
            }
        }
        Ok(())
    }

    fn add_old(&mut self, timeline: &Timeline, history: &History, given_up: &HashSet<(u64, Location)>) -> Result<()> {
        let root = timeline.about().unwrap_or_default().project;
        let mut last_ends = HashMap::<Location, Timestamp>::new();
        let (mut seen, mut last) = (HashSet::new(), RecordId::EMPTY);
        for step in (0..history.pins().len()).filter_map(|position| history.at(position)) {
            // A call's base has been passed already.
            let base = step.base.state.record.filter(|record| !seen.contains(record));
            for record in base.into_iter().chain(step.state.record).filter(|record| self.reader.has_record(*record)) {
                seen.insert(record);
                let changes =
                    self.reader.changes([std::mem::replace(&mut last, record), record], &Selection::default())?;
                for (at, [before, after]) in changes {
                    let Some((id, stamp, rank)) = before.and_then(|before| self.ended(before, after)) else { continue };
                    let path =
                        if at.is_root() { root.join(".git/index") } else { at.on_disk(&root).unwrap_or_default() };
                    // The same step may have replaced other files, of which nobody has said that they can go.
                    let is_given_up = given_up.contains(&(step.sequence, database::main_file_of(&at)));
                    let began = last_ends
                        .insert(at, step.time)
                        .unwrap_or_else(|| Timestamp::try_from(stamp.modified()).unwrap_or(step.time));
                    let [stood, age] = [step.time.duration_since(began), clock::now().duration_since(step.time)]
                        .map(|it| it.as_secs_f64().max(0.001));
                    let rank = if is_given_up { Rank::Dismissed } else { rank };
                    let version = OldVersion { rank, worth: stood / (stood + age) / (stamp.size + 1) as f64, id, path };
                    self.old.insert((id, version.path.clone()), version);
                }
            }
        }
        Ok(())
    }

    /// The copy that a place ceased to have when it came to be `after`, if that is still there.
    fn ended(&self, before: Entry, after: Option<Entry>) -> Option<(ContentId, Stamp, Rank)> {
        let file = match before {
            Entry::File(file) => file,
            Entry::Git(git) => {
                let index = git.index.filter(|index| self.reader.has(*index))?;
                return Some((
                    ContentId::Digest(index),
                    Stamp { size: self.reader.chunks.rough_size_of(index), ..Stamp::default() },
                    Rank::Replaced,
                ));
            }
            _ => return None,
        };
        let rank = match after {
            _ if file.version.class == Class::Incidental => Rank::Incidental,
            Some(Entry::File(_)) => Rank::Replaced,
            None if file.is_for_call => Rank::Replaced,
            _ => Rank::LastOfItsPlace,
        };
        let id = self.reader.id_of(file.version);
        let is_kept = match id {
            ContentId::Digest(digest) => self.reader.has(digest),
            ContentId::Key(key) => self.reader.chunks.copy_under(key).is_some(),
            ContentId::Blob(_) | ContentId::Lfs(_) => false,
        };
        let has_ended = after.and_then(|it| it.version()).is_none_or(|later| self.reader.id_of(later) != id);
        (is_kept && has_ended).then_some((id, file.version.stamp, rank))
    }
}
