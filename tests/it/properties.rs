//! Seeded random work. A failure names its seed; `SEEDS=500` tries more.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    sync::atomic::{AtomicBool, Ordering},
};

use fastrand::Rng;

use crate::support::{Project, Run, Via, disk, seeds, text, with_and_without_watcher};

with_and_without_watcher!(a_snapshot_equals_the_disk, any_restore_followed_by_undo_gives_back_the_disk);

const NAMES: [&str; 6] = ["a", "b", "c.log", "d", "a.b", "e f"];
const RULES: [&str; 9] = ["*.log", "!c.log", "/a", "b/", "!b/", "d/*", "!a", "**/d/a", "e f"];

/// Does one random thing to the project. Many such things fail, as when a parent is a file, and that is fine.
fn disturb(project: &Project, random: &mut Rng, touches_rules: bool) {
    let mut path =
        || (0..random.usize(1..4)).fold(project.root.clone(), |path, _| path.join(random.choice(NAMES).unwrap()));
    let (path, other) = (path(), path());
    let _ = fs::create_dir_all(path.parent().unwrap());
    let _ = match random.u8(..if touches_rules { 11 } else { 10 }) {
        0..4 => fs::write(&path, random.u8(..20).to_string()),
        4 | 5 => fs::rename(other, path),
        6 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        7 => fs::remove_dir_all(&path).and_then(|()| fs::write(&path, "was a folder")),
        8 => fs::remove_file(&path).and_then(|()| symlink("/nowhere/at/all", &path)),
        9 if path.is_file() => {
            fs::set_permissions(&path, fs::Permissions::from_mode(random.choice([0o644, 0o755]).unwrap()))
        }
        9 => fs::create_dir(&path),
        _ => fs::write(path.with_file_name(".gitignore"), random.choose_multiple(RULES, 3).join("\n")),
    };
}

/// The files that git would not ignore.
fn unignored(project: &Project) -> disk::Tree {
    let listed = project.git("ls-files -z --cached --others --exclude-standard");
    let mut tree = project.disk();
    tree.retain(|path, _| listed.split('\0').any(|name| name == path));
    tree
}

fn a_snapshot_equals_the_disk(via: Via) {
    for mut random in seeds() {
        let project = Project::with(&[("d/c.log", "tracked"), ("a.b", "tracked")]);
        let _watcher = (via == Via::Watcher).then(|| project.watch_with(&[("WIPSNAP_IDLE_MS", "2")]));
        for round in 0..20 {
            // Writers race with a snapshot. The one after them must be exact again.
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                for mut random in [random.fork(), random.fork()] {
                    let (project, is_done) = (&project, &is_done);
                    scope.spawn(move || {
                        let is_racing = |_: &_| round % 4 == 0 && !is_done.load(Ordering::Relaxed);
                        (0..2000).take_while(is_racing).for_each(|_| disturb(project, &mut random, false));
                    });
                }
                project.snapshot_via(via);
                is_done.store(true, Ordering::Relaxed);
            });
            (0..random.usize(1..25)).for_each(|_| disturb(&project, &mut random, true));

            assert_eq!(project.captured(via), unignored(&project), "round {round}");
        }
        project.assert_store_is_sound();
    }
}

fn any_restore_followed_by_undo_gives_back_the_disk(via: Via) {
    for mut random in seeds() {
        let project = Project::with(&[("d/c.log", "tracked"), ("a.b", "tracked")]);
        project.sandbox.configure(random.choice(["store = 'shadow'", "store = 'repo'"]).unwrap());
        project.write("first", "so that the repo store has a snapshot");
        let _watcher = project.begin(via);
        let mut ids = vec!["latest".to_owned()];
        for round in 0..10 {
            (0..15).for_each(|_| disturb(&project, &mut random, true));
            ids.push(project.snapshot());
            (0..random.usize(..10)).for_each(|_| disturb(&project, &mut random, true));

            let before = project.disk();
            let restore =
                format!("--json restore {} {}", random.choice(&ids).unwrap(), random.choice(["", "--exact"]).unwrap());
            let restored = project.wipsnap(&restore).finish();
            assert!([0, 3].contains(&restored.code), "{}", restored.said());
            if project.disk() != before {
                let undo = if random.bool() { text(&restored.json()["id"]) } else { String::new() };
                project.run(&format!("undo {undo}"));
            }
            assert_eq!(project.disk(), before, "round {round}: {restore}");
        }
        project.assert_store_is_sound();
    }
}
