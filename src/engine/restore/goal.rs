//! What a restore, an undo or a recovery wants each place to have. Nothing here writes.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
    rc::Rc,
};

use anyhow::Result;

use super::report::{Conclusion, Refusal, RefusalReason};
use crate::{
    engine::history::{Contents, DatabaseFolders, History},
    model::{
        Change, Content, ContentId, Location, NoCopy, Oid, State, Version, database, database::FolderEngine, is_binary,
        merge_with_markers,
    },
};

pub struct Goal<'a> {
    pub history: &'a History,
    pub contents: &'a Contents,
    /// The directory that will be written to, and what is recorded of it as it is now.
    pub root: &'a Path,
    pub disk: State,
    wishes: BTreeMap<Subject, Wish>,
    /// What is known of places at which `disk` has seen nothing.
    glimpsed: RefCell<HashMap<Location, Content>>,
    /// For each step that is undone, the files that it took from their places and that have no copies.
    pub(super) departures: RefCell<HashMap<Oid, Rc<[Change]>>>,
    /// The contents that merges have made.
    merged: HashSet<ContentId>,
    /// Captured files that stand where a directory is wanted, or the reverse, may be removed.
    pub displaces: bool,
    /// The state that is being restored, of which no file may give way to another spelling of its name.
    pub target: Option<State>,
    /// A conflict in a captured file cancels everything.
    pub is_all_or_nothing: bool,
    /// Text whose changes overlap gets conflict markers, and is no conflict.
    pub marks_conflicts: bool,
    pub refused: BTreeMap<Location, Refusal>,
    pub(super) known_folders: DatabaseFolders,
    /// The databases that are wished, by their main files or their folders.
    pub databases: BTreeMap<Location, Option<FolderEngine>>,
    pub subject: String,
    pub undoes: Vec<Oid>,
    pub recovers: BTreeSet<Oid>,
    pub is_rewind: bool,
    pub conclusion: Conclusion,
}

/// A place. Git can get several things back under one name, which are numbered from 1.
type Subject = (Location, usize);

#[derive(Clone)]
pub struct Wish {
    pub content: Content,
    /// Only the files of a database have one.
    pub moment: Option<Box<Moment>>,
}

/// When a file was as it is wanted. A database can come back only with its log of that moment.
#[derive(Clone, Copy)]
pub struct Moment {
    pub state: State,
    /// The state that is being reversed. What has changed since then must stay.
    pub reversed: Option<State>,
}

/// How taking back one change to one file turned out.
#[derive(PartialEq, Eq)]
pub enum Merged {
    /// This is what it is to be. `None` is no file.
    Into(Option<Version>),
    AlreadySo,
    Conflict,
}

impl<'a> Goal<'a> {
    pub fn new(history: &'a History, root: &'a Path, disk: State) -> Self {
        Self {
            history,
            contents: &history.contents,
            root,
            disk,
            wishes: BTreeMap::new(),
            glimpsed: RefCell::default(),
            departures: RefCell::default(),
            merged: HashSet::new(),
            displaces: false,
            target: None,
            is_all_or_nothing: false,
            marks_conflicts: false,
            refused: BTreeMap::new(),
            known_folders: DatabaseFolders::default(),
            databases: BTreeMap::new(),
            subject: String::new(),
            undoes: Vec::new(),
            recovers: BTreeSet::new(),
            is_rewind: false,
            conclusion: Conclusion::default(),
        }
    }

    /// By their places, in order.
    pub fn wishes(&self) -> impl Iterator<Item = (&Location, &Wish)> {
        self.wishes.iter().map(|((at, _), wish)| (at, wish))
    }

    /// What is wished of the file or folder at `at`.
    pub fn wish_for(&self, at: &Location) -> Option<&Wish> {
        self.wishes.get(&(at.clone(), 0))
    }

    /// Asks for `content` at `at`, or notes that there is no copy of it.
    pub fn want(&mut self, at: &Location, content: Content, moment: Option<Moment>) {
        if let Err(why) = self.contents.check(&content) {
            return self.conclusion.unrecoverable.push(NoCopy::of(at, &content, why));
        }
        let is_of_database = |moment: &Moment| {
            database::owner_of(at).is_some()
                || content.file().is_some_and(|it| self.contents.is_database(it))
                || self.known_folders.around(at, &moment.state, self.contents).is_some()
        };
        let moment = moment.filter(is_of_database).map(Box::new);
        let number = if content.git_item().is_some() { self.wishes.len() + 1 } else { 0 };
        let former = self.wishes.insert((at.clone(), number), Wish { content, moment });

        // A long session merges one file many times over, and only the last result is needed.
        let is_wanted = |id| self.wishes.values().any(|wish| wish.content.file().is_some_and(|it| it.id() == id));
        if let Some(former) = former
            .and_then(|wish| wish.content.file())
            .filter(|it| self.merged.contains(&it.id()) && !is_wanted(it.id()))
        {
            self.merged.remove(&former.id());
            self.contents.forget_preview(former);
        }
    }

