//! The parts of git's configuration that decide what git ignores.

use std::path::{Path, PathBuf};

use bstr::BString;
use gix::config::{
    File as Config, Source,
    file::{Metadata, includes, init},
    path::interpolate,
};

use super::{Repository, user_home};
use crate::base::files::Sources;

/// What git ignores in a worktree besides its `.gitignore` files.
pub struct IgnoreSettings {
    /// `info/exclude`, then `core.excludesFile`: the order in which they are asked.
    pub exclude_files: [Option<PathBuf>; 2],
    pub ignore_case: bool,
}

impl IgnoreSettings {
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

        let mut excludes_file = xdg.as_ref().map(|dir| dir.join("ignore"));
        let mut ignore_case = false;
        let layers = [
            (Some(PathBuf::from("/etc/gitconfig")), Source::System),
            (xdg.map(|dir| dir.join("config")), Source::Git),
            (home.as_ref().map(|home| home.join(".gitconfig")), Source::User),
            (repository.map(|repository| repository.common_dir.join("config")), Source::Local),
            (repository.map(|repository| repository.git_dir.join("config.worktree")), Source::Worktree),
        ];
        for (path, source) in layers {
            let Some(path) = path else { continue };
            sources.note(&path);
            if !path.is_file() {
                continue;
            }
            let Ok(Some(config)) = Config::from_paths_metadata([Metadata::from(source).at(&path)], options) else {
                continue;
            };
            let mut included: Vec<_> = config.sections().filter_map(|section| section.meta().path.clone()).collect();
            included.dedup();
            included.iter().filter(|included| **included != path).for_each(|included| sources.note(included));
            if let Some(file) = config.path("core.excludesFile") {
                excludes_file = file.interpolate(interpolation).ok().map(|file| top.join(file));
            }
            if let Ok(Some(value)) = config.boolean("core.ignoreCase") {
                ignore_case = value;
            }
        }
        let exclude_files = [repository.map(|repository| repository.common_dir.join("info/exclude")), excludes_file];
        exclude_files.iter().flatten().for_each(|file| sources.note(file));
        Self { exclude_files, ignore_case }
    }
}
