//! `wipsnap doctor`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{GREEN, RED, YELLOW, paint, say},
};
use crate::{
    base::text,
    ops::doctor::{self, Finding},
};

/// Check the set-up, and say how to mend it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap doctor")]
pub struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let findings = doctor::Request.run(&context.caller);
        context.print(&findings, || findings.iter().try_for_each(print))?;
        Ok(Done::unless(findings.iter().any(|finding| finding.status == doctor::Level::Problem)))
    }
}

fn print(Finding { check, status, message, hint }: &Finding) -> Result<()> {
    let label = match status {
        doctor::Level::Ok => paint(GREEN, "ok     "),
        doctor::Level::Warning => paint(YELLOW, "warning"),
        doctor::Level::Problem => paint(RED, "problem"),
    };
    say!("{label}  {check:<12} {}", text::printable_lines(message));
    if let Some(hint) = hint {
        say!("{:22}→ {}", "", text::printable(hint));
    }
    Ok(())
}
