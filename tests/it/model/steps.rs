//! The things that people, agents, clocks and disks do.

use std::fs;

use super::{World, losses::Moment};
use crate::support::{Project, Run, agent::Agent, disk, items, text};

const PATHS: [&str; 6] = ["a", "src/b", "src/c", "notes/n", "d", "ignored/data"];
const SESSIONS: [&str; 3] = ["ann", "bob", "cat"];

/// Each may fail, as when there is nothing to commit or a conflict, and that is fine.
const GIT_COMMANDS: [&str; 17] = [
    "git clean -qfdX",
    "git add -A; git commit -qm work",
    "git commit -qam tracked",
    "git add -A; git commit -q --amend -m amended",
    "git add a",
    "git stash -q -u",
    "git stash pop -q",
    "git stash drop -q",
    "git switch -qc topic-$(git rev-list --all --count)",
    "git switch -q -",
    "git rebase -q --autostash main || git rebase --abort",
    "git reset -q --hard",
    "git reset -q --hard HEAD~",
    "git checkout -q -- .",
    "git clean -qfd",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    "git worktree add -q ../brief; echo x > ../brief/x; wipsnap -C ../brief snapshot; git worktree remove -f ../brief",
];

impl World {
    pub fn take_a_step(&mut self) {
        let project = self.worktrees[usize::from(self.random.u8(..4) == 0)].clone();
        eprint!("{}: ", project.root.file_name().unwrap().display());
        match self.random.u8(..20) {
            0..4 => {
                let script = self.edit();
                self.run_script(&project, &script);
            }
            4..8 => {
                let script = self.random.choice(GIT_COMMANDS).unwrap();
                self.run_script(&project, script);
            }
            8..11 => self.put_back(&project),
            11 | 12 => self.prune(&project),
            13 | 14 => self.push(&project),
            15 => self.let_days_pass(&project),
            16 => self.run_with_wrong_clock(&project),
            17 => self.damage_records(&project),
            18 => self.run_strict_neighbour(),
            _ => {
                eprintln!("checkpoint");
                self.lines_written += 1;
                self.promises.snapshot_for_good(&project, &format!("checkpoint mark-{}", self.lines_written));
            }
        }
    }

    fn edit(&mut self) -> String {
        let (path, other) = (self.random.choice(PATHS).unwrap(), self.random.choice(PATHS).unwrap());
        self.lines_written += 1;
        let lines = format!("seq -f 'line {}.%g' {}", self.lines_written, self.random.choice([1, 3, 30]).unwrap());
        let change = match self.random.u8(..8) {
            0..4 => format!("{lines} >> {path}"),
            4 | 5 => format!("{lines} > {path}"),
            6 => format!("mv {other} {path}"),
            _ => format!("rm {path}"),
        };
        format!("mkdir -p src notes ignored; {change}")
    }

    /// A person or one of the agents runs `script`.
    fn run_script(&mut self, project: &Project, script: &str) {
        let session = self.random.choice(SESSIONS).filter(|_| self.random.bool());
        eprintln!("{} runs `{script}`", session.unwrap_or("a person"));
        if self.has_watcher {
            project.run("hook --start-watcher");
        }
        self.repair(project);
        self.promises.snapshot(project);
        let (before, is_by_git) = (Moment::of(project), script.starts_with("git"));
        let script = format!("set +e; {script}; true");
        match session {
            Some(session) => Agent::new(project, session).shell(&script),
            None => drop(project.sh(&script)),
        }
        self.promises.snapshot(project);
        Moment::of(project).check_since(&before, project, is_by_git);
        self.promises.snapshot(project);
    }

    /// Whatever these commands take off the disk must come back with `undo`.
    fn put_back(&mut self, project: &Project) {
        let id = self.random.choice(project.ids()).unwrap_or_else(|| "latest".to_owned());
        let command = match self.random.u8(..7) {
            0 => format!("restore {id}"),
            1 => format!("restore {id} --exact"),
            2 => "restore latest".to_owned(),
            3 => format!("undo {id}"),
            4 => format!("undo --session {}", self.random.choice(SESSIONS).unwrap()),
            5 => "undo".to_owned(),
            _ => "recover".to_owned(),
        };
        project.sh(&format!("set +e; {}; true", self.edit()));
        eprintln!("an edit, then {command}");
        let before = project.disk();
        let done = project.wipsnap(&format!("--json {command}")).finish();
        assert!([0, 1, 3].contains(&done.code), "{}", done.said());
        let after = project.disk();

        if after != before {
            project.run(&format!("undo {}", text(&done.json()["id"])));
            assert_eq!(project.disk(), before, "it cannot be taken back");
            project.wipsnap(&command).finish();
        }
        self.promises.snapshot(project);
    }

