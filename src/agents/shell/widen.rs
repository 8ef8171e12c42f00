//! Adding to what a command plainly destroys all that it may.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use super::{
    argument::{Argument, HOLE, leads_away},
    machine::Machine,
    reading::Reading,
    state::{MAX_PLACES, Shell},
};
use crate::{
    model::{Certainty, Danger, Extent, Harm},
    platform::{
        base::paths,
        sys::{bytes, mounts, platform::is_windows},
    },
};

/// So many paths are looked for on the disk, each time that words are searched for paths.
const MAX_LOOKUPS: usize = 10_000;
/// A larger file is not taken for a list of paths.
const MAX_LIST_BYTES: u64 = 64 << 10;

impl Shell<'_> {
    pub fn finish(mut self) -> Reading {
        add_moves_to_vacated_places(&mut self.reading.dangers);
        let moved = follow_moves(&mut self.reading.dangers);
        self.add_stirred();
        if self.is_incomplete {
            self.reading
                .dangers
                .push(Danger { extent: Extent::Unknown, ..Danger::new(self.start.clone(), Harm::Remove) });
            self.reading.discards_with_git |= self.reading.may_run_git;
            self.reading.minds_links = true;
        }
        if self.is_incomplete || self.is_unsure {
            let said = existing_paths(&self.said, self.machine);
            let listed = self.listed_in(&said);
            let mentioned = said.into_iter().chain(listed).filter(|path| *path != self.start);
            self.reading.dangers.extend(mentioned.map(|path| Danger::possible(path, Harm::Remove)));
        }

        let away =
            self.said.iter().filter(|(word, dir)| word.is_known() && (*dir != self.start || leads_away(&word.text)));
        let values = self.said.iter().filter(|(word, _)| word.is_known()).filter_map(|(word, dir)| {
            let (_, value) = word.text.split_once_str("=").filter(|(_, value)| leads_away(value))?;
            Some(Argument::new(value).path_from(dir))
        });
        self.reading.spoken = away.map(|(word, dir)| word.path_from(dir)).chain(values).take(MAX_LOOKUPS).collect();

        let temporary = self.machine.variable("TMPDIR").map(|dir| bytes::as_path(&dir).to_owned());
        let is_somebodys = |path: &Path| {
            let path = paths::normalized(path);
            Some(&path) != temporary.as_ref() && !mounts::is_the_systems(&path)
        };
        let mut seen = BTreeSet::new();
        self.reading.dangers.retain(|danger| {
            (danger.certainty != Certainty::Possible || is_somebodys(&danger.path)) && seen.insert(danger.clone())
        });
        self.reading.given = existing_paths(&self.given, self.machine).into_iter().chain(moved).collect();
        self.reading.given.retain(|path| is_somebodys(path));
        self.reading
    }

    /// The paths that lead away from the present folder, and that those of `files` have which may be lists.
    fn listed_in(&self, files: &BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        let lists = files.iter().take(MAX_PLACES).filter_map(|file| self.machine.content(file, MAX_LIST_BYTES));
        let lists = Vec::from_iter(lists);
        let lines = lists.iter().flat_map(|list| list.split(|byte| b"\r\n\0".contains(byte)));
        let paths = lines.filter(|line| leads_away(line)).map(|line| self.start.join(bytes::as_path(line)));
        paths.take(MAX_LOOKUPS).filter(|path| self.machine.exists(path)).collect()
    }

    /// A file that is changed before it goes cannot be kept by linking or holding it.
    fn add_stirred(&mut self) {
        let Reading { dangers, stirred, .. } = &mut self.reading;
        for path in stirred.iter().take(MAX_PLACES).map(|path| paths::normalized(path)) {
            if dangers.iter().any(|it| it.harm == Harm::Remove && path.starts_with(paths::normalized(&it.path))) {
                dangers.push(Danger::possible(path, Harm::Edit));
            }
        }
    }
}

/// A move into a folder that has gone by then takes that folder's place.
fn add_moves_to_vacated_places(dangers: &mut Vec<Danger>) {
    let mut vacated = BTreeSet::new();
    for danger in std::mem::take(dangers) {
        if let Harm::Move(to) = &danger.harm
            && let Some(folder) = to.parent().filter(|folder| vacated.contains(&paths::normalized(folder)))
        {
            dangers.push(Danger { harm: Harm::Move(folder.to_owned()), ..danger.clone() });
        }
        if matches!(danger.harm, Harm::Remove | Harm::Move(_)) && danger.extent == Extent::All {
            vacated.insert(paths::normalized(&danger.path));
        }
        dangers.push(danger);
    }
}

/// What was moved is destroyed after all if the place that it went to is. Returns what else was moved before some
/// harm, which a glob may find in its new place.
fn follow_moves(dangers: &mut [Danger]) -> Vec<PathBuf> {
    let (mut later, mut moved) = (BTreeMap::<PathBuf, Harm>::new(), Vec::new());
    for danger in dangers.iter_mut().rev() {
        if let Harm::Move(to) = &danger.harm {
            let to = paths::normalized(to);
            let beneath = later.range(to.clone()..).take_while(|(path, _)| path.starts_with(&to));
            let harms =
                Vec::from_iter(beneath.map(|(_, harm)| harm).chain(to.ancestors().filter_map(|it| later.get(it))));
            if !harms.is_empty() {
                danger.harm = if harms.contains(&&Harm::Write) { Harm::Write } else { Harm::Remove };
            } else if !later.is_empty() {
                moved.push(danger.path.clone());
            }
        }
        if !matches!(danger.harm, Harm::Move(_)) {
            later.entry(paths::normalized(&danger.path)).or_insert(danger.harm.clone());
        }
    }
    moved
}

/// The paths that `words` are or hold.
fn existing_paths(words: &[(Argument, PathBuf)], machine: &dyn Machine) -> BTreeSet<PathBuf> {
    let home = machine.variable("HOME").unwrap_or_default();
    let words = BTreeSet::from_iter(words);
    let wholes = words.iter().map(|(word, dir)| (word.clone(), dir));
    let parts =
        words.iter().flat_map(|(word, dir)| paths_within(&word.text, &home).into_iter().map(move |it| (it, dir)));
    let candidates = parts.chain(wholes).take(MAX_LOOKUPS).flat_map(|(word, dir)| word.places(dir, machine));
    candidates.filter(|path| machine.exists(path)).collect()
}

/// The paths in an option or a piece of code that lead away from the present folder.
fn paths_within(text: &[u8], home: &[u8]) -> BTreeSet<Argument> {
    let marks: &[u8] = if is_windows() { b"'\"`(),;=[]<>|&+@" } else { b"'\"`(),;=[]<>|&+@:\\" };
    let is_apart = |byte: &u8| byte.is_ascii_whitespace() || marks.contains(byte);
    // A name with a space in it is between quotes, or is all of an option's value.
    let quoted = [b'\'', b'"', b'='].into_iter().flat_map(|mark| text.split(move |byte| *byte == mark).skip(1));
    let after_letter = text.strip_prefix(b"-").and_then(|option| option.get(1..));
    let path = |piece: &[u8]| {
        let piece = &*bytes::with_slashes(piece);
        let in_home = ["~", "$HOME", "${HOME}"].iter().find_map(|start| piece.strip_prefix(start.as_bytes()));
        let mut path = in_home.map_or_else(|| piece.to_vec(), |rest| [home, rest].concat());
        if let Some(open) = path.find_byteset("*?{$%") {
            path[open] = HOLE;
        }
        leads_away(&path).then(|| Argument::new(path))
    };
    text.split(is_apart).chain(quoted).chain(after_letter).filter_map(path).collect()
}
