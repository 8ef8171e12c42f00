//! Going back to just before a prompt, with the files and the conversation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::Serialize;

use super::{
    caller::Caller,
    json,
    put_back::{self, Undo, carry_out},
};
use crate::{
    agents::profiles::{Agent, Cut},
    engine::{
        history::{History, numbered_prompt},
        restore::{self, Report, Steps, Worktree},
    },
    model::{
        Conversation, ConversationHome, Fork, Location, Oid, Prompt, Selection, SessionId, Snapshot, State, database,
    },
    platform::{
        base::{
            error::{self, problem},
            files, text,
        },
        sys::bytes,
    },
    scan::project::Project,
    storage::{git::Git, timeline::Timeline},
};

pub struct Request {
    /// By default, the last.
    pub number: Option<usize>,
    /// By default, the one that had a prompt last.
    pub session: Option<SessionId>,
    /// Canonical.
    pub worktree: Option<PathBuf>,
    pub takes_files: bool,
    pub takes_conversation: bool,
    pub dry_run: bool,
    /// The fingerprint of a dry run, which the plan for the files here must still have.
    pub expected: Option<u64>,
}

#[derive(Serialize)]
pub struct Reply {
    #[serde(flatten)]
    pub files: put_back::Reply,
    pub number: usize,
    /// The first line of the prompt that was dropped.
    pub prompt: Option<String>,
    #[serde(flatten)]
    pub conversation: Resumption,
    pub worktree: Option<NewWorktree>,
    /// The commits that have been made since, and that stay. Newest first.
    pub commits: Vec<Commit>,
    /// The branch that was checked out then, if another is now.
    pub former_branch: Option<String>,
    /// Why some of it has not gone back.
    pub problems: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Resumption {
    /// The new conversation. `None` if there is none, or if nothing came before the prompt.
    pub session: Option<SessionId>,
    /// The words of the command that goes on from there, and where to run it.
    pub resume: Option<Vec<String>>,
    #[serde(serialize_with = "json::optional_lossy")]
    pub resume_in: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct NewWorktree {
    #[serde(serialize_with = "json::lossy")]
    pub path: PathBuf,
    pub branch: String,
    pub head: Oid,
    /// What the project had that is never kept, such as installed packages.
    #[serde(serialize_with = "json::names")]
    pub to_install: Vec<Location>,
}

#[derive(Serialize)]
pub struct Commit {
    pub id: Oid,
    pub subject: String,
}

/// The moment that is gone back to.
struct Target<'a> {
    project: &'a Project,
    history: &'a History,
    conversation: &'a Conversation,
    number: usize,
    prompt: &'a Prompt,
}

impl Request {
    /// The conversation that is meant, for a person to pick a prompt from.
    pub fn conversation(&self, caller: &Caller) -> Result<Conversation> {
        caller.history(&Project::around(&caller.dirs, &caller.dir), None)?.find_conversation(self.session.as_ref())
    }

    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let history = History::of_project(&project)?;
        let conversation = history.find_conversation(self.session.as_ref())?;
        let number = self.number.unwrap_or(conversation.prompts.len());
        let prompt = numbered_prompt(&conversation, number)?;
        let target = Target { project: &project, history: &history, conversation: &conversation, number, prompt };

        let (mut problems, mut commits, mut former_branch, mut worktree) = (Vec::new(), Vec::new(), None, None);
        let files = match &self.worktree {
            Some(dir) => {
                let (files, made) = target.fill_worktree(caller, dir, self.dry_run)?;
                worktree = Some(made);
                files
            }
            None if self.takes_files => {
                (problems, commits) = (target.doubts(), target.commits_since());
                let branch = project.repository().and_then(|it| it.head().branch).map(|it| it.to_string());
                former_branch = prompt.branch.clone().filter(|then| Some(then) != branch.as_ref());
                target.undo(caller, self.dry_run, self.expected)?
            }
            None => put_back::Reply::of(Report::default(), project.clone()),
        };

        let is_cancelled = files.is_idle() && files.refused.iter().any(|refusal| refusal.cancels_all);
        let mut resumption = Resumption::default();
        if self.takes_conversation && is_cancelled {
            problems.push("the conversation stays as it is too; --conversation-only takes just that".to_owned());
        } else if self.takes_conversation {
            match target.fork(self.worktree.as_deref(), self.dry_run) {
                Ok(forked) => resumption = forked,
                Err(cause) => problems.push(format!("the conversation cannot go back: {}", error::describe(&cause))),
            }
        }
        Ok(Reply {
            files,
            number,
            prompt: prompt.text.clone(),
            conversation: resumption,
            worktree,
            commits,
            former_branch,
            problems,
        })
    }
}