    /// No prune may take lost work, or make `lost` forget it.
    fn prune(&mut self, project: &Project) {
        self.repair(project);
        let lost_work = || {
            let read = |row: &serde_json::Value| {
                let path = text(&row["path"]);
                (project.run(&format!("cat {} {path}", text(&row["id"]))).stdout, path)
            };
            let is_file = |row: &&serde_json::Value| {
                row["kind"] == "file" || (row["kind"] == "rescued" && row["tidied"] == false)
            };
            items(&project.json("lost")).iter().filter(is_file).map(read).collect::<Vec<_>>()
        };
        let before = lost_work();
        let count = self.random.usize(..5);
        let command = if count == 0 { "prune".to_owned() } else { format!("prune --keep {count}") };
        eprintln!("{command}");
        if count > 0 {
            self.promises.allow_keeping(project, count);
        }
        project.wipsnap(&command).finish();
        let after = lost_work();
        assert!(before.iter().all(|work| after.contains(work)), "lost work went: {before:?} became {after:?}");
    }

    fn push(&mut self, project: &Project) {
        eprintln!("push");
        if project.wipsnap("push ../remote.git").finish().code == 0 && !self.promises.has_damaged_refs {
            self.promises.note_push(project);
        }
    }

    fn let_days_pass(&mut self, project: &Project) {
        let hours = self.random.choice([2, 25, 60]).unwrap();
        eprintln!("{hours} hours pass");
        self.sandbox.stop_watchers();
        self.sandbox.skip_hours(hours);
        self.promises.allow_expiry();
        project.sh("find ~/.local -exec touch -h -d '2 hours ago' {} +");
        self.promises.snapshot(project);
    }

    fn run_with_wrong_clock(&mut self, project: &Project) {
        let hours = self.random.choice([-9000, 9000]).unwrap();
        eprintln!("one hook's clock is off by {hours} hours");
        self.sandbox.stop_watchers();
        for hours in [hours, -hours] {
            self.sandbox.skip_hours(hours);
            project.run("hook");
            self.sandbox.settle();
        }
    }

    fn run_strict_neighbour(&mut self) {
        eprintln!("another project prunes under strict variables");
        let neighbour = self.sandbox.folder("neighbour");
        neighbour.write("a", self.lines_written.to_string());
        neighbour.shell("wipsnap snapshot; wipsnap prune || true").envs(STRICT).ok();
    }

    fn damage_records(&mut self, project: &Project) {
        self.sandbox.stop_watchers();
        let store = project.store();
        let mut records = disk::descendants(&project.timeline_dir());
        records.retain(|path| path.is_file());
        records.push(self.sandbox.data().join("maintained"));
        let hits_refs = !self.uses_repo_store && self.random.u8(..3) == 0;
        let victim = if hits_refs { store.join("packed-refs") } else { self.random.choice(records).unwrap() };
        if hits_refs {
            self.repair(project);
            project.store_git("pack-refs --all");
            self.promises.has_damaged_refs = true;
        }
        eprintln!("{} is damaged", victim.file_name().unwrap().display());
        let length = victim.metadata().map_or(0, |found| found.len() as usize);
        let _ = fs::remove_file(&victim);
        match self.random.u8(..3) {
            0 => {}
            1 => disk::write(&victim, ""),
            _ if hits_refs => disk::write(&victim, "# pack-refs with: peeled fully-peeled sorted \n"),
            _ => disk::write(&victim, vec![0; length]),
        }
        // The worst moment for either.
        let command = self.random.choice(["push ../remote.git", "prune", "hook"]).unwrap();
        eprintln!("then {command}");
        project.wipsnap(command).finish();
    }

    fn repair(&mut self, project: &Project) {
        if std::mem::take(&mut self.promises.has_damaged_refs) {
            project.run("verify --repair");
        }
    }
}

const STRICT: [(&str, &str); 3] =
    [("WIPSNAP_KEEP_DAYS", "0"), ("WIPSNAP_KEEP_LAST", "1"), ("WIPSNAP_MAX_STORE_MB", "1")];
