//! PowerShell's words, quotes and brackets.
//!
//! They are read here because tree-sitter's grammar fails on the commonest arguments, such as `$env:TEMP\old`.

use super::word::{Piece, UNKNOWN_PROGRAM, Word};

const MAX_NESTING: usize = 12;
/// What these members of a file give stands for that file.
const PATH_MEMBERS: [&str; 7] = ["fullname", "path", "pspath", "providerpath", "mycommand", "definition", "source"];

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// It starts with plain text, and so may be a command or a parameter.
    Bare(Word),
    /// It starts with a quote, a variable or a bracket.
    Value(Word),
    /// What stands in round brackets.
    Group(Vec<Token>),
    Block(Vec<Token>),
    /// A variable and its `=`, or its `+=`.
    Assign {
        variable: String,
        adds: bool,
    },
    Redirect {
        appends: bool,
    },
    Comma,
    Pipe,
    /// `&` before a command.
    Call,
    End,
}

pub struct Lexer<'a> {
    rest: &'a str,
    nesting: usize,
    /// Turns the tokens of a subexpression into the script that stands for it.
    restate: fn(&[Token]) -> String,
}

impl<'a> Lexer<'a> {
    /// `None` if a quote or a bracket is left open, or they are nested too deeply.
    pub fn read(text: &'a str, restate: fn(&[Token]) -> String) -> Option<Vec<Token>> {
        Self { rest: text.trim_start_matches('\u{feff}'), nesting: 0, restate }.tokens(None)
    }

    fn tokens(&mut self, closing: Option<char>) -> Option<Vec<Token>> {
        self.nesting += 1;
        let mut tokens = Vec::new();
        while self.nesting <= MAX_NESTING {
            self.skip_blanks();
            if self.rest.chars().next() == closing {
                self.next();
                self.nesting -= 1;
                return Some(tokens);
            }
            let starts_statement = matches!(tokens.last(), None | Some(Token::End | Token::Block(_)));
            let goes_on = matches!(tokens.last(), Some(Token::Pipe | Token::Comma | Token::Assign { .. }));
            if self.take("\n") {
                let goes_on = goes_on || self.rest.trim_start().starts_with(['{', '|']);
                tokens.extend((!goes_on).then_some(Token::End));
            } else if let Some(assign) = starts_statement.then(|| self.assignment()).flatten() {
                tokens.push(assign);
            } else if !self.merges_streams() {
                tokens.push(self.token(starts_statement || goes_on)?);
            }
        }
        None
    }

    fn token(&mut self, may_be_command: bool) -> Option<Token> {
        Some(match () {
            () if self.take(";") || self.take("&&") || self.take("||") => Token::End,
            () if may_be_command && self.take("&") => Token::Call,
            () if self.take("&") => Token::End,
            () if self.take("|") => Token::Pipe,
            () if self.take(",") => Token::Comma,
            () if self.take("{") || self.take("@{") => Token::Block(self.tokens(Some('}'))?),
            () if let Some(rest) = self.rest.trim_start_matches(|it| "*123456".contains(it)).strip_prefix('>') => {
                self.rest = rest;
                Token::Redirect { appends: self.take(">") }
            }
            () if self.take("(") || self.take("@(") || self.take("$(") => match self.tokens(Some(')'))? {
                inner if self.has_member() => Token::Value(self.members(Piece::Output((self.restate)(&inner)))?),
                inner => Token::Group(inner),
            },
            // An argument that starts with a quote ends with it.
            () if self.rest.starts_with(['\'', '"']) || self.starts_here_string() => {
                let mut word = Word::default();
                self.quoted(&mut word)?;
                Token::Value(word)
            }
            () if let Some(variable) = self.variable() => {
                let start = self.members(variable)?;
                Token::Value(self.rest_of_word(start)?)
            }
            // The variable after an `@` holds any parameters.
            () if self.take("@") => {
                self.rest_of_word(Word::default()).map(|_| Token::Value(Word(vec![Piece::unknown()])))?
            }
            () => Token::Bare(self.rest_of_word(Word::default()).filter(|word| !word.0.is_empty())?),
        })
    }

    fn rest_of_word(&mut self, mut word: Word) -> Option<Word> {
        let is_end = |it: char| it.is_whitespace() || ";|&,(){}".contains(it);
        while !self.rest.is_empty() && !self.rest.starts_with(is_end) {
            // What follows `-Path:` is an argument of its own.
            if word.keyword().starts_with('-') && word.keyword().ends_with(':') {
                break;
            }
            if self.rest.starts_with(['\'', '"']) { self.quoted(&mut word)? } else { self.expandable(&mut word)? }
        }
        Some(word)
    }

    fn starts_here_string(&self) -> bool {
        self.rest.starts_with("@'") || self.rest.starts_with("@\"")
    }

