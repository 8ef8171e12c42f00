//! cmd's lines, and what its own commands do.

use std::{iter::Peekable, str::Chars};

use super::word::{self, Piece, SEARCH_BENEATH, UNKNOWN_PROGRAM, Word, has_switch, operands, perhaps};
use crate::agents::shell::options::is_listed;

/// One of these may have its first argument right behind its name, as in `cd..` and `rd/s`.
const BUILT_IN: &str = "cd chdir copy del dir echo erase md mkdir move rd ren rename rmdir type";
const ONLY_READ: &str =
    ":: cls dir echo endlocal exit find findstr goto md mkdir more pause rem setlocal sort title type where";

/// What stands between two of `&`, `|`, a bracket and the end of a line.
#[derive(Default)]
struct Command {
    words: Vec<Word>,
    /// Each as it is restated.
    redirections: String,
    /// It stands in brackets, and so may depend on a condition.
    is_nested: bool,
}

pub fn restate(text: &str) -> String {
    let (mut commands, mut all) = (commands(text).into_iter(), vec!["true".to_owned()]);
    while let Some(Command { words, redirections, is_nested }) = commands.next() {
        let script = match words.iter().position(|word| word.keyword().trim_start_matches('@') == "for") {
            Some(start) if words.last().is_some_and(|last| last.keyword() == "in") => {
                for_each(&words[start + 1..words.len() - 1], &commands.next().unwrap_or_default().words)
            }
            _ => command(&words) + &redirections,
        };
        all.push(if is_nested { perhaps(&script) } else { script });
    }
    all.join("; ")
}

/// Gives the loop's variable all its values at once.
fn for_each(head: &[Word], set: &[Word]) -> String {
    let Some((Word(pieces), options)) = head.split_last() else { return "true".to_owned() };
    let [Piece::Variable(variable)] = pieces.as_slice() else { return "true".to_owned() };
    let values = match operands(options).next() {
        _ if has_switch(options, &["f", "l"]) => {
            format!("\"$( {UNKNOWN_PROGRAM} {} )\"", word::all(set, Word::literal))
        }
        top if has_switch(options, &["r"]) => {
            format!("\"$( find {} -readable )\"", top.map_or(".".into(), Word::literal))
        }
        _ => word::all(set, Word::pattern),
    };
    format!("{variable}=({values})")
}

fn command(words: &[Word]) -> String {
    let words = with_name_apart(words);
    let Some((name, arguments)) = words.split_first() else { return "true".to_owned() };
    let paths = Vec::from_iter(operands(arguments));
    let patterns = word::all(paths.iter().copied(), Word::pattern);
    // With one path, the other is the present folder.
    let here = if paths.len() == 1 { "." } else { "" };
    match name.keyword().as_str() {
        "do" | "else" => perhaps(&command(arguments)),
        "if" => perhaps(&command(after_condition(arguments))),
        "call" => command(arguments),
        "start" => format!("{UNKNOWN_PROGRAM} {patterns}"),
        "rd" | "rmdir" if has_switch(arguments, &["s"]) => format!("rm -- {patterns}"),
        "rd" | "rmdir" => "true".to_owned(),
        "del" | "erase" if has_switch(arguments, &["s"]) => {
            format!("rm -- {patterns} \"$( {SEARCH_BENEATH} {} )\"", word::all(paths, Word::literal))
        }
        // It leaves the folders among them, but takes the files in one that it names.
        "del" | "erase" => format!("rm -- {patterns}"),
        "move" => format!("mv -- {patterns} {here}"),
        "copy" => format!("cp -- {patterns} {here}"),
        "ren" | "rename" if let [from, to] = paths[..] => {
            format!("mv -- {0} \"$( dirname {0} )\"/{1}", from.pattern(), to.literal())
        }
        // Its path needs no quotes for a space.
        "cd" | "chdir" | "pushd" if !paths.is_empty() => {
            format!("cd {}", Vec::from_iter(paths.into_iter().map(Word::pattern)).join("' '"))
        }
        "cd" | "chdir" | "pushd" => "true".to_owned(),
        "popd" => "popd".to_owned(),
        "set" => set(arguments),
        name if is_listed(ONLY_READ, name) => "true".to_owned(),
        _ => word::program(name, arguments),
    }
}

/// A whole line is expanded before any of it runs, so the rest of it may still see the earlier value.
fn set(arguments: &[Word]) -> String {
    let pieces = Vec::from_iter(operands(arguments).map(|word| word.0.clone())).join(&Piece::Text(" ".to_owned()));
    let Some((Piece::Text(start), rest)) = pieces.split_first() else { return "true".to_owned() };
    let Some((Piece::Variable(name), value)) =
        start.split_once('=').map(|(name, value)| (Piece::environment(name), value))
    else {
        return "true".to_owned();
    };
    let mut value = Word([&[Piece::Text(value.to_owned())], rest].concat());
    value.0.extend(has_switch(arguments, &["a", "p"]).then(Piece::unknown));
    perhaps(&format!("export {name}={}", value.literal()))
}

