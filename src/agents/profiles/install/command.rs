//! What is installed, and telling it from the user's own entries.

use std::{env, path::Path};

use anyhow::Result;

use crate::{
    agents::profiles::{
        Agent,
        profile::{AROUND_POWERSHELL_LINE, HookLine},
    },
    platform::{
        base::{error::problem, text},
        sys::{bytes, platform::is_windows},
    },
};

/// What to install.
#[derive(Clone, Copy)]
pub struct Features {
    pub starts_watcher: bool,
    pub tells: bool,
    pub guards: bool,
    pub serves_mcp: bool,
}

impl Features {
    pub(super) fn line(self, agent: Agent) -> Result<HookLine> {
        let options = [(self.starts_watcher, "--start-watcher"), (self.tells, "--tell"), (self.guards, "--guard")];
        let options = options.into_iter().filter_map(|(is_on, option)| is_on.then_some(option)).collect();
        Ok(HookLine { program: program()?, agent: agent.name(), options })
    }
}

/// How agents are to run wipsnap: by its name, or by its full path if it is not on `PATH`.
pub fn program() -> Result<String> {
    if is_on_path("wipsnap") {
        return Ok("wipsnap".to_owned());
    }
    let path = bytes::of_path(&env::current_exe()?).to_string();
    if is_windows() && text::shell_word(&path) != path {
        let cause = format!("{path} would need quotes, and the shells that agents use do not agree on those");
        return Err(problem(cause, "put its folder on PATH, then try again"));
    }
    Ok(path)
}

/// Whether `line` runs wipsnap's hook and nothing else. A longer script of the user's is theirs.
pub(super) fn is_ours(line: &str) -> bool {
    let line = line.strip_prefix("{ ").and_then(|line| line.strip_suffix("; }")).unwrap_or(line);
    let [before, after] = AROUND_POWERSHELL_LINE;
    let line = line.strip_prefix(before).and_then(|line| line.strip_suffix(after)).unwrap_or(line);
    let line = line.trim_end_matches(" || true").trim_end_matches(" 2>/dev/null");
    let is_plain = |word: &String| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match shlex::split(line).as_deref() {
        Some([program, hook, rest @ ..]) => is_wipsnap(program) && hook == "hook" && rest.iter().all(is_plain),
        _ => false,
    }
}

/// Whether an MCP server's entry is as `install` writes it. One that the user wrote or added to is theirs.
pub(super) fn is_our_server(keys: usize, program: Option<&str>, arguments: &[Option<&str>]) -> bool {
    keys == 2 && program.is_some_and(is_wipsnap) && arguments == [Some("mcp")]
}

fn is_wipsnap(program: &str) -> bool {
    Path::new(program.trim_end_matches(".exe")).ends_with("wipsnap")
}

pub fn is_on_path(program: &str) -> bool {
    let name = [program, env::consts::EXE_SUFFIX].concat();
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.is_absolute() && dir.join(&name).is_file())
}