    fn quoted(&mut self, word: &mut Word) -> Option<()> {
        let is_here_string = self.take("@");
        let quote = self.next()?;
        let closing = if is_here_string { format!("\n{quote}@") } else { quote.into() };
        word.0.extend(word.0.is_empty().then(|| Piece::Text(String::new())));
        loop {
            if !is_here_string && self.take(&closing.repeat(2)) {
                word.push(quote);
            } else if self.take(&closing) {
                return Some(());
            } else if quote == '"' {
                self.expandable(word)?;
            } else {
                word.push(self.next()?);
            }
        }
    }

    /// One character, escape, variable or subexpression.
    fn expandable(&mut self, word: &mut Word) -> Option<()> {
        if self.take("$(") {
            let inner = self.tokens(Some(')'))?;
            word.0.push(Piece::Output((self.restate)(&inner)));
        } else if let Some(variable) = self.variable() {
            word.0.push(variable);
        } else {
            self.take("`");
            word.push(self.next()?);
        }
        Some(())
    }

    fn variable(&mut self) -> Option<Piece> {
        let after = self.rest.strip_prefix('$')?;
        let (name, rest) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => after.split_at(after.find(|it| !is_in_name(it) && it != ':').unwrap_or(after.len())),
        };
        self.rest = Some(rest).filter(|_| !name.is_empty())?;
        let name = name.to_lowercase();
        Some(match name.split_once(':').unwrap_or(("", &name)) {
            ("env", name) | ("", name @ ("home" | "pwd")) => Piece::environment(name),
            ("", "psscriptroot") => Piece::Output("dirname \"$0\"".to_owned()),
            ("", "pscommandpath" | "myinvocation") => Piece::Variable("0".to_owned()),
            ("", "null") => Piece::Text(String::new()),
            ("", "args") => Piece::Variable("@".to_owned()),
            ("", "psitem") => Piece::own("_"),
            (_, name) => Piece::own(name),
        })
    }

    fn has_member(&self) -> bool {
        self.rest.starts_with('[') || self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_in_name))
    }

    /// Any other member may do anything to the value and to its own arguments.
    fn members(&mut self, mut value: Piece) -> Option<Word> {
        while self.has_member() {
            let is_index = self.next()? == '[';
            let end =
                self.rest.find(|it| if is_index { it == ']' } else { !is_in_name(it) }).unwrap_or(self.rest.len());
            let name = self.rest[..end].to_lowercase();
            self.rest = self.rest.get(end + usize::from(is_index)..)?;
            if ["parent", "directory", "directoryname"].contains(&name.as_str()) {
                value = Piece::Output(format!("echo {}/..", Word(vec![value]).literal()));
            } else if !is_index && !PATH_MEMBERS.contains(&name.as_str()) {
                let arguments = if self.take("(") { self.tokens(Some(')'))? } else { Vec::new() };
                let operands = [value, Piece::Output((self.restate)(&arguments))].map(|it| Word(vec![it]).literal());
                value = Piece::Output(format!("{UNKNOWN_PROGRAM} {}", operands.join(" ")));
            }
        }
        Some(Word(vec![value]))
    }

    fn assignment(&mut self) -> Option<Token> {
        let start = self.rest;
        // A type may stand in front.
        self.rest = start
            .split_once("]$")
            .filter(|(cast, _)| is_cast(cast))
            .map_or(start, |(cast, _)| &start[cast.len() + 1..]);
        let variable = self.variable();
        self.skip_blanks();
        let adds = self.take("+");
        match variable.filter(|_| self.take("=")) {
            Some(Piece::Variable(variable)) => Some(Token::Assign { variable, adds }),
            Some(_) => Some(Token::End),
            None => {
                self.rest = start;
                None
            }
        }
    }

    /// Passes over such as `2>&1`.
    fn merges_streams(&mut self) -> bool {
        let is_one = matches!(self.rest.as_bytes(), [b'1'..=b'6' | b'*', b'>', b'&', b'1' | b'2', ..]);
        self.rest = &self.rest[if is_one { 4 } else { 0 }..];
        is_one
    }

    fn skip_blanks(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches(|it: char| it.is_whitespace() && it != '\n');
            if self.take("<#") {
                self.rest = self.rest.split_once("#>").map_or("", |(_, rest)| rest);
            } else if self.take("#") {
                self.rest = self.rest.trim_start_matches(|it| it != '\n');
            } else if !self.take("`\n") {
                return;
            }
        }
    }

    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        characters.next().inspect(|_| self.rest = characters.as_str())
    }
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn is_cast(text: &str) -> bool {
    text.starts_with('[') && text.chars().all(|it| is_in_name(it) || ".[]".contains(it))
}
