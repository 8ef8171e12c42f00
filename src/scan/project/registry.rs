//! Which timeline is a directory's.
//!
//! In this order: the one of this very directory, wherever it was; the one of the place that it is in,
//! if it was made again there; the one of a directory that is gone, if this is that one's copy.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    Project,
    links::{self, Key, Link},
};
use crate::{
    model::TimelineId,
    platform::{
        base::{files, place::Place, random_number},
        sys::{identity::DirId, stamp::Stamp},
    },
    scan::capture::Index,
    storage::{
        git::Repository,
        settings::StoreKind,
        store::{SNAPSHOT_REFS, Store},
        timeline::{About, Identity, Timeline, Whereabouts},
        upgrade,
    },
};

/// Each of these costs reading an index.
const MAX_ORIGINALS_TRIED: usize = 8;

impl Project {
    /// The timeline's folder, if that is known to be the one of `dir`.
    pub fn timeline_dir_of(&self, dir: DirId) -> Option<PathBuf> {
        let linked = |kind| Link::new(&self.dirs, Key::Dir(dir, &self.root), kind).target();
        linked(self.settings().store).or_else(|| linked(StoreKind::Shadow))
    }

    /// The store that the timeline is in, or would be.
    pub fn store(&self) -> Result<Store> {
        self.store_of_kind(self.settings().store)
    }

    pub fn store_of_kind(&self, kind: StoreKind) -> Result<Store> {
        if let Some(timeline) = self.linked_timeline(kind)? {
            return Ok(timeline.store);
        }
        let repository = self.repository();
        // A repository that has been moved keeps its store, and its new worktrees join it there.
        if let Some(linked) = repository.as_ref().filter(|repository| repository.is_linked_worktree())
            && let Some(main) = (Self { root: linked.anchor().to_owned(), ..self.clone() }).linked_timeline(kind)?
        {
            return Ok(main.store);
        }
        let store = Store::for_project(&self.dirs, &self.root, repository.as_ref(), kind)?;
        upgrade::ensure(&store).map(|()| store)
    }

    pub fn find_timeline(&self) -> Result<Option<Timeline>> {
        let Some(timeline) = self.find_timeline_of_kind(self.settings().store)? else { return Ok(None) };
        if self.is_settled_in(&timeline) {
            return Ok(Some(timeline));
        }
        // Reading must work in a store that cannot be written. Recording tries again, and says why not.
        Ok(Some(self.open_timeline().unwrap_or(timeline)))
    }

    pub fn is_paused(&self) -> bool {
        self.find_timeline().is_ok_and(|timeline| timeline.is_some_and(|it| it.is_paused()))
    }

    /// The project's timeline, made or mended if need be.
    pub fn open_timeline(&self) -> Result<Timeline> {
        let kind = self.settings().store;
        if let Some(timeline) = self.linked_timeline(kind)?.filter(|timeline| self.is_settled_in(timeline)) {
            return Ok(timeline);
        }
        // A store that is refused must leave nothing behind.
        self.store()?;
        let _registry = links::lock_registry(&self.dirs)?;
        let timeline = match self.find_timeline_of_kind(kind)? {
            Some(timeline) => timeline,
            None => Timeline::new(&self.store()?, TimelineId(random_number()?)),
        };
        self.settle(&timeline)?;
        Ok(timeline)
    }

    /// Makes `timeline` that of the directory, which has just been made again from it.
    pub fn take_over(&self, timeline: &Timeline) -> Result<()> {
        let _registry = links::lock_registry(&self.dirs)?;
        self.settle(timeline)
    }

    /// The timeline of another directory that has, or had, this project's path.
    pub fn predecessor(&self, own: Option<&Timeline>) -> Option<Timeline> {
        let id = match own {
            Some(own) => own.about()?.predecessor?,
            None => self.last_at_path(self.settings().store)?,
        };
        Timeline::all(&self.dirs).into_iter().find(|timeline| timeline.id == id)
    }

