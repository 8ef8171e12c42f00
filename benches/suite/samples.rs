//! Timings, and how they are printed.

use std::time::Duration;

#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn add(&mut self, sample: Duration) {
        self.0.insert(self.0.partition_point(|other| *other < sample), sample);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> Duration {
        self.percentile(50)
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() * percent).div_ceil(100) - 1]
    }

    /// How many times `other`'s median this one's is.
    pub fn times(&self, other: &Self) -> f64 {
        self.median().div_duration_f64(other.median())
    }
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(durations: I) -> Self {
        let mut samples = Self::default();
        durations.into_iter().for_each(|sample| samples.add(sample));
        samples
    }
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() * 1000.0 {
        ms @ ..10.0 => format!("{ms:.2} ms"),
        ms @ ..1000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.2} s", ms / 1000.0),
    }
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

/// Starts a Markdown table.
pub fn table(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
