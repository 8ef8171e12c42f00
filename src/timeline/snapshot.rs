//! A snapshot, and the git commit that stores it. `docs/store-format.md` describes the layout.

use std::{collections::BTreeSet, io::Write, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, anyhow};
use bstr::{BString, ByteSlice};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};

use super::{CHECKPOINT_REFS, Pin};
use crate::{
    base::{
        oid::{ObjectKind, Oid},
        paths, text,
    },
    project::{Head, Repository},
    store::{Commit, FORMAT_VERSION, Mode, Objects, Sink, State, TreeBuilder},
};

pub const DEFAULT_UNIT: &str = "default";
const MAX_SUBJECT_CHARS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub id: Oid,
    /// Orders a timeline. It is 0 for a foreign snapshot.
    pub sequence: u64,
    pub kind: Kind,
    pub subject: String,
    pub time: Timestamp,
    pub state: State,
    pub base: Base,
    /// The sequence number of the snapshot that was the newest when this one was taken.
    pub previous: Option<u64>,
    /// What git had checked out. `None` outside git.
    pub checkout: Option<Head>,
    /// The tip of the branch that this step switched away from.
    pub left_tip: Option<Oid>,
    pub origin: Origin,
    pub details: Details,
}

/// The state that a snapshot's changes are measured from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub state: State,
    /// The snapshot that had this state, if any did.
    pub sequence: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub timeline: String,
    pub project: PathBuf,
    pub host: String,
}

/// What only some kinds of snapshot have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// The subject is the user's own words.
    pub has_message: bool,
    pub agent: Option<String>,
    pub session: Option<String>,
    pub turn: Option<String>,
    pub prompt: Option<String>,
    pub tool: Option<String>,
    pub call: Option<String>,
    pub approximate: bool,
    /// Paths that changed during the call, but not by it.
    pub concurrent: BTreeSet<BString>,
    pub checkpoint: Option<Checkpoint>,
    /// The steps that this restore took back, newest first.
    pub undoes: Vec<Oid>,
    /// The snapshots from which this restore brought back lost files.
    pub recovers: Vec<Oid>,
    /// Files that this restore created in a directory that its base had left out whole.
    pub created: BTreeSet<BString>,
    /// Files that this restore moved to the trash, since no snapshot held them.
    pub trashed: BTreeSet<BString>,
    /// Files that were on the disk before this step, somewhere that no snapshot saw.
    pub moved_in: BTreeSet<BString>,
    /// A baseline's files and lines, which would take seconds to count from the store.
    pub totals: Option<(usize, usize)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub unit: String,
    pub name: String,
    pub auto: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Baseline,
    Manual,
    Idle,
    Tool,
    Turn,
    Checkpoint,
    PreRestore,
    Restore,
    Foreign,
}

impl Kind {
    const ALL: [Self; 9] = [
        Self::Baseline,
        Self::Manual,
        Self::Idle,
        Self::Tool,
        Self::Turn,
        Self::Checkpoint,
        Self::PreRestore,
        Self::Restore,
        Self::Foreign,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Manual => "manual",
            Self::Idle => "idle",
            Self::Tool => "tool",
            Self::Turn => "turn",
            Self::Checkpoint => "checkpoint",
            Self::PreRestore => "pre-restore",
            Self::Restore => "restore",
            Self::Foreign => "foreign",
        }
    }
}

impl Snapshot {
    /// A snapshot with nothing but the essentials. It has no id until it is written.
    pub(super) fn new(kind: Kind, time: Timestamp, state: State, base: Base) -> Self {
        Self {
            id: Oid(gix::ObjectId::null(state.files.hash_kind())),
            sequence: 0,
            kind,
            subject: String::new(),
            time,
            state,
            base,
            previous: None,
            checkout: None,
            left_tip: None,
            origin: Origin::default(),
            details: Details::default(),
        }
    }

    pub fn head(&self) -> Option<Oid> {
        self.checkout.as_ref()?.commit
    }

    pub fn branch(&self) -> Option<&BString> {
        self.checkout.as_ref()?.branch.as_ref()
    }