    fn find_timeline_of_kind(&self, kind: StoreKind) -> Result<Option<Timeline>> {
        if let Some(timeline) = self.linked_timeline(kind)? {
            return Ok(Some(timeline));
        }
        let store = self.store_of_kind(kind)?;
        if store.kind != kind {
            return self.find_timeline_of_kind(store.kind);
        }
        // A deleted worktree no longer says which repository it belonged to.
        let candidates = if self.root.exists() { Timeline::all_in(&store)? } else { Timeline::all(&self.dirs) };
        let is_ours = |timeline: &Timeline| timeline.about().is_some_and(|about| self.continues(timeline, &about));
        let unlinked = candidates.into_iter().filter(|timeline| timeline.store.kind == kind).find(is_ours);
        upgraded(unlinked.or_else(|| self.original(kind)))
    }

    /// The timeline that a link leads to, which is found without searching.
    pub fn linked_timeline(&self, kind: StoreKind) -> Result<Option<Timeline>> {
        let follow =
            |key| Link::new(&self.dirs, key, kind).target().map_or(Ok(None), |dir| self.timeline_in(&dir, kind));
        if let Some(dir) = DirId::of(&self.root)
            && let Some(timeline) = follow(Key::Dir(dir, &self.root))?
        {
            return Ok(Some(timeline));
        }
        let place = Place::of(&self.root);
        for key in [Key::Place(&place), Key::Path(&self.root)] {
            let is_ours = |timeline: &Timeline| timeline.about().is_none_or(|about| self.continues(timeline, &about));
            if let Some(timeline) = follow(key)?.filter(is_ours) {
                return Ok(Some(timeline));
            }
        }
        Ok(None)
    }

    /// The timeline whose folder is `dir`, if this project can go on with it.
    fn timeline_in(&self, dir: &Path, kind: StoreKind) -> Result<Option<Timeline>> {
        let (Some(id), Some(folder)) =
            (dir.file_name().and_then(|id| id.to_str()?.parse().ok()), dir.ancestors().nth(3))
        else {
            return Ok(None);
        };
        if kind == StoreKind::Shadow {
            return upgraded(Some(Timeline::new(&Store::open(folder)?, id)));
        }
        // The repository may have been moved or lost, or the path may now be a worktree of another.
        let recorded = Store::open(folder).ok();
        let store = match self.repository() {
            None => recorded.filter(|store| store.objects_dir().is_dir() && store.is_within_reach()),
            Some(repository) if recorded.as_ref().is_some_and(|store| store.git_dir == repository.common_dir) => {
                recorded
            }
            Some(repository) if repository.refs(&format!("{SNAPSHOT_REFS}{id}/")).is_empty() => None,
            Some(repository) => Some(Store::in_repository(folder.to_owned(), &repository)?),
        };
        upgraded(store.map(|store| Timeline::new(&store, id)))
    }

    /// Whether this directory goes on with a timeline that may not have been recorded in it.
    fn continues(&self, timeline: &Timeline, about: &About) -> bool {
        let has_same_path = about.project == self.root && about.fetched.is_none();
        let Some(then) = &about.identity else { return has_same_path };
        let Some(dir) = DirId::of(&self.root) else { return has_same_path || then.place == Place::of(&self.root) };
        // A restart may renumber the drives, and a new disk or machine has copies. No container survives one.
        let has_outlived_restart = || {
            timeline.sync_marker().is_some_and(|marker| marker.is_from_before_restart())
                && (dir.is_same_but_for_device(then.dir) || self.is_copy_of(timeline))
        };
        then.dir == dir && dir.born.is_some()
            || (then.place == Place::of(&self.root) && about.moved_to().is_none())
            || (has_same_path && has_outlived_restart())
    }

    /// The timeline of a directory that was moved here from another filesystem, which copies it.
    fn original(&self, kind: StoreKind) -> Option<Timeline> {
        let own = DirId::of(&self.root)?;
        let born = own.born?;
        let is_older = |entry: &PathBuf| Stamp::at(entry).is_some_and(|stamp| stamp.mtime < born);
        if !files::children(&self.root).iter().any(is_older) {
            return None;
        }
        let timeline_dirs = |folder: &PathBuf| files::children(&folder.join("wipsnap/timelines"));
        let is_gone = |dir: &PathBuf| {
            let about = files::read_json::<About>(&dir.join("about.json"));
            // Within one filesystem a move keeps the directory, so anything else there is a copy.
            let was_elsewhere =
                |about: &About| about.identity.as_ref().is_some_and(|then| then.dir.device != own.device);
            about.filter(was_elsewhere).is_some_and(|about| about.whereabouts() == Whereabouts::Gone)
        };
        let mut folders = Store::folders(&self.dirs);
        folders.retain(|folder| Store::kind_in(folder) == Some(kind));
        let mut gone: Vec<_> = folders.iter().flat_map(timeline_dirs).filter(is_gone).collect();
        gone.sort_by_cached_key(|dir| std::cmp::Reverse(Stamp::at(&dir.join("cache/index")).map(|stamp| stamp.mtime)));
        let usable = gone.iter().take(MAX_ORIGINALS_TRIED).filter_map(|dir| self.timeline_in(dir, kind).ok()?);
        let is_complete_copy = |timeline: &Timeline| {
            let mut index = Index::load(&timeline.index_file());
            index.is_older_than(born) && index.has_times_of(&self.root)
        };
        usable.into_iter().find(is_complete_copy)
    }

