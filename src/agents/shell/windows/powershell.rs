//! PowerShell's statements, pipelines and expressions.

use super::{
    cmdlets::{self, Arguments},
    tokens::{Lexer, Token},
    word::{self, Piece, UNKNOWN_PROGRAM, Word, perhaps},
};

/// Each has blocks that may run or not, and ends with its first.
const KEYWORDS: &str =
    "begin catch do else elseif end filter finally for function if param process switch trap try until while";

/// `None` if it cannot be read.
pub fn restate(text: &str) -> Option<String> {
    // PowerShell takes typographic quotes and dashes for plain ones.
    let text = text.replace("\r\n", "\n").replace(['‘', '’'], "'").replace(['“', '”'], "\"").replace(" –", " -");
    Lexer::read(&text, statements).map(|tokens| statements(&tokens))
}

fn statements(tokens: &[Token]) -> String {
    let all = Vec::from_iter(tokens.split(|it| *it == Token::End).filter(|it| !it.is_empty()).flat_map(in_a_line));
    if all.is_empty() { "true".to_owned() } else { all.join("; ") }
}

/// After a block, another statement may follow with nothing between them.
fn in_a_line(mut tokens: &[Token]) -> Vec<String> {
    let mut all = Vec::new();
    while let [Token::Bare(first), ..] = tokens
        && (first.keyword() == "foreach" || KEYWORDS.split(' ').any(|it| it == first.keyword()))
    {
        let is_last =
            |it: &Token| matches!(it, Token::Block(_)) || (first.keyword() == "param" && matches!(it, Token::Group(_)));
        let (clause, rest) = tokens.split_at(tokens.iter().position(is_last).map_or(tokens.len(), |last| last + 1));
        all.push(control(&first.keyword(), &clause[1..]));
        tokens = rest;
    }
    all.extend((!tokens.is_empty()).then(|| statement(tokens)));
    all
}

fn control(keyword: &str, clause: &[Token]) -> String {
    if let ("foreach", [Token::Group(head), Token::Block(body)]) = (keyword, clause)
        && let [Token::Value(Word(pieces)), _, list @ ..] = head.as_slice()
        && let [Piece::Variable(name)] = pieces.as_slice()
    {
        return for_each(name, &statements(list), body);
    }
    let inner = clause.iter().filter_map(|token| match token {
        Token::Group(inner) | Token::Block(inner) => Some(statements(inner)),
        _ => None,
    });
    let script = Vec::from_iter(inner.chain(["true".to_owned()])).join("; ");
    if ["do", "for", "while"].contains(&keyword) { format!("while true; do {script}; done") } else { perhaps(&script) }
}

fn for_each(variable: &str, list: &str, body: &[Token]) -> String {
    format!("for {variable} in \"$( {list} )\"; do {}; done", statements(body))
}

fn statement(tokens: &[Token]) -> String {
    if let [Token::Assign { variable, adds }, value @ ..] = tokens {
        let earlier = if *adds { format!("\"${variable}\"") } else { String::new() };
        let export = if variable.starts_with("own_") { String::new() } else { format!("; export {variable}") };
        let script = format!("{variable}=({earlier} \"$( {} )\"){export}", statements(value));
        // `$home` is read-only. Assigning to it fails, and the script goes on.
        return if variable == "HOME" { perhaps(&script) } else { script };
    }
    let stages = tokens.split(|it| *it == Token::Pipe).enumerate();
    Vec::from_iter(stages.map(|(position, stage)| redirected(stage, position > 0))).join(" | ")
}

fn redirected(tokens: &[Token], is_piped: bool) -> String {
    let (mut rest, mut own, mut redirections) = (tokens.iter(), Vec::new(), String::new());
    while let Some(token) = rest.next() {
        let Token::Redirect { appends } = token else {
            own.push(token.clone());
            continue;
        };
        if let Some(target) = rest.next().map(value).filter(|target| *target != Word::of("")) {
            redirections += &format!(" {} {}", if *appends { ">>" } else { ">" }, target.pattern());
        }
    }
    stage(&own, is_piped) + &redirections
}

