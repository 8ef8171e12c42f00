//! Telling a POSIX script, and parsing one in bounded time.

use brush_parser::{ParserOptions, Token, ast::CompoundList};
use bstr::ByteSlice;

use super::{commands::SHELLS, options::is_listed};
use crate::model::is_binary;

/// How deep blocks, substitutions, functions and `sh -c` may be nested.
pub const MAX_DEPTH: usize = 16;
/// The tokenizer recurses for each substitution, so a command with more is not given to it.
const MAX_SUBSTITUTIONS: usize = 200;

/// A text with no `#!` line is run by the shell too.
pub fn is_shell_script(content: &[u8]) -> bool {
    let Some(line) = content.lines().next().and_then(|line| line.strip_prefix(b"#!")) else {
        return !is_binary(content);
    };
    line.to_str_lossy().split([' ', '/']).any(|word| is_listed(SHELLS, word))
}

pub fn parse(text: &str) -> Option<Vec<CompoundList>> {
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
