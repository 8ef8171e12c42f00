//! Finding damage in stored trees, and saving what is sound in them.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    reader::Objects,
    sink::Sink,
    tree::{TreeBuilder, TreeEntry},
};
use crate::model::{Mode, Oid, RepoPath, RepoPathBuf, State};

/// Reads whole states, each object once however many states share it.
pub struct Checker<'a> {
    objects: &'a Objects,
    sink: &'a dyn Sink,
    /// The sound part of each object that has been read.
    seen: HashMap<Oid, Option<Oid>>,
    /// Each damaged object, with the first path that it was found at.
    pub damaged: Vec<(Oid, RepoPathBuf)>,
}

impl<'a> Checker<'a> {
    /// Trees from which damaged entries were dropped go to `sink`.
    pub fn new(objects: &'a Objects, sink: &'a dyn Sink) -> Self {
        Self { objects, sink, seen: HashMap::new(), damaged: Vec::new() }
    }

    /// `state` without its damaged entries, which is `state` itself if it is whole.
    pub fn sound_part(&mut self, state: &State) -> Result<State> {
        let mut sound = |root: Oid| {
            anyhow::Ok(self.check(root, Mode::Tree, RepoPath::root())?.unwrap_or(Oid::empty_tree(root.hash_kind())))
        };
        Ok(State { files: sound(state.files)?, marks: sound(state.marks)?, ignored: sound(state.ignored)?, ..*state })
    }

    /// The sound part of `base`, with each damaged file as `after` has it. Were it left out, the step would seem to
    /// have made the file, and an undo would remove it.
    pub fn sound_base(&mut self, base: &State, after: &State) -> Result<State> {
        let root = |id| TreeEntry { name: "".into(), mode: Mode::Tree, id };
        let files = self.patch(&root(base.files), Some(&root(after.files)), RepoPath::root())?;
        Ok(State { files: files.map_or(Oid::empty_tree(self.objects.hash), |it| it.id), ..self.sound_part(base)? })
    }

    fn patch(&mut self, entry: &TreeEntry, stand_in: Option<&TreeEntry>, path: &RepoPath) -> Result<Option<TreeEntry>> {
        if entry.id.is_empty_tree() || self.check(entry.id, entry.mode, path)? == Some(entry.id) {
            return Ok(Some(entry.clone()));
        }
        if entry.mode != Mode::Tree || self.objects.is_lost(entry.id, gix::objs::Kind::Tree)? {
            let Some(stand_in) = stand_in else { return Ok(None) };
            return Ok(self.check(stand_in.id, stand_in.mode, path)?.map(|id| TreeEntry { id, ..stand_in.clone() }));
        }
        let stand_ins = stand_in.and_then(|folder| self.objects.tree(folder.id).ok()).unwrap_or_default();
        let mut builder = TreeBuilder::new();
        for child in &self.objects.tree(entry.id)?.0 {
            if let Some(sound) = self.patch(child, stand_ins.find(&child.name), &path.join(&child.name))? {
                builder.add(sound.name, sound.mode, sound.id);
            }
        }
        Ok(builder.write(self.sink, None)?.map(|id| TreeEntry { id, ..entry.clone() }))
    }

    fn check(&mut self, id: Oid, mode: Mode, path: &RepoPath) -> Result<Option<Oid>> {
        if let Some(sound) = self.seen.get(&id) {
            return Ok(*sound);
        }
        let kind = if mode == Mode::Tree { gix::objs::Kind::Tree } else { gix::objs::Kind::Blob };
        let sound = if mode == Mode::Commit {
            Some(id)
        } else if self.objects.is_lost(id, kind)? {
            self.damaged.push((id, path.to_owned()));
            None
        } else if mode == Mode::Tree {
            let mut builder = TreeBuilder::new();
            let tree = self.objects.tree(id)?;
            for entry in &tree.0 {
                if let Some(sound) = self.check(entry.id, entry.mode, &path.join(&entry.name))? {
                    builder.add(&entry.name, entry.mode, sound);
                }
            }
            builder.write(self.sink, Some(id))?
        } else {
            Some(id)
        };
        self.seen.insert(id, sound);
        Ok(sound)
    }
}

impl Objects {
    /// Whether `is_sound` says yes to every object that the tree `after` has and `before` lacks.
    pub fn all_added(&self, before: Oid, after: Oid, is_sound: &mut dyn FnMut(Oid) -> bool) -> bool {
        if before == after || after.is_empty_tree() {
            return true;
        }
        let (true, Ok(new)) = (is_sound(after), self.tree(after)) else { return false };
        let old = self.tree(before).unwrap_or_default();
        old.differences(&new).all(|(_, [old, new])| match new {
            Some(new) if new.mode == Mode::Tree => {
                let old = old.filter(|old| old.mode == Mode::Tree).map_or(Oid::empty_tree(self.hash), |old| old.id);
                self.all_added(old, new.id, is_sound)
            }
            Some(new) if new.mode != Mode::Commit => is_sound(new.id),
            _ => true,
        })
    }
}
