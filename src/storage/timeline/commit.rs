//! The git commit that stores a snapshot. `docs/store-format.md` describes the layout.

use anyhow::{Context, Result, anyhow};
use bstr::{BString, ByteSlice};

use super::{
    added_records::FIRST_FORMAT_WITH_RECORDS,
    trailers::{Message, Trailers},
};
use crate::{
    model::{
        Author, Base, Cause, Checkpoint, FORMAT_VERSION, Head, Kind, Location, Mode, Oid, Origin, OutsidePath,
        RecordId, Restoration, SessionId, Snapshot, State, ToolCall, Totals,
    },
    platform::{base::text, sys::bytes},
    storage::objects::{Commit, Sink, TreeBuilder},
};

const MAX_SUBJECT_CHARS: usize = 200;

/// The name of [`AlsoPinned::tree`] among the side trees.
pub const CAPTURED: &str = "captured";

/// What a snapshot's commit pins besides its own states.
#[derive(Default)]
pub struct AlsoPinned {
    /// The project's `HEAD`, in the `repo` store.
    pub first_parent: Option<Oid>,
    /// A tree that the scratch index relies on.
    pub tree: Option<Oid>,
}

/// Reads the snapshot that the commit `id` stores.
pub fn decode(id: Oid, commit: &Commit) -> Result<Snapshot> {
    decode_trailers(id, commit).with_context(|| format!("commit {id} is not a snapshot that this version can read"))
}

fn decode_trailers(id: Oid, commit: &Commit) -> Result<Snapshot> {
    let (subject, trailers) = commit.message.split_once_str("\n\n").ok_or_else(|| anyhow!("it has no trailers"))?;
    let trailers = Trailers::parse(trailers);
    let format = trailers.required("Format")?;
    anyhow::ensure!(format <= FORMAT_VERSION, "it has a newer format; upgrade wipsnap");
    let tree = |name| trailers.value(name).unwrap_or(Oid::empty_tree(id.hash_kind()));
    let record = |name| trailers.value(name).map(RecordId);
    let outside = trailers.all("Concurrent-Outside").map(|path| Location::Outside(OutsidePath::new(&path)));
    let head = || Head { branch: trailers.bytes("Branch").map(BString::from), commit: trailers.value("Head") };
    Ok(Snapshot {
        id,
        sequence: trailers.required("Sequence")?,
        cause: decode_cause(&trailers)?,
        subject: text::one_line(&subject.to_str_lossy(), MAX_SUBJECT_CHARS),
        time: trailers.required("Time")?,
        state: State { files: commit.tree, marks: tree("Marks"), ignored: tree("Ignored"), record: record("Record") },
        base: Base {
            state: State {
                files: tree("Base"),
                marks: tree("Base-Marks"),
                ignored: tree("Base-Ignored"),
                record: record("Base-Record"),
            },
            sequence: trailers.value("Base-Sequence"),
        },
        previous: trailers.value("Previous"),
        checkout: trailers.bytes("Head").map(|_| head()),
        left_tip: trailers.value("Left-Tip"),
        origin: Origin {
            timeline: trailers.required("Timeline")?,
            project: bytes::as_path(&trailers.bytes("Project").unwrap_or_default()).to_owned(),
            host: trailers.value("Host").unwrap_or_default(),
        },
        moved_in: trailers.paths("Moved-In"),
        concurrent: trailers.paths("Concurrent").into_iter().map(Location::from).chain(outside).collect(),
        notes: trailers.value("Notes"),
        is_quiet: trailers.flag("Quiet"),
        // Where that is not said, it may have been.
        is_during_call: trailers.value("During-Call").unwrap_or(true),
        format,
    })
}

