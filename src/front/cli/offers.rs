//! Printing what else may be missed, and letting a person pick from it.

use anyhow::Result;

use super::{
    context::Context,
    output::{BOLD, DIM, RED, YELLOW, paint, say},
    pick::{ask_line, can_ask},
};
use crate::{
    model::Oid,
    platform::base::text,
    service::{
        ops::{Offered, OfferedStep},
        types::Project,
    },
};

const MAX_LINES: usize = 6;

pub fn print_offers(context: &Context, offered: &Offered, project: &Project) -> Result<()> {
    // Their paths are from the project's top.
    let is_here = context.shell_dir == offered.root && project.root == offered.root;
    let start = if is_here { context.command(project) } else { text::command_in(&offered.root) };
    if !offered.offers.is_empty() {
        say!("If you miss something, these steps deleted or replaced what has not come back:");
    }
    for (number, step) in offered.offers.iter().enumerate() {
        let id = paint(YELLOW, step.id.map_or("just now".to_owned(), Oid::short));
        let when = if step.id.is_some() { text::age(step.time) } else { "since the last snapshot".to_owned() };
        say!("{}. {id}  {}  {}", number + 1, paint(BOLD, when), step.subject);
        for file in step.files.iter().take(MAX_LINES) {
            let no_copy = file.detail.map(|why| paint(RED, format_args!("  no copy: {why}"))).unwrap_or_default();
            say!("     {}  {}{no_copy}", paint(DIM, format_args!("{:<11}", file.how)), file.path);
        }
        if let more @ 1.. = step.file_count.saturating_sub(MAX_LINES) {
            say!("     {}", paint(DIM, format_args!("and {more} more")));
        }
        if step.replaces_later_work {
            say!("   {}", paint(DIM, "This also takes back what has been done there since:"));
        }
        if let Some(command) = step.command_after(&start) {
            say!("   {command}");
        }
    }
    if let Some(unseen) = &offered.unseen {
        say!("{}", paint(DIM, unseen));
    }
    Ok(())
}

/// The offer that a person at a terminal picks.
pub fn pick_offer(offered: &Offered) -> Result<Option<&OfferedStep>> {
    if offered.offers.iter().all(|step| step.command.is_none()) || !can_ask() {
        return Ok(None);
    }
    let answer = ask_line("Bring back which? Its number, or Enter for none: ")?;
    let picked = answer.parse::<usize>().ok().and_then(|number| offered.offers.get(number.checked_sub(1)?));
    Ok(picked.filter(|step| step.command.is_some()))
}
