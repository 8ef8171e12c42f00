//! The other ways to take a snapshot.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio, time::Duration};

use anyhow::{Result, ensure};

use crate::lab::{Daemon, Lab, Source, Tree, output, timed, wait_until};

pub const KEPT_INDEX: &str = "git, kept index";

pub struct Rival {
    pub name: &'static str,
    pub tree: Tree,
    /// Shell commands that take a snapshot, and that print the file `$0` from the newest one.
    snapshot: String,
    cat: String,
}

impl Rival {
    pub fn snapshot(&self) -> Result<Duration> {
        timed(&mut self.tree.shell(&self.snapshot))
    }

    pub fn check_holds(&self, path: &str, line: &str) -> Result<()> {
        ensure!(output(self.tree.shell(&self.cat).arg(path))?.contains(line), "{} missed an edit of {path}", self.name);
        Ok(())
    }
}

/// Every rival that is installed and wanted, each with its first snapshot taken. The git recipes share
/// `repository`. The daemon is a Watchman of our own.
pub fn gather(
    lab: &Lab,
    source: &Source,
    repository: &Tree,
    without: &[String],
) -> Result<(Vec<Rival>, Option<Daemon>)> {
    let is_wanted = |name: &str, needs: &[&str]| {
        let missing = needs.iter().find(|program| repository.find(program).is_none());
        missing.inspect(|program| println!("\nSkipped \"{name}\": {program} is not installed."));
        missing.is_none() && !without.iter().any(|part| name.contains(part))
    };
    let use_watchman = format!(
        "export WATCHMAN_SOCK='{}' PATH='{}':$PATH;",
        lab.path("watchman.sock").display(),
        lab.path("bin").display()
    );
    let recipe = |name, index: &str, preparation: &str, options: &str| Rival {
        name,
        tree: repository.clone(),
        snapshot: format!(
            "export GIT_INDEX_FILE=.git/{index}; {preparation} git {options} add -A
             git update-ref refs/{index} $(git commit-tree -p HEAD -m snapshot $(git {options} write-tree))"
        ),
        cat: format!("git cat-file blob \"refs/{index}:$0\""),
    };
    let jj = |name, folder: &str, monitor: &str| -> Result<Rival> {
        let tree = lab.plant(folder, source)?;
        // While jj leaves a large file untracked, it gains nothing from Watchman.
        let options = format!("--config fsmonitor.backend={monitor} --config snapshot.max-new-file-size=0");
        let snapshot = format!("{use_watchman} exec jj {options} util snapshot");
        tree.sh("jj git init --no-colocate")?;
        Ok(Rival { name, tree, snapshot, cat: "jj --ignore-working-copy file show \"file:'$0'\"".to_owned() })
    };

    repository.sh("cp .git/index .git/kept; cp .git/index .git/monitored")?;
    let watchman = repository.find("watchman").map(|_| start_watchman(lab, repository)).transpose()?;
    let mut rivals = vec![recipe(KEPT_INDEX, "kept", "", "")];
    if is_wanted("git, fresh index", &[]) {
        rivals.push(recipe("git, fresh index", "fresh", "rm -f .git/fresh; git read-tree HEAD;", ""));
    }
    if is_wanted("git with Watchman", &["watchman", "perl"]) {
        let options = "-c core.fsmonitor=.git/hooks/fsmonitor-watchman.sample -c core.untrackedCache=true";
        // `status` fills the untracked cache, which `add` alone would not.
        repository
            .sh(&format!("{use_watchman} watchman watch .; GIT_INDEX_FILE=.git/monitored git {options} status"))?;
        rivals.push(recipe("git with Watchman", "monitored", &use_watchman, options));
    }
    if is_wanted("jj", &["jj"]) {
        rivals.push(jj("jj", "jj", "none")?);
    }
    if is_wanted("jj with Watchman", &["jj", "watchman"]) {
        rivals.push(jj("jj with Watchman", "jj-watchman", "watchman")?);
    }
    for rival in &rivals {
        // A rival that cannot reach Watchman says so, and scans.
        let said = output(&mut rival.tree.shell(&format!("exec 2>&1; {}", rival.snapshot)))?;
        ensure!(!said.to_lowercase().contains("watchman") && !said.contains("fsmonitor"), "{}: {said}", rival.name);
    }
    Ok((rivals, watchman))
}

fn start_watchman(lab: &Lab, tree: &Tree) -> Result<Daemon> {
    // Older clients ignore `WATCHMAN_SOCK`, and would start the user's own server.
    let (real, client) = (tree.find("watchman").unwrap_or_default(), lab.path("bin/watchman"));
    fs::create_dir(lab.path("bin"))?;
    fs::write(
        &client,
        format!("#!/bin/sh\nexec '{}' --no-spawn --sockname=\"$WATCHMAN_SOCK\" \"$@\"\n", real.display()),
    )?;
    fs::set_permissions(client, fs::Permissions::from_mode(0o755))?;
    let mut command = tree.command("watchman");
    command.args(["--foreground", "--no-save-state"]).stdout(Stdio::null()).stderr(Stdio::null());
    for (option, file) in [("sockname", "sock"), ("logfile", "log"), ("pidfile", "pid"), ("statefile", "state")] {
        command.arg(format!("--{option}={}", lab.path(&format!("watchman.{file}")).display()));
    }
    let daemon = Daemon(command.spawn()?);
    wait_until(|| Ok(fs::exists(lab.path("watchman.sock"))?))?;
    Ok(daemon)
}