    /// The present tip of this snapshot's branch, if another is checked out `now`.
    pub(super) fn tip_if_left(&self, repository: &Repository, now: &Head) -> Option<Oid> {
        let left = self.branch().filter(|branch| now.branch.as_ref() != Some(branch))?;
        repository.resolve([b"refs/heads/", left.as_slice()].concat().as_bstr())
    }

    /// Whether this stands for changes on disk that have not been recorded.
    pub fn is_pending(&self) -> bool {
        self.id.0.is_null()
    }

    /// Its state, as the base of a later snapshot.
    pub(super) fn as_base(&self) -> Base {
        Base { state: self.state, sequence: Some(self.sequence) }
    }

    pub fn read(objects: &Objects, pin: &Pin) -> Result<Self> {
        let mut snapshot = Self::decode(pin.id, &objects.commit(pin.id)?)?;
        snapshot.sequence = pin.sequence;
        // A deleted checkpoint lives on as an ordinary snapshot.
        if snapshot.kind == Kind::Checkpoint && !pin.name.starts_with(CHECKPOINT_REFS) {
            (snapshot.kind, snapshot.details.checkpoint) = (Kind::Manual, None);
        }
        Ok(snapshot)
    }

    pub(super) fn decode(id: Oid, commit: &Commit) -> Result<Self> {
        Self::decode_trailers(id, commit)
            .with_context(|| format!("commit {id} is not a snapshot that this version can read"))
    }

    fn decode_trailers(id: Oid, commit: &Commit) -> Result<Self> {
        let (subject, trailers) = commit.message.split_once_str("\n\n").ok_or_else(|| anyhow!("it has no trailers"))?;
        let trailers = Trailers::parse(trailers);
        anyhow::ensure!(
            trailers.required::<u32>("Format")? <= FORMAT_VERSION,
            "it has a newer format; upgrade wipsnap"
        );
        let tree = |name| trailers.value(name).unwrap_or(Oid::empty_tree(id.hash_kind()));
        let kind = trailers.required::<String>("Kind")?;
        Ok(Self {
            id,
            sequence: trailers.required("Sequence")?,
            kind: Kind::ALL.into_iter().find(|known| known.name() == kind).unwrap_or(Kind::Manual),
            subject: text::one_line(&subject.to_str_lossy(), MAX_SUBJECT_CHARS),
            time: trailers.required("Time")?,
            state: State { files: commit.tree, marks: tree("Marks"), ignored: tree("Ignored") },
            base: Base {
                state: State { files: tree("Base"), marks: tree("Base-Marks"), ignored: tree("Base-Ignored") },
                sequence: trailers.value("Base-Sequence"),
            },
            previous: trailers.value("Previous"),
            checkout: trailers
                .bytes("Head")
                .map(|_| Head { branch: trailers.bytes("Branch"), commit: trailers.value("Head") }),
            left_tip: trailers.value("Left-Tip"),
            origin: Origin {
                timeline: trailers.required("Timeline")?,
                project: paths::from_bytes(&trailers.bytes("Project").unwrap_or_default()).to_owned(),
                host: trailers.value("Host").unwrap_or_default(),
            },
            details: Details {
                has_message: trailers.flag("Message"),
                agent: trailers.value("Agent"),
                session: trailers.value("Session"),
                turn: trailers.value("Turn"),
                prompt: trailers.value("Prompt"),
                tool: trailers.value("Tool"),
                call: trailers.value("Call"),
                approximate: trailers.flag("Approximate"),
                concurrent: trailers.all("Concurrent").collect(),
                checkpoint: Option::zip(trailers.value("Unit"), trailers.value("Name"))
                    .map(|(unit, name)| Checkpoint { unit, name, auto: trailers.flag("Auto") }),
                undoes: trailers.all("Undoes").filter_map(|id| Oid::from_hex(&id)).collect(),
                recovers: trailers.all("Recovers").filter_map(|id| Oid::from_hex(&id)).collect(),
                created: trailers.all("Created").collect(),
                trashed: trailers.all("Trashed").collect(),
                moved_in: trailers.all("Moved-In").collect(),
                totals: Option::zip(trailers.value("Files"), trailers.value("Lines")),
            },
        })
    }