impl Resumption {
    /// The command line that goes on from there, for a shell that is in `shell_dir`.
    pub fn command_from(&self, shell_dir: Option<&Path>) -> Option<String> {
        let (words, dir) = self.resume.as_ref().zip(self.resume_in.as_deref())?;
        let cd = (Some(dir) != shell_dir).then(|| format!("cd {} && ", text::shell_word(bytes::of_path(dir))));
        Some(cd.unwrap_or_default() + &Vec::from_iter(words.iter().map(text::shell_word)).join(" "))
    }
}

impl Target<'_> {
    fn undo(&self, caller: &Caller, dry_run: bool, expected: Option<u64>) -> Result<put_back::Reply> {
        if self.history.timeline.as_ref().is_none_or(|timeline| timeline.id != self.prompt.timeline) {
            return Err(problem(
                format!("prompt {} ran in the directory that this one was made from", self.number),
                "add --worktree DIR for a new worktree of that moment, or --conversation-only",
            ));
        }
        let steps = Steps::From(self.conversation.clone().into(), self.number);
        let mut reply = Undo { dry_run, expected, ..Undo::of(steps) }.run(caller)?;
        reply.outputs_left.extend(self.outputs_gone()?.into_iter().filter(|at| !reply.written.contains(at)));
        reply.outputs_left.sort();
        reply.outputs_left.dedup();
        Ok(reply)
    }

    /// A call that deletes nothing but likely outputs is no step, and so is not undone.
    fn outputs_gone(&self) -> Result<Vec<Location>> {
        let Some((then, now)) = self.history.numbered(self.prompt.sequence).zip(self.history.newest()) else {
            return Ok(Vec::new());
        };
        let mut changes = self.history.contents.changes(&then.state, &now.state, &Selection::with_incidental())?;
        changes.retain(|it| it.before.is_incidental() && it.before.file().is_some() && it.after.is_absent());
        Ok(changes.into_iter().map(|change| change.at).collect())
    }

    /// Why undoing the steps that are known may not take back all that was done.
    fn doubts(&self) -> Vec<String> {
        let (pins, mut doubts) = (self.history.pins(), Vec::new());
        let later = &pins[self.history.position_from(self.prompt.sequence + 1)..];
        if later.last().is_some_and(|last| last.sequence - self.prompt.sequence != later.len() as u64) {
            doubts.push("some snapshots since that prompt have been pruned, so what they changed stays".to_owned());
        }
        let was_paused =
            |it: &Timeline| it.is_paused() || files::read_json(&it.resumed_file()) > Some(self.prompt.time);
        if self.history.timeline.as_ref().is_some_and(was_paused) {
            doubts.push("this project has been paused since that prompt, so what was done meanwhile stays".to_owned());
        }
        let open = self.history.timeline.iter().flat_map(|timeline| timeline.ledger().open);
        for call in open.filter(|it| it.actor.session == self.conversation.session && !it.superseded) {
            doubts.push(format!(
                "{} has not been seen to end, so what it changed stays",
                text::printable(&call.call.subject)
            ));
        }
        doubts
    }

    fn commits_since(&self) -> Vec<Commit> {
        let Some(repository) = self.project.repository() else { return Vec::new() };
        let log = Git::local(&repository.git_dir).args(["log", "--first-parent", "--format=%H %s"]);
        let log = log.args([&format!("--since=@{}", self.prompt.time.as_second()), "HEAD", "--not"]);
        let has_moved = repository.head().commit != self.prompt.head;
        let listed = has_moved
            .then(|| log.args(self.prompt.head.map(|head| head.to_string())).args(["--"]).run().ok())
            .flatten();
        let commit = |line: &[u8]| {
            let (id, subject) = line.split_once_str(" ")?;
            Some(Commit { id: Oid::from_hex(id)?, subject: subject.to_str_lossy().into_owned() })
        };
        listed.unwrap_or_default().lines().filter_map(commit).collect()
    }

    fn fill_worktree(&self, caller: &Caller, dir: &Path, dry_run: bool) -> Result<(put_back::Reply, NewWorktree)> {
        let pruned = || {
            problem(
                format!("the snapshot from before prompt {} has been pruned", self.number),
                "`wipsnap list` shows those that are left",
            )
        };
        let timeline = Timeline::new(&self.history.store, self.prompt.timeline);
        let history = History::of(&timeline)?;
        // The `repo` store has no snapshot until something differs from `HEAD`.
        let id = match self.prompt.sequence {
            0 => history.numbered(1).map(|first| format!("{}^", first.id)),
            sequence => history.numbered(sequence).map(|snapshot| snapshot.id.to_string()),
        };
        let id = id.ok_or_else(pruned)?;
        let Snapshot { state, .. } = history.resolve(&id)?;

        let worktree = Worktree::plan(self.project.repository(), dir, self.prompt.head)?;
        let selection = Selection::with_incidental();
        let request = restore::Request::Restore { id, timeline: Some(timeline), selection, exact: true };
        let options = restore::Options { dry_run, to: Some(dir.to_owned()), is_worktree: true, ..Default::default() };
        let fill = || carry_out(caller, self.project.clone(), request, &options);
        let mut files = if dry_run { fill() } else { worktree.create(fill) }?;
        if !dry_run {
            worktree.finish(&state, &history.contents)?;
        }

        let is_missing =
            |at: &Location| !at.is_outside() && at.on_disk(dir).is_ok_and(|path| path.symlink_metadata().is_err());
        files.unrecoverable.retain(|it| is_missing(&it.path));
        files.conclusion.left_out.retain(|it| is_missing(&it.at));
        let was_a_folder = |at: &Location| at.on_disk(&self.project.root).is_ok_and(|path| !path.is_file());
        let mut to_install = history.contents.unkept_between([&State::empty(history.store.hash), &state])?;
        to_install.retain(|at| is_missing(at) && was_a_folder(at) && database::owner_of(at).is_none());
        to_install.sort();
        to_install.dedup();
        Ok((files, NewWorktree { path: dir.to_owned(), branch: worktree.branch, head: worktree.head, to_install }))
    }

    fn fork(&self, worktree: Option<&Path>, dry_run: bool) -> Result<Resumption> {
        let Conversation { agent: name, session, home, prompts, .. } = self.conversation;
        let agent = Agent::named(name).filter(|agent| agent.can_fork());
        let agent =
            agent.with_context(|| format!("wipsnap cannot fork a conversation of {}", text::printable(name)))?;
        if dry_run {
            return Ok(Resumption::default());
        }
        let root = worktree.unwrap_or(&self.project.root);
        let inner = home.dir.as_deref().and_then(|dir| dir.strip_prefix(&self.project.root).ok());
        let dir = match inner {
            Some(inner) => Some(root.components().chain(inner.components()).collect::<PathBuf>()),
            None => home.dir.clone().filter(|_| worktree.is_none()),
        };
        let dir = dir.filter(|dir| dir.is_dir()).unwrap_or_else(|| root.to_owned());

        let (timeline, kept) = (Project::at(&self.project.dirs, root).open_timeline()?, &prompts[..self.number - 1]);
        // One that nobody has gone on with serves again, so that asking twice changes nothing.
        let unused = |it: Conversation| {
            let fork = it.fork.as_ref().filter(|fork| fork.of == *session && fork.before == self.prompt.turn)?;
            let is_there = it.home.transcript.as_ref().is_none_or(|transcript| transcript.exists());
            (is_there && !it.has_own_prompts()).then(|| (it.session.clone(), fork.resume.clone()))
        };
        if let Some((session, resume)) = timeline.conversations().into_iter().find_map(unused) {
            return Ok(Resumption { session: Some(session), resume: Some(resume), resume_in: Some(dir) });
        }

        let forked = agent.fork(&Cut { conversation: self.conversation, prompt: self.prompt, dir: &dir })?;
        if let Some(new) = &forked.session {
            timeline.save_conversation(&Conversation {
                agent: name.clone(),
                session: new.clone(),
                home: ConversationHome { dir: Some(dir.clone()), transcript: forked.transcript },
                prompts: kept.to_vec(),
                fork: Some(Fork {
                    of: session.clone(),
                    before: self.prompt.turn.clone(),
                    resume: forked.resume.clone(),
                }),
            })?;
        }
        Ok(Resumption { session: forked.session, resume: Some(forked.resume), resume_in: Some(dir) })
    }
}
