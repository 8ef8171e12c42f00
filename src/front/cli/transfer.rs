//! `wipsnap push` and `wipsnap fetch`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{YELLOW, paint, say, warn},
};
use crate::{
    platform::base::text,
    service::{ops::transfer, types::Direction},
};

/// Copy this repository's snapshots, with their subjects and prompts, to a git remote
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap push git@git.example.com:team/snapshots.git")]
pub struct PushArgs {
    /// A URL, a path, or one of the project's remotes; by default, the `remote` setting
    remote: Option<String>,
}

/// Copy other machines' snapshots from a git remote
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap fetch git@git.example.com:team/snapshots.git\n  wipsnap list --timeline \
                  9f31c2aa\n  wipsnap restore 1a2b3c4d --to rescued")]
pub struct FetchArgs {
    /// A URL, a path, or one of the project's remotes; by default, the `remote` setting
    remote: Option<String>,
}

impl PushArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let reply = transfer::Request { direction: Direction::Push, remote: self.remote }.run(&context.caller)?;
        report(context, "Pushed", &reply)
    }
}

impl FetchArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let reply = transfer::Request { direction: Direction::Fetch, remote: self.remote }.run(&context.caller)?;
        let done = report(context, "Fetched", &reply)?;
        if !context.json && !reply.timelines.is_empty() {
            say!("See one with `wipsnap list --timeline ID`.");
        }
        Ok(done)
    }
}

fn report(context: &Context, verb: &str, reply: &transfer::Reply) -> Result<Done> {
    reply.problems.iter().for_each(|problem| warn(&context.pasteable(problem)));
    context.print(reply, || {
        for (id, about) in &reply.directories {
            say!("{}  {}:{}", paint(YELLOW, id.short()), text::printable(&about.host), text::path(&about.project));
        }
        say!("{verb} {} ({}).", text::count(reply.snapshots, "new snapshot"), text::printable(&reply.remote));
        Ok(())
    })?;
    Ok(Done::unless(!reply.problems.is_empty()))
}
