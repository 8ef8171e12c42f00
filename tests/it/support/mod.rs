//! Real files, real git and real processes, in scratch folders with their own `HOME`.

pub mod agent;
pub mod browser;
pub mod disk;
mod exfat;
pub mod http;
mod process;
mod project;
mod sandbox;
pub mod sqlite;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::Value;

pub use self::{
    process::{Finished, Run, Running},
    project::{Project, Via},
    sandbox::Sandbox,
};

/// Only a broken program takes this long, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Whether an outside program is there. CI sets `TESTS_SKIP_NOTHING`, which makes a missing one a failure.
#[track_caller]
pub fn has_program(name: &str) -> bool {
    let is_there = Command::new(name).arg("--version").stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok();
    assert!(is_there || std::env::var_os("TESTS_SKIP_NOTHING").is_none(), "{name} is not installed");
    if !is_there {
        eprintln!("skipped: {name} is not installed");
    }
    is_there
}

/// One text field of each object in a JSON array.
#[track_caller]
pub fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a str> {
    items(rows).iter().map(|row| row[field].as_str().unwrap_or("(null)")).collect()
}

#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("not an array: {array}"))
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).to_owned()
}

/// A generator for each seed. `SEEDS=200` tries more, and `SEEDS=17..18` just one.
pub fn seeds() -> impl Iterator<Item = fastrand::Rng> {
    let wanted = std::env::var("SEEDS").unwrap_or_else(|_| "4".to_owned());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    (first.parse().unwrap()..end.parse().unwrap())
        .inspect(|seed| eprintln!("seed {seed}"))
        .map(fastrand::Rng::with_seed)
}

/// Whether `PROJECTS_ON_EXFAT` has put each test's project on a disk that ignores case. It has no modes or
/// links, and cannot be removed.
pub fn is_on_exfat() -> bool {
    std::env::var_os("PROJECTS_ON_EXFAT").is_some()
}

/// Whether the program is the Windows build, as in `.ci/windows`. All else, the oracles included, is still Linux's.
pub fn is_under_wine() -> bool {
    std::env::var_os("UNDER_WINE").is_some()
}

/// Ends a test that Wine cannot show, and says why.
macro_rules! not_under_wine {
    ($why:literal) => {
        if $crate::support::is_under_wine() {
            return eprintln!("skipped under Wine: {}", $why);
        }
    };
}

pub(crate) use not_under_wine;

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Makes two tests of each named function, which takes a [`Via`].
macro_rules! with_and_without_watcher {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn scan() {
                super::$name($crate::support::Via::Scan)
            }
            #[test]
            fn watcher() {
                super::$name($crate::support::Via::Watcher)
            }
        }
    )*};
}
pub(crate) use with_and_without_watcher;

macro_rules! assert_contains {
    ($text:expr, $part:expr) => {{
        let (text, part) = (&$text, &$part);
        let (text, part): (&str, &str) = (text.as_ref(), part.as_ref());
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }};
}
pub(crate) use assert_contains;
