//! Plain copies of the disk, and what wipsnap must say if it is to agree with them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    rc::Rc,
};

use aho_corasick::AhoCorasick;
use bstr::ByteSlice;
use fastrand::Rng;

use super::files::{APPENDED, COPIED_SECRET, LIVE, OUTSIDE_SECRET, SECRET};
use crate::support::{Finished, Project, Run, assert_contains, disk, items, sqlite, text};

/// The bytes of each file in the project and beside it, by its path from the project.
pub type Copy = BTreeMap<String, Rc<[u8]>>;

/// A path, and the bytes that were there.
type Version = (String, Rc<[u8]>);

/// The disk at a moment when wipsnap had just been asked to record it.
#[derive(Clone)]
pub struct Moment {
    /// The newest snapshot then.
    pub id: String,
    pub files: Copy,
}

impl Moment {
    fn version(&self, path: &str) -> Option<Version> {
        Some((path.to_owned(), self.files.get(path)?.clone()))
    }
}

pub struct Oracle<'a> {
    project: &'a Project,
    random: Rng,
    pub moments: Vec<Moment>,
    /// Everything that `cat` has given, by snapshot and path.
    given: BTreeMap<(String, String), Vec<u8>>,
    has_pruned: bool,
    dismissed: BTreeSet<Version>,
    /// The versions whose loss the person was shown, dismissed and then pruned.
    given_up: BTreeSet<Version>,
}

pub fn is_outside(path: &str) -> bool {
    path.starts_with("../")
}

pub fn copy_of(project: &Project) -> Copy {
    let mut copy = Copy::new();
    for (prefix, folder) in [("", project.root.clone()), ("../beside/", project.path("../beside"))] {
        // The writer's files come and go while they are read.
        let is_wanted =
            |path: &Path| !path.iter().any(|name| name == ".git") && !path.to_string_lossy().starts_with(LIVE);
        for (name, entry) in disk::read_where(&folder, is_wanted) {
            let (disk::Entry::File(bytes) | disk::Entry::Executable(bytes) | disk::Entry::Link(bytes)) = entry;
            copy.insert(format!("{prefix}{name}"), bytes.as_bytes().into());
        }
    }

    copy
}

/// The paths at which two copies differ, but for the one that the background writes.
pub fn differences(a: &Copy, b: &Copy) -> BTreeSet<String> {
    a.keys().chain(b.keys()).filter(|path| a.get(*path) != b.get(*path) && *path != APPENDED).cloned().collect()
}

impl<'a> Oracle<'a> {
    pub fn new(project: &'a Project, random: Rng) -> Self {
        Self {
            project,
            random,
            moments: Vec::new(),
            given: BTreeMap::new(),
            has_pruned: false,
            dismissed: BTreeSet::new(),
            given_up: BTreeSet::new(),
        }
    }

    pub fn copy(&self) -> Copy {
        copy_of(self.project)
    }

    /// Runs `record`, which has wipsnap record the disk, and checks law 2: the newest snapshot then gives each
    /// file as it was. Outside the project, that goes for the files that are `named`.
    pub fn observe(&mut self, named: &[&str], record: impl FnOnce()) -> Moment {
        let appended_before = self.project.read(APPENDED);
        record();
        let id = text(&self.project.json("list --all -n 1")[0]["id"]);
        let moment = Moment { id, files: self.copy() };

        let last = self.moments.last().map(|it| it.files.clone()).unwrap_or_default();
        let mut paths = differences(&last, &moment.files);
        paths.extend(self.random.choose_multiple(moment.files.keys().cloned(), 2));
        paths.retain(|path| !is_outside(path) && path != APPENDED);
        paths.extend(named.iter().map(|path| (*path).to_owned()));
        for path in paths {
            self.check_version(&moment, &path);
        }

        let appended = self.cat(&moment.id, APPENDED).expect(0).bytes;
        assert!(appended.starts_with(appended_before.as_bytes()), "{APPENDED} is older than {}", moment.id);
        assert!(moment.files[APPENDED].starts_with(&appended), "{APPENDED} never was as in {}", moment.id);

        self.moments.push(moment.clone());
        self.check_some_of_the_past();
        moment
    }

