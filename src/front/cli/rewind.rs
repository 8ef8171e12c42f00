//! `wipsnap rewind`

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{BOLD, DIM, YELLOW, note, paint, prompt_line, say, warn},
    patches::print_patch,
    pick::{ask_line, can_ask},
    put_back::{print_files, warn_of_what_stayed},
};
use crate::{
    model::{Conversation, SessionId},
    platform::base::{error::problem, paths, text},
    service::ops::rewind::{self, NewWorktree},
};

const MAX_COMMITS: usize = 10;

/// Go back to just before a prompt, with the code, the data and the conversation
///
/// It undoes the session's turns from that prompt on, and other people's edits stay. It never moves HEAD. The
/// conversation goes on as a new one, and the original stays as it is.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap rewind 3                     to before the latest session's third prompt
  wipsnap rewind 3 --worktree ../try   the same in a new worktree, and nothing changes here")]
pub struct Args {
    /// The prompt's number in `wipsnap sessions`; by default a terminal asks, and elsewhere it is the last
    #[arg(value_name = "N")]
    number: Option<usize>,
    /// This session, and not the latest; the start of its id will do
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Make a git worktree of that moment in DIR, on a new branch, with its data and secrets
    #[arg(long, value_name = "DIR")]
    worktree: Option<PathBuf>,
    /// Make no new conversation
    #[arg(long)]
    files_only: bool,
    /// Leave the files as they are
    #[arg(long, conflicts_with_all = ["files_only", "worktree"])]
    conversation_only: bool,
    /// Show the patch, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let mut request = rewind::Request {
            number: self.number,
            session: self.session.clone(),
            worktree: self.worktree.as_ref().map(|dir| paths::canonical(&context.shell_dir.join(dir))),
            takes_files: !self.conversation_only,
            takes_conversation: !self.files_only,
            dry_run: self.dry_run,
            expected: None,
        };
        if self.number.is_none() && !context.json && can_ask() {
            let conversation = request.conversation(&context.caller)?;
            let Some(number) = pick_prompt(&conversation)? else { return Ok(Done::Fully) };
            (request.number, request.session) = (Some(number), Some(conversation.session));
        }
        let reply = request.run(&context.caller)?;
        context.print(&reply, || self.print(&reply, context))?;

        let lacks_files = warn_of_what_stayed(context, &reply.files) || !reply.files.unrecoverable.is_empty();
        reply.problems.iter().for_each(|problem| warn(problem));
        Ok(Done::unless(lacks_files || !reply.problems.is_empty()))
    }

    fn print(&self, reply: &rewind::Reply, context: &Context) -> Result<()> {
        say!("Going back to before:\n{}", prompt_line(Some(reply.number), reply.prompt.as_deref(), usize::MAX));
        print_patch(&reply.files.patch)?;
        match &reply.worktree {
            Some(worktree) => self.print_worktree(worktree, reply.files.written.len())?,
            None if self.conversation_only => {}
            None if reply.files.is_idle() && reply.files.refused.is_empty() && reply.files.unrecoverable.is_empty() => {
                say!("No file has to change.")
            }
            None => print_files(&reply.files, self.dry_run, None, &context.command(&reply.files.project))?,
        }
        if let Some(branch) = reply.former_branch.as_ref().map(text::printable) {
            warn(&format!(
                "these are the files of the branch {branch}, and another stays checked out; mind that when you commit"
            ));
        }
        if !reply.commits.is_empty() {
            say!("HEAD stays where it is, with {} made since:", text::count(reply.commits.len(), "commit"));
            for commit in reply.commits.iter().take(MAX_COMMITS) {
                say!("  {} {}", paint(YELLOW, commit.id.short()), text::printable(&commit.subject));
            }
        }
        if let Some(command) = reply.conversation.command_from(Some(&context.shell_dir)) {
            let is_new = reply.conversation.session.is_none();
            say!("To {}:", if is_new { "start afresh" } else { "go on with the conversation from there" });
            say!("  {}", paint(BOLD, command));
        }
        Ok(())
    }

    fn print_worktree(&self, NewWorktree { path, branch, head, to_install }: &NewWorktree, files: usize) -> Result<()> {
        let (verb, files) = (if self.dry_run { "This would make" } else { "Made" }, text::count(files, "file"));
        say!("{verb} the worktree {} with {files}, on the new branch {branch} at {}.", text::path(path), head.short());
        if let Some(names) = text::some_and_more(5, to_install.iter()) {
            note(&format!("this is left to install or build there: {names}"));
        }
        Ok(())
    }
}

/// `None` if the person picks none.
fn pick_prompt(conversation: &Conversation) -> Result<Option<usize>> {
    for (number, prompt) in (1..).zip(&conversation.prompts) {
        say!(
            "{}  {}",
            prompt_line(Some(number), prompt.text.as_deref(), usize::MAX),
            paint(DIM, text::age(prompt.time))
        );
    }
    let answer = ask_line("Go back to before which? Its number, or Enter for none: ")?;
    let mistake = |_| problem(format!("`{}` is not a prompt's number", text::printable(&answer)), "run it again");
    (!answer.is_empty()).then(|| answer.parse().map_err(mistake)).transpose()
}
