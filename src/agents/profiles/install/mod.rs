//! Adding wipsnap's hooks to agents' settings and taking them out again, touching nothing else.

mod command;
mod exclude;
mod json;
mod layout;
mod toml;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    command::{Features, is_on_path, program},
    exclude::set_excluded,
    layout::{Scope, files_in_effect, is_in_use, next_step, server_file, settings_files},
};
use super::Agent;
use crate::{
    agents::profiles::profile::{Format, HookLine},
    platform::{
        base::{
            clock,
            error::{IfPresent, problem},
            files::{self, Durability},
            paths, scratch,
        },
        sys::{
            file,
            owner::{self, Owner},
            platform::is_windows,
            sync,
        },
    },
    storage::settings::Dirs,
};

const MAX_SETTINGS_BYTES: u64 = 16 << 20;
const PLUGIN_SERVES_MCP: [&str; 2] = ["SERVES_MCP = false", "SERVES_MCP = true"];
/// A file that has this is all wipsnap's.
const PLUGIN_MARKER: &str = "Written by `wipsnap install ";

/// A change to one settings file that has not been made yet.
pub struct Edit {
    pub agent: Agent,
    pub path: PathBuf,
    before: Option<String>,
    /// `None` if the file is to be deleted.
    after: Option<String>,
    keepsake: Option<Keepsake>,
}

/// What an [`Edit`] does to its file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effect {
    Created,
    Updated,
    Removed,
    Unchanged,
}

/// Taking our entries out cannot tell an empty `"hooks": {}` that the user wrote from one that we
/// did. For such a file the original is kept, to be put back if nothing else has changed.
#[derive(Serialize, Deserialize)]
struct Keepsake {
    original: String,
    without_hooks: String,
}

impl Edit {
    /// The edits for the agent's hooks, then one for its MCP servers if those are wanted and are in another file.
    pub fn install(agent: Agent, scope: &Scope, features: Features) -> Result<Vec<Self>> {
        let files = settings_files(agent, scope)?;
        let hooks = match agent.profile().layout.format {
            Format::Scripts => files,
            _ => vec![files.iter().find(|path| has_hooks(path)).unwrap_or(&files[0]).clone()],
        };
        let (line, servers) =
            (features.line(agent)?, features.serves_mcp.then(|| server_file(agent, scope)).transpose()?);
        let add = |path: &Path, text: &str| {
            let text =
                if hooks.iter().any(|it| it == path) { with_hooks(agent, text, &line)? } else { text.to_owned() };
            if servers.as_deref() == Some(path) { with_server(path, &text, &line.program) } else { Ok(text) }
        };
        let paths = hooks.iter().cloned().chain(servers.clone().filter(|servers| !hooks.contains(servers)));
        paths.map(|path| Self::adding(agent, path.clone(), |text| add(&path, text))).collect()
    }

    fn adding(agent: Agent, path: PathBuf, add: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let before = read(&path)?;
        let in_file = || format!("{} was left as it is", path.display());
        let cleared = without_ours(&path, before.as_deref().unwrap_or_default()).with_context(in_file)?;
        let is_first_time = before.as_ref().is_none_or(|before| *before == cleared);
        let after = add(before.as_deref().unwrap_or_default()).with_context(in_file)?;
        let reversed = without_ours(&path, &after)?;
        let original =
            before.clone().filter(|before| is_first_time && (*before != reversed || is_blank(agent, before)));
        let keepsake = original.map(|original| Keepsake { original, without_hooks: reversed });
        Ok(Self { agent, path, before, after: Some(after), keepsake })
    }

