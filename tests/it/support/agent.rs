//! A pretend agent that speaks the neutral payload.

use std::cell::Cell;

use serde_json::{Value, json};

use super::{Project, Run};

pub struct Agent<'a> {
    project: &'a Project,
    session: &'a str,
    turn: Cell<u32>,
    calls: Cell<u32>,
}

/// Runs a hook, which must exit 0 and print nothing.
#[track_caller]
pub fn hook(project: &Project, arguments: &str, payload: &[u8]) {
    assert_eq!(project.wipsnap(&format!("hook {arguments}")).feed(payload).expect(0).said(), "");
}

impl<'a> Agent<'a> {
    pub fn new(project: &'a Project, session: &'a str) -> Self {
        Self { project, session, turn: Cell::new(1), calls: Cell::new(0) }
    }

    pub fn turn(&self) -> String {
        format!("{}-turn-{}", self.session, self.turn.get())
    }

    #[track_caller]
    pub fn send(&self, event: &str, fields: &Value) {
        let mut payload = json!({
            "event": event, "agent": "loop", "session": self.session, "turn": self.turn(), "cwd": self.project.root,
        });
        payload.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        hook(self.project, "", payload.to_string().as_bytes());
    }

    #[track_caller]
    pub fn prompt(&self, prompt: &str) {
        self.send("prompt", &json!({"prompt": prompt}));
    }

    #[track_caller]
    pub fn end_turn(&self) {
        self.send("turn-end", &json!({}));
        self.turn.set(self.turn.get() + 1);
    }

    /// Sends a call's before-event, and returns what [`Self::end`] needs.
    #[track_caller]
    pub fn begin(&self, mut call: Value) -> Value {
        self.calls.set(self.calls.get() + 1);
        call["call"] = format!("{}-call-{}", self.session, self.calls.get()).into();
        self.send("before-tool", &call);
        call
    }

    #[track_caller]
    pub fn end(&self, call: &Value) {
        self.send("after-tool", call);
    }

    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let call = self.begin(write_call(path));
        self.project.write(path, content);
        self.end(&call);
    }

    #[track_caller]
    pub fn shell(&self, script: &str) {
        let call = self.begin(shell_call(script));
        self.project.sh(script);
        self.end(&call);
    }
}

pub fn write_call(path: &str) -> Value {
    json!({"tool": "Write", "paths": [path]})
}

pub fn shell_call(script: &str) -> Value {
    json!({"tool": "Bash", "command": script})
}
