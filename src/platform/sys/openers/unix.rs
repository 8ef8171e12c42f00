use std::path::{Path, PathBuf};

use super::Opener;

/// Those who have any of these files open, and perhaps others.
pub fn among(_: &[PathBuf]) -> Vec<Opener> {
    all()
}

/// The open files of the processes that this user may look into. This program's own processes
/// are left out, since a watcher holds large files open.
#[cfg(target_os = "linux")]
fn all() -> Vec<Opener> {
    use std::fs;

    use crate::platform::{base::files, sys::bytes};

    let name_of = |process: &Path| Some(fs::read_to_string(process.join("comm")).ok()?.trim_end().to_owned());
    let (own, mut all) = (name_of(Path::new("/proc/self")), Vec::new());
    for process in files::children(Path::new("/proc")) {
        let Some(pid) = process.file_name().and_then(|name| name.to_str()?.parse().ok()) else { continue };
        let Some(program) = name_of(&process).filter(|name| Some(name) != own.as_ref()) else { continue };
        for target in files::children(&process.join("fd")).into_iter().flat_map(fs::read_link) {
            let whole = bytes::of_path(&target);
            let former = whole.strip_suffix(b" (deleted)").map(bytes::as_path);
            let path = former.unwrap_or(&target);
            if path.is_absolute() {
                all.push(Opener { pid, program: program.clone(), path: path.to_owned(), is_deleted: former.is_some() });
            }
        }
    }
    all
}

/// The system's `lsof` lists each process's id and command, and then the names of its files.
#[cfg(target_os = "macos")]
fn all() -> Vec<Opener> {
    let listed = std::process::Command::new("/usr/sbin/lsof").args(["-wnP", "-d", "^cwd", "-Fpcn"]).output();
    let listed = listed.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let (mut pid, mut program, mut all) = (0, "", Vec::new());
    for (field, value) in listed.lines().filter_map(|line| line.split_at_checked(1)) {
        match field {
            "p" => pid = value.parse().unwrap_or(0),
            "c" => program = value,
            "n" if program != env!("CARGO_PKG_NAME") && Path::new(value).is_absolute() => {
                let path = PathBuf::from(value);
                all.push(Opener { pid, program: program.to_owned(), is_deleted: !path.exists(), path });
            }
            _ => {}
        }
    }
    all
}
