//! The JSON that scripts rely on. Fields may be added here, but never changed or removed.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use bstr::ByteSlice;
use serde_json::{Value, json};

use crate::{
    base::paths,
    timeline::{Change, Kind, Snapshot, Stat},
};

pub fn snapshot(snapshot: &Snapshot, stat: Option<Stat>, lost_files: usize) -> Value {
    let details = &snapshot.details;
    let checkpoint = details.checkpoint.as_ref();
    json!({
        "id": snapshot.id,
        "time": snapshot.time,
        "kind": snapshot.kind.name(),
        "subject": snapshot.subject,
        "branch": snapshot.branch().map(|branch| branch.to_str_lossy()),
        "head": snapshot.head(),
        "files_changed": stat.map(|stat| stat.files),
        "added": stat.map(|stat| stat.added),
        "removed": stat.map(|stat| stat.removed),
        "agent": details.agent,
        "session": details.session,
        "turn": details.turn,
        "prompt": details.prompt,
        "tool": details.tool,
        "call": details.call,
        "approximate": (snapshot.kind == Kind::Tool).then_some(details.approximate),
        "loss": lost_files > 0,
        "undoes": details.undoes.first(),
        "unit": checkpoint.map(|checkpoint| &checkpoint.unit),
        "name": checkpoint.map(|checkpoint| &checkpoint.name),
        "auto": checkpoint.map(|checkpoint| checkpoint.auto),
    })
}

pub fn change(change: &Change, stat: Stat) -> Value {
    let reason = change.after.skip_reason().or(change.before.skip_reason().filter(|_| change.after.file().is_none()));
    let fields = json!({
        "old_path": null,
        "status": change.status().name(),
        "added": stat.added,
        "removed": stat.removed,
        "binary": stat.binary,
        "concurrent": change.concurrent,
        "reason": reason.map(|reason| reason.name()),
    });
    let mut value = with_path("path", &change.path, fields);
    if let (Some(old_path), Some(object)) = (&change.old_path, value.as_object_mut()) {
        object.extend(path_fields("old_path", old_path));
    }
    value
}

/// `fields` behind a path under `name`.
pub fn with_path(name: &str, path: &[u8], fields: Value) -> Value {
    let fields = if let Value::Object(fields) = fields { fields } else { Default::default() };
    Value::Object(path_fields(name, path).chain(fields).collect())
}

/// A path as text, and also in base64 if it is not UTF-8.
fn path_fields(name: &str, path: &[u8]) -> impl Iterator<Item = (String, Value)> + use<> {
    let exact = path.to_str().is_err().then(|| (format!("{name}_base64"), STANDARD.encode(path).into()));
    [(name.to_owned(), path.to_str_lossy().into())].into_iter().chain(exact)
}

pub fn path(path: &Path) -> Value {
    paths::to_bytes(path).to_str_lossy().into()
}
