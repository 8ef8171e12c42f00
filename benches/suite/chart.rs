//! A bar chart of timings, on a logarithmic scale.

use std::time::Duration;

use maud::html;

use crate::samples::time;

const ROW: usize = 26;
const LABELS: f64 = 220.0;
const DECADE: f64 = 88.0;

pub fn draw<'a>(bars: impl Iterator<Item = (&'a str, Duration)>) -> String {
    let mut bars: Vec<_> = bars.collect();
    bars.sort_by_key(|(_, duration)| *duration);
    let x = |duration: Duration| (LABELS + DECADE * (duration.as_secs_f64() * 1e4).log10()).round();
    let bottom = 36 + ROW * bars.len();
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" width="760" height=(bottom + 28) font-family="sans-serif" font-size="13" {
            rect width="100%" height="100%" fill="white" {}
            text x="12" y="20" font-weight="bold" { "One edit, recorded: median time of the whole process (logarithmic scale)" }
            @for (milliseconds, label) in [(1, "1 ms"), (10, "10 ms"), (100, "100 ms"), (1000, "1 s"), (10_000, "10 s")] {
                @let x = x(Duration::from_millis(milliseconds));
                line x1=(x) x2=(x) y1="32" y2=(bottom) stroke="#ddd" {}
                text x=(x) y=(bottom + 16) text-anchor="middle" fill="#666" { (label) }
            }
            @for (row, (name, duration)) in bars.iter().enumerate() {
                @let (y, colour) = (36 + ROW * row, if name.starts_with("wipsnap") { "#1a7f37" } else { "#8c959f" });
                text x=(LABELS - 8.0) y=(y + 14) text-anchor="end" { (name.replace('`', "")) }
                rect x=(LABELS) y=(y) width=(x(*duration) - LABELS) height="18" fill=(colour) {}
                text x=(x(*duration) + 6.0) y=(y + 14) { (time(*duration)) }
            }
        }
    };
    chart.into_string() + "\n"
}
