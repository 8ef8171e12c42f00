//! What PowerShell's cmdlets do to their arguments, by all their names.

use super::word::{self, SEARCH_BENEATH, UNKNOWN_PROGRAM, Word};
use crate::{agents::shell::options::is_listed, platform::sys::platform::is_windows};

/// Any start of a parameter's name will do, and the first that fits is taken. These have no value.
const SWITCHES: &str = "force recurse whatif confirm append file directory hidden leaf parent resolve";
const VALUED: &str = "path literalpath destination destinationpath filepath filter include exclude newname name value \
    itemtype type encoding erroraction errorvariable warningaction childpath outfile depth inputobject attributes";
const PATHS: &str = "path filepath";
/// With one of these, it may pass over whatever matters.
const NARROWING: &str = "filter include exclude file directory hidden depth attributes";

const ONLY_READ: &str =
    "? cat compare fl ft gc group measure mkdir md out-host out-null out-string select sleep sls sort type where";
const READING_VERBS: &str = "compare convertfrom convertto format get group measure select sort test where write";

#[derive(Default)]
pub struct Arguments {
    /// Each with its parameter's full name, or with none if it goes by its position.
    all: Vec<(Option<&'static str>, Vec<Word>)>,
    awaits_value: bool,
}

impl Arguments {
    pub fn add_parameter(&mut self, spelled: &str) {
        let start = match spelled.trim_matches(['-', ':']) {
            "lp" | "pspath" => "literalpath",
            "ea" => "erroraction",
            "d" => "destination",
            "rf" | "fr" => return self.all.push((Some("posix"), Vec::new())),
            start => start,
        };
        let among =
            |names: &'static str| names.split_whitespace().find(|name| !start.is_empty() && name.starts_with(start));
        let name = among(SWITCHES).filter(|_| start != "fi").or(among(VALUED)).unwrap_or("another");
        self.awaits_value = spelled.ends_with(':') || is_listed(VALUED, name);
        self.all.push((Some(name), Vec::new()));
    }

    /// It `is_listed` if it follows a comma.
    pub fn add_value(&mut self, word: Word, is_listed: bool) {
        match self.all.last_mut().filter(|_| is_listed || self.awaits_value) {
            Some((_, words)) => words.push(word),
            None => self.all.push((None, vec![word])),
        }
        self.awaits_value = false;
    }

    fn has(&self, names: &str) -> bool {
        self.all.iter().any(|(name, _)| name.is_some_and(|name| is_listed(names, name)))
    }

    /// A switch with a value may be off.
    fn is_on(&self, switch: &'static str) -> bool {
        self.has(switch) && self.named(switch).next().is_none()
    }

    fn named(&self, names: &'static str) -> impl Iterator<Item = &Word> {
        self.all
            .iter()
            .filter(move |(name, _)| name.is_some_and(|it| is_listed(names, it)))
            .flat_map(|(_, words)| words)
    }

    fn positional(&self) -> impl Iterator<Item = &Vec<Word>> {
        self.all.iter().filter(|(name, _)| name.is_none()).map(|(_, words)| words)
    }

    fn names_its_paths(&self) -> bool {
        self.has(PATHS) || self.has("literalpath")
    }

    /// Those that it names, and those at the first so many positions.
    fn paths(&self, positions: usize) -> String {
        let patterns = self.named(PATHS).chain(self.positional().take(positions).flatten()).map(Word::pattern);
        Vec::from_iter(patterns.chain(self.named("literalpath").map(Word::literal))).join(" ")
    }

