//! The model of lost work. No two written lines are alike, so work is gone exactly if its lines are.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Project, Run, disk, items, text};

const PRECIOUS: &str = "ignored/data";

type Lines = BTreeSet<String>;

/// Where each line is at one moment, and what `lost` says.
pub struct Moment {
    files: BTreeMap<String, Lines>,
    in_git: Lines,
    /// Each lost path, and the snapshot that holds it.
    reported: BTreeSet<(String, String)>,
}

fn lines_of(content: &str) -> Lines {
    content.lines().filter(|line| line.starts_with("line ")).map(str::to_owned).collect()
}

impl Moment {
    pub fn of(project: &Project) -> Self {
        let read = |path: String| (path.clone(), lines_of(&project.read(&path)));
        let in_git = project.sh("(git rev-list HEAD --branches; git stash list --format='%H%n%P' | tr ' ' '\n') \
             | xargs git grep -h '^line ' || true; git grep --cached -h '^line ' || true");
        let lost = project.json("lost --all");
        let rows = items(&lost)
            .iter()
            .filter(|row| row["recoverable"] == true && ["file", "rescued"].contains(&&*text(&row["kind"])));
        Self {
            files: disk::names(&project.disk()).into_iter().map(read).collect(),
            in_git: lines_of(&in_git),
            reported: rows.map(|row| (text(&row["path"]), text(&row["id"]))).collect(),
        }
    }

    fn has(&self, line: &String) -> bool {
        self.in_git.contains(line) || self.files.values().any(|lines| lines.contains(line))
    }

    /// Checks the one step that led here from `before`.
    pub fn check_since(&self, before: &Self, project: &Project, was_by_git: bool) {
        for (path, lines) in &before.files {
            let work: Lines = lines.difference(&before.in_git).cloned().collect();
            let gone: Lines = work.iter().filter(|line| !self.has(line)).cloned().collect();
            let is_lost = match self.files.get(path) {
                Some(_) if was_by_git => !gone.is_empty(),
                // Programs rewrite ignored files all the time, so it takes shrinking to be sure of an alarm.
                Some(now) if path == PRECIOUS && now.len() * 3 > lines.len() => false,
                Some(_) => gone == work && gone.len() >= 20 && work == *lines,
                None => gone == work && !gone.is_empty() && work == *lines,
            };
            if is_lost {
                assert!(self.reported.iter().any(|(lost, _)| lost == path), "{path} went unreported: {gone:?}");
                check_comes_back(project, path, &gone);
            }
        }
        // Whatever became of a precious file, its version before that is to be had.
        if let (Some(then), Some(now)) = (before.files.get(PRECIOUS), self.files.get(PRECIOUS))
            && then != now
            && !self.files.values().any(|moved| moved == then)
        {
            check_comes_back(project, PRECIOUS, then);
        }
        for (path, id) in self.reported.difference(&before.reported) {
            let lines = lines_of(&project.run(&format!("cat {id} {path}")).stdout);
            let is_in_sight = |line: &String| {
                let mut seen = self.files.iter().filter(|(path, _)| !path.starts_with("ignored/"));
                self.files.get(path).is_some_and(|own| own.contains(line))
                    || (!was_by_git && seen.any(|(_, lines)| lines.contains(line)))
            };
            // Old content also takes back the removal of lines, which is work without any.
            let may_be_a_removal = self.files.get(path).is_some_and(|now| *now != lines);
            assert!(lines.is_empty() || may_be_a_removal || !lines.iter().all(is_in_sight), "false alarm for {path}");
        }
    }
}

fn check_comes_back(project: &Project, path: &str, gone: &Lines) {
    let done = project.wipsnap(&format!("--json recover {path}")).finish();
    let back = match done.code {
        0 => project.read(path),
        // Later work is in its place, and the message says how to read the lost version.
        _ => project.sh(text(&done.json()["refused"][0]["detail"]).split('`').nth(1).unwrap()),
    };
    assert!(gone.is_subset(&lines_of(&back)), "{path} did not come back: {}", done.said());
    if done.code == 0 {
        project.run("undo");
    }
}