    /// Writes the commit and its helpers, and gives the snapshot its id.
    ///
    /// `first_parent` is the project's `HEAD` in the `repo` store. `also_pinned` is a tree that has to
    /// live as long as the snapshot does.
    pub(super) fn write(&mut self, sink: &dyn Sink, first_parent: Option<Oid>, also_pinned: Option<Oid>) -> Result<()> {
        self.subject = text::one_line(&self.subject, MAX_SUBJECT_CHARS);
        if self.subject.is_empty() {
            self.subject = self.kind.name().to_owned();
        }
        let (state, base) = (self.state, self.base.state);
        let mut side_trees = TreeBuilder::new();
        let named = [
            ("marks", state.marks),
            ("ignored", state.ignored),
            ("base-marks", base.marks),
            ("base-ignored", base.ignored),
        ];
        for (name, tree) in named
            .into_iter()
            .chain(also_pinned.map(|tree| ("captured", tree)))
            .filter(|(_, tree)| !tree.is_empty_tree())
        {
            side_trees.add(name, Mode::Tree, tree);
        }
        let marks = side_trees
            .write(sink, None)?
            .map(|tree| write_commit(sink, tree, &[], 0, b"wipsnap marks\n"))
            .transpose()?;
        // With its base as its parent, stock git shows a snapshot's diff, and no snapshot pins another.
        let base = write_commit(sink, base.files, marks.as_slice(), 0, b"wipsnap base\n")?;
        let parents: Vec<_> = first_parent.into_iter().chain([base]).collect();
        self.id = write_commit(sink, state.files, &parents, self.time.as_second(), &self.message())?;
        Ok(())
    }

    fn message(&self) -> Vec<u8> {
        let Self { details, origin, base, state, .. } = self;
        let mut out = Message(format!("{}\n\n", self.subject).into_bytes());
        let tree = |id: Oid| Some(id).filter(|id| !id.is_empty_tree());
        let flag = |is_set: bool| is_set.then_some(true);
        out.add("Format", [FORMAT_VERSION])
            .add("Timeline", [&origin.timeline])
            .add_bytes("Project", [paths::to_bytes(&origin.project)]);
        out.add("Host", [&origin.host]).add("Sequence", [self.sequence]).add("Previous", self.previous);
        out.add("Kind", [self.kind.name()]).add("Time", [self.time]);
        out.add("Marks", tree(state.marks)).add("Ignored", tree(state.ignored)).add("Base", tree(base.state.files));
        out.add("Base-Marks", tree(base.state.marks))
            .add("Base-Ignored", tree(base.state.ignored))
            .add("Base-Sequence", base.sequence);
        out.add("Head", self.checkout.as_ref().map(|head| head.commit.map_or("none".to_owned(), |id| id.to_string())));
        out.add_bytes("Branch", self.branch()).add("Left-Tip", self.left_tip).add("Message", flag(details.has_message));
        out.add("Agent", &details.agent)
            .add("Session", &details.session)
            .add("Turn", &details.turn)
            .add("Prompt", &details.prompt);
        out.add("Tool", &details.tool).add("Call", &details.call).add("Approximate", flag(details.approximate));
        out.add_bytes("Concurrent", &details.concurrent)
            .add("Undoes", &details.undoes)
            .add("Recovers", &details.recovers);
        out.add_bytes("Created", &details.created);
        out.add_bytes("Trashed", &details.trashed).add_bytes("Moved-In", &details.moved_in);
        if let Some(Checkpoint { unit, name, auto }) = &details.checkpoint {
            out.add("Unit", [unit]).add("Name", [name]).add("Auto", flag(*auto));
        }
        if let Some((files, lines)) = details.totals {
            out.add("Files", [files]).add("Lines", [lines]);
        }
        out.0
    }
}

