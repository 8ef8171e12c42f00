//! Giving git back what it had. Nothing that works in a repository is moved or replaced, but for its index
//! and for settings that are asked for.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Result, anyhow, bail, ensure};
use bstr::BString;

use super::{
    rebuild::{Rebuilder, link_from_mirror, why_not_whole, write_git_file},
    trash::Trash,
};
use crate::{
    engine::history::History,
    model::{
        GitItem, GitPart, GitPlace, Kind, LFS_OBJECTS, Location, Oid, RepoPath, Selection, SettingsFile, Snapshot,
        Stash, State,
    },
    platform::{
        base::{error::IfPresent, text},
        sys::{bytes, stamp::Stamp},
    },
    scan::rescue::{Condition, is_behind_link, repository_of, with_settings_of_branch},
    storage::git::{Committed, Git, Repository},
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
                (!self.history.contents.condition_of(state, self.root).needs_no_mending()).then(|| item.location())
            }
            (GitPart::Ref { name, tip }, Some(repository)) => {
                Some(place.dot_git().join(Committed::open(repository).free_name(name, *tip)?))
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

    /// Copies the file of settings that `item` is to change to the trash, unless `disk` has a sound copy of it.
    pub fn keep_present(&self, item: &GitItem, disk: &State, trash: &mut Trash) -> Result<()> {
        let (GitPart::Settings(file), Some(repository)) = (&item.part, repository_of(&item.place, self.root)) else {
            return Ok(());
        };
        let (contents, on_disk) = (&self.history.contents, file.path.on_disk(&repository.common_dir)?);
        let is_own = !on_disk.is_symlink() && !is_behind_link(file, &repository);
        let Some(present) = fs::read(&on_disk).if_present()?.filter(|_| is_own) else { return Ok(()) };
        let recorded = contents.repository_in(disk, &item.place).unwrap_or_default();
        let copy = recorded.and_then(|state| contents.git_file(state.entries.get(&file.path)?.1?).ok());
        if copy == Some(present) {
            Ok(())
        } else {
            trash.copy(&Location::of(self.root, &on_disk), &mut File::open(&on_disk)?)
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

    /// What to say if something stands in the way of some of `item`, and whether the rest can come back all the same.
    pub fn conflict_in(&self, item: &GitItem) -> Option<(String, bool)> {
        if let GitPart::Repository(state) = &item.part {
            let Condition::Replaced { other, lack } = self.history.contents.condition_of(state, self.root) else {
                return None;
            };
            return Some((why_not_whole(&lack?), !other.ruins.is_empty()));
        }
        let file = item.settings()?;
        let repository = repository_of(&item.place, self.root)?;
        let merge = self.history.contents.merge_settings(file, &item.place, &repository).ok()?;
        if merge.lacks_anything() && is_behind_link(file, &repository) {
            return Some((self.way_around_link(item), false));
        }
        merge.has_conflict.then(|| (self.way_over_later_work(item), merge.content.is_some()))
    }

    fn way_over_later_work(&self, item: &GitItem) -> String {
        format!("later work in it stays; `{}` replaces that", self.command_for(item))
    }

    fn way_around_link(&self, item: &GitItem) -> String {
        format!("its folder has become a symlink; remove that link, and run `{}`", self.command_for(item))
    }

    /// The command that brings back just these settings.
    fn command_for(&self, item: &GitItem) -> String {
        let had = |item: &GitItem| item.settings().map(|file| (item.location(), file.had));
        let step = self.history.last_dropped(|other| had(other) == had(item)).ok().flatten();
        let id = step.map(|(step, _)| step.id.short() + " ").unwrap_or_default();
        format!("wipsnap recover {id}{}", text::path_argument(&item.location()))
    }

    fn put_back_settings(
        &self,
        file: &SettingsFile,
        item: &GitItem,
        repository: &Repository,
        trash: &mut Trash,
    ) -> Result<Option<String>> {
        let merge = self.history.contents.merge_settings(file, &item.place, repository)?;
        let Some(content) = merge.content else { bail!(self.way_over_later_work(item)) };
        ensure!(!is_behind_link(file, repository), self.way_around_link(item));
        let on_disk = file.path.on_disk(&repository.common_dir)?;
        let present = Stamp::of_entry(&on_disk);
        if present.is_some_and(|now| now.is_symlink() || file.stamp.is_symlink()) {
            trash.take_from(&Location::of(self.root, &on_disk))?;
        }
        // What either version kept from others may be in the merged one.
        let is_private = present.is_some_and(|now| now.mode & 0o077 == 0);
        write_git_file(&on_disk, if is_private { file.stamp.mode & !0o077 } else { file.stamp.mode }, content)?;
        Ok(merge.has_conflict.then(|| self.way_over_later_work(item)))
    }

    /// Git removes a branch's upstream and description along with it.
    fn add_settings_of(&self, branch: &[u8], item: &GitItem, repository: &Repository) -> Result<()> {
        let Some((step, _)) = self.history.last_dropped(|other| other == item)? else { return Ok(()) };
        let (contents, config) = (&self.history.contents, repository.common_dir.join("config"));
        let before = contents.repository_in(&step.base.state, &item.place)?;
        let Some((before, now)) = before.zip(Stamp::of_entry(&config)) else { return Ok(()) };
        let merged = with_settings_of_branch(branch, &before, repository, &contents.saved.chunks)?;
        merged.filter(|_| now.is_regular()).map_or(Ok(()), |merged| write_git_file(&config, now.mode, merged))
    }

    fn add_ref(&self, place: &GitPlace, repository: &Repository, name: &BString, tip: Oid) -> Result<()> {
        let Some(name) = Committed::open(repository.clone()).free_name(name, tip) else { return Ok(()) };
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

/// What undoing `steps`, which come newest first, gives back to git. A branch or stash that they made stays gone.
pub fn taken_from_git(steps: &[&Snapshot], selection: &Selection, history: &History) -> Result<Vec<GitItem>> {
    let mut taken = history.settings_taken_by(steps)?;
    let at_start =
        steps.last().and_then(|first| history.contents.repositories(&first.base.state).ok()).unwrap_or_default();
    let was_there = |item: &GitItem| {
        let start = at_start.iter().find(|state| state.place == item.place);
        match &item.part {
            GitPart::Repository(_) => true,
            GitPart::Ref { name, tip } => {
                start.is_none_or(|it| it.refs.contains_key(name) || (it.branch.is_none() && it.head == Some(*tip)))
            }
            GitPart::Stash(stash) => start.is_none_or(|it| it.stashes.contains(stash)),
            GitPart::Staged { .. } | GitPart::Settings(_) => false,
        }
    };
    for step in steps.iter().filter(|step| step.kind() != Kind::Restore) {
        taken.extend(history.dropped_by(step)?.into_iter().filter(was_there));
    }
    taken.retain(|item| selection.contains(&item.location()));
    Ok(taken)
}

/// A ref's log names who moved it, and the user's own configuration is not read.
fn git_as_author(repository: &Repository) -> Git {
    Git::local(&repository.git_dir).env("GIT_COMMITTER_NAME", "wipsnap").env("GIT_COMMITTER_EMAIL", "wipsnap@localhost")
}
