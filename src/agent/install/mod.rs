//! Adding wipsnap's hooks to agents' settings and taking them out again, touching nothing else.

mod command;
mod json;
mod layout;
mod toml;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::layout::Format;
pub use self::{
    command::{HookCommand, is_on_path},
    layout::{Scope, is_in_use, next_step, settings_files},
};
use super::Agent;
use crate::{
    base::{
        error::{IfPresent, problem},
        files::{self, Durability},
        paths, scratch,
    },
    settings::Dirs,
    sys::{
        file,
        owner::{self, Owner},
    },
};

const MAX_SETTINGS_BYTES: u64 = 16 << 20;
const PLUGIN: &str = include_str!("opencode.js");
const PLUGIN_MARKER: &str = "wipsnap install opencode";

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
    pub fn install(agent: Agent, scope: &Scope, command: &HookCommand) -> Result<Self> {
        let files = settings_files(agent, scope)?;
        let path = files.iter().find(|path| has_hooks(agent, path)).unwrap_or(&files[0]).clone();
        let before = read(&path)?;
        let in_file = || format!("{} was left as it is", path.display());
        let cleared = without_hooks(agent, before.as_deref().unwrap_or_default()).with_context(in_file)?;
        let is_first_time = before.as_ref().is_none_or(|before| *before == cleared);
        let after =
            with_hooks(agent, before.as_deref().unwrap_or_default(), &cleared, command).with_context(in_file)?;
        let reversed = without_hooks(agent, &after)?;
        let original =
            before.clone().filter(|before| is_first_time && (*before != reversed || is_blank(agent, before)));
        let keepsake = original.map(|original| Keepsake { original, without_hooks: reversed });
        Ok(Self { agent, path, before, after: Some(after), keepsake })
    }

    pub fn uninstall(agent: Agent, path: &Path, dirs: &Dirs) -> Result<Self> {
        let before = read(path)?;
        let mut after = before.clone();
        if let Some(text) = before.as_ref().filter(|text| text.contains("wipsnap")) {
            let cleared =
                without_hooks(agent, text).with_context(|| format!("{} was left as it is", path.display()))?;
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

    pub fn apply(&self, dirs: &Dirs) -> Result<()> {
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
            own_dirs.for_each(|dir| drop(fs::remove_dir(dir)));
            return Ok(());
        };
        replace_keeping_mode(&self.path, text).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Whether the settings file at `path` has wipsnap's hooks.
pub fn has_hooks(agent: Agent, path: &Path) -> bool {
    read(path).ok().flatten().is_some_and(|text| without_hooks(agent, &text).is_ok_and(|cleared| cleared != text))
}

fn without_hooks(agent: Agent, text: &str) -> Result<String> {
    match layout::format(agent) {
        Format::Json => json::remove(text),
        Format::Toml => toml::remove(text),
        Format::Plugin => Ok(if text.contains(PLUGIN_MARKER) { String::new() } else { text.to_owned() }),
    }
}

/// `cleared` is `text` without any of our hooks.
fn with_hooks(agent: Agent, text: &str, cleared: &str, command: &HookCommand) -> Result<String> {
    match layout::format(agent) {
        Format::Json => {
            json::add(text, &layout::json_entries(agent, command), matches!(agent, Agent::Cursor | Agent::Copilot))
        }
        Format::Toml => toml::add(text, layout::events(agent), &command.line(agent, "")),
        Format::Plugin if cleared.is_empty() => {
            Ok(PLUGIN.replace("[/* command */]", &serde_json::to_string(&command.words(agent))?))
        }
        Format::Plugin => Err(problem("it is not wipsnap's plugin", "move that file away, then try again")),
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
fn replace_keeping_mode(path: &Path, text: &str) -> std::io::Result<()> {
    let path = paths::canonical(path);
    let dir = path.parent().unwrap_or(&path);
    owner::create_dirs(dir, 0o777, &owner::inherit)?;
    let mut file = tempfile::Builder::new().permissions(file::permissions(0o666)).tempfile_in(dir)?;
    if let Some(owner) = Owner::served_at(if path.exists() { &path } else { dir }) {
        owner.give(file.path())?;
    }
    if let Some(old) = fs::metadata(&path).if_present()? {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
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
