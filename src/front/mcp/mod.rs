//! The timeline as MCP tools. Each makes a request of `ops`, and gives back its JSON within a bound.

mod answer;
mod arguments;

use std::path::PathBuf;

use anyhow::Result;
use rmcp::{ServiceExt, handler::server::wrapper::Parameters, model::CallToolResult, tool, tool_handler, tool_router};
use serde_json::json;

use self::{answer::answer, arguments::*};
use crate::{
    model::{Checkpoint, DEFAULT_UNIT, SessionId, TurnId, Whitespace},
    platform::base::paths,
    service::{
        ops::{blame, list, lost, put_back, recover::Recover, show, snapshot},
        types::{Dirs, PatchStyle, Pickaxe, StepSet, Steps},
    },
};

const DEFAULT_ROWS: usize = 30;

#[derive(Clone)]
struct Server {
    dirs: Dirs,
    dir: PathBuf,
}

/// Answers on standard input and output until the client closes them.
pub fn serve(dirs: Dirs, dir: PathBuf) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        Server { dirs, dir }.serve(rmcp::transport::stdio()).await?.waiting().await?;
        Ok(())
    })
}

#[tool_router]
impl Server {
    /// The timeline of snapshots, newest first: one row for each tool call, with its prompt.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn list(&self, Parameters(asked): Parameters<ListArguments>) -> CallToolResult {
        answer(self.place(asked.place), move |caller| {
            let (limit, pickaxe) =
                (asked.limit.or(Some(DEFAULT_ROWS)), asked.text.map(|text| Pickaxe::Count(text.into())));
            let request = list::Request {
                limit,
                pickaxe,
                session: asked.session.map(SessionId),
                paths: asked.paths,
                ..Default::default()
            };
            Ok(serde_json::to_value(request.run(caller)?)?)
        })
        .await
    }

    /// What one snapshot changed, with its patch.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn show(&self, Parameters(asked): Parameters<ShowArguments>) -> CallToolResult {
        answer(self.place(asked.place), move |caller| {
            let shown = show::Show {
                id: asked.id,
                scope: show::Scope {
                    timeline: None,
                    paths: asked.paths,
                    style: PatchStyle { is_for_reading: true, ..PatchStyle::default() },
                },
            }
            .run(caller)?;
            let mut reply = serde_json::to_value(&shown)?;
            reply["patch"] = json!(shown.changes.patch_without_secrets(&caller.project(), answer::MAX_BYTES)?);
            Ok(reply)
        })
        .await
    }

    /// For each line of a file, the step, call and prompt that wrote it.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn blame(&self, Parameters(asked): Parameters<BlameArguments>) -> CallToolResult {
        let lines = Some(asked.first_line.unwrap_or(0)..=asked.last_line.unwrap_or(usize::MAX));
        answer(self.place(asked.place), move |caller| {
            Ok(serde_json::to_value(
                blame::Request { path: asked.path, lines, whitespace: Whitespace::Counts }.run(caller)?,
            )?)
        })
        .await
    }

    /// Uncommitted work that was deleted, reverted or overwritten and is still missing. `step` is the id for `recover`.
    /// `offers` has what else the latest steps deleted or replaced.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn lost(&self, Parameters(asked): Parameters<LostArguments>) -> CallToolResult {
        answer(self.place(asked.place), move |caller| {
            let reply = lost::Request { timeline: None, paths: asked.paths, since: None, all: true, with_tidy_ups: true, with_offers: true }.run(caller)?;
            Ok(json!({"lost": reply, "offers": reply.offered.offers, "unseen": reply.offered.unseen,  "removed_worktrees": reply.removed_worktrees, "unreadable_steps": reply.unjudged_steps}))
        })
        .await
    }

    /// Brings back lost work byte for byte, by default the most recent loss. What it replaces is saved first.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn recover(&self, Parameters(asked): Parameters<RecoverArguments>) -> CallToolResult {
        answer(self.place(asked.place), move |caller| {
            let words = asked.id.map(PathBuf::from).into_iter().chain(asked.paths).collect();
            Ok(serde_json::to_value(
                Recover { words, dry_run: asked.dry_run, expected: None, reaches_elsewhere: true }.run(caller)?,
            )?)
        })
        .await
    }

    /// Takes back a step, a turn or a session, by default the newest step, and keeps what came after. This can be undone too.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn undo(&self, Parameters(asked): Parameters<UndoArguments>) -> CallToolResult {
        answer(self.place(asked.place), move |caller| {
            let steps = match (asked.id, asked.turn, asked.session.map(SessionId)) {
                (None, None, None) => Steps::Next,
                (Some(id), None, None) => Steps::One(id),
                (None, Some(turn), session) => Steps::Set(StepSet::turn(TurnId(turn), session)),
                (None, None, Some(session)) => Steps::Set(StepSet::Session(session)),
                (Some(_), ..) => anyhow::bail!("give an id, or else a turn or a session"),
            };
            let request = put_back::Undo { paths: asked.paths, dry_run: asked.dry_run, ..put_back::Undo::of(steps) };
            Ok(serde_json::to_value(request.run(caller)?)?)
        })
        .await
    }

    /// Takes a named snapshot that retention never removes. It changes no file.
    #[tool(annotations(read_only_hint = false, destructive_hint = false, open_world_hint = false))]
    async fn checkpoint(&self, Parameters(asked): Parameters<CheckpointArguments>) -> CallToolResult {
        answer(self.place(asked.place), move |caller| {
            let checkpoint = Checkpoint { unit: DEFAULT_UNIT.to_owned(), name: asked.name, auto: false };
            Ok(serde_json::to_value(snapshot::CheckpointRequest::Set { checkpoint, replace: false }.run(caller)?)?)
        })
        .await
    }
}

impl Server {
    fn place(&self, place: Place) -> (Dirs, PathBuf) {
        (self.dirs.clone(), paths::canonical(&self.dir.join(place.directory.unwrap_or_default())))
    }
}

#[tool_handler(
    name = "wipsnap",
    instructions = "wipsnap keeps a snapshot of the working tree around every tool call. Lost or overwritten work can be \
                    brought back exactly, so there is no need to retype it. Recover or undo only what the user wants back."
)]
impl rmcp::ServerHandler for Server {}
