//! `wipsnap verify`

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context, Done, json,
    output::{GREEN, RED, YELLOW, note, paint, print_json, say},
};
use crate::{base::text, timeline::verify};

/// Read every snapshot in this project's store, and name any damage
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap verify\n  wipsnap verify --repair")]
pub struct Args {
    /// Rebuild damaged refs, and replace each damaged snapshot with what is sound in it
    #[arg(long)]
    repair: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let store = context.project().store()?;
        let mut findings = verify::verify(&store)?;
        let mut repaired = Vec::new();
        if self.repair && !findings.damage.is_empty() {
            verify::repair(&store)?;
            repaired = std::mem::replace(&mut findings, verify::verify(&store)?).damage;
        }
        if context.json {
            let damage = findings
                .damage
                .iter()
                .map(|damage| json!({"id": damage.snapshot, "problem": damage.problem}))
                .collect::<Value>();
            print_json(
                &json!({"store": json::path(&store.git_dir), "ok": findings.damage.is_empty(), "snapshots": findings.snapshots, "damage": damage, "repaired": repaired.len()}),
            )?;
        } else {
            for (label, damage) in [(paint(YELLOW, "repaired"), &repaired), (paint(RED, "damaged"), &findings.damage)] {
                for damage in damage {
                    say!(
                        "{label} {}{}",
                        damage.snapshot.map(|id| id.short() + ": ").unwrap_or_default(),
                        text::printable(&damage.problem)
                    );
                }
            }
            if findings.damage.is_empty() {
                say!(
                    "{}: {} read, and no damage found.",
                    paint(GREEN, "ok"),
                    text::count(findings.snapshots, "snapshot")
                );
            }
        }
        if findings.damage.is_empty() {
            return Ok(Done::Fully);
        }
        note("other snapshots still restore; `wipsnap verify --repair` keeps what is sound in these");
        Ok(Done::With(1))
    }
}
