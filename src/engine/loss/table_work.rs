//! The rule, applied to an SQLite database that a step changed: a dropped table, or most of one's rows, is a loss.

use anyhow::Result;

use super::{
    context::Earlier,
    item::{LostItem, Standing},
    rule::How,
    step::Step,
};
use crate::{
    engine::history::DatabaseChange,
    model::{Content, Handling, database},
};

/// Between calls a program empties its queues all the time, so fewer rows than this are no loss there.
const LEAST_ROWS_BETWEEN_CALLS: u64 = 20;

/// Adds the databases that lost tables or rows to `items`, which has what the step's files lost.
pub fn judge_databases(step: &Step, earlier: &Earlier, items: &mut Vec<LostItem>) -> Result<()> {
    let contents = step.contents;
    for change in contents.database_changes(&step.changes, [&step.began_with, &step.after.state]) {
        let content = Content::File(change.before.file);
        if content.is_incidental() || is_in_git(step, earlier, &change) {
            continue;
        }
        let mut is_by_call = false;
        for file in database::set_of(&change.at) {
            is_by_call |= earlier.doer(step.after, &file)?.is_some();
        }
        if !is_by_call && !contents.may_have_lost_rows(&change) {
            continue;
        }
        let Some(tables) = contents.table_changes(&change) else { continue };
        let Some(lost) = tables.losses(if is_by_call { 1 } else { LEAST_ROWS_BETWEEN_CALLS }) else {
            // It has only shrunk, as by a `vacuum`, unless another file has taken its place.
            let [before, after] = [change.before, change.after].map(|it| it.file.stamp().map(|stamp| stamp.inode));
            let is_same_file =
                before == after && step.notes.named.get(&change.at).is_none_or(|it| *it == Handling::Edited);
            items.retain(|item| item.at != change.at || item.how == How::Reverted || !is_same_file);
            continue;
        };
        items.retain(|item| item.at != change.at);
        items.push(LostItem {
            how: How::Overwritten,
            replacement: Some(change.after.file),
            tables: Some(lost.into()),
            ..LostItem::deleted(change.at, content, Standing::Lost, step.holder())
        });
    }
    Ok(())
}

fn is_in_git(step: &Step, earlier: &Earlier, DatabaseChange { at, before, .. }: &DatabaseChange) -> bool {
    let is_in = |commit| earlier.context.is_in_commit(at, before.file, commit, step.contents);
    before.log.is_none() && (before.file.is_committed() || step.before.head().is_some_and(is_in))
}
