//! Expanding one word into arguments: braces, `~`, variables, substitutions, splitting and globs.

use std::path::Path;

use brush_parser::{
    ParserOptions,
    word::{
        self, BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr, SpecialParameter, TildeExpr,
        WordPiece, WordPieceWithSource,
    },
};
use bstr::{BString, ByteSlice, ByteVec};
use gix::glob::wildmatch;

use super::{
    argument::{Argument, HOLE},
    scope::{Choices, Value},
    state::Shell,
};
use crate::{
    model::{Danger, Extent, Harm},
    platform::sys::names,
};

const MAX_BRACE_WORDS: usize = 4096;
/// A longer word is a message or a program, and no path.
const MAX_WORD_BYTES: usize = 16 << 10;
/// The parser takes twice as long for each further level within a word.
const MAX_WORD_NESTING: usize = 4;

/// Reads the script of a command substitution, and returns what it prints.
pub type Substitute = fn(&mut Shell, &str) -> Vec<Argument>;

/// An argument that is being put together.
#[derive(Default)]
struct Field {
    text: BString,
    /// The same, with what was quoted escaped.
    pattern: BString,
    /// Where in the text a glob begins.
    glob_from: Option<usize>,
    /// It has a glob that goes into folders, or has zsh's or ksh's brackets.
    has_wide_glob: bool,
    /// It is an argument even if it is empty.
    is_quoted: bool,
    is_unsure: bool,
    /// The last word of a value that went into it.
    last_word: Option<Argument>,
    /// That word was one of several, of which the shell may have only some.
    is_of_list: bool,
}

pub struct Expander<'s, 'm> {
    shell: &'s mut Shell<'m>,
    dir: &'s Path,
    choices: &'s mut Choices,
    substitute: Substitute,
    field: Field,
    done: Vec<Argument>,
}

impl<'s, 'm> Expander<'s, 'm> {
    pub fn new(shell: &'s mut Shell<'m>, dir: &'s Path, choices: &'s mut Choices, substitute: Substitute) -> Self {
        Self { shell, dir, choices, substitute, field: Field::default(), done: Vec::new() }
    }

    pub fn arguments(mut self, word: &str) -> Vec<Argument> {
        let in_braces = || word::parse_brace_expansions(word, &ParserOptions::default()).ok()?;
        let words = match word {
            _ if is_too_much(word) => None,
            _ if word.contains('{')
                && let Some(parts) = in_braces() =>
            {
                braces(&parts)
            }
            _ => Some(vec![word.to_owned()]),
        };
        let Some(words) = words else { return self.unread(word) };
        for word in words {
            self.word(&word, false);
            self.end_field();
        }
        self.done
    }

    /// As in an assignment, where nothing is split or matched.
    pub fn value(mut self, word: &str) -> Vec<Argument> {
        if is_too_much(word) {
            return self.unread(word);
        }
        self.word(word, true);
        self.end_field();
        self.done
    }

    /// The paths that a word has in it still count.
    fn unread(self, word: &str) -> Vec<Argument> {
        vec![Argument::new([&[HOLE, b' '], word.as_bytes()].concat())]
    }

