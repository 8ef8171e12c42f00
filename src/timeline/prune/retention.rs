//! Which snapshots stay, and why. This is pure: it reads no clock and no disk.

use jiff::{SignedDuration, Timestamp};

use crate::project::Retention;

/// Why a snapshot stays. Earlier reasons outrank later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Checkpoint,
    OpenCall,
    Newest,
    LostWork,
    AmongNewest,
    Young,
    /// It has expired, and goes if a run a day later agrees.
    OnNotice,
    /// The command was about other snapshots.
    NotSelected,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Checkpoint => "checkpoint",
            Self::OpenCall => "open-call",
            Self::Newest => "newest",
            Self::LostWork => "lost-work",
            Self::AmongNewest => "keep-last",
            Self::Young => "keep-days",
            Self::OnNotice => "on-notice",
            Self::NotSelected => "not-selected",
        }
    }

    /// Whether the store's budget may overrule it.
    pub fn yields_to_budget(self) -> bool {
        self >= Self::AmongNewest
    }
}

/// What the policy needs to know of one snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub time: Timestamp,
    pub is_manual_checkpoint: bool,
    pub is_open_base: bool,
    pub holds_lost_work: bool,
}

/// What the policy needs to know of the timeline's directory.
#[derive(Clone, Copy, Debug)]
pub enum Presence {
    /// Watched, out of reach, or its records leave room for doubt.
    InUse,
    Unwatched,
    GoneSince(Timestamp),
}

/// Whether the timeline as a whole has had its time.
pub fn has_expired(presence: Presence, last_activity: Timestamp, settings: &Retention, now: Timestamp) -> bool {
    match presence {
        Presence::InUse => false,
        Presence::Unwatched => now.duration_since(last_activity) > days(settings.repo_ttl_days),
        // However old its snapshots are: this is when they are needed.
        Presence::GoneSince(noticed) => now.duration_since(noticed) > days(settings.keep_days.max(1)),
    }
}

/// For each of `snapshots`, which come newest first, the reason to keep it or `None`.
pub fn by_age(snapshots: &[Facts], is_expired: bool, settings: &Retention, now: Timestamp) -> Vec<Option<Reason>> {
    let judge = |(rank, facts): (usize, &Facts)| {
        let is_young = now.duration_since(facts.time) <= days(settings.keep_days);
        let while_timeline_lives =
            || among_newest(rank, facts, settings.keep_last, false).or(is_young.then_some(Reason::Young));
        always(facts).or_else(|| if is_expired { None } else { while_timeline_lives() })
    };
    snapshots.iter().enumerate().map(judge).collect()
}

/// Whether lost work from `time` has been kept for so long that the budget may take it.
pub fn is_overdue(time: Timestamp, settings: &Retention, now: Timestamp) -> bool {
    now.duration_since(time) > days(settings.repo_ttl_days)
}

/// Makes each of `snapshots`, which come newest first, at least as young as those before it. One that was
/// taken while the clock was behind would otherwise look old at once.
pub fn correct_times(snapshots: &mut [Facts], now: Timestamp) {
    let mut latest = Timestamp::MIN;
    for facts in snapshots.iter_mut().rev().filter(|facts| facts.time <= now) {
        latest = latest.max(facts.time);
        facts.time = latest;
    }
}

/// As [`by_age`], for `prune --keep`.
pub fn by_count(snapshots: &[Facts], count: u64, drop_lost_work: bool) -> Vec<Option<Reason>> {
    snapshots
        .iter()
        .enumerate()
        .map(|(rank, facts)| always(facts).or_else(|| among_newest(rank, facts, count, drop_lost_work)))
        .collect()
}

fn always(facts: &Facts) -> Option<Reason> {
    facts.is_manual_checkpoint.then_some(Reason::Checkpoint).or(facts.is_open_base.then_some(Reason::OpenCall))
}

fn among_newest(rank: usize, facts: &Facts, count: u64, drop_lost_work: bool) -> Option<Reason> {
    match rank {
        0 => Some(Reason::Newest),
        _ if facts.holds_lost_work && !drop_lost_work => Some(Reason::LostWork),
        _ => ((rank as u64) < count).then_some(Reason::AmongNewest),
    }
}

fn days(count: u64) -> SignedDuration {
    SignedDuration::from_secs(i64::try_from(count).unwrap_or(i64::MAX).saturating_mul(86_400))
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, *};

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    fn plain(number: i64) -> Facts {
        Facts { time: day(number), is_manual_checkpoint: false, is_open_base: false, holds_lost_work: false }
    }

    fn timeline() -> [Facts; 7] {
        let special = [
            Facts { holds_lost_work: true, ..plain(3) },
            Facts { is_open_base: true, ..plain(2) },
            Facts { is_manual_checkpoint: true, ..plain(1) },
        ];
        [plain(99), plain(98), plain(94), plain(92), special[0], special[1], special[2]]
    }

    #[test]
    fn each_kept_snapshot_has_its_strongest_reason() {
        let settings = Retention { keep_last: 2, ..Retention::default() };
        let expected =
            [Some(Newest), Some(AmongNewest), Some(Young), None, Some(LostWork), Some(OpenCall), Some(Checkpoint)];
        assert_eq!(by_age(&timeline(), false, &settings, day(100)), expected);
    }

    #[test]
    fn an_expired_timeline_keeps_only_checkpoints_and_open_calls() {
        let kept: Vec<_> = by_age(&timeline(), true, &Retention::default(), day(200)).into_iter().flatten().collect();
        assert_eq!(kept, [OpenCall, Checkpoint]);
    }

    #[test]
    fn keeping_a_count_spares_lost_work_unless_forced() {
        assert_eq!(by_count(&timeline(), 0, false)[..5], [Some(Newest), None, None, None, Some(LostWork)]);
        assert_eq!(by_count(&timeline(), 0, true)[4], None);
    }

    #[test]
    fn a_vanished_directory_gets_its_week_however_old_it_is() {
        let expired = |presence, now| has_expired(presence, day(0), &Retention::default(), day(now));
        assert!(!expired(Presence::Unwatched, 30) && expired(Presence::Unwatched, 31));
        assert!(!expired(Presence::GoneSince(day(40)), 47) && expired(Presence::GoneSince(day(40)), 48));
        assert!(!expired(Presence::InUse, 1000));
    }
}
