//! The rule, applied to the versions that the rescue store saw end.

use super::{
    record::{Held, RescuedFile, Standing},
    rule::{self, After, Case, Content, How},
    surroundings::Surroundings,
};
use crate::{
    platform::base::files,
    scan::rescue::{Backing, Fate, Gap, Kept, Turnover},
};

/// Larger versions are compared by their sizes alone.
const MAX_COMPARED_BYTES: u64 = 8 << 20;

/// What `turnover` discarded, if anything. `holder` is the snapshot before it.
pub fn discarded_by(turnover: &Turnover, holder: Held, around: &Surroundings) -> Option<RescuedFile> {
    let kept = turnover.before.filter(|_| turnover.fate.is_notable())?;
    let replacement = turnover.after.filter(|_| turnover.fate != Fate::Deleted);
    let is_gits = |it: &Kept| matches!(it.backing, Backing::InGit(_) | Backing::Missing(Gap::Filtered));
    let holds_no_work =
        kept.backing == Backing::Folder || (kept.stamp.size == 0 && !kept.stamp.is_dir()) || is_gits(&kept);
    let (how, standing) = match replacement {
        None if holds_no_work => (How::Deleted, Standing::Along),
        None => (How::Deleted, Standing::Lost),
        Some(_) if holds_no_work => return None,
        Some(new) if is_gits(&new) => (How::Reverted, Standing::Lost),
        Some(new) => is_overwritten(turnover, &kept, &new, around).then_some((How::Overwritten, Standing::Lost))?,
    };
    let (path, is_scratch) = (turnover.path.clone(), turnover.is_scratch);
    Some(RescuedFile { path, kept, replacement, how, standing, is_scratch, holder })
}

/// A secret or a file outside the project is seldom long, and is not kept in git. So the rule's 20 lines
/// are not asked of it, if a call wrote it anew. A file that was removed and made again is judged as deleted.
fn is_overwritten(turnover: &Turnover, old: &Kept, new: &Kept, around: &Surroundings) -> bool {
    let on_disk = around.on_disk(&turnover.path);
    let read = |kept: &Kept| {
        let as_it_is =
            || files::read_limited(&on_disk, MAX_COMPARED_BYTES).ok().filter(|_| around.has(&turnover.path, kept));
        let bytes =
            (kept.stamp.size <= MAX_COMPARED_BYTES).then(|| around.rescue.content(kept, &on_disk).or_else(as_it_is));
        bytes.flatten().map(|bytes| Content::of(&bytes))
    };
    let is_written_anew = turnover.fate == Fate::Replaced;
    let Some((version, written)) = read(old).zip(read(new)) else {
        let is_remade = turnover.fate == Fate::Remade && (!old.is_secret() || new.stamp.size <= old.stamp.size / 2);
        return is_written_anew || is_remade || new.stamp.size <= old.stamp.size / 10;
    };
    let nowhere = Content::default();
    let is_discarded =
        |after, elsewhere| rule::judge(Case { version: &version, in_git: &[], after, elsewhere }).is_some();
    let is_as_deleted =
        turnover.fate == Fate::Remade || (is_written_anew && (old.is_secret() || turnover.path.is_outside()));
    is_discarded(After::Written(&written), &nowhere) || (is_as_deleted && is_discarded(After::Nothing, &written))
}