    fn word(&mut self, word: &str, is_quoted: bool) {
        if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./=".contains(&byte)) {
            return self.add(word, is_quoted);
        }
        match self.shell.may_spend(1).then(|| word::parse(word, &ParserOptions::default())) {
            Some(Ok(pieces)) => self.pieces(&pieces, is_quoted),
            _ => self.add_unknown(),
        }
    }

    fn pieces(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool) {
        for WordPieceWithSource { piece, .. } in pieces {
            match piece {
                WordPiece::Text(text) => self.add(text, is_quoted),
                WordPiece::SingleQuotedText(text) => self.add(text, true),
                WordPiece::AnsiCQuotedText(text) => self.add(Vec::unescape_bytes(text), true),
                WordPiece::EscapeSequence(text) => self.add(text.strip_prefix('\\').unwrap_or(text), true),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.field.is_quoted = true;
                    self.pieces(inner, true);
                }
                WordPiece::TildeExpansion(tilde @ (TildeExpr::Home | TildeExpr::WorkingDir)) => {
                    let words = self.variable(if matches!(tilde, TildeExpr::Home) { "HOME" } else { "PWD" });
                    self.add_words(words, true);
                }
                WordPiece::ParameterExpansion(expression) => self.parameter(expression, is_quoted),
                WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) => {
                    let printed = (self.substitute)(self.shell, script);
                    self.add_words(printed, is_quoted);
                }
                WordPiece::TildeExpansion(_) | WordPiece::ArithmeticExpression(_) => self.add_unknown(),
            }
        }
    }

    fn parameter(&mut self, expression: &ParameterExpr, is_quoted: bool) {
        use ParameterExpr::{
            AssignDefaultValues, IndicateErrorIfNullOrUnset, RemoveLargestSuffixPattern, RemoveSmallestSuffixPattern,
            ReplaceSubstring, UseDefaultValues,
        };
        let words = match expression {
            ParameterExpr::Parameter { parameter, indirect: false } => self.words_of(parameter),
            IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
                let words = self.words_of(parameter);
                if is_empty(&words) { vec![Argument::unknown()] } else { words }
            }
            UseDefaultValues { parameter, indirect: false, default_value, .. }
            | AssignDefaultValues { parameter, indirect: false, default_value, .. } => match self.words_of(parameter) {
                words if is_empty(&words) => return self.word(default_value.as_deref().unwrap_or(""), is_quoted),
                words => words,
            },
            // What is made of a path is likely to be near it.
            RemoveSmallestSuffixPattern { parameter, .. }
            | RemoveLargestSuffixPattern { parameter, .. }
            | ReplaceSubstring { parameter, .. } => self.words_of(parameter).iter().map(beside).collect(),
            _ => vec![Argument::unknown()],
        };
        self.add_words(words, is_quoted);
    }

    fn words_of(&mut self, parameter: &Parameter) -> Vec<Argument> {
        match parameter {
            Parameter::Named(name) | Parameter::NamedWithAllIndices { name, .. } => self.variable(name),
            // Shells count from different numbers.
            Parameter::NamedWithIndex { name, .. } => self.variable(name),
            Parameter::Positional(0) | Parameter::Special(SpecialParameter::ShellName) => self.variable("0"),
            Parameter::Positional(number) => match self.variable("@") {
                all if all.iter().all(Argument::is_known) => {
                    all.into_iter().skip(*number as usize - 1).take(1).collect()
                }
                all => all,
            },
            Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => self.variable("@"),
            // A number is no path, and no start of one.
            Parameter::Special(_) => vec![Argument::new([b'0', HOLE])],
        }
    }

    fn variable(&mut self, name: &str) -> Vec<Argument> {
        let values = self.shell.scope.values(if name == "BASH_SOURCE" { "0" } else { name });
        let picked = self.choices.pick(name, values.len());
        match values.into_iter().nth(picked) {
            Some(Value::Words(words)) => words,
            _ if name == "PWD" => vec![Argument::of_path(self.dir)],
            _ if let Some(value) = self.shell.machine.variable(name) => vec![Argument::new(value)],
            // One that is not set here may still be set in the agent's shell.
            _ if self.choices.pick(&format!("is {name} set"), 2) == 0 => vec![Argument::unknown()],
            _ => vec![Argument::new("").unsure()],
        }
    }

    fn add_words(&mut self, words: Vec<Argument>, is_quoted: bool) {
        let is_list = words.len() > 1;
        for (position, word) in words.into_iter().enumerate() {
            if position > 0 {
                self.end_field();
            }
            // Unlike other shells, zsh does not split a value.
            let has_spaces = word.text.iter().any(u8::is_ascii_whitespace);
            let is_split =
                !is_quoted && !self.shell.is_restated && has_spaces && self.choices.pick("is a value split", 2) == 0;
            for (position, part) in word.inlined().split(|byte| is_split && byte.is_ascii_whitespace()).enumerate() {
                if position > 0 {
                    self.end_field();
                }
                self.add(part, is_quoted);
                self.field.is_unsure |= !word.is_sure;
            }
            self.field.is_of_list |= is_list;
            self.field.last_word = Some(word);
        }
    }

    fn add(&mut self, text: impl AsRef<[u8]>, is_quoted: bool) {
        if self.field.text.len() + text.as_ref().len() > MAX_WORD_BYTES {
            return self.field.text.push(HOLE);
        }
        for &byte in text.as_ref() {
            let is_special = b"*?[(".contains(&byte);
            if is_special && !is_quoted {
                let follows_sign = self.field.text.last().is_some_and(|last| byte == b'(' && b"!@+".contains(last));
                self.field.glob_from.get_or_insert(self.field.text.len() - usize::from(follows_sign));
                self.field.has_wide_glob |= byte == b'(' || (byte == b'*' && self.field.text.ends_with(b"*"));
            }
            self.field.pattern.extend((byte == b'\\' || (is_special && is_quoted)).then_some(b'\\'));
            self.field.pattern.push(byte);
            self.field.text.push(byte);
        }
        self.field.is_quoted |= is_quoted;
    }

    fn add_unknown(&mut self) {
        self.add([HOLE], false);
    }

    fn end_field(&mut self) {
        let field = std::mem::take(&mut self.field);
        if !self.shell.may_spend(1 + field.text.len() / 256) || (field.text.is_empty() && !field.is_quoted) {
            return;
        }
        let whole_word = field.last_word.filter(|word| word.inlined() == field.text);
        let argument = |text: &[u8]| Argument { text: text.into(), extent: Extent::All, is_sure: !field.is_unsure };
        // What is put before or behind a list is meant for each of its words, for all that is known.
        if field.is_of_list && whole_word.is_none() {
            self.done.push(Argument::unknown());
        }
        let Some(glob_from) = field.glob_from else {
            return self.done.push(whole_word.unwrap_or_else(|| argument(&field.text)));
        };

        let before_glob = if glob_from == 0 { b"./" } else { &field.text[..glob_from] };
        let anything_there = argument(&[before_glob, &[HOLE]].concat());
        let may_match_more = field.has_wide_glob || self.shell.has_other_globs;
        if field.text.contains(&HOLE) || (may_match_more && self.choices.pick("is a glob plain", 2) == 1) {
            return self.done.push(anything_there);
        }
        match self.matches(&field.pattern) {
            Some(found) if found.is_empty() => self.done.push(argument(&field.text)),
            Some(found) => self.done.extend(found.iter().map(|path| argument(path))),
            None => {
                let folder = &before_glob[..before_glob.rfind_byte(b'/').unwrap_or(0)];
                self.shell.note(Danger::new(names::resolve_word(self.dir, folder), Harm::Remove));
            }
        }
    }

    /// The paths that a glob stands for. `None` if that is past the limit.
    fn matches(&mut self, pattern: &[u8]) -> Option<Vec<Vec<u8>>> {
        let mut found = vec![Vec::new()];
        for (position, part) in pattern.split_str("/").enumerate() {
            found.iter_mut().filter(|_| position > 0).for_each(|path| path.push(b'/'));
            if part.find_byteset("*?[\\").is_none() {
                found.iter_mut().for_each(|path| path.extend(part));
                continue;
            }
            // Windows' own shells take no notice of case, or of a dot in front.
            let is_plain = self.shell.is_restated;
            let mode = if is_plain { wildmatch::Mode::IGNORE_CASE } else { wildmatch::Mode::empty() };
            let is_match = |name: &BString| {
                (is_plain || part.starts_with(b".") || !name.starts_with(b"."))
                    && wildmatch(part.into(), name.as_ref(), mode)
            };
            for folder in std::mem::take(&mut found) {
                let on_disk = names::resolve_word(self.dir, &folder);
                let names = self.shell.machine.names_in(&on_disk, self.shell.work_left() + 1);
                self.shell.may_spend(names.len() + 1).then_some(())?;
                found.extend(names.into_iter().filter(is_match).map(|name| [&folder, name.as_slice()].concat()));
            }
        }
        found.sort();
        Some(found)
    }
}

