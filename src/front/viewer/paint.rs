//! Syntax colours and changed words within one line.

use std::{borrow::Cow, ops::Range, sync::LazyLock, time::Instant};

use bstr::ByteSlice;
use maud::{Markup, html};
use similar::{Algorithm, DiffTag};
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use crate::{model::Location, platform::base::text};

/// A minified file's one line is cut here.
pub const MAX_LINE_BYTES: usize = 4000;
/// A longer line gets neither colours nor marks.
pub const MAX_PAINTED_BYTES: usize = 1000;
/// To reach a line further on than this, parsing starts afresh a little before it.
const MAX_CATCH_UP: usize = 400;
const LEAD_IN: usize = 20;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// The style sheet's class for each kind of scope. The first that matches wins.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let classes = [
        ("comment", "comment"),
        ("string", "string"),
        ("constant", "constant"),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("entity", "name"),
        ("support.function", "name"),
        ("support", "constant"),
        ("markup.heading", "name"),
    ];
    classes.into_iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class))).collect()
});

/// The class that holds from each offset on.
pub type Colours = Vec<(usize, Option<&'static str>)>;

/// Colours the lines of one side of a file, which must be asked for in order.
pub struct Painter {
    syntax: Option<&'static SyntaxReference>,
    state: Option<(ParseState, ScopeStack)>,
    next_line: usize,
    /// Lines stay plain after this.
    deadline: Instant,
}

impl Painter {
    pub fn new(path: &Location, deadline: Instant) -> Self {
        let name = path.name().to_str_lossy();
        // Some files are known by their whole name or by its start, as `Dockerfile.dev` is.
        let extension = match name.rsplit('.').next().unwrap_or_default() {
            "jsx" => "tsx",
            "mjs" | "cjs" => "js",
            extension => extension,
        };
        let syntax = [&*name, extension, name.split('.').next().unwrap_or_default()]
            .into_iter()
            .find_map(|it| SYNTAXES.find_syntax_by_extension(it));
        Self { syntax, state: None, next_line: 0, deadline }
    }

    pub fn colours(&mut self, lines: &[&[u8]], position: usize) -> Colours {
        if position.saturating_sub(self.next_line) > MAX_CATCH_UP {
            (self.state, self.next_line) = (None, position - LEAD_IN);
        }
        let pending = std::mem::replace(&mut self.next_line, position + 1)..=position;
        pending.map(|line| self.parse(&visible_part(lines[line])).unwrap_or_default()).fold(Vec::new(), |_, last| last)
    }

    fn parse(&mut self, line: &str) -> Option<Colours> {
        let syntax = self.syntax.filter(|_| line.len() <= MAX_PAINTED_BYTES && Instant::now() < self.deadline)?;
        let (parser, scopes) = self.state.get_or_insert_with(|| (ParseState::new(syntax), ScopeStack::new()));
        let class = |scopes: &ScopeStack| {
            let of_scope = |scope: &Scope| CLASSES.iter().find(|(kind, _)| kind.is_prefix_of(*scope));
            scopes.as_slice().iter().rev().find_map(of_scope).map(|(_, class)| *class)
        };
        let mut colours = vec![(0, class(scopes))];
        for (offset, operation) in parser.parse_line(line, &SYNTAXES).ok()? {
            scopes.apply(&operation).ok()?;
            colours.push((offset, class(scopes)));
        }
        Some(colours)
    }
}

/// A line without its ending, and no longer than can be read.
pub fn visible_part(line: &[u8]) -> Cow<'_, str> {
    let line = line.lines().next().unwrap_or_default();
    line[..line.len().min(MAX_LINE_BYTES)].to_str_lossy()
}

/// Each word, and each byte between them.
pub fn words_of(line: &[u8]) -> Vec<&[u8]> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    line.chunk_by(|a, b| is_word(a) && is_word(b)).collect()
}

/// The bytes of each line that the other lacks. There are none if the two have little in common.
pub fn changed_words(old: &str, new: &str) -> [Vec<Range<usize>>; 2] {
    let mut marks: [Vec<Range<usize>>; 2] = Default::default();
    if old.len().max(new.len()) > MAX_PAINTED_BYTES {
        return marks;
    }
    let words = [old, new].map(|line| words_of(line.as_bytes()));
    for operation in similar::capture_diff_slices(Algorithm::Myers, &words[0], &words[1]) {
        let (tag, old, new) = operation.as_tag_tuple();
        for (side, range) in
            [old, new].into_iter().enumerate().filter(|(_, range)| tag != DiffTag::Equal && !range.is_empty())
        {
            let offset = |word: usize| words[side][..word].iter().map(|word| word.len()).sum::<usize>();
            match marks[side].last_mut() {
                // Two changed words with one character between them read as one change.
                Some(last) if offset(range.start) <= last.end + 1 => last.end = offset(range.end),
                _ => marks[side].push(offset(range.start)..offset(range.end)),
            }
        }
    }
    let marked: usize = marks.iter().flatten().map(ExactSizeIterator::len).sum();
    if marked * 3 > (old.trim().len() + new.trim().len()) * 2 { Default::default() } else { marks }
}

/// `marks` are what has changed in it, and `hits` what was searched for.
pub fn line(line: &str, colours: &Colours, marks: &[Range<usize>], hits: &[Range<usize>]) -> Markup {
    let edges = colours
        .iter()
        .map(|(offset, _)| *offset)
        .chain(marks.iter().chain(hits).flat_map(|mark| [mark.start, mark.end]));
    let mut edges: Vec<_> = edges.chain([0, line.len()]).filter(|edge| line.is_char_boundary(*edge)).collect();
    edges.sort_unstable();
    edges.dedup();
    html! { @for [start, end] in edges.array_windows::<2>().copied() {
        @let class = colours.iter().rfind(|(offset, _)| *offset <= start).and_then(|(_, class)| *class);
        @let piece = text::printable_lines(&line[start..end]);
        @if hits.iter().any(|hit| hit.contains(&start)) { mark.hit { (piece) } }
        @else if marks.iter().any(|mark| mark.contains(&start)) { mark class=[class] { (piece) } }
        @else if let Some(class) = class { span class=(class) { (piece) } }
        @else { (piece) }
    } }
}
