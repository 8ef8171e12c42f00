//! Writing to the terminal. Results go to stdout, and everything else to stderr.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::OnceLock,
};

use anstream::ColorChoice;
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    platform::base::{error::hint_for, text},
    service::{
        ops::Audience,
        types::{Observer, Stat},
    },
};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();
pub const PURPLE: Style = AnsiColor::Magenta.on_default();

/// Prints a line of the result. Colours are dropped unless it goes to a terminal.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::front::cli::output::line(&format!($($format)*))?
    };
}
pub(super) use say;

fn colours() -> ColorChoice {
    static COLOURS: OnceLock<ColorChoice> = OnceLock::new();
    *COLOURS.get_or_init(|| anstream::AutoStream::choice(&io::stdout()))
}

pub fn line(text: &str) -> io::Result<()> {
    // In one piece, or each line of it would be a write of its own.
    let mut adapted = anstream::AutoStream::new(Vec::with_capacity(text.len() + 1), colours());
    writeln!(adapted, "{text}")?;
    io::stdout().lock().write_all(&adapted.into_inner())
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    // JSON leaves these two ranges unescaped, and terminals obey them.
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    let mut json = serde_json::to_string(value)?;
    if json.contains(char::is_control) {
        json = json.chars().map(escape).collect();
    }
    json.push('\n');
    Ok(io::stdout().lock().write_all(json.as_bytes())?)
}

/// For a part of the result.
pub fn paint(style: Style, text: impl Display) -> String {
    if colours() == ColorChoice::Never { text.to_string() } else { format!("{style}{text}{style:#}") }
}

pub fn warn(message: &str) {
    labelled(YELLOW.bold(), "warning", message);
}

pub fn note(message: &str) {
    labelled(CYAN, "note", message);
}

fn labelled(style: Style, label: &str, message: &str) {
    let _ = anstream::stderr()
        .lock()
        .write_all(format!("{style}{label}{style:#}: {}\n", text::printable_lines(message)).as_bytes());
}

/// "3 files +12 -4".
pub fn diffstat(stat: Stat) -> String {
    format!("{} {}", text::count(stat.files, "file"), line_counts(stat))
}

pub fn line_counts(stat: Stat) -> String {
    format!("{} {}", paint(GREEN, format_args!("+{}", stat.added)), paint(RED, format_args!("-{}", stat.removed)))
}

pub fn failure(error: &anyhow::Error, as_json: bool) -> ExitCode {
    // Whoever was reading has seen enough, as `head` does.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let (cause, hint) = (format!("{error:#}"), hint_for(error));
    labelled(RED.bold(), "error", &cause);
    hint.iter().for_each(|hint| labelled(CYAN, "hint", hint));
    if as_json {
        let _ = print_json(&serde_json::json!({"error": cause, "hint": hint}));
    }
    ExitCode::FAILURE
}

pub fn usage_error(error: &clap::Error, as_json: bool) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    if as_json {
        let message = error.to_string();
        let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let _ = print_json(&serde_json::json!({"error": cause, "hint": "add --help to see how the command is used"}));
    }
    ExitCode::from(2)
}

/// Standard error, with a progress bar for large captures if that is a terminal.
pub struct Terminal(OnceLock<Option<ProgressBar>>);

impl Terminal {
    const FROM_FILES: usize = 2000;

    pub fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn show(&self, done: usize, total: usize) {
        if total < Self::FROM_FILES || !(done.is_multiple_of(64) || done == total) {
            return;
        }
        let new = || {
            let style = ProgressStyle::with_template("Reading files {wide_bar} {pos}/{len}").ok()?;
            io::stderr().is_terminal().then(|| ProgressBar::new(total as u64).with_style(style))
        };
        match self.0.get_or_init(new) {
            Some(bar) if done == total => bar.finish_and_clear(),
            Some(bar) => bar.set_position(done as u64),
            None => {}
        }
    }
}

impl Observer for Terminal {
    fn progress(&self, done: usize, total: usize) {
        self.show(done, total);
    }
}

impl Audience for Terminal {
    fn is_a_person(&self) -> bool {
        true
    }

    fn note(&self, message: &str) {
        note(message);
    }

    fn warn(&self, message: &str) {
        warn(message);
    }
}

/// A prompt as listings show it, in at most `width` columns.
pub fn prompt_line(number: Option<usize>, prompt: Option<&str>, width: usize) -> String {
    let number = number.map(|number| format!("{number}. ")).unwrap_or_default();
    let line = format!("» {number}{}", prompt.map_or("(no prompt recorded)".to_owned(), text::printable));
    paint(BOLD, cut(&line, width))
}

/// `text` in at most `width` columns. No character is wider than it has bytes, so most texts need no measuring.
pub fn cut(text: &str, width: usize) -> Cow<'_, str> {
    if text.len() <= width { text.into() } else { console::truncate_str(text, width, "…") }
}