    /// Takes out the wishes that `is_meant`.
    pub fn withdraw(&mut self, is_meant: impl Fn(&Location, &Wish) -> bool) -> Vec<(Location, Wish)> {
        self.wishes.extract_if(.., |(at, _), wish| is_meant(at, wish)).map(|((at, _), wish)| (at, wish)).collect()
    }

    /// Leaves the file at `at` as it is, for this reason.
    pub fn refuse(&mut self, at: &Location, reason: RefusalReason, detail: impl Into<String>) {
        self.refused.entry(at.clone()).or_insert_with(|| Refusal::new(at, reason, detail));
    }

    /// As [`Self::refuse`], whatever was wished or said of the file before.
    pub fn give_up(&mut self, refusal: Refusal) {
        self.wishes.remove(&(refusal.at.clone(), 0));
        self.refused.insert(refusal.at.clone(), refusal);
    }

    pub fn has_anything_to_say(&self) -> bool {
        !self.wishes.is_empty() || !self.refused.is_empty() || !self.conclusion.unrecoverable.is_empty()
    }

    /// What is at `at` now.
    pub fn held(&self, at: &Location) -> Result<Content> {
        if let Some(known) = self.glimpsed.borrow().get(at) {
            return Ok(known.clone());
        }
        let recorded = self.contents.at(&self.disk, at)?;
        if !self.contents.is_seen_on_demand(&self.disk, at) {
            return Ok(recorded);
        }
        let found = self.contents.glimpse(&at.on_disk(self.root)?, recorded.skip_reason());
        self.know(at, found.clone());
        Ok(found)
    }

    /// Notes what is at a place that the rules leave out.
    pub fn know(&self, at: &Location, content: Content) {
        self.glimpsed.borrow_mut().insert(at.clone(), content);
    }

    /// What is at `at` with the wishes so far.
    pub fn present(&self, at: &Location) -> Result<Content> {
        self.wish_for(at).map_or_else(|| self.held(at), |wish| Ok(wish.content.clone()))
    }

    /// Carries the change from `base` to `theirs` over to `ours`. `None` is no file.
    pub fn merge(&mut self, at: &Location, [base, ours, theirs]: [Option<Version>; 3]) -> Result<Merged> {
        let contents = self.contents;
        let are_same = |a: &Option<Version>, b: &Option<Version>| {
            contents.are_the_same(&Content::of_file(*a), &Content::of_file(*b))
        };
        let result = match (pick([base, ours, theirs], are_same), base, ours, theirs) {
            (Some(result), ..) => result,
            (None, Some(base), Some(ours), Some(theirs)) => match self.merge_versions(at, [base, ours, theirs])? {
                None => return Ok(Merged::Conflict),
                merged => merged,
            },
            _ => return Ok(Merged::Conflict),
        };
        Ok(if are_same(&result, &ours) { Merged::AlreadySo } else { Merged::Into(result) })
    }

    fn merge_versions(&mut self, at: &Location, versions: [Version; 3]) -> Result<Option<Version>> {
        let contents = self.contents;
        let Some(mode) = pick(versions, Version::has_mode_of).filter(|_| !versions.iter().any(Version::is_symlink))
        else {
            return Ok(None);
        };
        if let Some(picked) = pick(versions, |a, b| contents.have_same_bytes(*a, *b)) {
            return Ok(Some(picked.with_mode_of(&mode)));
        }
        if !versions.iter().all(|version| contents.is_comparable(*version)) {
            return Ok(None);
        }
        let [base, ours, theirs] =
            [contents.read(versions[0])?, contents.read(versions[1])?, contents.read(versions[2])?];
        if [&base, &ours, &theirs].iter().any(|bytes| is_binary(bytes)) {
            return Ok(None);
        }
        let (bytes, has_conflicts) = merge_with_markers(&base, &ours, &theirs);
        if has_conflicts && !self.marks_conflicts {
            return Ok(None);
        }
        self.conclusion.marked.extend(has_conflicts.then(|| at.clone()));

        let like = versions[1].with_mode_of(&mode);
        let is_new = !contents.knows(like, &bytes);
        let merged = contents.preview(like, &bytes)?;
        self.merged.extend(is_new.then(|| merged.id()));
        Ok(Some(merged))
    }

    /// What [`Self::merge`] would give, with or without conflict markers. The goal stays as it is.
    pub fn try_merge(&self, at: &Location, versions: [Option<Version>; 3], marks_conflicts: bool) -> Result<Merged> {
        Self { marks_conflicts, ..Self::new(self.history, self.root, self.disk) }.merge(at, versions)
    }
}

/// The side that changed, unless both did and they disagree.
fn pick<T>([base, ours, theirs]: [T; 3], are_same: impl Fn(&T, &T) -> bool) -> Option<T> {
    if are_same(&ours, &base) {
        Some(theirs)
    } else {
        (are_same(&theirs, &base) || are_same(&ours, &theirs)).then_some(ours)
    }
}
