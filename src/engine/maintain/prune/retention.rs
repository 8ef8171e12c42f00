//! Which snapshots stay, and why. This is pure: it reads no clock and no disk.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::storage::settings::Retention;

/// What is to become of one snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep(Reason),
    Delete,
}

impl Verdict {
    /// Keeps a snapshot that was to be deleted.
    pub fn spare(&mut self, reason: Reason) {
        if *self == Self::Delete {
            *self = Self::Keep(reason);
        }
    }

    pub fn keep_if(condition: bool, reason: Reason) -> Self {
        if condition { Self::Keep(reason) } else { Self::Delete }
    }
}

/// Why a snapshot stays. Earlier reasons outrank later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(into = "String")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    Checkpoint,
    OpenCall,
    Newest,
    LostWork,
    #[strum(serialize = "keep-last")]
    AmongNewest,
    #[strum(serialize = "keep-days")]
    Young,
    /// It has expired, and goes if a run a day later agrees.
    OnNotice,
    /// The command was about other snapshots.
    NotSelected,
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.to_string()
    }
}

impl Reason {
    /// The end of "Kept 3 ...".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Checkpoint => "as checkpoints",
            Self::OpenCall => "for calls that have not ended",
            Self::Newest => "as the newest",
            Self::LostWork => "for lost work",
            Self::AmongNewest => "among the latest",
            Self::Young => "as too young to go",
            Self::OnNotice => "until tomorrow",
            Self::NotSelected => "not asked for",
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
    /// It does not count towards `keep_last`, or a busy log would push all work out.
    pub is_quiet: bool,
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

/// The verdict on each of `snapshots`, which come newest first.
pub fn by_age(snapshots: &[Facts], is_expired: bool, settings: &Retention, now: Timestamp) -> Vec<Verdict> {
    let mut counted = 0;
    let judge = |(rank, facts): (usize, &Facts)| {
        counted += u64::from(!facts.is_quiet);
        match rank {
            _ if facts.is_manual_checkpoint => Verdict::Keep(Reason::Checkpoint),
            _ if facts.is_open_base => Verdict::Keep(Reason::OpenCall),
            _ if is_expired => Verdict::Delete,
            0 => Verdict::Keep(Reason::Newest),
            _ if facts.holds_lost_work => Verdict::Keep(Reason::LostWork),
            _ if !facts.is_quiet && counted <= settings.keep_last => Verdict::Keep(Reason::AmongNewest),
            _ => Verdict::keep_if(now.duration_since(facts.time) <= days(settings.keep_days), Reason::Young),
        }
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
pub fn by_count(snapshots: &[Facts], count: u64, drop_lost_work: bool) -> Vec<Verdict> {
    let judge = |(rank, facts): (usize, &Facts)| match rank {
        _ if facts.is_manual_checkpoint => Verdict::Keep(Reason::Checkpoint),
        _ if facts.is_open_base => Verdict::Keep(Reason::OpenCall),
        0 => Verdict::Keep(Reason::Newest),
        _ if facts.holds_lost_work && !drop_lost_work => Verdict::Keep(Reason::LostWork),
        _ => Verdict::keep_if((rank as u64) < count, Reason::AmongNewest),
    };
    snapshots.iter().enumerate().map(judge).collect()
}

pub fn days(count: u64) -> SignedDuration {
    SignedDuration::from_secs(i64::try_from(count).unwrap_or(i64::MAX).saturating_mul(86_400))
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, Verdict::*, *};

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    fn plain(number: i64) -> Facts {
        Facts {
            time: day(number),
            is_manual_checkpoint: false,
            is_open_base: false,
            holds_lost_work: false,
            is_quiet: false,
        }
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
            [Keep(Newest), Keep(AmongNewest), Keep(Young), Delete, Keep(LostWork), Keep(OpenCall), Keep(Checkpoint)];
        assert_eq!(by_age(&timeline(), false, &settings, day(100)), expected);
    }

    #[test]
    fn an_expired_timeline_keeps_only_checkpoints_and_open_calls() {
        let mut kept = by_age(&timeline(), true, &Retention::default(), day(200));
        kept.retain(|verdict| *verdict != Delete);
        assert_eq!(kept, [Keep(OpenCall), Keep(Checkpoint)]);
    }

    #[test]
    fn keeping_a_count_spares_lost_work_unless_forced() {
        assert_eq!(by_count(&timeline(), 0, false)[..5], [Keep(Newest), Delete, Delete, Delete, Keep(LostWork)]);
        assert_eq!(by_count(&timeline(), 0, true)[4], Delete);
    }

    #[test]
    fn a_vanished_directory_gets_its_week_however_old_it_is() {
        let expired = |presence, now| has_expired(presence, day(0), &Retention::default(), day(now));
        assert!(!expired(Presence::Unwatched, 30) && expired(Presence::Unwatched, 31));
        assert!(!expired(Presence::GoneSince(day(40)), 47) && expired(Presence::GoneSince(day(40)), 48));
        assert!(!expired(Presence::InUse, 1000));
    }
}
