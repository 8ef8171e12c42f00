//! Reading settings from TOML files and the environment, one key at a time, so that a bad key
//! costs only itself.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use bstr::ByteSlice;
use toml_edit::{Document, Item, TableLike, Value};

use super::{
    environment::Environment,
    values::{LoadedSettings, Settings, StoreKind},
};
use crate::{
    platform::base::{error::IfPresent, files, paths},
    storage::git::Repository,
};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Far beyond any sensible value, and small enough that no unit conversion overflows.
const MAX_NUMBER: i64 = 1 << 32;
const MAX_FILE_KB: u64 = 1 << 20;
/// A longer pattern might not compile, and would then match nothing.
const MAX_PATTERN_BYTES: usize = 1024;

/// Who wrote a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    User,
    /// Whoever wrote the project, who may be a stranger.
    Project,
}

/// How a key's value is read and where it goes.
enum Setter {
    Number(fn(&mut Settings, u64)),
    /// A number that must not be zero.
    Positive(fn(&mut Settings, u64)),
    Flag(fn(&mut Settings, bool)),
    Patterns(fn(&mut Settings, Vec<String>, Author)),
    Store,
    Remote,
    KeyFile,
}

/// Every key, with the least trusted author who may set it.
const KEYS: [(&str, Author, Setter); 27] = {
    use Author::*;
    use Setter::*;
    [
        ("store", User, Store),
        ("max_file_kb", Project, Positive(|s, kb| s.max_file_bytes = kb.min(MAX_FILE_KB) << 10)),
        ("idle_ms", Project, Number(|s, ms| s.idle = Duration::from_millis(ms))),
        ("max_wait_ms", Project, Positive(|s, ms| s.max_wait = Duration::from_millis(ms))),
        ("hook_timeout_ms", Project, Positive(|s, ms| s.hook_timeout = Duration::from_millis(ms))),
        ("sweep_ms", Project, Positive(|s, ms| s.sweep = Duration::from_millis(ms))),
        ("poll", User, Flag(|s, on| s.poll = on)),
        ("exclude", Project, Patterns(|s, patterns, _| s.exclude.extend(patterns))),
        ("include", Project, Patterns(add_includes)),
        ("secrets", Project, Patterns(|s, patterns, _| s.secrets.push(patterns))),
        ("rebuildable", Project, Patterns(|s, patterns, _| s.rebuildable.extend(patterns))),
        ("rescue", User, Flag(|s, on| s.rescue = on)),
        ("keep_secrets", User, Flag(|s, on| s.keep_secrets = on)),
        ("key_file", User, KeyFile),
        ("rescue_file_mb", User, Number(|s, mb| s.rescue_file_bytes = mb << 20)),
        ("rescue_max_mb", User, Positive(|s, mb| s.retention.rescue_max_bytes = mb << 20)),
        ("record_prompts", User, Flag(|s, on| s.record_prompts = on)),
        ("keep_days", User, Number(|s, days| s.retention.keep_days = days)),
        ("keep_last", User, Number(|s, count| s.retention.keep_last = count)),
        ("repo_ttl_days", User, Positive(|s, days| s.retention.repo_ttl_days = days)),
        ("max_changed_files", User, Positive(|s, count| s.max_changed_files = count)),
        ("max_changed_mb", User, Positive(|s, mb| s.max_changed_bytes = mb << 20)),
        ("max_store_mb", User, Positive(|s, mb| s.retention.max_store_bytes = mb << 20)),
        ("min_free_mb", User, Number(|s, mb| s.min_free_bytes = mb << 20)),
        ("remote", User, Remote),
        ("max_push_mb", User, Positive(|s, mb| s.max_push_bytes = mb << 20)),
        ("allow_home", User, Flag(|s, on| s.allow_home = on)),
    ]
};

fn add_includes(settings: &mut Settings, patterns: Vec<String>, author: Author) {
    if author == Author::User {
        settings.trusted_include.extend(patterns.iter().cloned());
    }
    settings.include.extend(patterns);
}