    pub fn uninstall(agent: Agent, path: &Path, dirs: &Dirs) -> Result<Self> {
        let before = read(path)?;
        let mut after = before.clone();
        if let Some(text) = before.as_ref().filter(|text| text.contains("wipsnap")) {
            let cleared = without_ours(path, text).with_context(|| format!("{} was left as it is", path.display()))?;
            let keepsake = files::read_json::<Keepsake>(&keepsake_file(dirs, path))
                .filter(|keepsake| keepsake.without_hooks == cleared);
            if cleared != *text {
                after = keepsake
                    .map(|keepsake| keepsake.original)
                    .or_else(|| Some(cleared).filter(|cleared| !is_blank(agent, cleared) || path.is_symlink()));
            }
        }
        Ok(Self { agent, path: path.to_owned(), before, after, keepsake: None })
    }

    pub fn effect(&self) -> Effect {
        match (&self.before, &self.after) {
            (before, after) if before == after => Effect::Unchanged,
            (None, _) => Effect::Created,
            (_, None) => Effect::Removed,
            _ => Effect::Updated,
        }
    }

    /// Whether wipsnap's entries are all that will be in the file.
    pub fn is_all_ours(&self) -> bool {
        let is_all_ours = |text: &String| without_ours(&self.path, text).is_ok_and(|rest| is_blank(self.agent, &rest));
        self.after.as_ref().is_some_and(is_all_ours)
    }

    pub fn apply(&self, dirs: &Dirs) -> Result<()> {
        self.write(dirs)?;
        let mut written = written_files(dirs);
        let has_changed =
            if has_hooks(&self.path) { written.insert(self.path.clone()) } else { written.remove(&self.path) };
        if has_changed {
            files::create_private_dir(&dirs.data.join("installed"))?;
            // A path that JSON cannot hold only goes unmissed.
            let _ = files::write_json(&dirs.data.join("installed/files"), &written, Durability::Cached);
        }
        Ok(())
    }