    fn is_copy_of(&self, timeline: &Timeline) -> bool {
        Index::load(&timeline.index_file()).has_times_of(&self.root)
    }

    /// Whether the timeline's records are true of the directory. For one that is gone, they stay as they are.
    fn is_settled_in(&self, timeline: &Timeline) -> bool {
        let Some(dir) = DirId::of(&self.root) else { return timeline.dir.exists() };
        let about = files::read_json::<About>(&timeline.about_file());
        about.is_some_and(|about| about.project == self.root && about.identity.is_some_and(|then| then.dir == dir))
            && Link::new(&self.dirs, Key::Dir(dir, &self.root), timeline.store.kind).target().is_some()
            && (!timeline.store.is_guest()
                || Store::open(&timeline.store.folder).is_ok_and(|recorded| recorded.git_dir == timeline.store.git_dir))
    }

    /// Records that `timeline` is of the directory as it is now. The caller holds the registry's lock.
    fn settle(&self, timeline: &Timeline) -> Result<()> {
        let (store, is_new) = (&timeline.store, !timeline.about_file().exists());
        store.prepare()?;
        let mut old = timeline.about().unwrap_or_default();
        let Some(identity) = Identity::of(&self.root) else { return timeline.set_about(&old) };
        old.predecessor = self.last_at_path(store.kind).filter(|id| *id != timeline.id).or(old.predecessor);
        let is_remade = |then: &Identity| then.place == identity.place && identity.dir.is_other_than(then.dir);
        if old.identity.as_ref().is_some_and(is_remade) {
            old.remade_after.extend(timeline.pins()?.last().map(|pin| pin.sequence));
        }

        let was_anchor = |place: &Place| old.identity.as_ref().is_some_and(|then| then.place == *place);
        let place = match store.place().filter(|place| !store.is_guest() && !was_anchor(place)) {
            Some(unchanged) => unchanged,
            None => Place::of(self.repository().as_ref().map_or(&*self.root, Repository::anchor)),
        };
        store.belong_to(&place)?;

        let link = |key| Link::new(&self.dirs, key, store.kind);
        let links = [Key::Dir(identity.dir, &self.root), Key::Place(&identity.place), Key::Path(&self.root)].map(link);
        timeline.set_about(&old.clone().settled_at(&self.root, identity.clone()))?;
        if is_new && timeline.sync_marker().is_none() {
            timeline.mark_synced(timeline.pins()?.last().map_or(0, |pin| pin.sequence))?;
        }
        links.iter().try_for_each(|link| link.point_at(&self.dirs, &timeline.dir))?;

        let Some(then) = &old.identity else { return Ok(()) };
        let mut outdated = vec![link(Key::Dir(then.dir, &old.project)), link(Key::Place(&then.place))];
        // One place may go by several paths, as on a host and in its container.
        outdated.extend((then.place != identity.place).then(|| link(Key::Path(&old.project))));
        outdated.iter().filter(|link| !links.contains(link)).try_for_each(|link| link.remove_if_at(&timeline.dir))
    }

    fn last_at_path(&self, kind: StoreKind) -> Option<TimelineId> {
        Link::new(&self.dirs, Key::Path(&self.root), kind).target()?.file_name()?.to_str()?.parse().ok()
    }
}

fn upgraded(timeline: Option<Timeline>) -> Result<Option<Timeline>> {
    timeline.iter().try_for_each(|timeline| upgrade::ensure(&timeline.store))?;
    Ok(timeline)
}
