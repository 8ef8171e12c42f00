//! A snapshot and its changes, as replies show them.

use std::borrow::Cow;

use anyhow::Result;
use bstr::ByteSlice;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::json;
use crate::{
    engine::{history::Stat, loss::LostCount},
    model::{CallId, Change, Kind, Location, Oid, SessionId, SkipReason, Snapshot, TurnId},
};

/// A snapshot with its figures.
pub struct Step {
    pub snapshot: Snapshot,
    /// `None` if it is damaged.
    pub stat: Option<Stat>,
    pub lost: LostCount,
    pub prompt_number: Option<usize>,
    /// The one file that it changed, if that is known without a look.
    pub sole_file: Option<Location>,
}

/// One file's change with its figures.
pub struct CountedChange {
    pub change: Change,
    pub stat: Stat,
}

#[derive(Serialize)]
struct StepFields<'a> {
    id: Oid,
    time: Timestamp,
    kind: Kind,
    subject: &'a str,
    branch: Option<Cow<'a, str>>,
    head: Option<Oid>,
    files_changed: Option<usize>,
    added: Option<usize>,
    removed: Option<usize>,
    agent: Option<&'a str>,
    model: Option<&'a str>,
    session: Option<&'a SessionId>,
    turn: Option<&'a TurnId>,
    prompt: Option<&'a str>,
    prompt_number: Option<usize>,
    tool: Option<&'a str>,
    call: Option<&'a CallId>,
    approximate: Option<bool>,
    loss: bool,
    undoes: Option<&'a Oid>,
    unit: Option<&'a str>,
    name: Option<&'a str>,
    auto: Option<bool>,
    commit: Option<Oid>,
}

#[derive(Serialize)]
struct ChangeFields<'a> {
    #[serde(flatten, serialize_with = "json::path")]
    path: &'a Location,
    #[serde(flatten, serialize_with = "json::old_path")]
    old_path: &'a Option<Location>,
    status: &'static str,
    added: usize,
    removed: usize,
    binary: bool,
    concurrent: bool,
    shared: bool,
    reason: Option<SkipReason>,
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { snapshot, stat, lost, .. } = self;
        let (call, checkpoint) = (snapshot.call(), snapshot.checkpoint());
        let fields = StepFields {
            id: snapshot.id,
            time: snapshot.time,
            kind: snapshot.kind(),
            subject: &snapshot.subject,
            branch: snapshot.branch().map(|branch| branch.to_str_lossy()),
            head: snapshot.head(),
            files_changed: stat.map(|stat| stat.files),
            added: stat.map(|stat| stat.added),
            removed: stat.map(|stat| stat.removed),
            agent: snapshot.author().map(|author| author.agent.as_str()),
            model: snapshot.author().and_then(|author| author.model.as_deref()),
            session: snapshot.session(),
            turn: snapshot.turn(),
            prompt: snapshot.prompt(),
            prompt_number: self.prompt_number,
            tool: call.map(|call| call.tool.as_str()),
            call: call.and_then(|call| call.id.as_ref()),
            approximate: (call.is_some() || snapshot.is_approximate()).then(|| snapshot.is_approximate()),
            loss: lost.files > 0,
            undoes: snapshot.undoes().first(),
            unit: checkpoint.map(|checkpoint| checkpoint.unit.as_str()),
            name: checkpoint.map(|checkpoint| checkpoint.name.as_str()),
            auto: checkpoint.map(|checkpoint| checkpoint.auto),
            commit: snapshot.commit(),
        };
        fields.serialize(serializer)
    }
}

impl Serialize for CountedChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { change, stat } = self;
        let fields = ChangeFields {
            path: &change.at,
            old_path: &change.from,
            status: change.kind().name(),
            added: stat.added,
            removed: stat.removed,
            binary: stat.binary,
            concurrent: change.is_concurrent(),
            shared: change.is_shared(),
            reason: change.skip_reason(),
        };
        fields.serialize(serializer)
    }
}
