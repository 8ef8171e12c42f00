//! Giving git back what it had. Nothing that works in a repository is moved or replaced, but for its index
//! and for settings that are asked for.

use std::{collections::BTreeMap, fs::File, path::Path};

use anyhow::{Result, anyhow, bail};
use bstr::{BString, ByteSlice};

use super::{
    rebuild::{Rebuilder, link_from_mirror, write_git_file},
    trash::Trash,
};
use crate::{
    engine::history::History,
    model::{GitItem, GitPart, GitPlace, LFS_OBJECTS, Left, Location, Oid, RepoPath, SettingsFile, Stash},
    platform::{
        base::text,
        sys::{bytes, stamp::Stamp},
    },
    scan::rescue::{Condition, repository_of, with_settings_of_branch},
    storage::git::{Git, Repository},
};

/// Works on the repositories of one project.
pub struct Mender<'a> {
    pub history: &'a History,
    pub root: &'a Path,
}

impl Mender<'_> {
    /// Where `item` would come back. `None` if it is there.
    pub fn plan(&self, item: &GitItem) -> Option<Location> {
        let GitItem { place, part } = item;

        match (part, repository_of(place, self.root)) {
            (GitPart::Staged { .. }, _) => None,
            (GitPart::Repository(state), _) => {
                (!matches!(self.history.contents.condition_of(state, self.root), Condition::Whole))
                    .then(|| item.location())
            }
            (GitPart::Ref { name, tip }, Some(repository)) => {
                Some(place.dot_git().join(free_name(&repository, name, *tip)?))
            }
            (GitPart::Stash(stash), Some(repository)) if repository.stashes().contains(&stash.id) => None,
            (GitPart::Settings(file), Some(repository))
                if self
                    .history
                    .contents
                    .merge_settings(file, place, &repository)
                    .is_ok_and(|it| !it.lacks_anything()) =>
            {
                None
            }
            _ => Some(item.location()),
        }
    }

    /// Returns what it lacks now that it is back, if anything.
    pub fn bring_back(&self, item: &GitItem, trash: &mut Trash) -> Result<Option<String>> {
        let GitItem { place, part } = item;
        let repository = || {
            repository_of(place, self.root)
                .ok_or_else(|| anyhow!("its repository is gone; recover that first, or make one with `git init`"))
        };
        match part {
            GitPart::Repository(state) => {
                return Rebuilder { contents: &self.history.contents, root: self.root, state }.run(trash);
            }
            GitPart::Ref { name, tip } => {
                let repository = repository()?;
                self.add_ref(place, &repository, name, *tip)?;
                if let Some(branch) =
                    name.strip_prefix(b"refs/heads/").filter(|_| repository.resolve(name.as_ref()) == Some(*tip))
                {
                    return Ok(self
                        .add_settings_of(branch, item, &repository)
                        .err()
                        .map(|error| format!("it lacks its settings: {error:#}")));
                }
            }
            GitPart::Stash(Stash { id, message }) => {
                let repository = repository()?;
                self.copy_commit(place, &repository, *id)?;
                let git = git_as_author(&repository)
                    .args(["update-ref", "--create-reflog", "-m"])
                    .args([bytes::as_path(message)]);
                git.args(["refs/stash", &id.to_string()]).run()?;
            }
            GitPart::Settings(file) => return self.put_back_settings(file, item, &repository()?, trash),
            GitPart::Staged { .. } => {}
        }
        Ok(None)
    }

    fn put_back_settings(
        &self,
        file: &SettingsFile,
        item: &GitItem,
        repository: &Repository,
        trash: &mut Trash,
    ) -> Result<Option<String>> {
        let merge = self.history.contents.merge_settings(file, &item.place, repository)?;
        let conflict = || {
            let step = self.history.last_dropped(|other| other == item).ok().flatten();
            let id = step.map(|(step, _)| step.id.short() + " ").unwrap_or_default();
            format!(
                "later work in it stays; `wipsnap recover {id}{}` replaces that",
                text::path_argument(&item.location())
            )
        };
        let Some(content) = merge.content else { bail!(conflict()) };
        let on_disk = file.path.on_disk(&repository.common_dir)?;
        let (at, present) = (Location::of(self.root, &on_disk), Stamp::of_entry(&on_disk));
        match present {
            Some(now) if now.is_symlink() || file.stamp.is_symlink() => trash.take_from(&at)?,
            // Where the step left nothing, the merge only adds.
            Some(_) if file.left != Left::Nothing || file.replaces_later_work => {
                trash.copy(&at, &mut File::open(&on_disk)?)?
            }
            _ => {}
        }
        // What either version kept from others may be in the merged one.
        let is_private = present.is_some_and(|now| now.mode & 0o077 == 0);
        write_git_file(&on_disk, if is_private { file.stamp.mode & !0o077 } else { file.stamp.mode }, content)?;
        Ok(merge.has_conflict.then(conflict))
    }

    /// Git removes a branch's upstream and description along with it.
    fn add_settings_of(&self, branch: &[u8], item: &GitItem, repository: &Repository) -> Result<()> {
        let Some((step, _)) = self.history.last_dropped(|other| other == item)? else { return Ok(()) };
        let (contents, config) = (&self.history.contents, repository.common_dir.join("config"));
        let before = contents.repositories(&step.base.state)?.into_iter().find(|it| it.place == item.place);
        let Some((before, now)) = before.zip(Stamp::of_entry(&config)) else { return Ok(()) };
        let merged = with_settings_of_branch(branch, &before, repository, &contents.saved.chunks)?;
        merged.filter(|_| now.is_regular()).map_or(Ok(()), |merged| write_git_file(&config, now.mode, merged))
    }

    fn add_ref(&self, place: &GitPlace, repository: &Repository, name: &BString, tip: Oid) -> Result<()> {
        let Some(name) = free_name(repository, name, tip) else { return Ok(()) };
        self.copy_commit(place, repository, tip)?;
        // The empty old value has git refuse if the name was taken just now.
        let arguments = [bytes::as_path(&name).as_os_str().to_owned(), tip.to_string().into(), "".into()];
        git_as_author(repository).args(["update-ref", "-m", "recovered by wipsnap"]).args(arguments).run().map(drop)
    }

    /// Gives `repository` all that `commit` needs. Which of the LFS files those are, only LFS can tell.
    fn copy_commit(&self, place: &GitPlace, repository: &Repository, commit: Oid) -> Result<()> {
        link_from_mirror(&self.history.contents.mirror_of(place), &repository.common_dir, |path| {
            path.is_within(RepoPath::new(LFS_OBJECTS))
        })?;
        self.copy_objects(repository, &[commit], &["--revs"])
    }

    /// Gives `repository` the objects that it lacks: these, or with `--revs` all that these need.
    pub fn copy_objects(&self, repository: &Repository, ids: &[Oid], options: &[&str]) -> Result<()> {
        let list = |ids: &mut dyn Iterator<Item = Oid>, prefix: &str| {
            String::from_iter(ids.map(|id| format!("{prefix}{id}\n")))
        };
        let mut wanted = list(&mut ids.iter().copied(), "");
        if !options.is_empty() {
            wanted += &list(
                &mut repository
                    .refs("refs/heads/")
                    .into_iter()
                    .chain(repository.refs("refs/remotes/"))
                    .map(|(_, tip)| tip),
                "^",
            );
        }
        let git = self
            .history
            .contents
            .git_in(&repository.git_dir)
            .args(["pack-objects", "--quiet", "--non-empty"])
            .args(options);
        git.args([repository.common_dir.join("objects/pack/pack")])
            .input(wanted.as_bytes(), &repository.common_dir)?
            .run()
            .map(drop)
    }
}

