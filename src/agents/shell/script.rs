//! Following a script's control flow, directories and variables to each command that it may run.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use brush_parser::{
    ParserOptions, Token,
    ast::{
        AndOr, AndOrList, Assignment, AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem,
        CompoundCommand, CompoundList, IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, Pipeline, RedirectList,
        SeparatorOperator, SimpleCommand,
    },
};
use bstr::ByteSlice;

use super::{
    commands::{Effect, Invocation, effects_of},
    state::{Argument, Shell},
    words::Expander,
};
use crate::{
    model::{Danger, Harm},
    platform::base::paths,
};

/// How deep blocks, substitutions, functions and `sh -c` may be nested.
const MAX_DEPTH: usize = 16;
/// The tokenizer recurses for each substitution, so a command with more is not given to it.
const MAX_SUBSTITUTIONS: usize = 200;
const MAX_DIRS: usize = 16;

type Dirs = BTreeSet<PathBuf>;

/// The directories that the shell may be in if the last command failed. The scope has those if it did not.
type IfFailed = Dirs;

impl Shell<'_> {
    pub fn run_text(&mut self, text: &str) {
        self.output = None;
        if !self.may_spend(1 + text.len() / 16) {
            return;
        }
        if let Some(lists) = parse(text) {
            return self.nested(|shell| lists.iter().for_each(|list| shell.run_list(list)));
        }
        // A shell runs the lines before a mistake, and zsh knows syntax that the parser does not.
        self.give_up();
        if text.trim().contains('\n') {
            text.lines().for_each(|line| self.run_text(line));
        }
    }

    fn nested(&mut self, run: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            return self.give_up();
        }
        self.depth += 1;
        run(self);
        self.depth -= 1;
    }

    fn in_subshell(&mut self, run: impl FnOnce(&mut Self)) {
        let outer = self.scope.clone();
        self.may_spend(outer.variables.len() + outer.arguments.len());
        run(self);
        self.scope = outer;
    }

    /// Runs what may also be passed over.
    fn perhaps(&mut self, run: impl FnOnce(&mut Self)) {
        let before = self.scope.dirs.clone();
        run(self);
        self.may_also_be_in(before);
    }

    fn may_also_be_in(&mut self, dirs: Dirs) {
        self.scope.dirs.extend(dirs);
        while self.scope.dirs.len() > MAX_DIRS {
            self.scope.dirs.pop_last();
            self.give_up();
        }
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
                AndOr::And(next) => failed.extend(self.run_pipeline(next)),
                AndOr::Or(next) => {
                    let succeeded = std::mem::replace(&mut self.scope.dirs, failed);
                    failed = self.run_pipeline(next);
                    self.may_also_be_in(succeeded);
                }
            }
        }
        self.may_also_be_in(failed);
    }

    fn run_pipeline(&mut self, pipeline: &Pipeline) -> IfFailed {
        self.output = None;
        if let [only] = pipeline.seq.as_slice() {
            let failed = self.run_command(only);
            if !pipeline.bang {
                return failed;
            }
            self.may_also_be_in(failed);
        } else {
            pipeline.seq.iter().for_each(|stage| self.in_subshell(|shell| _ = shell.run_command(stage)));
        }
        self.scope.dirs.clone()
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
        self.scope.dirs.clone()
    }

    fn run_block(&mut self, block: &CompoundCommand) {
        match block {
            CompoundCommand::Arithmetic(_) => {}
            CompoundCommand::BraceGroup(group) => self.run_list(&group.list),
            CompoundCommand::Subshell(inner) => self.in_subshell(|shell| shell.run_list(&inner.list)),
            CompoundCommand::Coprocess(inner) => self.in_subshell(|shell| _ = shell.run_command(&inner.body)),
            CompoundCommand::ArithmeticForClause(clause) => self.perhaps(|shell| shell.run_list(&clause.body.list)),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.run_list(&clause.0);
                self.perhaps(|shell| shell.run_list(&clause.1.list));
            }
            CompoundCommand::ForClause(clause) => {
                let mut values = if clause.values.is_some() { Vec::new() } else { self.scope.arguments.clone() };
                for dir in self.scope.dirs.clone() {
                    values.extend(clause.values.iter().flatten().flat_map(|word| self.expand(&word.value, &dir)));
                }
                for value in values {
                    self.scope.variables.insert(clause.variable_name.clone(), value.is_known().then_some(value.text));
                    self.perhaps(|shell| shell.run_list(&clause.body.list));
                }
            }
            CompoundCommand::CaseClause(clause) => {
                let bodies = clause.cases.iter().filter_map(|case| case.cmd.as_ref());
                bodies.for_each(|body| self.perhaps(|shell| shell.run_list(body)));
            }
            CompoundCommand::IfClause(clause) => {
                self.run_list(&clause.condition);
                let others =
                    clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.then].into_iter().chain(others).for_each(|list| self.perhaps(|shell| shell.run_list(list)));
            }
        }
    }

    fn run_simple(&mut self, command: &SimpleCommand) -> IfFailed {
        let (input, start) = (self.output.take(), std::mem::take(&mut self.scope.dirs));
        let (mut succeeded, mut failed) = (Dirs::new(), Dirs::new());
        for dir in start {
            self.scope.dirs = [dir.clone()].into();
            let (mut arguments, mut document) = (Vec::new(), None);
            for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
                self.take_item(item, &dir, &mut Vec::new(), &mut document);
            }
            arguments.extend(command.word_or_name.iter().flat_map(|word| self.expand(&word.value, &dir)));
            for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
                self.take_item(item, &dir, &mut arguments, &mut document);
            }
            self.output.clone_from(&input);
            failed.extend(self.run_arguments(&arguments, &dir, document));
            succeeded.append(&mut self.scope.dirs);
        }
        self.may_also_be_in(succeeded);
        failed
    }

    fn take_item<'c>(
        &mut self,
        item: &'c CommandPrefixOrSuffixItem,
        dir: &Path,
        arguments: &mut Vec<Argument>,
        document: &mut Option<&'c str>,
    ) {
        let declares = |name: &Argument| ["export", "local", "declare", "readonly"].iter().any(|it| name.text == *it);
        match item {
            CommandPrefixOrSuffixItem::AssignmentWord(assignment, _) if arguments.first().is_none_or(declares) => {
                self.assign(assignment, dir);
            }
            CommandPrefixOrSuffixItem::Word(word) | CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                // Bash expands the `~` in `of=~/disk.img`.
                arguments.extend(self.expand(&word.value.replacen("=~/", "=\"$HOME\"/", 1), dir));
            }
            CommandPrefixOrSuffixItem::IoRedirect(IoRedirect::HereDocument(_, here)) => {
                *document = Some(&here.doc.value)
            }
            CommandPrefixOrSuffixItem::IoRedirect(redirection) => self.redirect(redirection, dir),
            CommandPrefixOrSuffixItem::ProcessSubstitution(_, inner) => {
                self.in_subshell(|shell| shell.nested(|shell| shell.run_list(&inner.list)));
                arguments.push(Argument::new("/dev/fd/63"));
            }
        }
    }

    fn assign(&mut self, assignment: &Assignment, dir: &Path) {
        let AssignmentName::VariableName(name) = &assignment.name else { return };
        let value = match &assignment.value {
            AssignmentValue::Scalar(word) => Expander::new(self, dir, substitute).value(&word.value),
            AssignmentValue::Array(_) => None,
        };
        self.scope.variables.insert(name.clone(), value.filter(|_| !assignment.append));
    }

    fn redirect_all(&mut self, redirections: Option<&RedirectList>) {
        for dir in self.scope.dirs.clone() {
            redirections.iter().flat_map(|all| &all.0).for_each(|redirection| self.redirect(redirection, &dir));
        }
    }

    fn redirect(&mut self, redirection: &IoRedirect, dir: &Path) {
        use IoFileRedirectKind::{Append, Clobber, DuplicateOutput, ReadAndWrite, Write};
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
                let targets = self.expand(&word.value, dir);
                return self.stirred.extend(targets.iter().filter(|it| it.is_known()).map(|it| it.path_from(dir)));
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, inner)) => {
                return self.in_subshell(|shell| shell.nested(|shell| shell.run_list(&inner.list)));
            }
            _ => return,
        };
        for target in self.expand(&word.value, dir).into_iter().filter(Argument::is_known) {
            self.note(Danger::new(target.path_from(dir), Harm::Write));
        }
    }

    fn expand(&mut self, word: &str, dir: &Path) -> Vec<Argument> {
        Expander::new(self, dir, substitute).arguments(word)
    }

    /// `document` is what the command gets on its standard input, if that is written out.
    fn run_arguments(&mut self, arguments: &[Argument], dir: &Path, document: Option<&str>) -> IfFailed {
        let Some((name, rest)) = arguments.split_first() else { return self.scope.dirs.clone() };
        if let Some(body) = self.functions.get(&*name.text.to_str_lossy()).cloned() {
            let outer = std::mem::replace(&mut self.scope.arguments, rest.to_vec());
            self.nested(|shell| shell.run_block(&body));
            self.scope.arguments = outer;
            return self.scope.dirs.clone();
        }
        let input = self.output.take();
        for effect in effects_of(Invocation { arguments, dir, document, input, machine: self.machine }) {
            match effect {
                Effect::Endangers(danger) => self.note(danger),
                Effect::Mentions(path) => self.note_mention(&path),
                Effect::Stirs(path) => self.stirred.push(path),
                Effect::WorksIn(dir) => self.note_entering(&dir),
                Effect::DisablesWipsnap => self.reading.disables_wipsnap = true,
                Effect::ErasesSnapshots => self.reading.erases_snapshots = true,
                Effect::MindsLinks => self.reading.minds_links = true,
                Effect::DiscardsWithGit => self.reading.discards_with_git = true,
                Effect::RemovesWorktree => self.reading.removes_worktree = true,
                Effect::Prints(arguments) => self.output = Some(arguments),
                Effect::Reads(variable) => _ = self.scope.variables.insert(variable, None),
                Effect::Evaluates(script) => self.run_text(&script),
                Effect::StartsShell { script, arguments, dir } => self.in_subshell(|shell| {
                    (shell.scope.arguments, shell.scope.dirs) = (arguments, [dir].into());
                    shell.run_text(&script);
                }),
                Effect::GoesBack => {
                    self.may_also_be_in(self.scope.former_dirs.clone());
                    self.scope.former_dirs.insert(dir.to_owned());
                }
                Effect::GoesTo(new) => return self.change_dir(dir, new),
            }
        }
        self.scope.dirs.clone()
    }

    fn change_dir(&mut self, old: &Path, new: Option<PathBuf>) -> IfFailed {
        let Some(new) = new else {
            self.give_up();
            return self.scope.dirs.clone();
        };
        self.may_spend(self.reading.dangers.len() / 16);
        let may_be_gone = self.reading.dangers.iter().any(|danger| new.starts_with(paths::normalized(&danger.path)));
        let may_fail = may_be_gone || !self.machine.is_dir(&new);
        self.note_entering(&new);
        self.scope.former_dirs.insert(old.to_owned());
        self.scope.dirs = [new].into();
        may_fail.then(|| old.to_owned()).into_iter().collect()
    }
}

