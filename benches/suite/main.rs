//! Whole-process benchmarks. `cargo bench -- --help` lists them, and docs/performance.md has the figures.

#![expect(clippy::disallowed_methods, reason = "benchmarks clear their own scratch folders")]

mod built;
mod chart;
mod churn;
mod cold;
mod disasters;
mod everywhere;
mod fleet;
mod history;
mod lab;
mod losses;
mod peers;
mod questions;
mod rescue;
mod rewinding;
mod rivals;
mod samples;
mod stress;
mod viewer;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::lab::Source;

#[derive(Parser)]
struct Args {
    /// What to measure
    #[arg(default_value = "peers")]
    benchmarks: Vec<Benchmark>,
    /// For `peers`, `cold` and `disasters`: a folder, which is copied, or a number of files to generate
    #[arg(long = "tree", value_name = "DIR|FILES", default_value = "17000")]
    trees: Vec<Source>,
    /// For `peers`: leave out the rivals whose names contain this
    #[arg(long, value_name = "NAME")]
    without: Vec<String>,
    /// For `peers`: draw the last tree's figures
    #[arg(long, value_name = "SVG")]
    chart: Option<PathBuf>,
    /// For `built` and `database`: another wipsnap, whose hooks are timed too
    #[arg(long, value_name = "PROGRAM")]
    against: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Snapshots and restores beside git, Watchman and jj
    Peers,
    /// The first hook in a checkout, in a new worktree and with loose objects, beside `git status`
    Cold,
    /// One watcher over 500 projects, and a folder of 200,000 ignored files
    Crowds,
    /// Hooks, memory, `lost`, `recover`, `blame` and searches, at 3,000 and 30,000 snapshots
    History,
    /// The viewer's first page, for small and large steps
    Viewer,
    /// A call that wipes 8,000 files and one that wipes 80,000, each with its `lost` and `recover`
    Wipes,
    /// How often this repository's own history, replayed as an agent's work, is called a loss
    Alarms,
    /// Rewinding 20 turns beside `undo`, and into a worktree beside git
    Rewind,
    /// Hooks and space with many precious files, and a 5 GB one
    Rescue,
    /// Hooks and space for calls that change an SQLite database of 50 MB
    Database,
    /// Which losses beyond snapshots come back, and what a call costs, beside doover
    Disasters,
    /// Cleaning and rebuilding real Rust, Node, Python and C projects: alarms, space and hooks
    Built,
    /// Building, `npm install` and removing 20,000 files, with `run --everywhere` and without
    Everywhere,
    /// 200 calls that each rewrite 50 MB, on a disk of 1 GB
    Churn,
    /// One watcher over 50 worktrees
    Fleet,
    /// Writers, hooks, a watcher and prune at once, with 1,000 SIGKILLs
    Stress,
}

fn main() -> Result<()> {
    let args = Args::parse();
    args.benchmarks.iter().try_for_each(|benchmark| match benchmark {
        Benchmark::Peers => {
            args.trees.iter().try_for_each(|tree| peers::run(tree, &args.without, args.chart.as_deref()))
        }
        Benchmark::Cold => {
            args.trees.iter().try_for_each(|tree| cold::first_hooks(tree).and_then(|()| cold::loose_objects(tree)))
        }
        Benchmark::Crowds => cold::crowds(),
        Benchmark::History => history::run(),
        Benchmark::Viewer => viewer::run(),
        Benchmark::Wipes => losses::wipes(),
        Benchmark::Alarms => losses::count_alarms(),
        Benchmark::Rewind => rewinding::run(),
        Benchmark::Rescue => rescue::run(),
        Benchmark::Database => rescue::database(args.against.as_deref()),
        Benchmark::Disasters => args.trees.iter().try_for_each(disasters::run),
        Benchmark::Built => built::run(args.against.as_deref()),
        Benchmark::Everywhere => everywhere::run(),
        Benchmark::Churn => churn::run(),
        Benchmark::Fleet => fleet::run(),
        Benchmark::Stress => stress::run(),
    })
}