fn stage(tokens: &[Token], is_piped: bool) -> String {
    match tokens {
        [Token::Bare(name), rest @ ..] if ["%", "foreach", "foreach-object"].contains(&name.program().as_str()) => {
            let body = |token: &Token| match token {
                Token::Block(body) => body.clone(),
                _ => vec![Token::Value(Word(vec![Piece::Output(format!("{UNKNOWN_PROGRAM} \"$own__\""))]))],
            };
            for_each("own__", "xargs echo", &Vec::from_iter(rest.iter().map(body)).join(&Token::End))
        }
        [Token::Bare(name), rest @ ..] if name.keyword() == "return" => stage(rest, is_piped),
        [Token::Bare(name), Token::Group(arguments), ..] if name.keyword().contains("]::") => method(name, arguments),
        [Token::Bare(dot), name, rest @ ..] if dot.keyword() == "." => command(&value(name), rest, is_piped),
        [Token::Call, name, rest @ ..] => command(&value(name), rest, is_piped),
        [Token::Bare(name), rest @ ..] if !name.keyword().starts_with(['-', '!']) => command(name, rest, is_piped),
        _ => expression(tokens),
    }
}

fn command(name: &Word, tokens: &[Token], is_piped: bool) -> String {
    let (mut arguments, mut is_listed) = (Arguments::default(), false);
    for token in tokens {
        match token {
            Token::Comma => {}
            Token::Bare(word) if word.keyword().starts_with('-') => arguments.add_parameter(&word.keyword()),
            _ => arguments.add_value(value(token), is_listed),
        }
        is_listed = *token == Token::Comma;
    }
    cmdlets::restate(&name.program(), &arguments, is_piped).unwrap_or_else(|| {
        word::program(name, &Vec::from_iter(tokens.iter().filter(|it| **it != Token::Comma).map(value)))
    })
}

/// One of .NET's, such as `[IO.File]::Delete`.
fn method(name: &Word, tokens: &[Token]) -> String {
    let arguments =
        Vec::from_iter(tokens.split(|it| *it == Token::Comma).map(|it| Word(vec![Piece::Output(expression(it))])));
    let (program, count) = match name.keyword().rsplit("::").next().unwrap_or_default() {
        "combine" | "join" => return format!("echo {}", Vec::from_iter(arguments.iter().map(Word::literal)).join("/")),
        "getfolderpath" if let Some(folder) = known_folder(tokens) => return format!("echo \"$HOME\"{folder}"),
        "getdirectoryname" => ("dirname --", 1),
        "getfullpath" => ("echo --", 1),
        "delete" | "deletefile" | "deletedirectory" => ("rm --", 1),
        "create" | "createtext" | "writealltext" | "writealllines" | "writeallbytes" => ("truncate --", 1),
        "copy" => ("cp --", 2),
        "move" => ("mv --", 2),
        _ => (UNKNOWN_PROGRAM, arguments.len()),
    };
    format!("{program} {}", word::all(arguments.iter().take(count), Word::literal))
}

/// Where one of the system's named folders usually is in the home directory.
fn known_folder(name: &[Token]) -> Option<&'static str> {
    Some(match value(name.first()?).keyword().rsplit("::").next()? {
        "userprofile" => "",
        "desktop" | "desktopdirectory" => "/Desktop",
        "mydocuments" | "personal" => "/Documents",
        "applicationdata" => "/AppData/Roaming",
        "localapplicationdata" => "/AppData/Local",
        _ => return None,
    })
}

/// Prints its values, which are known if only commas and pluses stand between them.
fn expression(tokens: &[Token]) -> String {
    let is_plus = |token: &Token| matches!(token, Token::Bare(word) if word.keyword() == "+");
    let is_known = tokens.iter().all(|it| is_plus(it) || !matches!(it, Token::Bare(_)));
    if !is_known {
        return format!("{UNKNOWN_PROGRAM} {}", word::all(&Vec::from_iter(tokens.iter().map(value)), Word::literal));
    }
    let joined = |item: &[Token]| Word(item.iter().filter(|it| !is_plus(it)).flat_map(|it| value(it).0).collect());
    format!("echo -- {}", word::all(&Vec::from_iter(tokens.split(|it| *it == Token::Comma).map(joined)), Word::literal))
}

fn value(token: &Token) -> Word {
    match token {
        Token::Bare(word) | Token::Value(word) => word.clone(),
        Token::Group(inner) | Token::Block(inner) => Word(vec![Piece::Output(statements(inner))]),
        _ => Word::default(),
    }
}
