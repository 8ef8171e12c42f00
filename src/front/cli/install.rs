//! `wipsnap install` and `wipsnap uninstall`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{BOLD, failure, note, paint, say},
    pick::{ask_line, can_ask},
    status::{describe_rescue, print_unprotected},
};
use crate::{
    platform::base::{error::problem, text},
    service::{
        ops::{
            install::{self, Install, SettingsFile, Target},
            uninstall::{self, Left},
        },
        types::{Agent, Effect, Features},
    },
};

/// Add wipsnap's hooks to your coding agents' settings
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap install                 every agent that is found, for this project\n  \
                  wipsnap install claude --user   Claude Code, for all projects")]
pub struct InstallArgs {
    #[command(flatten)]
    common: Common,
    /// Do not have the hooks start a background watcher
    #[arg(long)]
    no_watcher: bool,
    /// Do not tell the model when a call has lost work, nor stop one that would destroy wipsnap's own data
    #[arg(long)]
    silent: bool,
    /// Also stop a call that would destroy work that could not be saved, or prune snapshots
    #[arg(long)]
    guard: bool,
    /// Also register `wipsnap mcp`, so that the agent can read the timeline and recover from its sandbox
    #[arg(long)]
    mcp: bool,
    /// Keep no copies of secrets such as .env, in any project, by setting keep_secrets to false
    #[arg(long)]
    no_secrets: bool,
    /// Keep sealed copies of secrets again, as is the default
    #[arg(long, conflicts_with = "no_secrets")]
    keep_secrets: bool,
}

/// Remove wipsnap's hooks from your coding agents' settings, and end the watchers that they started
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap uninstall\n  wipsnap uninstall codex --user")]
pub struct UninstallArgs {
    #[command(flatten)]
    common: Common,
    /// Also delete this project's snapshots and saved files, or with --user those of all projects, after asking
    #[arg(long, conflicts_with = "agents")]
    purge: bool,
    /// Purge without asking
    #[arg(long, requires = "purge")]
    yes: bool,
}

#[derive(clap::Args)]
struct Common {
    /// By default, every agent that is found
    #[arg(value_name = "AGENT")]
    agents: Vec<Agent>,
    /// Use your own settings, which apply in every project, and not this project's
    #[arg(long)]
    user: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl InstallArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let features = Features {
            starts_watcher: !self.no_watcher,
            tells: !self.silent,
            guards: self.guard,
            serves_mcp: self.mcp,
        };
        let keeps_secrets = (self.keep_secrets || self.no_secrets).then_some(self.keep_secrets);
        let mut reply = Install { target: self.common.target(), features, keeps_secrets }.run(&context.caller)?;
        let status = reply.status.take();
        let full_path = reply.full_path.take();
        let keeps_secrets = reply.keeps_secrets;
        let done = self.common.report(context, reply)?;
        if let Some(status) = status
            && !context.json
        {
            say!(
                "\nProtected: the files of {}, as of now.\nRescue:    {}",
                text::path(&status.project),
                describe_rescue(&status.rescue)
            );
            print_unprotected(&status)?;
        }
        match keeps_secrets.filter(|_| !context.json) {
            Some(true) => {
                note("secrets such as .env are kept, sealed and only on this machine; --no-secrets turns that off")
            }
            Some(false) if self.no_secrets => note(
                "secrets such as .env are not kept, here or by default in other projects; --keep-secrets takes that back",
            ),
            Some(false) => note("secrets such as .env are not kept; --keep-secrets keeps sealed copies of them"),
            None => {}
        }
        if let Some(program) = full_path {
            note(&format!("wipsnap is not on your PATH, so the hooks name {program}; install again if you move it"));
        }
        if !self.common.user && self.common.agents != [Agent::Kimi] && !context.json {
            note("`git clean -x` would delete these hooks; with --user nothing in a project can");
        }
        Ok(done)
    }
}

impl UninstallArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        if self.purge && !self.yes && !self.common.dry_run && !can_ask() {
            return Err(problem("--purge asks first, and there is no terminal to ask on", "add --yes"));
        }
        let request = uninstall::Request(self.common.target());
        let uninstall::Reply { settings, watchers_ended, left } = request.run(&context.caller)?;
        if settings.files.is_empty() && settings.errors.is_empty() && !context.json {
            let place = if self.common.user { "your settings" } else { "this project's settings (try --user)" };
            say!("No hooks of wipsnap's are in {place}.");
        }
        let done = self.common.report(context, settings)?;
        if watchers_ended > 0 {
            note(&format!("ended {}", text::count(watchers_ended, "background watcher")));
        }
        let Some(Left { folder, bytes, projects }) = left else { return Ok(done) };
        let whose = if self.common.user { text::count(projects, "project") } else { "this project".to_owned() };
        let what =
            format!("the snapshots and saved files of {whose} ({} in {})", text::size(bytes), text::path(&folder));
        let agrees = || anyhow::Ok(ask_line(&format!("Delete {what}, lost work included? Type yes: "))? == "yes");
        if self.purge && self.common.dry_run {
            note(&format!("this would delete {what}"));
        } else if self.purge && (self.yes || agrees()?) {
            request.purge(&context.caller)?;
            note(&format!("deleted {what}"));
        } else {
            note(&format!("{what} stay; --purge deletes them"));
        }
        Ok(done)
    }
}

impl Common {
    fn target(&self) -> Target {
        Target { agents: self.agents.clone(), user: self.user, dry_run: self.dry_run }
    }

    fn report(&self, context: &Context, mut reply: install::Reply) -> Result<Done> {
        // With no success at all, the last error is the command's.
        let last_error = if reply.files.is_empty() { reply.errors.pop() } else { None };
        reply.errors.iter().for_each(|error| _ = failure(error, false));
        last_error.map_or(Ok(()), Err)?;
        context.print(&reply, || reply.files.iter().try_for_each(|file| self.print(file)))?;
        Ok(Done::unless(!reply.errors.is_empty()))
    }

    fn print(&self, file: &SettingsFile) -> Result<()> {
        let mood = if self.dry_run && file.action != Effect::Unchanged { "would be " } else { "" };
        say!("{}: {} {mood}{}", paint(BOLD, file.agent.name()), text::path(&file.path), file.action);
        if let Some(step) = file.next_step {
            say!("  {step}");
        }
        Ok(())
    }
}
