//! The parts of git's configuration that decide what git ignores, how it spells names, and whether it changes content.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice};
use gix::config::{
    File as Config, Source,
    file::{Metadata, includes, init},
    path::interpolate,
};
use unicode_normalization::UnicodeNormalization;

use super::repository::Repository;
use crate::{
    model::RepoPath,
    platform::{
        base::{files::Sources, paths::user_home},
        sys::platform::is_like_macos,
    },
};

/// How git spells the names that it finds on the disk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Spelling {
    AsFound,
    /// With `core.precomposeUnicode`, which only git on macOS heeds, `e` and a combining accent become `é`.
    Precomposed,
}

impl Spelling {
    pub fn of(self, path: &RepoPath) -> Cow<'_, RepoPath> {
        let to_compose = (self == Self::Precomposed && !path.is_ascii()).then(|| path.to_str().ok()).flatten();
        to_compose.map_or(Cow::Borrowed(path), |text| Cow::Owned(text.nfc().collect::<String>().into_bytes().into()))
    }
}

/// What the configuration says of one worktree.
pub struct GitSettings {
    /// `info/exclude`, then `core.excludesFile`: the order in which they are asked.
    pub exclude_files: [Option<PathBuf>; 2],
    pub ignore_case: bool,
    pub spelling: Spelling,
    /// Some filter other than LFS is set up, so a file and its blob may differ though their sizes agree.
    pub has_own_filters: bool,
    /// The files of attributes that hold for the whole worktree.
    pub attributes_files: Vec<PathBuf>,
}

impl GitSettings {
    /// Reads them as git would in `top`, noting every file that has a say in `sources`.
    ///
    /// A configuration file that git would choke on is passed over, since it must not stop snapshots.
    pub fn read(top: &Path, repository: Option<&Repository>, sources: &mut Sources) -> Self {
        let home = user_home();
        let xdg = std::env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let xdg = xdg.or_else(|| Some(home.as_ref()?.join(".config"))).map(|dir| dir.join("git"));
        let branch = repository.and_then(|repository| repository.head().branch);
        let branch =
            branch.and_then(|name| gix::refs::FullName::try_from(BString::from(format!("refs/heads/{name}"))).ok());
        let interpolation =
            interpolate::Context { home_dir: home.as_deref(), git_install_dir: None, home_for_user: None };
        let conditions = includes::conditional::Context {
            git_dir: repository.map(|repository| repository.git_dir.as_path()),
            branch_name: branch.as_ref().map(|name| name.as_ref()),
        };
        let options =
            init::Options { includes: includes::Options::follow(interpolation, conditions), ..Default::default() };

        let layers: Vec<_> = layers(xdg.as_deref(), home.as_deref(), repository)
            .into_iter()
            .inspect(|(path, _)| sources.note(path))
            .filter(|(path, _)| path.is_file())
            .filter_map(|(path, source)| Config::from_path_no_includes(path, source).ok())
            .collect();
        // `includeIf "hasconfig:…"` looks at every layer, so includes are followed once they are joined.
        let mut config = Config::new(Metadata::api());
        for layer in layers {
            let _ = config.append(layer);
        }
        let _ = config.resolve_includes_with_observer(options, |included| sources.note(included));
        if let Ok(Some(overrides)) = Config::from_env(options) {
            let _ = config.append(overrides);
        }
        let users_file = |key, default| match config.path(key) {
            Some(file) => file.interpolate(interpolation).ok().map(|file| top.join(file)),
            None => xdg.as_ref().map(|dir| dir.join(default)),
        };
        let excludes_file = users_file("core.excludesFile", "ignore");
        let attributes_files = [
            repository.map(|repository| repository.common_dir.join("info/attributes")),
            users_file("core.attributesFile", "attributes"),
            Some("/etc/gitattributes".into()),
        ];
        let is_on = |key| config.boolean(key).ok().flatten().unwrap_or(false);
        let precomposes = is_like_macos() && is_on("core.precomposeUnicode");
        let mut filters = config.sections_by_name("filter").into_iter().flatten();
        let exclude_files = [repository.map(|repository| repository.common_dir.join("info/exclude")), excludes_file];
        exclude_files.iter().flatten().for_each(|file| sources.note(file));
        Self {
            exclude_files,
            attributes_files: attributes_files.into_iter().flatten().collect(),
            ignore_case: is_on("core.ignoreCase"),
            spelling: if precomposes { Spelling::Precomposed } else { Spelling::AsFound },
            has_own_filters: filters.any(|filter| filter.header().subsection_name().is_none_or(|name| name != "lfs")),
        }
    }
}

/// The files that git reads, weakest first.
fn layers(xdg: Option<&Path>, home: Option<&Path>, repository: Option<&Repository>) -> Vec<(PathBuf, Source)> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let is_on = |value: std::ffi::OsString| gix::config::Boolean::try_from(value).is_ok_and(|flag| flag.0);
    let reads_system = !std::env::var_os("GIT_CONFIG_NOSYSTEM").is_some_and(is_on);
    let global = variable("GIT_CONFIG_GLOBAL");
    let layers = [
        (reads_system.then(|| variable("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into())), Source::System),
        (xdg.filter(|_| global.is_none()).map(|dir| dir.join("config")), Source::Git),
        (global.or(home.map(|home| home.join(".gitconfig"))), Source::User),
        (repository.map(|repository| repository.common_dir.join("config")), Source::Local),
        (repository.map(|repository| repository.git_dir.join("config.worktree")), Source::Worktree),
    ];
    layers.into_iter().filter_map(|(path, source)| Some((path?, source))).collect()
}