impl Setter {
    /// Applies `value`, or says what it should have been.
    fn apply(&self, settings: &mut Settings, value: Option<&Value>, author: Author) -> Result<(), String> {
        let number = |least: i64| {
            let number = value.and_then(Value::as_integer).filter(|number| (least..=MAX_NUMBER).contains(number));
            number.map(i64::unsigned_abs).ok_or_else(|| format!("a whole number from {least} to {MAX_NUMBER}"))
        };
        match self {
            Self::Number(set) => set(settings, number(0)?),
            Self::Positive(set) => set(settings, number(1)?),
            Self::Flag(set) => set(settings, value.and_then(Value::as_bool).ok_or("true or false")?),
            // One bad pattern must not let in the secrets that the others name.
            Self::Patterns(set) => {
                let read = patterns(value);
                set(settings, read.iter().flatten().cloned().collect(), author);
                read.into_iter().try_for_each(|pattern| pattern.map(drop))?;
            }
            Self::Remote => {
                let remote = value.and_then(Value::as_str).ok_or("a git URL in quotes")?;
                settings.remote = (!remote.is_empty()).then(|| remote.to_owned());
            }
            Self::KeyFile => {
                let in_home = |path: &str| {
                    path.strip_prefix("~/")
                        .map_or_else(|| Some(path.into()), |rest| Some(paths::user_home()?.join(rest)))
                };
                let file = value.and_then(Value::as_str).and_then(in_home).filter(|file: &PathBuf| file.is_absolute());
                settings.key_file = Some(file.ok_or("an absolute path in quotes")?);
            }
            Self::Store => {
                settings.store = match value.and_then(Value::as_str) {
                    Some("shadow") => StoreKind::Shadow,
                    Some("repo") => StoreKind::Repo,
                    _ => return Err(r#""shadow" or "repo""#.into()),
                }
            }
        }
        Ok(())
    }

    /// Reads a variable's text, which has none of TOML's quotes.
    fn value_of_variable(&self, text: &str) -> Value {
        match (self, text.trim()) {
            (Self::Flag(_), "1" | "yes" | "on") => true.into(),
            (Self::Flag(_), "0" | "no" | "off") => false.into(),
            (Self::Store | Self::Remote | Self::KeyFile, text) => text.into(),
            (Self::Patterns(_), text) => {
                text.parse().ok().filter(Value::is_array).unwrap_or_else(|| text.split(',').map(str::trim).collect())
            }
            (_, text) => text.parse().unwrap_or_else(|_| text.into()),
        }
    }
}

/// Each pattern in a list, or what the list should have been.
fn patterns(value: Option<&Value>) -> Vec<Result<String, String>> {
    const EXPECTED: &str = r#"a list of patterns, like ["*.log", "data/"]"#;
    let read = |item: &Value| {
        let pattern = item.as_str().ok_or(EXPECTED)?;
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("a list of patterns of at most {MAX_PATTERN_BYTES} bytes each"));
        }
        match ignore::gitignore::GitignoreBuilder::new("").add_line(None, pattern) {
            Ok(_) => Ok(pattern.to_owned()),
            Err(error) => Err(format!("a list of valid patterns: {error}")),
        }
    };
    match value.and_then(Value::as_array) {
        Some(items) => items.iter().map(read).collect(),
        None => vec![Err(EXPECTED.to_owned())],
    }
}

pub fn apply_variables(loaded: &mut LoadedSettings, environment: &Environment) {
    for (name, text) in &environment.variables {
        let Some((_, _, setter)) = KEYS.iter().find(|(key, ..)| key.eq_ignore_ascii_case(name)) else {
            // Scripts have variables of their own with this prefix, so only a near miss is worth a word.
            let nearest = nearest_key(name).to_uppercase();
            if strsim::damerau_levenshtein(&nearest, name) <= 2 {
                loaded.passed_over.push(format!("WIPSNAP_{name} is no setting; did you mean WIPSNAP_{nearest}?"));
            }
            continue;
        };
        if let Err(expected) = setter.apply(&mut loaded.settings, Some(&setter.value_of_variable(text)), Author::User) {
            loaded.problems.push(format!("WIPSNAP_{name} is `{text}`, but must be {expected}"));
        }
    }
}

pub fn apply_project_file(loaded: &mut LoadedSettings, path: &Path) {
    if let Some(file) = File::read(loaded, path, Author::Project) {
        file.apply(loaded, file.document.as_table(), None);
    }
}

