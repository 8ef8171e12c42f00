//! `wipsnap sessions`

use anyhow::Result;

use super::{
    Done,
    context::{Context, TimelineArg},
    output::{BOLD, DIM, YELLOW, diffstat, note, paint, prompt_line, say},
};
use crate::{
    platform::base::text,
    service::{ops::sessions, types::Stat},
};

/// List the agents' sessions, with their prompts, times and sizes
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap sessions -n 3\n  wipsnap diff --session latest")]
pub struct Args {
    /// Show at most N sessions
    #[arg(short = 'n', long = "max-count", value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let all = sessions::Request { limit: self.limit, timeline: self.timeline.timeline }.run(&context.caller)?;
        context.print(&all, || all.iter().try_for_each(print))?;
        if all.is_empty() {
            note("no agent has changed anything here; `wipsnap install` adds the hooks");
        }
        Ok(Done::Fully)
    }
}

fn print(session: &sessions::Session) -> Result<()> {
    let short = |id: &str| text::printable(text::short_id(id));
    let agent = text::printable(&session.agent)
        + &session.model.iter().map(|it| format!(" ({})", text::printable(it))).collect::<String>();
    let size =
        diffstat(Stat { files: session.files_changed, added: session.added, removed: session.removed, binary: false });
    let (began, ended) = (text::clock(session.began), text::clock(session.ended));
    say!("{}  {}  {began} to {ended}  {size}", paint(YELLOW, short(&session.session)), paint(BOLD, agent));
    for turn in &session.turns {
        let id = turn.turn.iter().map(|id| format!("turn {}, ", short(id))).collect::<String>();
        let about =
            if turn.is_inherited { "from before the rewind".to_owned() } else { id + &text::count(turn.steps, "step") };
        say!(
            "  {} {}",
            prompt_line(turn.number, turn.prompt.as_deref(), usize::MAX),
            paint(DIM, format_args!("({about})"))
        );
    }
    Ok(())
}
