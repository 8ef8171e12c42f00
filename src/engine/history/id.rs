//! The ways to name a snapshot on the command line.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp, civil::DateTime};

use super::History;
use crate::{
    model::{Cause, Checkpoint, DEFAULT_UNIT, Kind, Snapshot, State},
    platform::base::{clock, error::problem, text},
    storage::timeline::{Pin, Timeline},
};

const MIN_HEX_DIGITS: usize = 7;
const FORMS: &str = "name a snapshot by an id from `wipsnap list`, as latest, latest~2 or latest^, \
                     by a time like 10m or \"2026-03-01 14:05\", or by a checkpoint's name";

#[derive(Debug, PartialEq)]
enum Id<'a> {
    /// So many rows below the top of `list`.
    Row(usize),
    Time(Timestamp),
    /// A checkpoint's name, or hex digits.
    Word(&'a str),
}

impl<'a> Id<'a> {
    fn parse(text: &'a str) -> Self {
        match text.strip_prefix("latest") {
            Some("") => Self::Row(0),
            Some("~") => Self::Row(1),
            rest => match rest.and_then(|rest| rest.strip_prefix('~')?.parse().ok()) {
                Some(row) => Self::Row(row),
                None => parse_exact_time(text).map_or(Self::Word(text), Self::Time),
            },
        }
    }
}

/// Reads any time that a user may write.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    parse_exact_time(text).or_else(|| parse_spoken_time(text))
}

/// Reads `1 hour ago`, `today`, `yesterday`, `17:00` or `yesterday 17:00`. A checkpoint may have such a name, and wins.
fn parse_spoken_time(text: &str) -> Option<Timestamp> {
    let (now, day) = (clock::now().to_zoned_datetime(clock::zone()), jiff::Span::new().days(1));
    if text == "today" {
        return Some(now.start_of_day().ok()?.timestamp());
    }
    if text.ends_with("ago") {
        let counted =
            text.strip_prefix("an ").or(text.strip_prefix("a ")).map_or(text.to_owned(), |rest| format!("1 {rest}"));
        return Some(now.checked_add(counted.replace('.', " ").parse::<jiff::Span>().ok()?).ok()?.timestamp());
    }
    let (is_yesterday, time) = text.strip_prefix("yesterday").map_or((false, text), |rest| (true, rest.trim()));
    let then = match time {
        "" if is_yesterday => now.clone(),
        _ if time.contains(':') => now.with().time(format!("{time:0>5}").parse().ok()?).build().ok()?,
        _ => return None,
    };
    Some(if is_yesterday || then > now { then.checked_sub(day).ok()? } else { then }.timestamp())
}

/// Reads an age like `90s`, `10m`, `2h`, `3d` or `1w`, a local date and time, or an RFC 3339 time.
fn parse_exact_time(text: &str) -> Option<Timestamp> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let unit = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("w", 604_800)]
        .into_iter()
        .find(|(unit, _)| *unit == &text[digits..]);
    // Six digits and a `d` could as well be an id, and nobody means 274 years.
    if let (1..=5, Some((_, seconds))) = (digits, unit) {
        let age = SignedDuration::from_secs(text[..digits].parse::<i64>().ok()? * seconds);
        return clock::now().checked_sub(age).ok();
    }
    if digits != 4 || !text[4..].starts_with('-') {
        return None;
    }
    text.parse()
        .ok()
        .or_else(|| Some(text.parse::<DateTime>().ok()?.to_zoned_datetime(clock::zone()).ok()?.timestamp()))
}