    fn write(&self, dirs: &Dirs) -> Result<()> {
        if self.before == self.after {
            return Ok(());
        }
        let keepsake_file = keepsake_file(dirs, &self.path);
        if let Some(keepsake) = &self.keepsake {
            files::create_private_dir(keepsake_file.parent().unwrap_or(&dirs.data))?;
            files::write_json(&keepsake_file, keepsake, Durability::Cached)?;
        } else if self.before.is_none() || self.after.as_ref().is_none_or(|after| !after.contains("wipsnap")) {
            scratch::discard(&keepsake_file)?;
        }
        let Some(text) = &self.after else {
            // Nothing of the user's is in it, or there would be a text to write.
            scratch::discard(&self.path)?;
            // Only the folders that this leaves empty, up to the agent's own.
            let own_dirs = self
                .path
                .ancestors()
                .skip(1)
                .take(if self.path.parent().is_some_and(layout::is_subfolder) { 2 } else { 1 });
            let lies_in_own_dir = !self.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            own_dirs.filter(|_| lies_in_own_dir).for_each(|dir| drop(fs::remove_dir(dir)));
            return Ok(());
        };
        replace_keeping_mode(&self.path, text.as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The files that `install` has put hooks into, and `uninstall` has not taken them out of.
pub fn written_files(dirs: &Dirs) -> BTreeSet<PathBuf> {
    files::read_json(&dirs.data.join("installed/files")).unwrap_or_default()
}

/// When `uninstall` last took out each agent's hooks.
pub fn removals(dirs: &Dirs) -> BTreeMap<String, Timestamp> {
    files::read_json(&dirs.data.join("installed/removed")).unwrap_or_default()
}

pub fn note_removal(dirs: &Dirs, agent: Agent) -> Result<()> {
    let mut all = removals(dirs);
    all.insert(agent.name().to_owned(), clock::now());
    files::write_json(&dirs.create("installed")?.join("removed"), &all, Durability::Cached)
}

/// Whether the settings file at `path` has wipsnap's hooks.
pub fn has_hooks(path: &Path) -> bool {
    read(path).ok().flatten().is_some_and(|text| without_hooks(path, &text).is_ok_and(|cleared| cleared != text))
}

fn extension(path: &Path) -> &str {
    path.extension().and_then(|it| it.to_str()).unwrap_or_default()
}

fn without_hooks(path: &Path, text: &str) -> Result<String> {
    match extension(path) {
        "json" => json::remove(text),
        "toml" => toml::remove(text),
        _ => Ok(if text.contains(PLUGIN_MARKER) { String::new() } else { text.to_owned() }),
    }
}

fn without_ours(path: &Path, text: &str) -> Result<String> {
    match extension(path) {
        "json" => json::remove(&json::remove_server(text)?),
        "toml" => toml::remove(&toml::remove_server(text)?),
        _ => without_hooks(path, text),
    }
}

/// No entry has a matcher, since a tool that is not known may write.
fn with_hooks(agent: Agent, text: &str, line: &HookLine) -> Result<String> {
    let layout = &agent.profile().layout;
    let events = layout.events.split_whitespace();
    match layout.format {
        Format::Json { entry, needs_version } => {
            json::add(text, &Vec::from_iter(events.map(|event| (event, entry(line, event)))), needs_version)
        }
        Format::Toml => toml::add(text, events.collect(), &line.for_shell(None)),
        Format::Plugin(source) if text.is_empty() || text.contains(PLUGIN_MARKER) => {
            let [off, on] = PLUGIN_SERVES_MCP;
            let source = source.replace(off, if text.contains(on) { on } else { off });
            Ok(source.replace("[/* command */]", &serde_json::to_string(&line.words(None))?))
        }
        Format::Scripts if text.is_empty() || text.contains(PLUGIN_MARKER) => {
            let (start, command) = (if is_windows() { "" } else { "#!/bin/sh\n" }, line.for_powershell_or_shell(None));
            Ok(format!("{start}# {PLUGIN_MARKER}{}`, which overwrites it.\n{command}\n", line.agent))
        }
        Format::Plugin(_) | Format::Scripts => {
            Err(problem("it is not wipsnap's plugin", "move that file away, then try again"))
        }
    }
}

fn with_server(path: &Path, text: &str, program: &str) -> Result<String> {
    match extension(path) {
        "json" => json::add_server(text, program),
        "toml" => toml::add_server(text, program),
        _ => Ok(text.replacen(PLUGIN_SERVES_MCP[0], PLUGIN_SERVES_MCP[1], 1)),
    }
}

/// Whether nothing of the user's is in `text`.
fn is_blank(agent: Agent, text: &str) -> bool {
    let bare: String = text.chars().filter(|c| !c.is_whitespace()).collect();
    bare.is_empty() || bare == "{}" || (bare == r#"{"version":1}"# && matches!(agent, Agent::Cursor | Agent::Copilot))
}

fn read(path: &Path) -> Result<Option<String>> {
    let bytes = files::read_limited(path, MAX_SETTINGS_BYTES)
        .if_present()
        .with_context(|| format!("cannot read {}", path.display()))?;
    let not_text = |_| {
        problem(format!("{} is not UTF-8, so it was left as it is", path.display()), "save it as UTF-8, then try again")
    };
    bytes.map(|bytes| String::from_utf8(bytes).map_err(not_text)).transpose()
}

/// Replaces the file that `path` leads to, which is often in a repository of dotfiles.
fn replace_keeping_mode(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let path = paths::canonical(path);
    let dir = path.parent().unwrap_or(&path);
    owner::create_dirs(dir, 0o777, &owner::inherit)?;
    let mut file = file::temporary_with_mode(0o666).tempfile_in(dir)?;
    if let Some(owner) = Owner::served_at(if path.exists() { &path } else { dir }) {
        owner.give(file.path())?;
    }
    if let Some(old) = fs::metadata(&path).if_present()? {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(content)?;
    sync::file(file.as_file())?;
    file::persist(file.into_temp_path(), &path)
}

fn keepsake_file(dirs: &Dirs, settings: &Path) -> PathBuf {
    dirs.data.join("installed").join(paths::key(settings))
}

fn malformed(line: usize, what: impl std::fmt::Display) -> anyhow::Error {
    problem(format!("line {line}: {what}"), "mend the file, then try again")
}

fn line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
