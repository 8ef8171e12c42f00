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

use super::state::{Argument, Shell};
use crate::{
    model::{Danger, Extent, Harm},
    platform::sys::bytes,
};

const MAX_BRACE_WORDS: usize = 4096;
/// A longer word is a message or a program, and no path.
const MAX_WORD_BYTES: usize = 16 << 10;
/// The parser takes twice as long for each further level within a word.
const MAX_WORD_NESTING: usize = 4;

/// Reads the script of a command substitution.
pub type Substitute = fn(&mut Shell, &str);

/// An argument that is being put together.
#[derive(Default)]
struct Field {
    text: BString,
    /// The same, with what was quoted escaped.
    pattern: BString,
    has_glob: bool,
    /// It is an argument even if it is empty.
    is_quoted: bool,
    /// From where the text stops being known.
    unknown_from: Option<usize>,
}

pub struct Expander<'s, 'm> {
    shell: &'s mut Shell<'m>,
    dir: &'s Path,
    substitute: Substitute,
    field: Field,
    done: Vec<Argument>,
}

impl<'s, 'm> Expander<'s, 'm> {
    pub fn new(shell: &'s mut Shell<'m>, dir: &'s Path, substitute: Substitute) -> Self {
        Self { shell, dir, substitute, field: Field::default(), done: Vec::new() }
    }

    pub fn arguments(mut self, word: &str) -> Vec<Argument> {
        if is_too_much(word) {
            return vec![Argument::unknown()];
        }
        let parsed = word.contains('{').then(|| word::parse_brace_expansions(word, &ParserOptions::default()).ok()?);
        let Some(words) = parsed.flatten().map_or(Some(vec![word.to_owned()]), |parts| braces(&parts)) else {
            return vec![Argument::unknown()];
        };
        for word in words {
            self.word(&word, false);
            self.end_field();
        }
        self.done
    }

    /// As in an assignment, where nothing is split or matched. `None` if it is not known.
    pub fn value(mut self, word: &str) -> Option<BString> {
        if is_too_much(word) {
            return None;
        }
        self.word(word, true);
        (self.field.unknown_from.is_none() && self.done.is_empty()).then_some(self.field.text)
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
                WordPiece::TildeExpansion(TildeExpr::Home) => self.add_value(self.variable("HOME"), true),
                WordPiece::TildeExpansion(TildeExpr::WorkingDir) => self.add_value(self.variable("PWD"), true),
                WordPiece::ParameterExpansion(expression) => self.parameter(expression, is_quoted),
                WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) => {
                    (self.substitute)(self.shell, script);
                    let printed = self.shell.output.take();
                    self.add_arguments(printed);
                }
                WordPiece::TildeExpansion(_) | WordPiece::ArithmeticExpression(_) => self.add_unknown(),
            }
        }
    }

    fn parameter(&mut self, expression: &ParameterExpr, is_quoted: bool) {
        let (parameter, default) = match expression {
            ParameterExpr::Parameter { parameter, indirect: false }
            | ParameterExpr::IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => (parameter, None),
            ParameterExpr::UseDefaultValues { parameter, indirect: false, default_value, .. } => {
                (parameter, default_value.as_ref())
            }
            _ => return self.add_unknown(),
        };
        let arguments = &self.shell.scope.arguments;
        match (parameter, default) {
            (Parameter::Named(name), Some(default)) if self.variable(name).is_none_or(|value| value.is_empty()) => {
                self.word(default, is_quoted);
            }
            (Parameter::Named(name), _) => self.add_value(self.variable(name), is_quoted),
            (Parameter::Positional(number @ 1..), _) => {
                self.add_arguments(arguments.get(*number as usize - 1).map(|argument| vec![argument.clone()]));
            }
            (Parameter::Special(SpecialParameter::AllPositionalParameters { .. }), _) => {
                self.add_arguments(Some(arguments.clone()));
            }
            _ => self.add_unknown(),
        }
    }

    /// One that is not set here may be set in the agent's shell, so it is unknown and not empty.
    fn variable(&self, name: &str) -> Option<BString> {
        match self.shell.scope.variables.get(name) {
            Some(value) => value.clone(),
            None if name == "PWD" => Some(bytes::of_path(self.dir).into()),
            None => self.shell.machine.variable(name),
        }
    }

    fn add_arguments(&mut self, arguments: Option<Vec<Argument>>) {
        let Some(arguments) = arguments else { return self.add_unknown() };
        for (position, argument) in arguments.into_iter().enumerate() {
            if position > 0 {
                self.end_field();
            }
            if argument.is_known() {
                self.add(&argument.text, true);
            } else {
                self.done.push(argument);
            }
        }
    }

    fn add_value(&mut self, value: Option<BString>, is_quoted: bool) {
        match value {
            None => self.add_unknown(),
            Some(value) if is_quoted => self.add(value, true),
            Some(value) => {
                for (position, part) in value.split(u8::is_ascii_whitespace).enumerate() {
                    if position > 0 {
                        self.end_field();
                    }
                    self.add(part, false);
                }
            }
        }
    }

    fn add(&mut self, text: impl AsRef<[u8]>, is_quoted: bool) {
        if self.field.text.len() + text.as_ref().len() > MAX_WORD_BYTES {
            return self.add_unknown();
        }
        for &byte in text.as_ref() {
            let is_special = b"*?[".contains(&byte);
            self.field.pattern.extend((byte == b'\\' || (is_special && is_quoted)).then_some(b'\\'));
            self.field.pattern.push(byte);
            self.field.text.push(byte);
            self.field.has_glob |= is_special && !is_quoted;
        }
        self.field.is_quoted |= is_quoted;
    }

    fn add_unknown(&mut self) {
        self.field.unknown_from.get_or_insert(self.field.text.len());
    }

    fn end_field(&mut self) {
        let field = std::mem::take(&mut self.field);
        let somewhere_in = |known: &[u8]| {
            let folder = known.rfind_byte(b'/').map_or(b".".as_slice(), |slash| &known[..=slash]);
            Argument { text: folder.into(), extent: Extent::Unknown }
        };
        if !self.shell.may_spend(1 + field.text.len() / 256) {
            return;
        }
        match field.unknown_from {
            Some(end) => self.done.push(somewhere_in(&field.text[..end])),
            None if field.has_glob => match self.matches(&field.pattern) {
                Some(found) if found.is_empty() => self.done.push(Argument::new(field.text)),
                Some(found) => self.done.extend(found.into_iter().map(Argument::new)),
                None => {
                    let folder = somewhere_in(&field.text[..field.text.find_byteset("*?[").unwrap_or(0)]);
                    self.shell.note(Danger::new(folder.path_from(self.dir), Harm::Remove));
                }
            },
            None if field.text.is_empty() && !field.is_quoted => {}
            None => self.done.push(Argument::new(field.text)),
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
            let is_match = |name: &BString| {
                (part.starts_with(b".") || !name.starts_with(b"."))
                    && wildmatch(part.into(), name.as_ref(), wildmatch::Mode::empty())
            };
            for folder in std::mem::take(&mut found) {
                let on_disk = self.dir.join(bytes::as_path(&folder));
                let names = self.shell.machine.names_in(&on_disk, self.shell.work_left() + 1);
                self.shell.may_spend(names.len() + 1).then_some(())?;
                found.extend(names.into_iter().filter(is_match).map(|name| [&folder, name.as_slice()].concat()));
            }
        }
        found.sort();
        Some(found)
    }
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