fn is_hex_id(text: &str) -> bool {
    text.len() >= MIN_HEX_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Fails if a checkpoint with this unit and name could not be found by it again.
pub fn check_checkpoint_name(unit: &str, name: &str) -> Result<()> {
    let (shown, hint) = (text::printable(name), "choose a name like before-refactor");
    if [unit, name].iter().any(|part| part.trim().is_empty() || part.len() > 1000) {
        return Err(problem("a checkpoint's name and unit must each have from 1 to 1000 bytes", hint));
    }
    if Id::parse(name) != Id::Word(name) || is_hex_id(name) {
        return Err(problem(
            format!("`{shown}` cannot name a checkpoint, since it reads as a time, an id or a row"),
            hint,
        ));
    }
    Ok(())
}

impl History {
    /// The snapshot that `text` names. Hex digits may name one on any timeline in the store.
    pub fn resolve(&self, text: &str) -> Result<Snapshot> {
        let shown = text::printable(text);
        let found = match Id::parse(text) {
            Id::Row(row) => self.rows(false).nth(row).map(|row| row.snapshot.clone()).ok_or_else(|| {
                problem(
                    format!("there is no {shown}: the timeline has {}", text::count(self.rows(false).count(), "row")),
                    "see `wipsnap list`",
                )
            }),
            Id::Time(time) => self.by_time(time, &shown),
            Id::Word(word) => self.by_word(word, &shown),
        };
        match found {
            Err(_) if self.pins().is_empty() && self.foreign().is_empty() => Err(problem(
                format!("there is no snapshot `{shown}`: this project has none yet"),
                "take one with `wipsnap snapshot`; `wipsnap projects` lists the projects that have some",
            )),
            found => found,
        }
    }

    /// Both ends of `A..B`, if `text` has that form. An end that is left out is the newest.
    pub fn resolve_range(&self, text: &str) -> Option<Result<(Snapshot, Snapshot)>> {
        let (from, to) =
            text.split_once("..").filter(|(_, to)| !text.contains("../") && !to.contains("..") && text != "..")?;
        let end = |id: &str| self.resolve(if id.is_empty() { "latest" } else { id });
        self.by_name(text).ok()?.is_none().then(|| Ok((end(from)?, end(to)?)))
    }

    fn by_time(&self, time: Timestamp, shown: &str) -> Result<Snapshot> {
        self.rows(true).map(|row| row.snapshot).find(|snapshot| snapshot.time <= time).cloned().ok_or_else(|| {
            let oldest = self.at(0).map(|it| format!("the oldest is {}, from {}", it.id.short(), text::clock(it.time)));
            let time = text::local_time(time, "%Y-%m-%d %H:%M:%S");
            problem(
                format!("no snapshot is as old as {shown} ({time})"),
                oldest.unwrap_or("see `wipsnap list`".to_owned()),
            )
        })
    }

    fn by_word(&self, word: &str, shown: &str) -> Result<Snapshot> {
        if let Some(snapshot) = self.by_name(word)?.map_or_else(|| self.by_digits(word), |it| Ok(Some(it)))? {
            return Ok(snapshot);
        }
        if let Some(step) = word.strip_suffix('^') {
            return self.base_of(self.resolve(step)?);
        }
        let count = |digits: &str| if digits.is_empty() { Some(1) } else { digits.parse().ok() };
        if let Some((step, count)) = word.rsplit_once('~').and_then(|(step, digits)| Some((step, count(digits)?))) {
            let step = self.resolve(step)?;
            let earlier = self.rows(false).map(|row| row.snapshot).filter(|it| it.sequence < step.sequence);
            let found = std::iter::once(&step).chain(earlier).nth(count).cloned();
            return found.ok_or_else(|| {
                problem(format!("there is no {shown}: the timeline does not go back so far"), "see `wipsnap list`")
            });
        }
        if let Some(time) = parse_spoken_time(word) {
            return self.by_time(time, shown);
        }
        let names = self
            .checkpoints()
            .map(|(_, it)| it.label())
            .chain(self.pins.iter().map(|pin| pin.id.short()))
            .chain(["latest".to_owned()]);
        let near = names
            .map(|name| (strsim::damerau_levenshtein(&name, word), name))
            .min()
            .filter(|(distance, _)| *distance <= word.len() / 4);
        let hint = near.map_or(FORMS.to_owned(), |(_, name)| format!("did you mean {}?", text::printable(name)));
        Err(problem(format!("no snapshot or checkpoint is called `{shown}`"), hint))
    }

    /// The state that `step` began at. Its files are there even if their own snapshot has been pruned.
    fn base_of(&self, step: Snapshot) -> Result<Snapshot> {
        if step.kind() == Kind::Baseline {
            return Err(problem(
                format!("{} is the baseline, and nothing came before it", step.id.short()),
                "see `wipsnap list`",
            ));
        }
        let own =
            step.base.sequence.and_then(|it| self.numbered(it)).filter(|it| it.origin.timeline == step.origin.timeline);
        Ok(own
            .map(|own| Snapshot { state: State { record: step.base.state.record, ..own.state }, ..own.clone() })
            .unwrap_or_else(|| Snapshot {
                state: step.base.state,
                sequence: step.base.sequence.unwrap_or(0),
                subject: format!("Before {}", step.subject),
                cause: Cause::Idle,
                ..step
            }))
    }

    fn by_name(&self, word: &str) -> Result<Option<Snapshot>> {
        let is_exact = |found: &Checkpoint| {
            format!("{}/{}", found.unit, found.name) == word || (found.unit == DEFAULT_UNIT && found.name == word)
        };
        if let Some((snapshot, _)) = self.checkpoints().find(|(_, found)| is_exact(found)) {
            return Ok(Some(snapshot.clone()));
        }
        match self.checkpoints().filter(|(_, found)| found.name == word).collect::<Vec<_>>().as_slice() {
            [] => Ok(None),
            [(snapshot, _)] => Ok(Some((*snapshot).clone())),
            several => {
                let labels: Vec<_> = several.iter().map(|(_, found)| text::printable(found.label())).collect();
                Err(problem(
                    format!("several units have a checkpoint `{}`", text::printable(word)),
                    format!("say which: {}", labels.join(", ")),
                ))
            }
        }
    }

    fn by_digits(&self, word: &str) -> Result<Option<Snapshot>> {
        if !is_hex_id(word) {
            return Ok(None);
        }
        let digits = word.to_ascii_lowercase();
        let matching = |timeline: &Timeline, pins: &[Pin]| {
            Vec::from_iter(
                pins.iter().filter(|pin| pin.id.to_string().starts_with(&digits)).map(|pin| (timeline.clone(), *pin)),
            )
        };
        let mut pins = Vec::from_iter(self.timeline.iter().flat_map(|own| matching(own, self.pins())));
        if pins.is_empty() {
            for timeline in Timeline::all_in(&self.store)? {
                pins.extend(matching(&timeline, &timeline.pins()?));
            }
        }
        match pins.as_slice() {
            [] => Ok(self.foreign().iter().find(|snapshot| snapshot.id.to_string().starts_with(&digits)).cloned()),
            [(timeline, pin)] => timeline.read(pin, &self.contents.objects).map(Some),
            _ => Err(problem(
                format!("several snapshots start with {digits}"),
                "give more digits; `wipsnap list --json` has them all",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_reads_as_itself() {
        assert_eq!(Id::parse("latest~12"), Id::Row(12));
        assert_eq!(Id::parse("2026-03-01T14:05:00Z"), Id::Time("2026-03-01T14:05:00Z".parse().unwrap()));
        assert!(matches!(Id::parse("2026-03-01 14:05"), Id::Time(_)));
        for word in ["latest-try", "123456d", "20260301", "10 apples"] {
            assert_eq!(Id::parse(word), Id::Word(word));
        }
    }

    proptest! {
        #![proptest_config(crate::platform::base::seeded_cases())]

        #[test]
        fn a_name_that_is_accepted_reads_as_a_name(name in "(latest~?|[0-9]{1,22}-?)?(?s).{0,8}") {
            if check_checkpoint_name("unit", &name).is_ok() {
                prop_assert_eq!(Id::parse(&name), Id::Word(&name));
            }
        }
    }
}
