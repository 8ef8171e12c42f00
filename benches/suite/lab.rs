//! A scratch folder with its own `HOME`, the trees in it, and processes to time.

use std::{
    convert::Infallible,
    ffi::OsStr,
    fs,
    io::{Seek, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

/// `TESTED_PROGRAM` names another, such as an archive's.
pub fn program() -> String {
    std::env::var("TESTED_PROGRAM").unwrap_or_else(|_| env!("CARGO_BIN_EXE_wipsnap").to_owned())
}

#[derive(Clone)]
pub enum Source {
    Folder(PathBuf),
    Generated(usize),
}

impl FromStr for Source {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.parse().map_or_else(|_| Self::Folder(text.into()), Self::Generated))
    }
}

pub struct Lab(TempDir);

/// A directory that commands run in.
#[derive(Clone)]
pub struct Tree {
    pub root: PathBuf,
    home: PathBuf,
}

/// A process that is asked to stop when this is dropped.
pub struct Daemon(pub Child);

impl Lab {
    pub fn new() -> Result<Self> {
        let lab = Self(tempfile::tempdir()?);
        fs::create_dir(lab.path("home"))?;
        let identity = "[user]\nname = \"Bench\"\nemail = \"bench@example.invalid\"\n";
        fs::write(lab.path("home/.gitconfig"), format!("{identity}[gc]\nauto = 0\n[feature]\nmanyFiles = true\n"))?;
        fs::write(lab.path("home/.jjconfig.toml"), format!("{identity}[snapshot]\nmax-new-file-size = \"2MiB\"\n"))?;
        Ok(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().expect("the lab exists").join(name)
    }

    pub fn tree(&self, name: &str) -> Tree {
        Tree { root: self.path(name), home: self.path("home") }
    }

    /// A copy of `source`, without its `.git`.
    pub fn plant(&self, name: &str, source: &Source) -> Result<Tree> {
        let tree = self.tree(name);
        fs::create_dir_all(&tree.root)?;
        match source {
            Source::Folder(folder) => {
                let mut copy = tree.command("sh");
                output(
                    copy.args(["-c", r#"tar -C "$0" --exclude .git -cf - . | tar -xf -"#]).arg(folder.canonicalize()?),
                )?;
            }
            Source::Generated(count) => (0..*count).try_for_each(|number| generate(&tree.root, number))?,
        }
        Ok(tree)
    }
}

/// Twenty files in a folder, twenty folders in a parent, and thirty lines in a file.
fn generate(root: &Path, number: usize) -> Result<()> {
    let folder = root.join(format!("area{}/crate{}/module{}", number / 8000, number / 400 % 20, number / 20 % 20));
    if number.is_multiple_of(20) {
        fs::create_dir_all(&folder)?;
    }
    let line = |line: usize| format!("pub const VALUE_{line}: usize = {};\n", number * 7919 + line);
    Ok(fs::write(folder.join(format!("file{number}.rs")), (0..30).map(line).collect::<String>())?)
}

impl Tree {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH")).env("HOME", &self.home);
        command.current_dir(&self.root).stdin(Stdio::null());
        command
    }

    pub fn with_home(&self, home: PathBuf) -> Self {
        Self { root: self.root.clone(), home }
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-ec", script]);
        command
    }

    pub fn sh(&self, script: &str) -> Result<String> {
        output(&mut self.shell(script))
    }

    /// The full path of a program, so that no search is timed with it.
    pub fn find(&self, program: &str) -> Option<PathBuf> {
        std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(program)).find(|path| path.is_file())
    }

    pub fn commit_all(&self) -> Result<()> {
        // Packs are quicker to make than loose objects, and more like a clone. Filling one takes git quadratic time.
        self.sh("git init -q; git -c core.bigFileThreshold=1 -c pack.packSizeLimit=4m add -A")?;
        self.sh("git -c gc.auto=0 commit -qm all; git repack -adq --window=0").map(drop)
    }

    /// The tracked regular files that are small enough to be edited and captured.
    pub fn editable_files(&self) -> Result<Vec<String>> {
        let is_small = |found: fs::Metadata| found.is_file() && found.len() < 1 << 20;
        let listed = self.sh("git ls-files -z")?;
        let plain = listed.split('\0').filter(|path| !path.starts_with('.') && !path.contains("/."));
        let small = plain.filter(|path| self.root.join(path).symlink_metadata().is_ok_and(is_small));
        Ok(small.filter(|path| !path.ends_with(".pem") && !path.ends_with(".key")).map(str::to_owned).collect())
    }

    /// Appends a line that no file has had, and returns it.
    pub fn edit(&self, path: &str) -> Result<String> {
        let line = format!("// edit {}\n", fastrand::u64(..));
        fs::File::options().append(true).open(self.root.join(path))?.write_all(line.as_bytes())?;
        Ok(line)
    }

    pub fn wipsnap(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(program());
        command.args(arguments);
        command
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&output(self.wipsnap(&["--json"]).args(arguments))?)?)
    }

    /// A hook as Claude Code calls it around a shell command.
    pub fn hook(&self, event: &str, call: usize) -> Result<Command> {
        let payload = json!({
            "hook_event_name": event, "session_id": "bench", "prompt_id": format!("turn{}", call / 20), "cwd": self.root,
            "tool_name": "Bash", "tool_input": {"command": "make fmt"}, "tool_use_id": format!("call{call}"),
        });
        self.hook_with(&["claude", "--tell"], &payload)
    }

    pub fn hook_with(&self, arguments: &[&str], payload: &Value) -> Result<Command> {
        let mut command = self.wipsnap(&["hook"]);
        command.args(arguments).stdin(input(payload)?);
        Ok(command)
    }

    /// Times the hooks around an edit of `path`, and checks that the snapshot holds it.
    pub fn call(&self, path: &str, call: usize) -> Result<[Duration; 2]> {
        let before = timed(&mut self.hook("PreToolUse", call)?)?;
        let line = self.edit(path)?;
        let after = timed(&mut self.hook("PostToolUse", call)?)?;
        self.check_newest_holds(path, &line)?;
        Ok([before, after])
    }

    pub fn check_newest_holds(&self, path: &str, line: &str) -> Result<()> {
        ensure!(output(&mut self.wipsnap(&["cat", "latest", path]))?.contains(line), "an edit of {path} was missed");
        Ok(())
    }

    /// A watcher, once it is ready.
    pub fn watch(&self) -> Result<Daemon> {
        self.watch_with(Path::new(&program()))
    }

    pub fn watch_with(&self, program: &Path) -> Result<Daemon> {
        let log = self.root.with_extension(format!("{}.log", fastrand::u32(..)));
        let mut command = self.command(program);
        command.arg("watch");
        let watcher = Daemon(command.stdout(Stdio::null()).stderr(fs::File::create(&log)?).spawn()?);
        wait_until(|| Ok(fs::read_to_string(&log)?.contains(&format!("watching {}\n", self.root.display()))))?;
        Ok(watcher)
    }

    pub fn store(&self) -> Result<PathBuf> {
        Ok(self.json(&["status"])?["store"].as_str().context("there is no store")?.into())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

/// A file to give a hook as its standard input.
pub fn input(payload: &Value) -> Result<fs::File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(payload.to_string().as_bytes())?;
    file.rewind()?;
    Ok(file)
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// From just before the process is started until it has been waited for.
pub fn timed(command: &mut Command) -> Result<Duration> {
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let started = Instant::now();
    let status = command.status()?;
    let elapsed = started.elapsed();
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(elapsed)
}

/// The time and the peak memory of one command.
pub fn run_once(tree: &Tree, arguments: &[&str]) -> Result<(Duration, u64)> {
    let (started, mut child, mut peak) = (Instant::now(), tree.wipsnap(arguments).stdout(Stdio::null()).spawn()?, 0);
    while child.try_wait()?.is_none() {
        peak = peak.max(memory(child.id(), "VmHWM"));
        std::thread::sleep(Duration::from_micros(500));
    }
    Ok((started.elapsed(), peak))
}

pub fn wait_until(mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        ensure!(started.elapsed() < Duration::from_secs(900), "gave up waiting");
        std::thread::sleep(Duration::from_millis(5).max(started.elapsed() / 100));
    }
    Ok(())
}

/// A figure in bytes from `/proc/PID/status`, or 0 where there is no such file.
pub fn memory(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
    kilobytes.unwrap_or(0u64) * 1024
}

/// The bytes in the files below `dir`, outside `.git`, and the space that they take.
pub fn size(dir: &Path) -> (u64, u64) {
    let walk =
        ignore::WalkBuilder::new(dir).standard_filters(false).filter_entry(|entry| entry.file_name() != ".git").build();
    let files = walk.flatten().filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file);
    files.fold((0, 0), |(bytes, space), file| (bytes + file.len(), space + file.blocks() * 512))
}
