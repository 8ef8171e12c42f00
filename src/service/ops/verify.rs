//! Checking a project's store, and mending it.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::{caller::Caller, json};
use crate::{
    engine::maintain::verify::{self, Damage},
    scan::project::failures,
};

pub struct Request {
    pub repair: bool,
}

#[derive(Serialize)]
pub struct Reply {
    #[serde(serialize_with = "json::lossy")]
    pub store: PathBuf,
    pub ok: bool,
    pub snapshots: usize,
    pub damage: Vec<Damage>,
    pub repaired: usize,
    #[serde(skip)]
    pub former_damage: Vec<Damage>,
    /// How many snapshots could not be read at all.
    #[serde(skip)]
    pub removed: usize,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let store = project.store()?;
        let mut findings = verify::verify(&store)?;
        let (mut former_damage, count_before) = (Vec::new(), findings.snapshots);
        if self.repair && !findings.damage.is_empty() {
            verify::repair(&caller.dirs, &store)?;
            former_damage = std::mem::replace(&mut findings, verify::verify(&store)?).damage;
        }
        if !findings.damage.is_empty() {
            let message = "the store is damaged; `wipsnap verify --repair` mends it";
            failures::report(&project, failures::Source::Verify, message);
        }
        Ok(Reply {
            store: store.git_dir,
            ok: findings.damage.is_empty(),
            snapshots: findings.snapshots,
            damage: findings.damage,
            repaired: former_damage.len(),
            former_damage,
            removed: count_before.saturating_sub(findings.snapshots),
        })
    }
}
