//! The files of a day, of every kind that wipsnap treats in its own way.

use fastrand::Rng;

use crate::support::Project;

pub const IGNORE_FILE: &str = "data/\n*.local\n*.db*\n.env\nout/\n";

/// Text that is in the project. Some is committed, some untracked and some ignored.
pub const TEXTS: [&str; 7] =
    ["short.txt", "src/long.txt", "draft.md", "notes.local", "data/short.csv", "data/deep/long.csv", LARGE];
pub const OUTSIDE: [&str; 3] = ["../beside/short.txt", "../beside/deep/long.txt", LARGE_OUTSIDE];
pub const LARGE_OUTSIDE: &str = "../beside/large.txt";
/// A call that changes nothing but this has no row.
pub const OUTPUT: &str = "out/results.csv";
pub const LARGE: &str = "large.txt";
pub const SECRET: &str = ".env";
/// An agent may copy the one to the other, whose name shows nothing.
pub const OUTSIDE_SECRET: &str = "../beside/.env";
pub const COPIED_SECRET: &str = "settings.txt";
pub const DATABASE: &str = "dev.db";

/// A server in the background keeps writing to this database, so it is judged by its rows and not by its bytes.
pub const LIVE: &str = "live.db";
/// Only the writer in the background writes this, and only at its end.
pub const APPENDED: &str = "events.local";

/// Writes lines of which no two are alike.
pub struct Author {
    random: Rng,
    lines_written: usize,
}

impl Author {
    pub fn new(random: Rng) -> Self {
        Self { random, lines_written: 0 }
    }

    pub fn furnish(&mut self, project: &Project) {
        for path in TEXTS.into_iter().chain(OUTSIDE).chain([SECRET, OUTSIDE_SECRET, OUTPUT]) {
            project.write(path, self.text_for(path));
        }
        project.write(APPENDED, "");
        project.sh("git add short.txt src; git commit -qm texts; sqlite3 dev.db 'create table t(x)'");
    }

    pub fn line(&mut self) -> String {
        self.lines_written += 1;
        format!("line {} of the day says {:x}\n", self.lines_written, self.random.u64(..))
    }

    pub fn text_for(&mut self, path: &str) -> String {
        let count = if path.contains("long") { self.random.usize(60..200) } else { self.random.usize(1..8) };
        let filling = if path.ends_with(LARGE) { format!("{}\n", "x".repeat(999)).repeat(2200) } else { String::new() };
        String::from_iter((0..count).map(|_| self.line())) + &filling
    }

    /// `text` with one of its lines replaced.
    pub fn edit(&mut self, text: &str) -> String {
        let mut lines = Vec::from_iter(text.split_inclusive('\n').map(str::to_owned));
        let line = self.line();
        match lines.len() {
            0 => lines.push(line),
            count => lines[self.random.usize(..count)] = line,
        }
        lines.concat()
    }
}