fn decode_cause(trailers: &Trailers) -> Result<Cause> {
    let has_message = trailers.flag("Message");
    let author = || Author {
        agent: trailers.value("Agent").unwrap_or_default(),
        session: SessionId(trailers.value("Session").unwrap_or_default()),
        turn: trailers.value("Turn"),
        prompt: trailers.value("Prompt"),
        model: trailers.value("Model"),
    };
    // A kind from a later version is read as the plainest one.
    Ok(match trailers.required::<String>("Kind")?.parse().unwrap_or(Kind::Manual) {
        Kind::Baseline => {
            let totals = Option::zip(trailers.value("Files"), trailers.value("Lines"));
            Cause::Baseline { has_message, totals: totals.map(|(files, lines)| Totals { files, lines }) }
        }
        Kind::Manual | Kind::Foreign => Cause::Manual { has_message },
        Kind::Idle => Cause::Idle,
        Kind::Tool => Cause::Tool(Box::new(ToolCall {
            author: author(),
            tool: trailers.value("Tool").unwrap_or_default(),
            id: trailers.value("Call"),
            is_approximate: trailers.flag("Approximate"),
            discards_with_git: trailers.flag("Git-Discards"),
            shared: trailers.paths("Shared"),
        })),
        Kind::Turn => Cause::Turn { author: author().into(), is_approximate: trailers.flag("Approximate") },
        Kind::Checkpoint => Cause::Checkpoint(Checkpoint {
            unit: trailers.required("Unit")?,
            name: trailers.required("Name")?,
            auto: trailers.flag("Auto"),
        }),
        Kind::Commit => Cause::Commit(trailers.required("Commit")?),
        Kind::PreRestore => Cause::PreRestore,
        Kind::Restore => Cause::Restore(Box::new(Restoration {
            undoes: trailers.ids("Undoes"),
            undoes_in_part: trailers.ids("Undoes-Part"),
            recovers: trailers.ids("Recovers"),
            created: trailers.paths("Created"),
            trashed: trailers.paths("Trashed"),
            is_rewind: trailers.flag("Rewind"),
        })),
    })
}

/// Writes the snapshot's commit and its helpers, and gives the snapshot its id.
pub fn write(snapshot: &mut Snapshot, sink: &dyn Sink, also: AlsoPinned) -> Result<()> {
    snapshot.subject = text::one_line(&snapshot.subject, MAX_SUBJECT_CHARS);
    if snapshot.subject.is_empty() {
        snapshot.subject = snapshot.kind().to_string();
    }
    let (state, base) = (snapshot.state, snapshot.base.state);
    let named = [
        ("marks", state.marks),
        ("ignored", state.ignored),
        ("base-marks", base.marks),
        ("base-ignored", base.ignored),
    ];
    let mut side_trees = TreeBuilder::new();
    for (name, tree) in named.into_iter().chain(also.tree.map(|tree| (CAPTURED, tree))) {
        if !tree.is_empty_tree() {
            side_trees.add(name, Mode::Tree, tree);
        }
    }
    let side_trees = side_trees.write(sink, None)?;
    let marks = side_trees.map(|tree| sink.put_commit(tree, &[], 0, b"wipsnap marks\n")).transpose()?;
    // With its base as its parent, stock git shows a snapshot's diff, and no snapshot pins another.
    let base = sink.put_commit(base.files, marks.as_slice(), 0, b"wipsnap base\n")?;
    let parents: Vec<_> = also.first_parent.into_iter().chain([base]).collect();
    snapshot.id = sink.put_commit(state.files, &parents, snapshot.time.as_second(), &message(snapshot))?;
    Ok(())
}

/// The order of the trailers is fixed, so that a snapshot that is written again keeps its id.
fn message(snapshot: &Snapshot) -> Vec<u8> {
    let Snapshot { origin, base, state, .. } = snapshot;
    let tree = |id: Oid| Some(id).filter(|id| !id.is_empty_tree());
    let head = snapshot.checkout.as_ref().map(|head| head.commit.map_or("none".to_owned(), |id| id.to_string()));

    let mut out = Message::new(&snapshot.subject);
    out.add("Format", [snapshot.format]);
    out.add("Timeline", [origin.timeline]);
    out.add_bytes("Project", [bytes::of_path(&origin.project)]);
    out.add("Host", [&origin.host]);
    out.add("Sequence", [snapshot.sequence]);
    out.add("Previous", snapshot.previous);
    out.add("Kind", [snapshot.kind()]);
    out.add("Time", [snapshot.time]);
    out.add("Marks", tree(state.marks));
    out.add("Ignored", tree(state.ignored));
    out.add("Base", tree(base.state.files));
    out.add("Base-Marks", tree(base.state.marks));
    out.add("Base-Ignored", tree(base.state.ignored));
    out.add("Base-Sequence", base.sequence);
    out.add("Head", head);
    out.add_bytes("Branch", snapshot.branch());
    out.add("Left-Tip", snapshot.left_tip);
    add_cause(&mut out, &snapshot.cause);
    out.add_bytes("Concurrent", snapshot.concurrent.iter().filter_map(Location::in_project));
    out.add_bytes("Shared", snapshot.call().into_iter().flat_map(|call| &call.shared));
    out.add_bytes("Moved-In", &snapshot.moved_in);
    if snapshot.format >= FIRST_FORMAT_WITH_RECORDS {
        out.add_bytes("Concurrent-Outside", snapshot.concurrent.iter().filter(|at| at.is_outside()));
        out.add("Record", state.record.map(|record| record.0));
        out.add("Base-Record", base.state.record.map(|record| record.0));
        out.add("Notes", snapshot.notes);
        out.add_flag("Quiet", snapshot.is_quiet);
        out.add("During-Call", [snapshot.is_during_call]);
    }
    out.into_bytes()
}

