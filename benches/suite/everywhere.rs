//! What `run --everywhere` costs the programs under it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{
    built::{RECIPES, run_tool},
    lab::{Lab, Source, Tree, program},
    samples::{Samples, megabytes, table, time},
};

const ROUNDS: usize = 7;
const REMOVED_FILES: usize = 20_000;

/// What a script took by its own clock, the whole command around it, and the memory of that command's process.
struct Cost {
    inside: Duration,
    whole: Duration,
    memory: u64,
}

pub fn run() -> Result<()> {
    println!("\n## Under `run --everywhere`");
    table(&["Work", "Median of 7", "Beside", "Ratio", "With the start and end of `run`", "Memory of `run`"]);
    let [rust, node, _, c] = &RECIPES;
    for (name, recipe, work, clean) in [
        ("Building a Rust project", rust, rust.build, rust.clean),
        ("Building a C project", c, c.build, c.clean),
        ("`npm install`", node, "npm install --silent --prefer-offline --no-audit", "rm -rf node_modules"),
    ] {
        let lab = Lab::new()?;
        let tree = lab.plant("project", &Source::Generated(200))?;
        if tree.find(recipe.needs).is_none() {
            println!("| {name} | Skipped: {} is not installed |", recipe.needs);
            continue;
        }
        run_tool(&tree, recipe.create)?;
        tree.commit_all()?;
        let (mut costs, mut plain) = (Vec::new(), Samples::default());
        for round in 0..2 * ROUNDS {
            run_tool(&tree, &format!("{clean}; sync"))?;
            // Each goes first in every other pair.
            match (round + round / 2).is_multiple_of(2) {
                true => costs.push(measure(&lab, &tree, work, true)?),
                false => plain.add(measure(&lab, &tree, work, false)?.inside),
            }
        }
        print_row(name, &costs, "Without it", &plain);
    }
    removal()
}

fn removal() -> Result<()> {
    let (mut costs, mut copying, mut removing) = (Vec::new(), Samples::default(), Samples::default());
    for _ in 0..ROUNDS {
        let lab = Lab::new()?;
        let tree = lab.plant("project", &Source::Generated(200))?;
        lab.plant("outside", &Source::Generated(REMOVED_FILES))?.sh("sync")?;
        copying.add(measure(&lab, &tree, "cp -a ../outside ../copy", false)?.inside);
        tree.sh("sync")?;
        costs.push(measure(&lab, &tree, "rm -r ../outside", true)?);
        ensure!(!lab.path("outside").exists(), "nothing was removed");
        tree.json(&["recover"])?;
        tree.sh("diff -r ../outside ../copy && sync")?;
        removing.add(measure(&lab, &tree, "rm -r ../copy", false)?.inside);
    }
    print_row("Removing 20,000 small outside files", &costs, "`cp -a`", &copying);
    print_row("The same", &costs, "Without it", &removing);
    Ok(())
}

fn measure(lab: &Lab, tree: &Tree, work: &str, is_watched: bool) -> Result<Cost> {
    let script = format!(r#"a=$(date +%s%N); {work}; echo $(($(date +%s%N) - a)) $(grep VmHWM /proc/$PPID/status)"#);
    let stores = lab.path("home/.local/share/wipsnap");
    let start = format!("WIPSNAP_HOME='{}' '{}' run --everywhere --", stores.display(), program());
    let started = Instant::now();
    let printed =
        run_tool(tree, &format!("{} sh -ec {}", if is_watched { &start } else { "" }, shlex::try_quote(&script)?))?;
    let whole = started.elapsed();
    let mut numbers = printed.split_whitespace().filter_map(|word| word.parse().ok());
    let (nanos, kilobytes) = numbers.next().zip(numbers.next()).context("the script printed no figures")?;
    Ok(Cost { inside: Duration::from_nanos(nanos), whole, memory: kilobytes * 1024 })
}

fn print_row(name: &str, costs: &[Cost], other: &str, theirs: &Samples) {
    let inside = Samples::from_iter(costs.iter().map(|cost| cost.inside));
    let whole = Samples::from_iter(costs.iter().map(|cost| cost.whole));
    println!(
        "| {name} | {} | {other}: {} | {:.2} | {} | {} |",
        time(inside.median()),
        time(theirs.median()),
        inside.times(theirs),
        time(whole.median()),
        megabytes(costs.iter().map(|cost| cost.memory).max().unwrap_or(0))
    );
}
