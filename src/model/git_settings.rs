//! What a person has set in a repository, and how what went from that is merged into what is set now.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use gix::config::{File as Config, file::SectionRef};

/// These say how a repository is laid out, and would be untrue of another or of one that git has converted.
const LAYOUT_NAMES: [&str; 12] = [
    "repositoryformatversion",
    "bare",
    "worktree",
    "filemode",
    "symlinks",
    "ignorecase",
    "precomposeunicode",
    "sparsecheckout",
    "sparsecheckoutcone",
    "sparse",
    "promisor",
    "partialclonefilter",
];

/// What the parts of a file of settings are.
#[derive(Clone, Copy, PartialEq)]
pub enum SettingsForm {
    Keys,
    Lines,
    /// A hook or a symlink.
    Whole,
}

/// One file at three moments. It is empty where it was missing.
#[derive(Clone, Copy)]
pub struct SettingsVersions<'a> {
    pub had: &'a [u8],
    /// As the step left it.
    pub left: &'a [u8],
    pub now: &'a [u8],
    pub replaces_later_work: bool,
}

/// What can be done about the settings that a step took away.
#[derive(Default)]
pub struct SettingsMerge {
    /// The file with those that can come back, if any can.
    pub content: Option<Vec<u8>>,
    /// Some have been changed or removed again since, which stands.
    pub has_conflict: bool,
}

/// Which keys are to come back.
#[derive(Clone, Copy)]
pub enum SettingsScope<'a> {
    /// All but those of branches that do not exist by this test, since git removes them with their branch.
    All(&'a dyn Fn(&[u8]) -> bool),
    Branch(&'a [u8]),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    section: String,
    subsection: Option<BString>,
    name: String,
}

impl SettingsMerge {
    pub fn lacks_anything(&self) -> bool {
        self.content.is_some() || self.has_conflict
    }
}

impl SettingsVersions<'_> {
    pub fn merge(self, form: SettingsForm, scope: SettingsScope) -> Result<SettingsMerge> {
        let Self { had, left, now, replaces_later_work } = self;
        let content = match form {
            SettingsForm::Keys => return self.merge_keys(scope),
            SettingsForm::Whole if had == now || had.is_empty() => None,
            SettingsForm::Whole if now == left || replaces_later_work => Some(had.to_vec()),
            SettingsForm::Whole => return Ok(SettingsMerge { content: None, has_conflict: true }),
            SettingsForm::Lines => self.merge_lines(),
        };
        Ok(SettingsMerge { content, has_conflict: false })
    }

    fn merge_lines(self) -> Option<Vec<u8>> {
        let (had, mut lines) = (Vec::from_iter(self.had.lines().filter(is_pattern)), Vec::from_iter(self.now.lines()));
        let (left, count) = (BTreeSet::from_iter(self.left.lines()), lines.len());
        // The last pattern that matches counts, so each goes before the one that followed it.
        let mut place = lines.len();
        for line in had.into_iter().rev() {
            match lines.iter().position(|other| *other == line) {
                Some(found) => place = found,
                None if left.contains(line) => {}
                None => lines.insert(place, line),
            }
        }
        let merged = Vec::from_iter(lines.iter().flat_map(|line| [line, b"\n".as_slice()].concat()));
        let is_as_it_was = merged.lines().filter(is_pattern).eq(self.had.lines().filter(is_pattern));
        (lines.len() > count).then(|| if is_as_it_was && self.now == self.left { self.had.to_vec() } else { merged })
    }

    fn merge_keys(self, scope: SettingsScope) -> Result<SettingsMerge> {
        let mut merged = parse(self.now)?;
        let (had, left, now) = (values_in(&parse(self.had)?), values_in(&parse(self.left)?), values_in(&merged));
        let (mut is_changed, mut has_conflict) = (false, false);
        for (key, values) in had.iter().filter(|(key, _)| key.is_in(scope)) {
            let has_all = |other: Option<&Vec<BString>>| other.is_some_and(|it| values.iter().all(|v| it.contains(v)));
            match (left.get(key), now.get(key)) {
                (left, now) if has_all(left) || has_all(now) => {}
                (left, now) if now != left && !self.replaces_later_work => has_conflict = true,
                _ => {
                    key.set(values, &mut merged)?;
                    is_changed = true;
                }
            }
        }
        // The file as it was has its comments too, and its order, which matters around an `include`.
        let is_as_it_was = self.now == self.left && values_in(&merged) == had;
        let content = || if is_as_it_was { self.had.to_vec() } else { merged.to_bstring().into() };
        Ok(SettingsMerge { content: is_changed.then(content), has_conflict })
    }
}

impl Key {
    fn of(section: &SectionRef, name: &str) -> Self {
        Self {
            section: section.header().name().to_str_lossy().to_ascii_lowercase(),
            subsection: section.header().subsection_name().map(BString::from),
            name: name.to_ascii_lowercase(),
        }
    }

    fn is_in(&self, scope: SettingsScope) -> bool {
        match (self.section.as_str(), &self.subsection, scope) {
            ("branch", Some(branch), SettingsScope::All(exists)) => exists(branch),
            ("branch", Some(branch), SettingsScope::Branch(wanted)) => branch == wanted,
            (_, _, SettingsScope::Branch(_)) => false,
            // Without this one, git passes over the settings that a worktree has for itself.
            ("extensions", ..) => self.name == "worktreeconfig",
            ("core" | "index" | "remote", ..) => !LAYOUT_NAMES.contains(&self.name.as_str()),
            _ => true,
        }
    }

    fn set(&self, values: &[BString], config: &mut Config) -> Result<()> {
        let holders = config.sections().filter(|section| Self::of(section, &self.name) == *self);
        for id in Vec::from_iter(holders.map(|section| section.id())) {
            while config.section_mut_by_id(id).and_then(|mut section| section.remove(&self.name)).is_some() {}
        }
        let subsection = self.subsection.as_ref().map(|name| name.as_bstr());
        let mut section = config.section_mut_or_create_new(&self.section, subsection)?;
        for value in values {
            section.push(&self.name, Some(value.as_bstr()))?;
        }
        Ok(())
    }
}

fn is_pattern(line: &&[u8]) -> bool {
    !line.trim().is_empty() && !line.starts_with(b"#")
}

/// A last line without its end would be joined to what is added.
fn parse(file: &[u8]) -> Result<Config> {
    let file = [file.trim_end(), b"\n"].concat();
    Ok(Config::from_bytes_no_includes(&file, gix::config::file::Metadata::api(), Default::default())?)
}

fn values_in(config: &Config) -> BTreeMap<Key, Vec<BString>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for section in config.sections() {
        for (name, value) in section.body() {
            // A name without `=` is true, and one with nothing after that is false.
            let is_bare = value.is_empty() && section.value_implicit(&name) == Some(None);
            all.entry(Key::of(&section, &name)).or_default().push(if is_bare { "true".into() } else { value });
        }
    }
    all
}
