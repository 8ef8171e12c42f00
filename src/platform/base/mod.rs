//! Small tools that every layer uses and that know nothing about snapshots.

pub mod clock;
pub mod error;
pub mod fail;
pub mod files;
pub mod http;
pub mod lines;
pub mod lock;
pub mod log;
pub mod paths;
pub mod place;
pub mod scratch;
pub mod text;

use std::hash::{DefaultHasher, Hash, Hasher};

/// Enough stack for a walk, which recurses once for each level of a path.
pub const DEEP_STACK: usize = 32 << 20;

/// Runs `work` with a thread for each core at its disposal.
///
/// Each job gets a pool of its own, so that one project's flood never queues another's hook.
pub fn on_all_cores<T: Send>(work: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
    on_threads(0, work)
}

/// As [`on_all_cores`], for work that waits on the disk. A `count` of 0 means one for each core.
pub fn on_threads<T: Send>(count: usize, work: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
    Ok(rayon::ThreadPoolBuilder::new().num_threads(count).stack_size(DEEP_STACK).build()?.install(work))
}

/// A short hash, to notice that something has changed.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn random_number() -> anyhow::Result<u64> {
    getrandom::u64().map_err(|error| anyhow::anyhow!("no source of randomness: {error}"))
}

/// `bytes` random bytes, as hex digits.
pub fn random_hex(bytes: usize) -> anyhow::Result<String> {
    let mut hex = String::new();
    while hex.len() < 2 * bytes {
        hex += &format!("{:016x}", random_number()?);
    }
    hex.truncate(2 * bytes);
    Ok(hex)
}

/// Makes property tests quick and the same on every run.
#[cfg(test)]
pub fn seeded_cases() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases: 512, rng_seed, failure_persistence: None, ..Default::default() }
}
