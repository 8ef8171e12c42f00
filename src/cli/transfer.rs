//! `wipsnap push` and `wipsnap fetch`

use anyhow::Result;
use serde_json::json;

use super::{
    Context, Done,
    output::{YELLOW, paint, print_json, say, warn},
};
use crate::{
    base::{error::problem, text},
    project::StoreKind,
    timeline::{
        Project,
        transfer::{self, Direction, Remote, Transferred},
    },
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
        let project = context.project_with_sound_settings()?;
        let remote = remote(context, &project, self.remote, Direction::Push)?;
        let timeline = project
            .find_timeline()?
            .ok_or_else(|| problem("this project has no snapshots to push", "take one with `wipsnap snapshot`"))?;
        report(context, "Pushed", &remote, &transfer::push(&timeline.store, &remote, None)?)
    }
}

impl FetchArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project_with_sound_settings()?;
        let remote = remote(context, &project, self.remote, Direction::Fetch)?;
        // Other people's work never goes into the project's own repository.
        let fetched = transfer::fetch(&project, &project.store_of_kind(StoreKind::Shadow)?, &remote)?;
        report(context, "Fetched", &remote, &fetched)?;
        if !context.json && !fetched.timelines.is_empty() {
            say!("See one with `wipsnap list --timeline ID`.");
        }
        Ok(Done::Fully)
    }
}

fn remote(context: &Context, project: &Project, given: Option<String>, direction: Direction) -> Result<Remote> {
    match (given, &project.settings().remote) {
        (Some(given), _) => Ok(Remote::named(project, &given, &context.dir, direction)),
        (None, Some(configured)) => Ok(Remote::named(project, configured, &project.root, direction)),
        (None, None) => Err(problem(
            "no remote was named",
            "give a git URL, or set `remote` in your config.toml; `origin` is never used unless you name it",
        )),
    }
}

fn report(context: &Context, verb: &str, remote: &Remote, transferred: &Transferred) -> Result<Done> {
    let remote = remote.shown();
    transferred.problems.iter().for_each(|problem| warn(&context.pasteable(problem)));
    let done = if transferred.problems.is_empty() { Done::Fully } else { Done::InPart };
    if context.json {
        let timelines: Vec<_> = transferred.timelines.iter().map(|timeline| &timeline.id).collect();
        print_json(
            &json!({"remote": remote, "snapshots": transferred.new_snapshots, "timelines": timelines, "problems": transferred.problems}),
        )?;
        return Ok(done);
    }
    for (timeline, about) in transferred.timelines.iter().filter_map(|timeline| Some((timeline, timeline.about()?))) {
        say!("{}  {}:{}", paint(YELLOW, &timeline.id[..8]), text::printable(&about.host), text::path(&about.project));
    }
    say!("{verb} {} ({}).", text::count(transferred.new_snapshots, "new snapshot"), text::printable(remote));
    Ok(done)
}
