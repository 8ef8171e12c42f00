//! Asking a person: for a line, or about each hunk of `undo -p` with git's keys.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal, Write as _},
};

use anyhow::Result;

use super::{output::BOLD, pager::is_for_terminal, patches::write_patch_to};
use crate::service::types::{History, Hunk};

const HELP: &str = "\
y - undo this hunk
n - keep this hunk
a - undo this hunk and the rest of this file
d - keep this hunk and the rest of this file
s - split this hunk into smaller ones
q - quit, and undo the hunks picked so far
? - print this help";

/// The hunks that the user wants undone. The end of the input is a `q`.
pub fn pick(hunks: Vec<Hunk>, history: &History) -> Result<Vec<Hunk>> {
    let (mut ahead, mut picked, mut asked) = (VecDeque::from(hunks), Vec::new(), 0);
    while let Some(hunk) = ahead.pop_front() {
        write_patch_to(&mut anstream::stderr(), &hunk.patch(&history.contents)?)?;
        let keys = if hunk.edits.len() > 1 { "y,n,q,a,d,s,?" } else { "y,n,q,a,d,?" };
        let question = format!("({}/{}) Undo this hunk [{keys}]? ", asked + 1, asked + 1 + ahead.len());
        let rest_of_file = ahead.iter().take_while(|it| it.change.at == hunk.change.at).count();
        let (count, is_picked) = match ask(&question, keys)? {
            'y' => (0, true),
            'n' => (0, false),
            'a' => (rest_of_file, true),
            'd' => (rest_of_file, false),
            's' => {
                hunk.split().into_iter().rev().for_each(|part| ahead.push_front(part));
                continue;
            }
            _ => break,
        };
        asked += 1 + count;
        picked.extend(std::iter::once(hunk).chain(ahead.drain(..count)).filter(|_| is_picked));
    }
    Ok(picked)
}

fn ask(question: &str, keys: &str) -> Result<char> {
    loop {
        write!(anstream::stderr(), "{BOLD}{question}{BOLD:#}")?;
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            return Ok('q');
        }
        match answer.trim().to_lowercase().chars().next().filter(|key| key.is_alphabetic() && keys.contains(*key)) {
            Some(key) => return Ok(key),
            None => writeln!(io::stderr(), "{HELP}")?,
        }
    }
}

/// Whether a person is there to answer.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && is_for_terminal()
}

pub fn ask_line(question: &str) -> Result<String> {
    write!(anstream::stderr(), "{BOLD}{question}{BOLD:#}")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_owned())
}
