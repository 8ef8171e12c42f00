//! What a database holds, as people think of it: tables, and how many rows each has.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::platform::base::text;

/// A line names no more tables than this.
const MAX_NAMED: usize = 12;

/// The number of rows, by the table's name.
pub type Tables = BTreeMap<String, u64>;

/// The tables that came, went, or got another number of rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TableChanges(Vec<TableChange>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct TableChange {
    name: String,
    /// Its rows. `None` is no table.
    before: Option<u64>,
    after: Option<u64>,
}

impl TableChanges {
    pub fn between(before: &Tables, after: &Tables) -> Self {
        let names = before.keys().chain(after.keys().filter(|name| !before.contains_key(*name)));
        let change = |name: &String| TableChange {
            name: name.clone(),
            before: before.get(name).copied(),
            after: after.get(name).copied(),
        };
        Self(names.map(change).filter(|it| it.before != it.after).collect())
    }

    /// Those by which a table lost most of its rows, and `least` or more. Rows that a new table has just as many of
    /// have only got another name.
    pub fn losses(self, least: u64) -> Option<Self> {
        let mut new = Vec::from_iter(self.0.iter().filter(|it| it.before.is_none()).filter_map(|it| it.after));
        let is_loss = |change: &TableChange| {
            let [before, after] = [change.before, change.after].map(Option::unwrap_or_default);
            let gone = before.saturating_sub(after);
            let mut is_renamed = || new.iter().position(|rows| *rows == gone).map(|it| new.swap_remove(it)).is_some();
            gone > after && (gone >= least || change.after.is_none()) && !is_renamed()
        };
        let lost = Vec::from_iter(self.0.into_iter().filter(is_loss));
        (!lost.is_empty()).then_some(Self(lost))
    }

    /// Whether `tables` have more than half of the rows that each of these had before.
    pub fn are_made_good_by(&self, tables: &Tables) -> bool {
        self.0.iter().all(|it| tables.get(&it.name).is_some_and(|rows| 2 * rows > it.before.unwrap_or_default()))
    }

    /// As it is displayed, with each name as `spell` has it.
    pub fn describe(&self, spell: impl Fn(&str) -> String) -> String {
        let (mut parts, mut dropped, mut created) = (Vec::new(), Vec::new(), Vec::new());
        let mut changes = Vec::from_iter(&self.0);
        changes.sort_by_key(|it| it.after > it.before);
        for TableChange { name, before, after } in changes.into_iter().take(MAX_NAMED) {
            match (before, after) {
                (Some(before), Some(after)) => {
                    parts.push(format!("{}: {} → {} rows", spell(name), text::grouped(*before), text::grouped(*after)));
                }
                (_, None) => dropped.push(spell(name)),
                (None, _) => created.push(spell(name)),
            }
        }
        for (verb, names) in [("dropped", dropped), ("created", created)] {
            parts.extend((!names.is_empty()).then(|| format!("{verb}: {}", names.join(", "))));
        }
        match self.0.len() {
            0 => parts.push("no table gained or lost rows".to_owned()),
            count if count > MAX_NAMED => parts.push(format!("and {}", text::count(count - MAX_NAMED, "more table"))),
            _ => {}
        }
        parts.join("; ")
    }
}

impl fmt::Display for TableChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(|name| text::one_line(name, 80)))
    }
}
