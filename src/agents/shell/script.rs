//! Following a script's control flow, directories and variables to each command that it may run.

use std::path::Path;

use brush_parser::ast::{
    AndOr, AndOrList, Assignment, AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem, CompoundCommand,
    CompoundList, IfClauseCommand, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, Pipeline, RedirectList,
    SeparatorOperator, SimpleCommand,
};
use bstr::ByteSlice;

use super::{
    argument::Argument,
    dialect::Dialect,
    running::{IfFailed, Parts, declares},
    scope::{Choices, Scope},
    state::Shell,
    syntax::{MAX_DEPTH, parse},
    words::Expander,
};
use crate::model::{Danger, Harm};

const MAX_DIRS: usize = 16;
/// In so many ways one command is read, for the values that its variables may have.
const MAX_WAYS: usize = 64;

impl Shell<'_> {
    /// Reads `text` as a command of its own.
    pub fn run_alone(&mut self, dialect: Dialect, text: &str) {
        self.in_subshell(|shell| shell.run_in(dialect, text));
    }

    pub(super) fn run_in(&mut self, dialect: Dialect, text: &str) {
        let outer = std::mem::replace(&mut self.is_restated, dialect != Dialect::Posix);
        match dialect.restate(text) {
            Some(script) => self.run_text(&script),
            None => self.run_by_lines(text, |shell, line| shell.run_in(dialect, line)),
        }
        self.is_restated = outer;
    }

    fn run_text(&mut self, text: &str) {
        if !self.may_spend(1 + text.len() / 16) {
            return;
        }
        // Zsh's way to write over a file is no syntax to the parser.
        if let Some(lists) = parse(&text.replace(">! ", ">| ")) {
            return self.nested(|shell| lists.iter().for_each(|list| shell.run_list(list)));
        }
        self.run_by_lines(text, Self::run_text);
    }

    /// A shell runs the lines before a mistake, and knows syntax that the parser does not.
    fn run_by_lines(&mut self, text: &str, run: impl Fn(&mut Self, &str)) {
        self.give_up();
        for dir in self.scope.dirs.clone() {
            self.note_said(Argument::new(text), &dir);
        }
        if text.trim().contains('\n') {
            text.lines().for_each(|line| self.perhaps(|shell| run(shell, line)));
        }
    }

    pub(super) fn nested(&mut self, run: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            return self.give_up();
        }
        self.depth += 1;
        run(self);
        self.depth -= 1;
    }

    fn in_subshell(&mut self, run: impl FnOnce(&mut Self)) {
        let outer = self.scope.clone();
        run(self);
        self.scope = outer;
    }

    /// Returns what `run` prints.
    fn capturing(&mut self, run: impl FnOnce(&mut Self)) -> Vec<Argument> {
        let outer = std::mem::take(&mut self.output);
        self.in_subshell(run);
        std::mem::replace(&mut self.output, outer)
    }

    /// Runs what may also be passed over, or be left at any `break`.
    pub(super) fn perhaps(&mut self, run: impl FnOnce(&mut Self)) {
        let (before, outer) = (self.scope.clone(), std::mem::take(&mut self.jumped));
        run(self);
        self.may_also_be_in(before);
        self.may_also_be_in(self.jumped.clone());
        self.jumped.join(outer);
    }

    /// The second round meets what the first has left.
    fn repeatedly(&mut self, mut run: impl FnMut(&mut Self)) {
        self.perhaps(&mut run);
        self.perhaps(&mut run);
    }

    pub(super) fn may_also_be_in(&mut self, other: Scope) {
        self.may_spend(other.size());
        self.scope.join(other);
        while self.scope.dirs.len() > MAX_DIRS {
            self.scope.dirs.pop_last();
            self.give_up();
        }
    }

    /// Has `run` read something in each directory, and with each value that its variables may have.
    fn in_every_way(&mut self, mut run: impl FnMut(&mut Self, &Path, &mut Choices)) {
        let (start, mut ends) = (self.scope.clone(), Scope::default());
        for dir in &start.dirs {
            let (mut choices, mut ways) = (Choices::default(), 0);
            while self.may_spend(1 + start.size()) && (ways == 0 || choices.advance()) {
                ways += 1;
                if ways > MAX_WAYS {
                    self.give_up();
                    break;
                }
                self.scope = start.clone().in_dir(dir);
                run(self, dir, &mut choices);
                ends.join(std::mem::take(&mut self.scope));
            }
        }
        self.scope = Scope::default();
        self.may_also_be_in(ends);
    }

    fn run_list(&mut self, list: &CompoundList) {
        for item in &list.0 {
            match item.1 {
                SeparatorOperator::Sequence => self.run_chain(&item.0),
                SeparatorOperator::Async => self.in_subshell(|shell| shell.run_chain(&item.0)),
            }
        }
    }

    fn run_chain(&mut self, chain: &AndOrList) {
        let mut failed = self.run_pipeline(&chain.first);
        for link in &chain.additional {
            match link {
                AndOr::And(next) => failed.join(self.run_pipeline(next)),
                AndOr::Or(next) => {
                    let succeeded = std::mem::replace(&mut self.scope, failed);
                    failed = self.run_pipeline(next);
                    self.may_also_be_in(succeeded);
                }
            }
        }
        self.may_also_be_in(failed);
    }

    fn run_pipeline(&mut self, pipeline: &Pipeline) -> IfFailed {
        match pipeline.seq.as_slice() {
            [] => {}
            [only] if !pipeline.bang => return self.run_command(only),
            [stages @ .., last] => {
                let outer = self.input.clone();
                for stage in stages {
                    self.input = self.capturing(|shell| _ = shell.run_command(stage));
                }
                // Zsh runs the last stage itself.
                self.perhaps(|shell| _ = shell.run_command(last));
                self.input = outer;
            }
        }
        self.scope.clone()
    }

    fn run_command(&mut self, command: &Command) -> IfFailed {
        match command {
            _ if !self.may_spend(1) => {}
            Command::Simple(simple) => return self.run_simple(simple),
            Command::Compound(block, redirections) => {
                self.redirect_all(redirections.as_ref());
                self.nested(|shell| shell.run_block(block));
            }
            Command::Function(function) => {
                self.redirect_all(function.body.1.as_ref());
                self.functions.insert(function.fname.value.clone(), function.body.0.clone());
            }
            Command::ExtendedTest(_, redirections) => self.redirect_all(redirections.as_ref()),
        }
        self.scope.clone()
    }

    pub(super) fn run_block(&mut self, block: &CompoundCommand) {
        match block {
            CompoundCommand::Arithmetic(_) => {}
            CompoundCommand::BraceGroup(group) => self.run_list(&group.list),
            CompoundCommand::Subshell(inner) => self.in_subshell(|shell| shell.run_list(&inner.list)),
            CompoundCommand::Coprocess(inner) => self.in_subshell(|shell| _ = shell.run_command(&inner.body)),
            CompoundCommand::ArithmeticForClause(clause) => self.repeatedly(|shell| shell.run_list(&clause.body.list)),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.run_list(&clause.0);
                self.repeatedly(|shell| shell.run_list(&clause.1.list));
            }
            CompoundCommand::ForClause(clause) => {
                let words =
                    clause.values.as_ref().map_or(vec!["\"$@\""], |all| all.iter().map(|it| &*it.value).collect());
                let mut values = Vec::new();
                self.in_every_way(|shell, dir, choices| {
                    values.extend(words.iter().flat_map(|word| shell.expand(word, dir, choices)));
                });
                for value in values {
                    self.scope.set(&clause.variable_name, vec![value]);
                    self.perhaps(|shell| shell.run_list(&clause.body.list));
                }
            }
            CompoundCommand::CaseClause(clause) => {
                let bodies = clause.cases.iter().filter_map(|case| case.cmd.as_ref());
                bodies.for_each(|body| self.perhaps(|shell| shell.run_list(body)));
            }
            CompoundCommand::IfClause(clause) => self.run_if(clause),
        }
    }

    fn run_if(&mut self, clause: &IfClauseCommand) {
        let others = clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body));
        let mut ends = Scope::default();
        for (condition, body) in [(Some(&clause.condition), &clause.then)].into_iter().chain(others) {
            condition.inspect(|condition| self.run_list(condition));
            let otherwise = if condition.is_some() { self.scope.clone() } else { Scope::default() };
            self.run_list(body);
            ends.join(std::mem::replace(&mut self.scope, otherwise));
        }
        self.may_also_be_in(ends);
    }

    fn run_simple(&mut self, command: &SimpleCommand) -> IfFailed {
        let mut failed = Scope::default();
        self.in_every_way(|shell, dir, choices| {
            let mut parts = Parts::default();
            for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
                shell.take_item(item, dir, choices, &mut parts);
            }
            let name = command.word_or_name.iter().flat_map(|word| shell.expand(&word.value, dir, choices));
            parts.arguments = name.collect();
            for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
                shell.take_item(item, dir, choices, &mut parts);
            }
            failed.join(shell.run_parts(parts, dir));
        });
        failed
    }

    fn take_item(&mut self, item: &CommandPrefixOrSuffixItem, dir: &Path, choices: &mut Choices, parts: &mut Parts) {
        match item {
            CommandPrefixOrSuffixItem::AssignmentWord(assignment, _)
                if parts.arguments.first().is_none_or(declares) =>
            {
                let (name, words) = self.assigned(assignment, dir, choices);
                parts.arguments.extend(parts.arguments.first().map(|_| Argument::new(name.as_str())));
                // Of assignments that stand alone, each knows those before it.
                if parts.arguments.is_empty() {
                    let before = self.scope.clone();
                    self.scope.set(&name, words.clone());
                    self.scope.join_variables(&before);
                }
                parts.assignments.push((name, words));
            }
            CommandPrefixOrSuffixItem::Word(word) | CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                // Bash expands the `~` in `of=~/disk.img`.
                parts.arguments.extend(self.expand(&word.value.replacen("=~/", "=\"$HOME\"/", 1), dir, choices));
            }
            CommandPrefixOrSuffixItem::IoRedirect(redirection) => self.redirect(redirection, dir, choices, parts),
            CommandPrefixOrSuffixItem::ProcessSubstitution(_, inner) => {
                self.capturing(|shell| shell.nested(|shell| shell.run_list(&inner.list)));
                parts.arguments.push(Argument::new("/dev/fd/63"));
            }
        }
    }

    fn assigned(&mut self, assignment: &Assignment, dir: &Path, choices: &mut Choices) -> (String, Vec<Argument>) {
        let (AssignmentName::VariableName(name) | AssignmentName::ArrayElementName(name, _)) = &assignment.name;
        let mut words = match &assignment.value {
            AssignmentValue::Scalar(word) => Expander::new(self, dir, choices, substitute).value(&word.value),
            AssignmentValue::Array(all) => {
                all.iter().flat_map(|(_, it)| self.expand(&it.value, dir, choices)).collect()
            }
        };
        words.iter().for_each(|word| self.note_said(word.clone(), dir));
        if assignment.append || matches!(assignment.name, AssignmentName::ArrayElementName(..)) {
            words.push(Argument::unknown());
        }
        self.has_other_globs |= name == "GLOBIGNORE";
        (name.clone(), words)
    }

    fn redirect_all(&mut self, redirections: Option<&RedirectList>) {
        let Some(redirections) = redirections else { return };
        self.in_every_way(|shell, dir, choices| {
            redirections.0.iter().for_each(|it| shell.redirect(it, dir, choices, &mut Parts::default()));
        });
    }

    fn redirect(&mut self, redirection: &IoRedirect, dir: &Path, choices: &mut Choices, parts: &mut Parts) {
        use IoFileRedirectKind::{Append, Clobber, DuplicateOutput, Read, ReadAndWrite, Write};
        let word = match redirection {
            IoRedirect::File(_, Write | Clobber | ReadAndWrite, IoFileRedirectTarget::Filename(word))
            | IoRedirect::OutputAndError(word, false) => word,
            IoRedirect::File(_, DuplicateOutput, IoFileRedirectTarget::Duplicate(word))
                if word.value != "-" && word.value.parse::<u32>().is_err() =>
            {
                word
            }
            IoRedirect::File(_, Append, IoFileRedirectTarget::Filename(word))
            | IoRedirect::OutputAndError(word, true) => {
                let targets = self.expand(&word.value, dir, choices);
                return self
                    .reading
                    .stirred
                    .extend(targets.iter().filter(|it| it.is_known()).map(|it| it.path_from(dir)));
            }
            IoRedirect::File(_, Read, IoFileRedirectTarget::Filename(word)) => {
                return parts.source = self.expand(&word.value, dir, choices).pop();
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, inner)) => {
                self.capturing(|shell| shell.nested(|shell| shell.run_list(&inner.list)));
                return parts.source = Some(Argument::new("/dev/fd/63"));
            }
            IoRedirect::HereDocument(_, here) => {
                self.note_said(Argument::new(here.doc.value.as_str()), dir);
                return parts.document = Some(here.doc.value.clone());
            }
            IoRedirect::HereString(_, word) => {
                let words = self.expand(&word.value, dir, choices);
                return parts.document =
                    Some(bstr::join(" ", words.iter().map(Argument::inlined)).to_str_lossy().into());
            }
            _ => return,
        };
        for target in self.expand(&word.value, dir, choices) {
            self.is_unsure |= target.may_be_anywhere();
            let danger = if target.is_sure && target.is_known() { Danger::new } else { Danger::possible };
            target.places(dir, self.machine).into_iter().for_each(|path| self.note(danger(path, Harm::Write)));
        }
    }

    fn expand(&mut self, word: &str, dir: &Path, choices: &mut Choices) -> Vec<Argument> {
        let arguments = Expander::new(self, dir, choices, substitute).arguments(word);
        arguments.iter().for_each(|argument| self.note_said(argument.clone(), dir));
        arguments
    }
}

fn substitute(shell: &mut Shell, script: &str) -> Vec<Argument> {
    shell.capturing(|shell| shell.run_text(script))
}