    fn check_version(&mut self, moment: &Moment, path: &str) {
        let said = self.cat(&moment.id, path);
        match moment.files.get(path) {
            None => assert_ne!(said.code, 0, "{} has {path}, which was not there", moment.id),
            Some(_) if [SECRET, COPIED_SECRET].contains(&path) => assert_contains!(said.expect(1).stderr, "secret"),
            Some(bytes) => assert!(said.expect(0).bytes == **bytes, "{} has another {path} than the disk", moment.id),
        }
    }

    /// Law 1 is checked whenever something is asked for again.
    fn cat(&mut self, id: &str, path: &str) -> Finished {
        let said = self.project.wipsnap(&format!("cat {id} '{path}'")).finish();
        let key = (id.to_owned(), path.to_owned());
        match self.given.get(&key) {
            Some(earlier) if said.code == 0 => assert!(said.bytes == *earlier, "{path} has changed in {id}"),
            Some(_) => {
                let has_expired = ["expired", "no snapshot or checkpoint"].iter().any(|it| said.stderr.contains(it));
                assert!(self.has_pruned && has_expired, "{id} no longer gives {path}: {}", said.stderr);
            }
            None if said.code == 0 => _ = self.given.insert(key, said.bytes.clone()),
            None => {}
        }
        said
    }

    /// Dismisses every loss, and remembers which versions those were.
    pub fn dismiss_losses(&mut self) {
        let (project, ids) = (self.project, self.project.ids());
        for lost in items(&project.json("lost")) {
            let mut until_lost = ids.iter().rev().skip_while(|id| lost["id"] != **id);
            let moment = until_lost.find_map(|id| self.moments.iter().rfind(|moment| moment.id == *id));
            self.dismissed.extend(moment.and_then(|moment| moment.version(&text(&lost["path"]))));
        }
        self.observe(&[], || drop(project.run("lost --dismiss all")));
    }

    pub fn has_given_up(&self, moment: &Moment, path: &str) -> bool {
        moment.version(path).is_some_and(|version| self.given_up.contains(&version))
    }

    pub fn note_prune(&mut self) {
        self.given_up.append(&mut self.dismissed);
        self.has_pruned = true;
    }

    /// Each of a few snapshots has the live database as SQLite can open it.
    pub fn check_live_database(&mut self) {
        for id in self.random.choose_multiple(self.project.ids().into_iter().skip(1), 3) {
            self.project.run(&format!("restore {id} {LIVE} --to ../live-{id}"));
            let check = "pragma integrity_check; select count(*) % 2 from events";
            assert_eq!(sqlite::query(self.project, &format!("../live-{id}/{LIVE}"), check), "ok\n0", "in {id}");
        }
    }

    /// Law 6: no line that the secret has ever had is in a store, a log, a remote or what a command prints.
    pub fn check_for_secrets(&self) {
        let project = self.project;
        let versions =
            self.moments.iter().flat_map(|moment| [SECRET, OUTSIDE_SECRET].map(|it| moment.files.get(it))).flatten();
        let lines = BTreeSet::from_iter(versions.flat_map(|bytes| bytes.lines()).map(|line| line.to_vec()));
        let secrets = AhoCorasick::new(&lines).unwrap();
        project.git("init -q --bare ../remote.git");
        let commands = [
            "push ../remote.git",
            "list --all -p",
            "--json list --all",
            "lost --all",
            "diff latest~3 --ignored",
            "undo --dry-run",
            "list -p -- .env",
            "blame .env",
        ];
        for command in commands {
            assert!(
                !secrets.is_match(&project.wipsnap(command).env("WIPSNAP_LOG", "debug").finish().said()),
                "`{command}` prints a secret"
            );
        }
        let objects = "cat-file --batch-all-objects --batch";
        assert!(!secrets.is_match(&project.store_git(objects).bytes), "a snapshot has a secret");
        assert!(!secrets.is_match(&project.git(&format!("-C ../remote.git {objects}"))), "the remote has a secret");
        for file in disk::descendants(&project.sandbox.home()) {
            assert!(!secrets.is_match(&std::fs::read(&file).unwrap_or_default()), "{} has a secret", file.display());
        }
    }

    fn check_some_of_the_past(&mut self) {
        if let Some((id, path)) = self.random.choice(self.given.keys()).cloned() {
            self.cat(&id, &path);
        }
    }

    pub fn check_the_whole_past(&mut self) {
        for (id, path) in Vec::from_iter(self.given.keys().cloned()) {
            self.cat(&id, &path);
        }
    }
}