fn is_empty(words: &[Argument]) -> bool {
    words.iter().all(|word| word.text.is_empty())
}

/// Something in the folder of `word`.
fn beside(word: &Argument) -> Argument {
    let text = word.inlined();
    let folder = &text[..text.trim_end_with(|c| c == '/').rfind_byte(b'/').map_or(0, |slash| slash + 1)];
    Argument::new([folder, &[HOLE]].concat())
}

fn is_too_much(word: &str) -> bool {
    let is_one_quote = || word.starts_with('\'') && word.ends_with('\'') && word.matches('\'').count() == 2;
    word.len() > MAX_WORD_BYTES || (nesting(word) > MAX_WORD_NESTING && !is_one_quote())
}

/// How many brackets are open at most, quoted or not.
fn nesting(word: &str) -> usize {
    let step = |open: &mut Vec<u8>, byte| {
        match (byte, open.last()) {
            (b'(' | b'{' | b'[', _) => open.push(byte),
            (b')', Some(b'(')) | (b'}', Some(b'{')) | (b']', Some(b'[')) => _ = open.pop(),
            _ => {}
        }
        Some(open.len())
    };
    word.bytes().scan(Vec::new(), step).max().unwrap_or(0)
}

/// The words that brace expansion makes. `None` if they are too many.
fn braces(parts: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    parts.iter().try_fold(vec![String::new()], |starts, part| {
        let ends = match part {
            BraceExpressionOrText::Text(text) => vec![text.clone()],
            BraceExpressionOrText::Expr(members) => members.iter().map(choices).collect::<Option<Vec<_>>>()?.concat(),
        };
        let joined = starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
        (starts.len() * ends.len() <= MAX_BRACE_WORDS).then(|| joined.collect())
    })
}

fn choices(member: &BraceExpressionMember) -> Option<Vec<String>> {
    match *member {
        BraceExpressionMember::Child(ref parts) => braces(parts),
        BraceExpressionMember::NumberSequence { start, end, .. } => {
            let numbers = start.min(end)..=start.max(end);
            (start.abs_diff(end) < MAX_BRACE_WORDS as u64).then(|| numbers.map(|it| it.to_string()).collect())
        }
        BraceExpressionMember::CharSequence { start, end, .. } => {
            Some((start.min(end)..=start.max(end)).map(String::from).collect())
        }
    }
}