fn add_cause(out: &mut Message, cause: &Cause) {
    match cause {
        Cause::Baseline { has_message, totals } => {
            out.add_flag("Message", *has_message);
            out.add("Files", totals.map(|totals| totals.files));
            out.add("Lines", totals.map(|totals| totals.lines));
        }
        Cause::Manual { has_message } => out.add_flag("Message", *has_message),
        Cause::Tool(call) => {
            add_author(out, &call.author);
            out.add("Tool", [&call.tool]);
            out.add_bytes("Call", &call.id);
            out.add_flag("Approximate", call.is_approximate);
            out.add_flag("Git-Discards", call.discards_with_git);
        }
        Cause::Turn { author, is_approximate } => {
            add_author(out, author);
            out.add_flag("Approximate", *is_approximate);
        }
        Cause::Checkpoint(Checkpoint { unit, name, auto }) => {
            out.add("Unit", [unit]);
            out.add("Name", [name]);
            out.add_flag("Auto", *auto);
        }
        Cause::Restore(restoration) => {
            out.add("Undoes", &restoration.undoes);
            out.add("Undoes-Part", &restoration.undoes_in_part);
            out.add("Recovers", &restoration.recovers);
            out.add_bytes("Created", &restoration.created);
            out.add_bytes("Trashed", &restoration.trashed);
            out.add_flag("Rewind", restoration.is_rewind);
        }
        Cause::Commit(id) => out.add("Commit", [id]),
        Cause::Idle | Cause::PreRestore | Cause::Foreign(_) => {}
    }
}

fn add_author(out: &mut Message, author: &Author) {
    out.add("Agent", [&author.agent]);
    out.add_bytes("Session", [&author.session]);
    out.add_bytes("Turn", &author.turn);
    out.add("Prompt", &author.prompt);
    out.add("Model", &author.model);
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;

    use super::*;
    use crate::model::HashKind;

    fn of_call(session: String, prompt: String, path: Vec<u8>) -> Snapshot {
        let author = Author {
            agent: "agent".into(),
            session: SessionId(session),
            turn: None,
            prompt: Some(prompt),
            model: None,
        };
        let concurrent = [Location::Outside(OutsidePath::new(&path)), Location::Project(path.into())].into();
        let call = ToolCall {
            shared: Default::default(),
            author,
            tool: "tool".into(),
            id: None,
            is_approximate: false,
            discards_with_git: true,
        };
        let state = State::empty(HashKind::Sha1);
        let base = Base { state, sequence: Some(1) };
        Snapshot {
            subject: "subject".into(),
            concurrent,
            ..Snapshot::new(Cause::Tool(call.into()), Timestamp::UNIX_EPOCH, state, base)
        }
    }

    fn plain() -> Snapshot {
        of_call(String::new(), String::new(), Vec::new())
    }

    fn read(message: Vec<u8>) -> Result<Snapshot> {
        decode(
            plain().id,
            &Commit { tree: plain().state.files, parents: Vec::new(), seconds: 0, message: message.into() },
        )
    }

    proptest! {
        #![proptest_config(crate::platform::base::seeded_cases())]

        #[test]
        fn any_text_comes_back_and_forges_nothing(text in "(?s).{0,20}", path: Vec<u8>) {
            let hostile = format!("{text}\n\nWipsnap-Kind: restore\r\nWipsnap-Approximate: true");
            let snapshot = of_call(text, hostile, path);
            prop_assert_eq!(read(message(&snapshot)).unwrap(), snapshot);
        }

        #[test]
        fn a_damaged_message_is_an_error_or_a_snapshot(position: prop::sample::Index, garbage: Vec<u8>) {
            prop_assert!(read(garbage.clone()).is_err());
            let mut message = message(&plain());
            let position = position.index(message.len());
            message.splice(position..position, garbage);
            prop_assert!(read(message).map_or(true, |snapshot| snapshot.state.files == plain().state.files));
        }
    }
}
