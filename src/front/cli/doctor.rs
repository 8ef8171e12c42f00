//! `wipsnap doctor`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{GREEN, RED, YELLOW, paint, say},
};
use crate::{
    platform::base::text,
    service::ops::{
        doctor::{self, Finding},
        self_test,
    },
};

/// Check the set-up, and say how to mend it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap doctor\n  wipsnap doctor --self-test")]
pub struct Args {
    /// Destroy and recover files in a scratch folder on this project's filesystem
    #[arg(long)]
    self_test: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let caller = &context.caller;
        let findings = if self.self_test { self_test::Request.run(caller)? } else { doctor::Request.run(caller) };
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
