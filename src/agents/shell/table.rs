//! Gathering the effects of one command.

use std::path::PathBuf;

use super::{
    argument::Argument,
    effect::{Code, Effect, Invocation, Script},
};
use crate::model::{Certainty, Danger, Extent, Harm};

pub struct Table<'a> {
    /// Where the command works, which its options may change.
    pub dir: PathBuf,
    pub invocation: &'a Invocation<'a>,
    pub effects: Vec<Effect>,
    /// How many commands such as `sudo` have stood in front so far.
    pub wrappers: usize,
}

impl<'a> Table<'a> {
    pub fn new(invocation: &'a Invocation<'a>) -> Self {
        Self { dir: invocation.dir.to_owned(), invocation, effects: Vec::new(), wrappers: 0 }
    }

    pub fn harm<'b>(&mut self, targets: impl IntoIterator<Item = &'b Argument>, harm: &Harm) {
        self.harm_with(Certainty::Certain, targets, harm);
    }

    pub fn harm_with<'b>(
        &mut self,
        certainty: Certainty,
        targets: impl IntoIterator<Item = &'b Argument>,
        harm: &Harm,
    ) {
        for target in targets {
            if target.may_be_anywhere() {
                let here = Danger { extent: Extent::Unknown, ..Danger::new(self.dir.clone(), harm.clone()) };
                self.effects.extend([Effect::Endangers(here), Effect::EndangersAnything]);
                self.give(&[]);
            }
            let certainty = if target.is_sure && !target.has_hole() { certainty } else { Certainty::Possible };
            for path in target.places(&self.dir, self.invocation.machine) {
                let danger = Danger { path, harm: harm.clone(), extent: target.extent.clone(), certainty };
                self.effects.push(Effect::Endangers(danger));
            }
        }
    }

    /// It may do anything to what `arguments` or its input name, and in the folder where it works.
    pub fn give(&mut self, arguments: &[Argument]) {
        let Invocation { document, input, .. } = self.invocation;
        let besides = document.map(Argument::new).into_iter().chain([Argument::new(".")]);
        let words = arguments.iter().chain(*input).cloned().chain(besides).collect();
        self.effects.push(Effect::IsGiven { words, dir: self.dir.clone() });
    }

    /// Starts another shell. `words` are its name and its arguments.
    pub fn run(&mut self, code: Code, words: &[Argument]) {
        let words = if words.is_empty() { vec![Argument::new("sh")] } else { words.to_vec() };
        self.effects.push(Effect::Runs(Script { code, own_dir: Some(self.dir.clone()), words }));
    }

    pub fn print(&mut self, words: impl IntoIterator<Item = Argument>) {
        self.effects.push(Effect::Prints(words.into_iter().collect()));
    }

    pub fn enter<'b>(&mut self, dirs: impl Iterator<Item = &'b Argument>) {
        for dir in dirs {
            self.effects.extend(dir.has_hole().then_some(Effect::EndangersAnything));
            self.dir = dir.path_from(&self.dir);
            self.effects.push(Effect::WorksIn(self.dir.clone()));
        }
    }

    pub fn is_dir(&self, argument: &Argument) -> bool {
        self.invocation.machine.is_dir(&argument.path_from(&self.dir))
    }
}