    /// Its paths, and what follows them or has one of these `names`.
    fn paths_and(&self, names: &'static str, is_piped: bool) -> (String, Option<&Word>) {
        let positions = usize::from(!self.names_its_paths() && !is_piped);
        let second = self.named(names).chain(self.positional().skip(positions).flatten()).next();
        (if is_piped { "\"$( xargs echo )\"".to_owned() } else { self.paths(positions) }, second)
    }
}

/// `None` if there is no such cmdlet.
pub fn restate(name: &str, arguments: &Arguments, is_piped: bool) -> Option<String> {
    let is = |names| is_listed(names, name);
    let takes_input = is_piped && !arguments.names_its_paths();
    let (paths, second) = arguments.paths_and("destination destinationpath newname childpath filter", takes_input);
    let (own_paths, destination) = (arguments.paths(1), second.map_or(".".to_owned(), Word::pattern));
    Some(match () {
        // Elsewhere `rm` is the system's own. On Windows it is an alias, and fails at `-rf`.
        () if arguments.is_on("whatif") || (is_windows() && is("rm") && arguments.has("posix")) => "true".to_owned(),
        () if is("remove-item ri rm rmdir rd del erase") => {
            let paths = if takes_input { paths } else { arguments.paths(usize::MAX) };
            format!("{} {paths}", if arguments.has(NARROWING) { UNKNOWN_PROGRAM } else { "rm --" })
        }
        () if is("move-item mi mv move") => format!("mv -- {paths} {destination}"),
        () if is("copy-item cpi cp copy") => format!("cp -r -- {paths} {destination}"),
        () if is("rename-item rni ren") => format!("mv -- {paths} \"$( dirname {paths} )\"/{destination}"),
        () if is("add-content ac") || arguments.is_on("append") => format!("touch -- {own_paths}"),
        () if is("set-content sc out-file tee-object tee export-csv epcsv export-clixml") => {
            format!("truncate -- {}", if own_paths.is_empty() { paths } else { arguments.paths_and("", false).0 })
        }
        () if is("clear-content clc") => format!("truncate -- {paths}"),
        () if is("new-item ni") => new_item(arguments),
        () if is("invoke-webrequest iwr invoke-restmethod irm") => {
            format!("truncate -- {}", word::all(arguments.named("outfile"), Word::literal))
        }
        () if is("set-location sl cd chdir push-location pushd") => format!("cd {paths}"),
        () if is("cd.. cd\\") => format!("cd {}", Word::of(&name[2..]).literal()),
        () if is("pop-location popd") => "popd".to_owned(),
        () if is("get-location gl pwd") => "pwd".to_owned(),
        () if is("get-childitem gci ls dir") => {
            let searched = arguments.named(PATHS).chain(arguments.positional().take(1).flatten());
            let searched = word::all(searched.filter(|_| arguments.has("recurse depth")), Word::literal);
            let top = if paths.is_empty() { "." } else { &paths };
            format!("{{ find {top} {}; {SEARCH_BENEATH} {searched}; }}", tests(arguments, second))
        }
        () if is("get-item gi resolve-path rvpa convert-path") => format!("echo -- {paths}"),
        () if is("write-output write echo") => {
            format!("echo -- {}", word::all(arguments.positional().flatten(), Word::literal))
        }
        () if is("join-path") => join_path(arguments, takes_input.then_some(paths)),
        () if is("split-path") && !arguments.has("leaf another") => format!("dirname -- {paths}"),
        () if is("invoke-expression iex") => {
            format!("pwsh -c {}", word::all(arguments.positional().flatten(), Word::verbatim))
        }
        () if is(ONLY_READ) || name.split_once('-').is_some_and(|(verb, _)| is_listed(READING_VERBS, verb)) => {
            format!("cat -- {}", word::all(arguments.all.iter().flat_map(|(_, words)| words), Word::literal))
        }
        () if is("expand-archive compress-archive") => format!("{UNKNOWN_PROGRAM} {paths} {destination}"),
        () => return None,
    })
}

/// What `find` is to look for.
fn tests(arguments: &Arguments, filter: Option<&Word>) -> String {
    // A pattern may also match a file's short name, as `*.htm` does `a.html`.
    let name = filter.map(|it| format!("-iname {}'*'", Word::of(&it.keyword().replace("*.*", "*")).literal()));
    let is_narrowed = filter.is_some() || arguments.has(NARROWING);
    format!("{} {}", name.unwrap_or_default(), if is_narrowed { "-readable" } else { "" })
}

/// Only by force does it empty a file that is there.
fn new_item(arguments: &Arguments) -> String {
    let is_folder = arguments.named("itemtype type").any(|kind| kind.keyword().starts_with('d'));
    let name = String::from_iter(arguments.named("name").map(|name| format!("/{}", name.literal())));
    match arguments.paths_and("", false).0 {
        _ if is_folder || !arguments.has("force") => "true".to_owned(),
        folder if folder.is_empty() => format!("truncate -- .{name}"),
        path => format!("truncate -- {path}{name}"),
    }
}

fn join_path(arguments: &Arguments, input: Option<String>) -> String {
    let parts = arguments.named("path").chain(arguments.positional().flatten()).chain(arguments.named("childpath"));
    format!("echo -- {}", Vec::from_iter(input.into_iter().chain(parts.map(Word::literal))).join("/"))
}