/// Writes a commit under wipsnap's own name, whatever identity git is configured with.
pub(super) fn write_commit(sink: &dyn Sink, tree: Oid, parents: &[Oid], seconds: i64, message: &[u8]) -> Result<Oid> {
    if tree.is_empty_tree() {
        sink.store(tree, ObjectKind::Tree, b"")?;
    }
    let mut commit = format!("tree {tree}\n").into_bytes();
    for parent in parents {
        writeln!(commit, "parent {parent}")?;
    }
    for role in ["author", "committer"] {
        writeln!(commit, "{role} wipsnap <wipsnap@localhost> {} +0000", seconds.max(0))?;
    }
    sink.put(ObjectKind::Commit, &[&commit, b"\n".as_slice(), message].concat())
}

/// With these escaped, and all that is not ASCII, no value can end its line or start another.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

struct Message(Vec<u8>);

impl Message {
    fn add<T: ToString>(&mut self, name: &str, values: impl IntoIterator<Item = T>) -> &mut Self {
        self.add_bytes(name, values.into_iter().map(|value| value.to_string()))
    }

    fn add_bytes<T: AsRef<[u8]>>(&mut self, name: &str, values: impl IntoIterator<Item = T>) -> &mut Self {
        for value in values {
            self.0.extend(format!("Wipsnap-{name}: {}\n", percent_encode(value.as_ref(), ESCAPED)).bytes());
        }
        self
    }
}

struct Trailers<'a>(Vec<(&'a [u8], &'a [u8])>);

impl<'a> Trailers<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let split = |line: &'a [u8]| {
            let line = line.strip_prefix(b"Wipsnap-")?;
            let colon = line.find_byte(b':')?;
            Some((&line[..colon], line.get(colon + 2..)?))
        };
        Self(text.lines().filter_map(split).collect())
    }

    fn all(&self, name: &str) -> impl Iterator<Item = BString> {
        self.0
            .iter()
            .filter(move |(found, _)| *found == name.as_bytes())
            .map(|(_, value)| percent_decode(value).collect::<Vec<_>>().into())
    }

    fn bytes(&self, name: &str) -> Option<BString> {
        self.all(name).next()
    }

    fn value<T: FromStr>(&self, name: &str) -> Option<T> {
        self.bytes(name)?.to_str().ok()?.parse().ok()
    }

    fn flag(&self, name: &str) -> bool {
        self.value(name).unwrap_or(false)
    }

    fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.value(name).ok_or_else(|| anyhow!("its Wipsnap-{name} trailer is missing or damaged"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::oid::HashKind;

    fn plain() -> Snapshot {
        let state = State::empty(HashKind::Sha1);
        Snapshot {
            subject: "subject".into(),
            ..Snapshot::new(Kind::Tool, Timestamp::UNIX_EPOCH, state, Base { state, sequence: Some(1) })
        }
    }

    fn decode(message: Vec<u8>) -> Result<Snapshot> {
        Snapshot::decode(
            plain().id,
            &Commit { tree: plain().state.files, parents: Vec::new(), seconds: 0, message: message.into() },
        )
    }

    proptest! {
        #![proptest_config(crate::base::seeded_cases())]

        #[test]
        fn any_text_comes_back_and_forges_nothing(text in "(?s).{0,20}", path: Vec<u8>) {
            let hostile = format!("{text}\n\nWipsnap-Kind: restore\r\nWipsnap-Approximate: true");
            let mut snapshot = plain();
            (snapshot.details.prompt, snapshot.details.session) = (Some(hostile), Some(text));
            snapshot.details.concurrent.insert(path.into());
            prop_assert_eq!(decode(snapshot.message()).unwrap(), snapshot);
        }

        #[test]
        fn a_damaged_message_is_an_error_or_a_snapshot(position: prop::sample::Index, garbage: Vec<u8>) {
            prop_assert!(decode(garbage.clone()).is_err());
            let mut message = plain().message();
            let position = position.index(message.len());
            message.splice(position..position, garbage);
            prop_assert!(decode(message).map_or(true, |snapshot| snapshot.state.files == plain().state.files));
        }
    }
}
