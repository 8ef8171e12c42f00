//! What one command does to the shell and to the reading, once its words are expanded.

use std::path::{Path, PathBuf};

use brush_parser::ast::CompoundCommand;
use bstr::ByteSlice;

use super::{
    argument::Argument,
    commands::effects_of,
    dialect::Dialect,
    effect::{Code, Effect, Invocation, Script},
    scope::Scope,
    state::Shell,
    syntax::is_shell_script,
};
use crate::platform::base::paths;

/// A longer script is generated, and counts as any other program.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;

/// The states that the shell may be in if the last command failed. The scope has those if it did not.
pub type IfFailed = Scope;

/// One way to read a simple command, as it is put together.
#[derive(Default)]
pub struct Parts {
    pub assignments: Vec<(String, Vec<Argument>)>,
    pub arguments: Vec<Argument>,
    pub document: Option<String>,
    pub source: Option<Argument>,
}

impl Shell<'_> {
    pub(super) fn run_parts(&mut self, parts: Parts, dir: &Path) -> IfFailed {
        let is_for_command = parts.arguments.first().is_some_and(|name| !declares(name));
        let before = self.scope.clone();
        for (name, words) in &parts.assignments {
            self.scope.set(name, words.clone());
            if is_for_command {
                self.scope.export(name);
            }
        }
        let failed = self.run_arguments(&parts, dir);
        if is_for_command && !parts.assignments.is_empty() {
            self.scope.join_variables(&before);
        }
        failed.unwrap_or_else(|| self.scope.clone())
    }

    /// `None` if failing makes no difference to the shell.
    fn run_arguments(&mut self, parts: &Parts, dir: &Path) -> Option<IfFailed> {
        let Parts { arguments, document, source, .. } = parts;
        let (name, rest) = arguments.split_first()?;
        if let Some(body) = self.functions.get(&*name.text.to_str_lossy()).cloned() {
            self.call(&body, rest);
            return None;
        }
        self.may_spend(self.input.len());
        let (document, source, input) = (document.as_deref(), source.as_ref(), &self.input);
        let effects = effects_of(&Invocation { arguments, dir, document, source, input, machine: self.machine });
        // Any other program may be a filter.
        if !effects.iter().any(|effect| matches!(effect, Effect::Prints(_))) {
            self.output.extend(self.input.iter().filter(|it| !it.may_be_anywhere()).map(|it| it.clone().unsure()));
            self.output.push(Argument::unknown());
        }
        effects.into_iter().filter_map(|effect| self.apply(effect, dir)).last()
    }

    fn apply(&mut self, effect: Effect, dir: &Path) -> Option<IfFailed> {
        match effect {
            Effect::Endangers(danger) => self.note(danger),
            Effect::EndangersAnything => self.is_unsure = true,
            Effect::IsGiven { words, dir } => {
                let words = words.into_iter().chain(self.scope.environment().cloned());
                self.given.extend(words.map(|word| (word, dir.clone())));
            }
            Effect::Mentions(path) => self.note_mention(&path),
            Effect::Stirs(path) => self.reading.stirred.push(path),
            Effect::WorksIn(dir) => self.note_entering(&dir),
            Effect::DisablesWipsnap => self.reading.disables_wipsnap = true,
            Effect::ErasesSnapshots => self.reading.erases_snapshots = true,
            Effect::MindsLinks => self.reading.minds_links = true,
            Effect::DiscardsWithGit => self.reading.discards_with_git = true,
            Effect::Removes(which) => self.reading.removes_worktrees = self.reading.removes_worktrees.max(Some(which)),
            Effect::Prints(words) => self.output.extend(words),
            Effect::Sets { variable, words } => self.scope.set(&variable, words),
            Effect::Exports(variable) => self.scope.export(&variable),
            Effect::ChangesGlobs => self.has_other_globs = true,
            Effect::Jumps => self.jumped.join(self.scope.clone()),
            Effect::Runs(script) => self.run_script(script),
            Effect::GoesBack => {
                self.scope.dirs.extend(self.scope.former_dirs.clone());
                self.scope.former_dirs.insert(dir.to_owned());
            }
            Effect::GoesTo(Some(new)) => return Some(self.change_dir(dir, new)),
            Effect::GoesTo(None) => self.give_up(),
        }
        None
    }

    fn call(&mut self, function: &CompoundCommand, arguments: &[Argument]) {
        let (before, outer) = (self.scope.clone(), std::mem::take(&mut self.jumped));
        self.scope.set("@", arguments.to_vec());
        self.nested(|shell| shell.run_block(function));
        let returned = std::mem::replace(&mut self.jumped, outer);
        self.may_also_be_in(returned);
        // Any variable that it has set may have been its own.
        self.scope.join_variables(&before);
        self.scope.set_values("@", before.values("@"));
    }

    fn run_script(&mut self, Script { code, own_dir, words }: Script) {
        let (outer, was_in_script) = (self.scope.clone(), self.is_in_script);
        if let Some(dir) = &own_dir {
            self.scope = outer.clone().in_dir(dir);
            self.scope.start_child();
        }
        if let Some((name, arguments)) = words.split_first() {
            self.scope.set("0", vec![name.clone()]);
            self.scope.set("@", arguments.to_vec());
        }
        match &code {
            Code::Text(dialect, text) => self.run_in(*dialect, text),
            Code::File(path) | Code::Program(path) => {
                self.reading.minds_links = true;
                // The command itself may have written it.
                self.is_unsure |= self.may_have_touched(&paths::normalized(path));
                let content = (!was_in_script).then(|| self.machine.content(path, MAX_SCRIPT_BYTES)).flatten();
                if let Some(content) = content.filter(|it| matches!(code, Code::File(_)) || is_shell_script(it)) {
                    let text = encoding_rs::UTF_8.decode(&content).0.replace("\r\n", "\n");
                    self.reading.note_words(&text);
                    self.is_in_script = true;
                    let dialect = Dialect::of_script(path);
                    // Only a POSIX shell gives a script the name that it was called by.
                    if dialect != Dialect::Posix {
                        self.scope.set("0", vec![Argument::of_path(&paths::normalized(path))]);
                    }
                    self.perhaps(|shell| shell.run_in(dialect, &text));
                    self.is_in_script = false;
                }
            }
        }
        if own_dir.is_some() {
            self.scope = outer;
        }
    }

    fn change_dir(&mut self, old: &Path, new: PathBuf) -> IfFailed {
        let may_fail = self.may_have_touched(&new) || !self.machine.is_dir(&new);
        let failed = if may_fail { self.scope.clone() } else { Scope::default() };
        self.note_entering(&new);
        self.scope.former_dirs.insert(old.to_owned());
        self.scope.dirs = [new].into();
        failed
    }
}

pub fn declares(program: &Argument) -> bool {
    program.is("export local declare typeset readonly")
}
