//! A scratch home with a project in it, driven with nothing but what Windows has, and git.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    os::windows::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Machine {
    pub home: PathBuf,
    pub project: PathBuf,
    calls: AtomicU32,
    folder: TempDir,
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Machine {
    pub fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let home = PathBuf::from(folder.path().to_str().unwrap().replace('/', "\\")).join("Renée Doe");
        let machine = Self { project: home.join("my café"), home, calls: AtomicU32::new(0), folder };
        machine.write("../.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        machine.write(".gitignore", "*.db\r\n.env\r\n");
        machine.write("src/main.c", "int main() {}\r\n");
        machine.cmd("git init -q && git add . && git commit -qm first");
        machine
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = std::path::absolute(self.project.join(path)).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let is_inherited = |name: &String| ["XDG_", "WIPSNAP_", "GIT_", "HOME"].iter().any(|it| name.starts_with(it));
        env::vars().map(|(name, _)| name).filter(is_inherited).for_each(|name| _ = command.env_remove(name));
        let folders = [("LOCALAPPDATA", r"AppData\Local"), ("APPDATA", r"AppData\Roaming")];
        command.envs(folders.map(|(name, folder)| (name, self.home.join(folder)))).env("USERPROFILE", &self.home);
        let own = Path::new(env!("CARGO_BIN_EXE_wipsnap")).with_file_name("");
        command.env("PATH", format!("{};{}", std::path::absolute(own).unwrap().display(), env::var("PATH").unwrap()));
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("HOME", &self.home);
        command.current_dir(if self.project.exists() { &self.project } else { self.folder.path() });
        command
    }

    #[track_caller]
    pub fn cmd(&self, line: &str) -> String {
        expect(0, &self.command("cmd").args(["/d", "/c"]).raw_arg(line).output().unwrap())
    }

    /// All that it prints.
    #[track_caller]
    pub fn wipsnap(&self, arguments: &[&str], code: i32) -> String {
        expect(code, &self.command(env!("CARGO_BIN_EXE_wipsnap")).args(arguments).output().unwrap())
    }

    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        let printed = self.wipsnap(&["--json", command], 0);
        serde_json::Deserializer::from_str(&printed).into_iter().next().unwrap().unwrap()
    }

    pub fn watch(&self) -> Running {
        let mut command = self.command(env!("CARGO_BIN_EXE_wipsnap"));
        command.arg("watch").arg(&self.project).current_dir(self.folder.path());
        let watcher = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the watcher to answer", || self.json("snapshot")["via"] == "watcher");
        watcher
    }

    /// What the hook prints.
    pub fn hook(&self, payload: &Value) -> String {
        let mut command = self.command(env!("CARGO_BIN_EXE_wipsnap"));
        command.args(["hook", "--tell"]).current_dir(self.folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut hook = command.spawn().unwrap();
        hook.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
        expect(0, &hook.wait_with_output().unwrap())
    }

    /// The payload that comes before a call of `tool`.
    pub fn before(&self, tool: &str, command: &str) -> Value {
        let call = self.calls.fetch_add(1, Relaxed);
        json!({"event": "before-tool", "session": "s", "call": call, "cwd": self.project, "tool": tool, "command": command})
    }

    /// Has `work` be a call of `tool` with this `command`.
    pub fn call(&self, tool: &str, command: &str, work: impl FnOnce()) {
        let mut payload = self.before(tool, command);
        self.hook(&payload);
        work();
        payload["event"] = "after-tool".into();
        self.hook(&payload);
    }

    /// Every file in the home, but for git's and wipsnap's own.
    pub fn disk(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let is_wanted = |entry: &walkdir::DirEntry| entry.file_name() != ".git" && entry.file_name() != "AppData";
        let entries = walkdir::WalkDir::new(&self.home).into_iter().filter_entry(is_wanted).map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).unwrap())).collect()
    }
}

impl Drop for Machine {
    /// What hooks have left running holds files open until it ends.
    fn drop(&mut self) {
        wait_until("the folder to be free", || remove(&self.home).is_ok() || thread::panicking());
    }
}

/// Git's objects are read-only, which Wine does not let the standard library overlook.
pub fn remove(dir: &Path) -> std::io::Result<()> {
    let writable = fs::metadata(env::current_exe()?)?.permissions();
    for entry in walkdir::WalkDir::new(dir).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        let _ = fs::set_permissions(entry.path(), writable.clone());
    }
    fs::remove_dir_all(dir)
}

pub fn is_wine() -> bool {
    env::var_os("WINEPREFIX").is_some()
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn expect(code: i32, output: &Output) -> String {
    let said = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{said}");
    said
}