fn after_condition(words: &[Word]) -> &[Word] {
    let condition = &words[words.iter().take_while(|word| ["/i", "not"].contains(&word.keyword().as_str())).count()..];
    let length = match condition.first() {
        Some(test) if ["exist", "defined", "errorlevel"].contains(&test.keyword().as_str()) => 2,
        Some(whole) if whole.verbatim().contains("==") => 1,
        _ => 3,
    };
    condition.get(length..).unwrap_or_default()
}

fn with_name_apart(words: &[Word]) -> Vec<Word> {
    let Some((Word(pieces), arguments)) = words.split_first() else { return Vec::new() };
    let Some((Piece::Text(text), others)) = pieces.split_first() else { return words.to_vec() };
    let text = text.trim_start_matches('@');
    let word = |start: &str| Word([&[Piece::Text(start.to_owned())], others].concat());
    match text.find(['/', '\\', '.']).map(|end| text.split_at(end)) {
        Some((name, first)) if is_listed(BUILT_IN, &name.to_lowercase()) => {
            [&[Word::of(name), word(first)], arguments].concat()
        }
        _ => [&[word(text)], arguments].concat(),
    }
}

fn commands(text: &str) -> Vec<Command> {
    let (mut all, mut command, mut nesting) = (Vec::new(), Command::default(), 0_usize);
    let mut rest = text.trim_start_matches('\u{feff}').chars().peekable();
    while let Some(&next) = rest.peek() {
        if "&|\n()".contains(next) {
            nesting = (nesting + usize::from(next == '(')).saturating_sub(usize::from(next == ')'));
            all.push(std::mem::replace(&mut command, Command { is_nested: nesting > 0, ..Command::default() }));
        } else if next == '>' {
            rest.next();
            let operator = if rest.next_if_eq(&'>').is_some() { ">>" } else { ">" };
            command.words.pop_if(|stream| ["1", "2"].contains(&stream.keyword().as_str()));
            let is_stream = rest.next_if_eq(&'&').is_some();
            while rest.next_if_eq(&' ').is_some() {}
            let target = read_word(&mut rest, nesting > 0);
            if !is_stream && target.keyword() != "nul" {
                command.redirections += &format!(" {operator} {}", target.literal());
            }
            continue;
        } else if !is_between_words(next) {
            command.words.push(read_word(&mut rest, nesting > 0));
            continue;
        }
        rest.next();
    }
    all.push(command);
    all
}

fn is_between_words(character: char) -> bool {
    character.is_whitespace() || ",;<".contains(character)
}

/// A backslash escapes nothing, and a quote only switches between two ways of reading.
fn read_word(rest: &mut Peekable<Chars>, is_nested: bool) -> Word {
    let (mut word, mut is_quoted) = (Word::default(), false);
    let is_end = |it: char| is_between_words(it) || "&|>".contains(it) || (is_nested && it == ')');
    while let Some(next) = rest.next_if(|it| *it != '\n' && (is_quoted || !is_end(*it))) {
        match next {
            '"' => is_quoted = !is_quoted,
            '^' if !is_quoted => rest.next().filter(|it| *it != '\n').into_iter().for_each(|it| word.push(it)),
            '%' | '!' if let Some(value) = variable(next, rest) => word.0.push(value),
            _ => word.push(next),
        }
    }
    word
}

/// What follows a `%` or a `!`.
fn variable(mark: char, rest: &mut Peekable<Chars>) -> Option<Piece> {
    // No variable has a longer name.
    let ahead = String::from_iter(rest.clone().take(100).take_while(|it| !"\"\\/&|\n ".contains(*it)));
    let (length, value) = match ahead.split_once(mark).map(|(name, _)| name) {
        Some(name) if name.eq_ignore_ascii_case("cd") => (3, Piece::environment("PWD")),
        // A part of a value, or one with something replaced.
        Some(name) if name.contains(':') => (name.chars().count() + 1, Piece::unknown()),
        Some(name) if name.starts_with(|it: char| it.is_alphabetic() || it == '_') => {
            (name.chars().count() + 1, Piece::environment(name))
        }
        _ if mark == '!' => return None,
        _ if ahead.starts_with("~dp0") => (4, Piece::Output("echo \"$( dirname \"$0\" )\"/".to_owned())),
        _ => {
            let name = ahead.trim_start_matches('%').trim_start_matches('~').chars().next()?;
            let marks = ahead.len() - ahead.trim_start_matches(['%', '~']).len();
            match name {
                '0'..='9' => (marks + 1, Piece::Variable(name.into())),
                _ if ahead.contains('~') && ahead.len() > marks + 1 => (ahead.chars().count(), Piece::unknown()),
                _ => (marks + 1, Piece::own(&String::from(name))),
            }
        }
    };
    rest.nth(length - 1);
    Some(value)
}