/// `name`, or one like it if another ref is in the way of that. `None` if `tip` has such a name already.
fn free_name(repository: &Repository, name: &BString, tip: Oid) -> Option<BString> {
    let taken = BTreeMap::from_iter(repository.refs("refs/"));
    // No ref can be named as if another were its folder.
    let name = match RepoPath::new(name).parents().find(|folder| taken.contains_key(folder.as_bstr())) {
        Some(folder) => [folder.as_bytes(), &name[folder.len()..].replace("/", "-")].concat().into(),
        None => name.clone(),
    };
    let is_a_folder =
        |name: &BString| taken.keys().any(|other| other != name && RepoPath::new(other).is_within(RepoPath::new(name)));
    let suffixes =
        [String::new(), "-recovered".to_owned()].into_iter().chain((2..).map(|number| format!("-recovered-{number}")));
    let mut names = suffixes.map(|suffix| BString::from([&name, suffix.as_bytes()].concat()));
    names
        .find(|name| taken.get(name).is_none_or(|it| *it == tip) && !is_a_folder(name))
        .filter(|name| !taken.contains_key(name))
}

/// A ref's log names who moved it, and the user's own configuration is not read.
fn git_as_author(repository: &Repository) -> Git {
    Git::local(&repository.git_dir).env("GIT_COMMITTER_NAME", "wipsnap").env("GIT_COMMITTER_EMAIL", "wipsnap@localhost")
}
