//! `wipsnap verify`

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context, Done, json,
    output::{GREEN, RED, YELLOW, note, paint, print_json, say, warn},
};
use crate::{
    base::text,
    timeline::{failures, verify},
};

/// Read every snapshot in this project's store, and name any damage
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap verify\n  wipsnap verify --repair")]
pub struct Args {
    /// Mend packs and refs, store again what is still on disk, and keep what is sound in the rest
    #[arg(long)]
    repair: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let store = project.store()?;
        let mut findings = verify::verify(&store)?;
        let (mut repaired, count_before) = (Vec::new(), findings.snapshots);
        if self.repair && !findings.damage.is_empty() {
            verify::repair(&context.dirs, &store)?;
            repaired = std::mem::replace(&mut findings, verify::verify(&store)?).damage;
        }
        if context.json {
            let damage = findings
                .damage
                .iter()
                .map(|damage| json!({"id": damage.snapshot, "problem": damage.problem}))
                .collect::<Value>();
            print_json(&json!({
                "store": json::path(&store.git_dir),
                "ok": findings.damage.is_empty(),
                "snapshots": findings.snapshots,
                "damage": damage,
                "repaired": repaired.len(),
            }))?;
        } else {
            for (label, damage) in
                [(paint(YELLOW, "was damaged"), &repaired), (paint(RED, "damaged"), &findings.damage)]
            {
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
        if count_before > findings.snapshots {
            let removed = text::count(count_before - findings.snapshots, "snapshot");
            warn(&format!("{removed} could not be read at all, and had to be removed"));
        }
        if findings.damage.is_empty() {
            return Ok(Done::Fully);
        }
        failures::report(&project, "verify", "the store is damaged; `wipsnap verify --repair` mends it");
        note("other snapshots still restore; `wipsnap verify --repair` keeps what is sound in these");
        Ok(Done::With(1))
    }
}
