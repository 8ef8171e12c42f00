//! A word of either shell, and how to say it in a POSIX one.

use crate::agents::shell::argument::HOLE;

/// A program that nothing is known of, and that so may do anything to its arguments and print anything.
pub const UNKNOWN_PROGRAM: &str = "unknown";
/// One that exists only for the reader, and prints what a recursive search for its arguments finds.
pub const SEARCH_BENEATH: &str = "search-beneath";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// By its name in the restated script.
    Variable(String),
    /// What this restated script prints.
    Output(String),
}

impl Piece {
    pub fn unknown() -> Self {
        Self::Output("date".to_owned())
    }

    /// Windows ignores the case of these names.
    pub fn environment(name: &str) -> Self {
        Self::Variable(identifier(&name.to_uppercase()))
    }

    /// One of the shell's own variables.
    pub fn own(name: &str) -> Self {
        Self::Variable(format!("own_{}", identifier(&name.to_lowercase())))
    }
}

impl Word {
    pub fn of(text: &str) -> Self {
        Self(vec![Piece::Text(text.to_owned())])
    }

    pub fn push(&mut self, character: char) {
        match self.0.last_mut() {
            _ if character == char::from(HOLE) => self.0.push(Piece::unknown()),
            Some(Piece::Text(text)) => text.push(character),
            _ => self.0.push(Piece::Text(character.into())),
        }
    }

    /// In lower case, if it is nothing but text.
    pub fn keyword(&self) -> String {
        if let [Piece::Text(text)] = self.0.as_slice() { text.to_lowercase() } else { String::new() }
    }

    /// Without its folder or `.exe`, if it names a program by nothing but text.
    pub fn program(&self) -> String {
        self.keyword().rsplit(['/', '\\']).next().unwrap_or_default().trim_end_matches(".exe").to_owned()
    }

    /// Just as it is, for another shell to read.
    pub fn verbatim(&self) -> String {
        self.restate("\"", quoted)
    }

    /// As a path in which no character is special.
    pub fn literal(&self) -> String {
        self.at_home().restate("\"", |text| quoted(&text.replace('\\', "/")))
    }

    /// As a path with wildcards, which work in quotes and in the values of variables too.
    pub fn pattern(&self) -> String {
        let is_wild = |it: char| "*?[]".contains(it) || it.is_ascii_alphanumeric() || it == '-';
        self.at_home().restate("", |text| {
            let text = text.replace('\\', "/").replace("*.*", "*");
            text.chars().map(|it| if is_wild(it) { it.into() } else { quoted(&String::from(it)) }).collect()
        })
    }

    fn at_home(&self) -> Self {
        let Some((Piece::Text(start), others)) = self.0.split_first() else { return self.clone() };
        match start.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with(['/', '\\'])) {
            Some(rest) => Self([&[Piece::environment("HOME"), Piece::Text(rest.to_owned())], others].concat()),
            None => self.clone(),
        }
    }

    fn restate(&self, quote: &str, text: impl Fn(&str) -> String) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(it) => text(it),
            Piece::Variable(name) => format!("{quote}${{{name}}}{quote}"),
            Piece::Output(script) => format!("{quote}$( {script} ){quote}"),
        };
        Some(String::from_iter(self.0.iter().map(piece))).filter(|it| !it.is_empty()).unwrap_or_else(|| quoted(""))
    }
}

/// The words, each said in this `way`, with spaces between them.
pub fn all<'a>(words: impl IntoIterator<Item = &'a Word>, way: fn(&Word) -> String) -> String {
    Vec::from_iter(words.into_iter().map(way)).join(" ")
}

/// A script that may run or not.
pub fn perhaps(script: &str) -> String {
    format!("if true; then {script}; fi")
}

/// A program that is no part of the shell. The same table knows git and the others for every shell.
pub fn program(name: &Word, arguments: &[Word]) -> String {
    match name.program().as_str() {
        shell @ ("cmd" | "powershell" | "pwsh" | "bash" | "sh") => {
            format!("{shell} {}", all(arguments, Word::verbatim))
        }
        "robocopy" | "xcopy" if has_switch(arguments, &["l"]) => "true".to_owned(),
        "robocopy" => robocopy(arguments),
        "xcopy" => format!("cp -T -- {}", all(operands(arguments).take(2), Word::pattern)),
        known @ ("git" | "wipsnap" | "sqlite3" | "curl" | "tar") => {
            format!("{known} {}", all(arguments, Word::literal))
        }
        script if [".ps1", ".bat", ".cmd"].iter().any(|suffix| script.ends_with(suffix)) => {
            format!("sh {} {}", name.literal(), all(arguments, Word::literal))
        }
        _ => format!("{} {}", name.literal(), all(arguments, Word::literal)),
    }
}

/// Those that are not switches such as `/s`. A longer word with a slash in it is a path.
pub fn operands(arguments: &[Word]) -> impl Iterator<Item = &Word> {
    let is_switch = |word: &Word| {
        word.keyword().strip_prefix('/').is_some_and(|it| !it.contains('/') || it.split('/').all(|part| part.len() < 3))
    };
    arguments.iter().filter(move |word| !is_switch(word))
}

pub fn has_switch(arguments: &[Word], names: &[&str]) -> bool {
    let switches = arguments.iter().map(Word::keyword).filter(|word| word.starts_with('/'));
    switches.into_iter().any(|word| word.split('/').any(|it| names.contains(&it)))
}

fn robocopy(arguments: &[Word]) -> String {
    let [from, to] = [0, 1].map(|position| operands(arguments).nth(position).map_or(".".to_owned(), Word::literal));
    let deletes = if has_switch(arguments, &["mir", "purge"]) { "--delete" } else { "" };
    let moves = if has_switch(arguments, &["mov", "move"]) { "--remove-source-files" } else { "" };
    format!("rsync --inplace {deletes} {moves} -- {from}/ {to}")
}

fn quoted(text: &str) -> String {
    // The parser takes a bracket in quotes for the end of a substitution.
    let escaped = |it: char| match it {
        '(' | ')' | '\'' | '"' | '`' | '\\' | '{' | '}' | '\n' | '#' => format!("\\x{:02x}", it as u8),
        _ => it.into(),
    };
    format!("$'{}'", String::from_iter(text.chars().map(escaped)))
}

fn identifier(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}
