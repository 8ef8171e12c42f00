//! Random days in the life of a repository, checked after every step against a simple model of what must
//! still be recoverable. A failure prints its steps and names its seed; `SEEDS=200` tries more.

mod losses;
mod promises;
mod steps;

use fastrand::Rng;

use self::promises::{KEEP_DAYS, KEEP_LAST, Promises};
use crate::support::{Project, Sandbox, seeds};

const STEPS: usize = 40;

struct World {
    random: Rng,
    sandbox: Sandbox,
    /// The main checkout, then its linked worktree.
    worktrees: [Project; 2],
    /// Another repository, which nobody touches and whose settings keep everything.
    bystander: Project,
    uses_repo_store: bool,
    has_watcher: bool,
    /// Makes each written line unlike every other.
    lines_written: usize,
    promises: Promises,
}

#[test]
fn whatever_was_promised_stays_recoverable() {
    for random in seeds() {
        let mut world = World::new(random);
        for _ in 0..STEPS {
            world.take_a_step();
            world.sandbox.settle();
            world.promises.check();
        }
        world.sandbox.stop_watchers();
        world.promises.check_by_restoring(&mut world.random);
    }
}

impl World {
    fn new(mut random: Rng) -> Self {
        let (sandbox, uses_repo_store) = (Sandbox::new(), random.u8(..3) == 0);
        let main = sandbox.repository("main", &[(".gitignore", "ignored/\n"), ("a", "a\n"), ("src/b", "b\n")]);
        let bystander = sandbox.repository("tmp_bystander", &[("a", "a\n")]);
        sandbox.configure(&format!(
            "store = '{}'\nkeep_days = {KEEP_DAYS}\nkeep_last = {KEEP_LAST}\nrepo_ttl_days = 300\n\
             idle_ms = 600000\nmax_wait_ms = 600000\nhook_timeout_ms = 60000\n[project.'{}']\nkeep_days = 300",
            if uses_repo_store { "repo" } else { "shadow" },
            bystander.root.display(),
        ));
        main.git("init -q --bare ../remote.git");
        let mut world = Self {
            has_watcher: random.bool(),
            random,
            promises: Promises::new(&sandbox),
            sandbox,
            worktrees: [main.clone(), main.add_worktree("linked")],
            bystander,
            uses_repo_store,
            lines_written: 0,
        };
        for version in 0..=KEEP_LAST {
            world.bystander.write("a", version.to_string());
            world.promises.snapshot_for_good(&world.bystander, "snapshot");
        }
        for project in &world.worktrees {
            project.write("first", "so that the repo store has a snapshot\n");
            world.promises.snapshot(project);
        }
        world
    }
}