fn substitute(shell: &mut Shell, script: &str) {
    shell.in_subshell(|shell| shell.run_text(script));
}

fn parse(text: &str) -> Option<Vec<CompoundList>> {
    let options = ParserOptions::default();
    let openings = ["$(", "${", "$["].iter().map(|opening| text.matches(opening).count()).sum::<usize>();
    let read = || {
        let tokens = brush_parser::uncached_tokenize_str(text, &options.tokenizer_options()).ok()?;
        (nesting(&tokens) <= MAX_DEPTH / 2).then(|| brush_parser::parse_tokens(&tokens, &options).ok())?
    };
    // The parser is not ours, and no command may cost its call the snapshot.
    let program = (openings <= MAX_SUBSTITUTIONS).then(|| std::panic::catch_unwind(read).ok()?)??;
    Some(program.complete_commands)
}

/// How many blocks are open at most. The parser backtracks, and takes twice as long for each.
fn nesting(tokens: &[Token]) -> usize {
    let step = |open: &mut usize, token: &Token| {
        match token.to_str() {
            "(" | "{" | "if" | "do" | "case" | "!" | "coproc" => *open += 1,
            ")" | "}" | "fi" | "done" | "esac" => *open = open.saturating_sub(1),
            _ => {}
        }
        Some(*open)
    };
    tokens.iter().scan(0, step).max().unwrap_or(0)
}