pub fn apply_user_file(
    loaded: &mut LoadedSettings,
    environment: &Environment,
    root: Option<&Path>,
    former_roots: &[PathBuf],
) {
    let Some(file) = File::read(loaded, &environment.settings_file, Author::User) else { return };
    file.apply(loaded, file.document.as_table(), Some("project"));
    let Some(projects) = file.document.get("project") else { return };
    let misshapen = || {
        format!(
            "{}: write a project's settings under [project.\"/its/path\"]",
            file.place(file.document.as_table(), "project")
        )
    };
    let Some(projects) = projects.as_table_like() else { return loaded.problems.push(misshapen()) };
    let repository = root.and_then(Repository::at);
    let mut own = None;
    for (dir, table) in projects.iter() {
        let Some(table) = table.as_table_like() else { return loaded.problems.push(misshapen()) };
        let dir = dir.strip_prefix("~/").map_or_else(|| dir.into(), |rest| environment.home.join(rest));
        let dir = paths::canonical(&dir);
        if root == Some(&dir) {
            own = Some(table);
        } else if former_roots.contains(&dir) || repository.as_ref().is_some_and(|it| it.anchor() == dir) {
            file.apply(loaded, table, None);
        } else {
            loaded.has_other_projects = true;
        }
    }
    // A worktree's own table overrides its repository's.
    own.into_iter().for_each(|table| file.apply(loaded, table, None));
}

struct File<'a> {
    path: &'a Path,
    document: Document<String>,
    author: Author,
}

impl<'a> File<'a> {
    fn read(loaded: &mut LoadedSettings, path: &'a Path, author: Author) -> Option<Self> {
        loaded.sources.note(path);
        let mut text = match files::read_limited(path, MAX_FILE_BYTES).if_present() {
            Ok(Some(bytes)) => decode(&bytes),
            // A folder of dotfiles that was moved or is not mounted does not mean that nothing is set.
            Ok(None) => {
                let link = path.ancestors().take(3).find(|part| part.is_symlink() && !part.exists())?;
                loaded.problems.push(format!("{} is a link that leads nowhere", link.display()));
                return None;
            }
            Err(error) => {
                loaded.problems.push(format!("cannot read {}: {error}", path.display()));
                return None;
            }
        };
        // After a syntax error, try again without that line: the others may list secrets.
        for attempt in 0..20 {
            let error = match Document::parse(text.clone()) {
                Ok(document) => return Some(Self { path, document, author }),
                Err(error) => error,
            };
            let bad_line = line_at(&text, error.span().map_or(0, |span| span.start));
            if attempt == 0 {
                loaded.problems.push(format!("{}, line {bad_line}: {}", path.display(), error.message()));
            }
            let kept: Vec<_> =
                text.lines().zip(1..).map(|(line, number)| if number == bad_line { "" } else { line }).collect();
            text = kept.join("\n");
        }
        None
    }

    fn apply(&self, loaded: &mut LoadedSettings, table: &dyn TableLike, except: Option<&str>) {
        for (key, item) in table.iter().filter(|(key, _)| Some(*key) != except) {
            let place = || self.place(table, key);
            match KEYS.iter().find(|(name, ..)| *name == key) {
                None => loaded.problems.push(format!(
                    "{}: unknown key `{key}`; did you mean `{}`?",
                    place(),
                    nearest_key(key)
                )),
                Some((_, Author::User, _)) if self.author == Author::Project => {
                    loaded.passed_over.push(format!(
                        "{}: `{key}` is passed over, since only your own config.toml can set it",
                        place()
                    ));
                }
                Some((_, _, setter)) => {
                    if let Err(expected) = setter.apply(&mut loaded.settings, Item::as_value(item), self.author) {
                        loaded.problems.push(format!("{}: `{key}` must be {expected}", place()));
                    }
                }
            }
        }
    }

    fn place(&self, table: &dyn TableLike, key: &str) -> String {
        let offset = table.key(key).and_then(toml_edit::Key::span).map_or(0, |span| span.start);
        format!("{}, line {}", self.path.display(), line_at(self.document.raw(), offset))
    }
}

/// The text of a file as editors save it: UTF-8 or UTF-16, with a byte order mark or none.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => rest.to_str_lossy().into_owned(),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset.min(text.trim_end().len())).filter(|&byte| byte == b'\n').count()
}

fn nearest_key(unknown: &str) -> &'static str {
    let similarity = |key: &str| strsim::jaro_winkler(key, &unknown.to_lowercase());
    KEYS.iter().map(|(key, ..)| *key).max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap_or_default()
}
