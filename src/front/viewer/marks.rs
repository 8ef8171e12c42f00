//! Storing what the reader says: marks, and comments on lines. Neither touches the project.

use anyhow::{Context, Result};

use super::{address::Action, request::Request, view::View};
use crate::{
    model::{Selection, Snapshot, split_lines},
    service::ops::{Comments, Seen, Shown},
};

/// Marks the request's file, or else its turns. All the files of some turns stand for those turns.
pub fn mark(request: &Request) -> Result<()> {
    let (view, mut seen) = (View::unfiltered(request, &request.location)?, Seen::of(request.history()));
    let is_seen = request.location.action == Some(Action::See);
    let mut is_of_all = true;
    if request.location.path.is_some() {
        seen.mark_change(&view.item(&request.location)?.1.change, is_seen);
        is_of_all = view.is_of_turns() && (!is_seen || view.items.iter().all(|item| seen.has_change(&item.change)));
    }
    if is_of_all {
        seen.mark_steps(request.history(), &Vec::from_iter(&view.steps), is_seen);
    }
    seen.save(request.history())
}

/// The request's body is the text.
pub fn comment(request: &Request) -> Result<()> {
    let (view, history, location) = (View::of(request)?, request.history(), &request.location);
    let change = &view.item(location)?.1.change;
    let [old, new] = request.review.sides(change)?;
    let shown =
        Shown { at: &history.present_name(&change.at)?, content: if location.old == Some(true) { &old } else { &new } };
    let line = location.line.and_then(|line| line.checked_sub(1)).context("a comment needs a line")?;

    let changes_of =
        |step: &Snapshot| history.contents.own_changes_of(step, &Selection::only(&change.at)).unwrap_or_default();
    let has_changed_it = |step: &&Snapshot| !changes_of(step).is_empty();
    let code = split_lines(shown.content).get(line).copied();
    let has_changed_the_line = |step: &&Snapshot| {
        let count = |side: Vec<u8>| split_lines(&side).into_iter().filter(|it| Some(*it) == code).count();
        let mut counts = changes_of(step).into_iter().flat_map(|it| request.review.sides(&it)).map(|it| it.map(count));
        counts.any(|[before, after]| before != after)
    };
    let last_writer =
        || history.rows_changing(Selection::only(shown.at), false).find_map(|(row, _)| row.snapshot.session());
    let writer = view.steps.iter().find(has_changed_the_line).or_else(|| view.steps.iter().find(has_changed_it));
    let session = writer.and_then(Snapshot::session).or_else(last_writer);
    let mut comments = Comments::of(history);
    comments.write(history, &shown, line, session.cloned(), &request.body)?;
    comments.save(history)
}

pub fn prompt(request: &Request) -> String {
    request.comments.as_prompt(request.history(), request.root(), request.location.session.as_ref())
}

/// Forgets the comments for a session, once they have been copied.
pub fn hand_over(request: &Request) -> Result<()> {
    let mut comments = Comments::of(request.history());
    comments.remove_those_for(request.location.session.as_ref());
    comments.save(request.history())
}
