//! The table of what commands do to their arguments. One that is not in it may do anything to them.

use bstr::{BStr, ByteSlice};
use gix::config::AsBStr;

use super::{
    argument::{Argument, HOLE, leads_away},
    dialect::Dialect,
    effect::{Code, Effect, Invocation, Script},
    find::{self, Find},
    git,
    options::{Parsed, is_listed},
    table::Table,
    windows::SEARCH_BENEATH,
};
use crate::{
    model::{Certainty, Extent, Harm, RepoPath},
    platform::{base::paths, sys::bytes},
};

/// How many commands such as `sudo` may stand in front of one.
const MAX_WRAPPERS: usize = 8;

/// Commands that run another: each with its options that take a value, and how many operands are its own.
const WRAPPERS: [(&str, &str, usize); 16] = [
    ("sudo", "-u -g -p -C -h -D --user --group", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C --unset --chdir", 0),
    ("command", "", 0),
    ("builtin", "", 0),
    ("exec", "-a", 0),
    ("nice", "-n", 0),
    ("ionice", "-c -n", 0),
    ("noglob", "", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o", 0),
    ("timeout", "-k -s --signal --kill-after", 1),
    ("busybox", "", 0),
    ("npx", "-p", 0),
];

pub const SHELLS: &str = "sh bash zsh dash ksh";

/// Programs that destroy nothing, and print nothing.
const SILENT: &str = ": [ declare exit false local mkdir readonly rmdir sleep test true typeset umask wait";
const ONLY_READ: &str = "ag bat cat cksum cmp column comm cut date df diff du egrep fgrep file grep head hexdump jq less ls md5sum more \
    nl od paste printf ps readlink rev rg sha1sum sha256sum shasum stat strings tac tail tr tree type wc which xxd";

const COMPRESSORS: &str = "gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd";

/// Programs that cannot tell how many names a file has, or only run what is read in its turn.
const BLIND_TO_LINKS: &str = ": [ bash cat cd dash declare diff echo eval exit export false grep head ksh local mkdir mv popd printf pushd pwd read rimraf rm rmdir sed set sh sleep tail test touch true unlink unset wc xargs zsh";

pub fn effects_of(invocation: &Invocation) -> Vec<Effect> {
    let away = invocation.arguments.iter().filter(|it| leads_away(&it.text));
    let mut table = Table::new(invocation);
    table.effects.extend(away.map(|argument| Effect::Mentions(argument.path_from(invocation.dir))));
    table.look_up(invocation.arguments);
    table.effects
}

impl Table<'_> {
    fn look_up(&mut self, arguments: &[Argument]) {
        self.wrappers += 1;
        let Some((program, rest)) = arguments.split_first().filter(|_| self.wrappers <= MAX_WRAPPERS) else {
            self.give(arguments);
            return self.effects.push(Effect::MindsLinks);
        };
        let (name, parse) = (RepoPath::new(&program.text).name().to_str_lossy(), |valued| Parsed::new(rest, valued));
        let is_own_program =
            program.text.contains(&b'/') && !["/bin/", "/usr/bin/"].iter().any(|dir| program.text.starts_with_str(dir));
        let runs_more = self.invocation.document.is_some_and(|text| text.contains("$(") || text.contains('`'));
        self.effects.extend((is_own_program || runs_more || minds_links(&name, rest)).then_some(Effect::MindsLinks));
        if is_own_program {
            self.run(Code::Program(program.path_from(&self.dir)), arguments);
        }
        match &*name {
            _ if self.is_of_the_shell(&name, rest) => {}
            SEARCH_BENEATH => self.search_beneath(rest),
            "cmd" | "cmd.exe" => self.cmd(rest),
            "pwsh" | "pwsh.exe" | "powershell" | "powershell.exe" => self.powershell(rest),
            "xargs" => self.xargs(&Parsed::up_to_command(rest, "-I -n -P -L -d -s -a -E")),
            "rm" | "unlink" | "rimraf" | "trash" | "trash-put" => self.harm(&parse("").operands, &Harm::Remove),
            "shred" => self.harm(&parse("-n -s").operands, &Harm::Write),
            "truncate" => self.harm(&parse("-s -r --size --reference").operands, &Harm::Write),
            "tee" if !parse("").has("-a --append") => self.harm(&parse("").operands, &Harm::Write),
            "tee" | "touch" => {
                self.effects.extend(parse("-d -r -t").operands.iter().map(|it| Effect::Stirs(it.path_from(&self.dir))))
            }
            "dd" => {
                let output = |it: &Argument| Some(it.with_text(it.text.strip_prefix(b"of=")?));
                self.harm(&Vec::from_iter(rest.iter().filter_map(output)), &Harm::Write);
            }
            "sed" | "gsed" => self.edit_in_place(rest),
            "sort" => self.harm(parse("-o --output").values("-o --output"), &Harm::Write),
            name @ ("cp" | "mv" | "install" | "ln") => self.copy(name, &parse("-t -S -m -o -g --target-directory")),
            "rsync" => self.rsync(&parse("-e -f --exclude --include --filter --exclude-from --files-from")),
            "find" => self.find(&Find::new(rest)),
            "wipsnap" => self.wipsnap(&parse("-C --keep --path")),
            "git" => self.git(&Parsed::up_to_command(rest, "-C -c --git-dir --work-tree")),
            name if is_listed(ONLY_READ, name) => {}
            name if let Some((_, valued, own)) = WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name) => {
                let parsed = Parsed::up_to_command(rest, valued);
                self.enter(parsed.values(if name == "env" { "-C --chdir" } else { "-D" }));
                let command = parsed.operands.get(*own..).unwrap_or_default();
                let (settings, command) =
                    command.split_at(command.iter().take_while(|it| it.text.contains(&b'=')).count());
                if !settings.is_empty() {
                    self.give(settings);
                }
                self.look_up(command);
            }
            name => self.other_program(name, rest),
        }
    }

    /// Whether it is one of those that only tell the shell something, or print what is known.
    fn is_of_the_shell(&mut self, name: &str, rest: &[Argument]) -> bool {
        let operands = |valued| Parsed::new(rest, valued).operands;
        let set = |variable: &Argument, words| Effect::Sets { variable: variable.text.to_string(), words };
        let joined = |words: &[Argument]| bstr::join(" ", words.iter().map(Argument::inlined)).as_bstr().to_string();
        match name {
            "cd" | "pushd" => self.change_dir(&Parsed::new(rest, "")),
            "popd" => self.effects.push(Effect::GoesBack),
            "break" | "continue" | "return" => self.effects.push(Effect::Jumps),
            "shopt" | "setopt" | "unsetopt" => self.effects.push(Effect::ChangesGlobs),
            "export" => self.effects.extend(operands("").iter().map(|it| Effect::Exports(it.text.to_string()))),
            "unset" => self.effects.extend(operands("").iter().map(|it| set(it, Vec::new()))),
            "set" if operands("-o").is_empty() => {}
            "set" | "shift" => self.effects.push(set(&Argument::new("@"), vec![Argument::unknown()])),
            "read" | "mapfile" | "readarray" | "getopts" => {
                let words = [self.invocation.input, &[Argument::unknown()]].concat();
                self.effects.extend(operands("-d -n -p").iter().map(|it| set(it, words.clone())));
            }
            "eval" => self.evaluate(Code::Text(Dialect::Posix, joined(rest)), Vec::new()),
            "trap" => self.evaluate(Code::Text(Dialect::Posix, joined(rest.get(..1).unwrap_or_default())), Vec::new()),
            "source" | "." if let [file, arguments @ ..] = rest => {
                let words = if arguments.is_empty() { Vec::new() } else { rest.to_vec() };
                self.evaluate(Code::File(file.path_from(&self.dir)), words);
            }
            name if is_listed(SHELLS, name) => {
                let parsed = Parsed::up_to_command(rest, "-o -O");
                let piped = self.invocation.document.map_or_else(|| joined(self.invocation.input), str::to_owned);
                self.shell(&parsed, piped);
                return true;
            }
            name if is_listed(SILENT, name) => {}
            _ => return self.prints_paths(name, &Parsed::new(rest, "")),
        }
        self.print([]);
        true
    }

    fn prints_paths(&mut self, name: &str, parsed: &Parsed) -> bool {
        let (dir, operands) = (self.dir.clone(), parsed.operands.iter());
        let folder = |it: &Argument| match it.inlined().trim_end_with(|c| c == '/').rsplit_once_str("/") {
            Some((folder, _)) => Argument { text: folder.into(), extent: Extent::All, is_sure: it.is_sure },
            None if it.has_hole() => Argument::unknown(),
            None => Argument::new("."),
        };
        match name {
            "pwd" => self.print([Argument::of_path(&dir)]),
            "echo" => self.print(operands.cloned()),
            "ls" if parsed.has("-d") => self.print(operands.cloned()),
            "dirname" => self.print(operands.map(folder)),
            "realpath" if operands.clone().all(Argument::is_known) => {
                self.print(operands.map(|it| Argument::of_path(&paths::canonical(&it.path_from(&dir)))))
            }
            // No file has this name, just as none has the one that it will print.
            "mktemp" => self.print([Argument::new("/tmp/tmp.XXXXXXXXXX")]),
            _ => return false,
        }
        true
    }

    /// Some have options that say plainly what they write.
    fn other_program(&mut self, name: &str, arguments: &[Argument]) {
        let parse = |valued| Parsed::new(arguments, valued);
        match name {
            "perl" => self.edit_in_place(arguments),
            "curl" => self.harm(parse("-o --output").values("-o --output"), &Harm::Write),
            "wget" => self.harm(parse("-O --output-document").values("-O --output-document"), &Harm::Write),
            "tar" if parse("-f").has("-c --create") => self.harm(parse("-f --file").values("-f --file"), &Harm::Write),
            name if is_listed(COMPRESSORS, name) && parse("").has("-f --force") => {
                self.give(&Vec::from_iter(parse("").operands.iter().flat_map(outputs_of_compressor)))
            }
            "sqlite3" => self.sqlite(&parse("")),
            name if name.as_bytes().contains(&HOLE) => self.effects.push(Effect::EndangersAnything),
            _ => {}
        }
        self.give(arguments);
        let dirs = Vec::from_iter(parse("-C").values("-C").map(|dir| Effect::WorksIn(dir.path_from(&self.dir))));
        self.effects.extend(dirs);
    }

    fn change_dir(&mut self, parsed: &Parsed) {
        self.effects.push(match parsed.operands.first() {
            None => Effect::GoesTo(self.invocation.machine.variable("HOME").map(|home| bytes::as_path(&home).into())),
            Some(dir) if dir.text == "-" => Effect::GoesBack,
            Some(dir) if !dir.is_known() || parsed.operands.len() > 1 => Effect::GoesTo(None),
            Some(dir) if parsed.has("-P") => Effect::GoesTo(Some(dir.path_from(&self.dir))),
            Some(dir) => Effect::GoesTo(Some(paths::normalized(&dir.path_from(&self.dir)))),
        });
    }

    fn evaluate(&mut self, code: Code, words: Vec<Argument>) {
        self.effects.push(Effect::Runs(Script { code, own_dir: None, words }));
    }

    fn shell(&mut self, parsed: &Parsed, piped: String) {
        self.effects.extend(parsed.has("-O -o").then_some(Effect::ChangesGlobs));
        match (parsed.operands.as_slice(), self.invocation.source) {
            ([code, words @ ..], _) if parsed.has("-c") => {
                self.run(Code::Text(Dialect::Posix, code.text.to_string()), words)
            }
            (words @ [file, arguments @ ..], _) if !parsed.has("-s") => {
                self.give(arguments);
                self.run(Code::File(file.path_from(&self.dir)), words);
            }
            (arguments, source) => {
                let code =
                    source.map_or(Code::Text(Dialect::Posix, piped), |file| Code::File(file.path_from(&self.dir)));
                self.run(code, &[&[Argument::new("sh")], arguments].concat());
            }
        }
    }

    fn xargs(&mut self, parsed: &Parsed) {
        let is_piped = self.invocation.source.is_none() && !self.invocation.input.is_empty() && !parsed.has("-a");
        let input = if is_piped { self.invocation.input } else { &[Argument::unknown()] };
        let marker = parsed.values("-I").next().map(|marker| marker.text.as_slice());
        match marker.or(parsed.has("-i --replace").then_some(b"{}")) {
            Some(marker) => self.run_for(&parsed.operands, marker, input),
            None => self.look_up(&[parsed.operands.as_slice(), input].concat()),
        }
    }

    /// Looks up `command` with `paths` in the place of `marker`.
    fn run_for(&mut self, command: &[Argument], marker: &[u8], paths: &[Argument]) {
        let fill = |argument: &Argument| match argument.text == marker {
            true => paths.to_vec(),
            false => vec![argument.with_text(argument.text.replace(marker, [HOLE]))],
        };
        if command.iter().any(|it| it.text != marker && it.text.contains_str(marker)) {
            self.give(paths);
        }
        self.look_up(&Vec::from_iter(command.iter().flat_map(fill)));
    }

    fn find(&mut self, find: &Find) {
        let mut found = find.found.clone();
        if find.follows_links {
            found.extend(find.found.iter().map(|it| it.with_text([it.text.as_slice(), b"/"].concat())));
        }
        if find.deletes {
            self.harm(&found, &Harm::Remove);
        }
        find.commands.iter().for_each(|command| self.run_for(command, b"{}", &found));
        self.print(found);
    }

    fn wipsnap(&mut self, parsed: &Parsed) {
        let is = |verb| parsed.operands.first().is_some_and(|it| it.text == verb);
        match parsed {
            _ if is("run") => self.look_up(&parsed.operands[1..]),
            _ if parsed.has("-h --help --dry-run") => {}
            _ if is("prune") && parsed.has("--keep --path") => self.effects.push(Effect::ErasesSnapshots),
            _ if is("pause") || parsed.has("--purge") => self.effects.push(Effect::DisablesWipsnap),
            _ => {}
        }
    }

    fn edit_in_place(&mut self, arguments: &[Argument]) {
        // What follows `-i` is a suffix for the backup, and no option.
        let is_in_place = |it: &Argument| {
            it.text.starts_with(b"--in-place")
                || (it.text.starts_with(b"-") && !it.text.starts_with(b"--") && it.text.contains(&b'i'))
        };
        if let Some(position) = arguments.iter().position(is_in_place) {
            let parsed = Parsed::new(
                &[&arguments[..position], &arguments[position + 1..]].concat(),
                "-e -f --expression --file",
            );
            let script = usize::from(!parsed.has("-e -f --expression --file"));
            self.harm(parsed.operands.iter().skip(script), &Harm::Remove);
        }
    }

    fn sqlite(&mut self, parsed: &Parsed) {
        let statements = parsed.operands.iter().skip(1).map(|it| it.text.as_slice());
        let all = bstr::join(" ", statements.chain(self.invocation.document.map(str::as_bytes))).to_ascii_lowercase();
        let is_unread = self.invocation.source.is_some() || !self.invocation.input.is_empty();
        if ["drop ", "delete ", "update ", "alter ", ".restore "].iter().any(|verb| all.contains_str(verb)) {
            self.harm(parsed.operands.first(), &Harm::Edit);
        } else if is_unread || all.contains_str(".read ") {
            self.harm_with(Certainty::Possible, parsed.operands.first(), &Harm::Edit);
        }
    }

    fn copy(&mut self, program: &str, parsed: &Parsed) {
        let harm = if program == "cp" { Harm::Write } else { Harm::Remove };
        let named_folder = parsed.values("-t --target-directory").next();
        let readings =
            named_folder.map_or_else(|| parsed.destinations(), |it| vec![(it.clone(), &parsed.operands[..])]);
        for (destination, sources) in &readings {
            for source in *sources {
                let landing = self.landing(source, destination, parsed.has("-T --no-target-directory"));
                let certainty = self.certainty_at(&landing, parsed.has("-n -u --no-clobber --update"));
                self.harm_with(certainty, [&landing], &harm);
                if program == "mv" {
                    self.harm([source], &Harm::Move(landing.path_from(&self.dir)));
                }
            }
            // What comes later may go through the link.
            if program == "ln" || (program == "cp" && parsed.has("-s -l")) {
                self.give(sources);
            }
        }
    }

    /// A copy that lands on a folder replaces only the entries that it has too.
    fn certainty_at(&self, landing: &Argument, spares_some: bool) -> Certainty {
        if spares_some || self.is_dir(landing) { Certainty::Possible } else { Certainty::Certain }
    }

    /// Where a copy of `source` ends up.
    fn landing(&self, source: &Argument, destination: &Argument, is_exact: bool) -> Argument {
        if is_exact || !destination.is_known() || !self.is_dir(destination) {
            return destination.clone();
        }
        let is_sure = source.is_sure && destination.is_sure;
        if source.extent != Extent::All {
            return Argument { text: destination.text.clone(), extent: source.extent.clone(), is_sure };
        }
        let name = RepoPath::new(source.text.trim_end_with(|c| c == '/')).name();
        let name = if name == ".." { ".".into() } else { name };
        // The unknown part may have slashes in it.
        let name = if name.contains(&HOLE) { BStr::new(&[HOLE]) } else { name };
        Argument { is_sure, ..Argument::new(bstr::join("/", [destination.text.as_bstr(), name])) }
    }

    fn rsync(&mut self, parsed: &Parsed) {
        let harm = if parsed.has("--inplace --append") { Harm::Write } else { Harm::Remove };
        let deletes = parsed
            .has("--del --delete --delete-before --delete-during --delete-delay --delete-after --delete-excluded");
        let spares_some = parsed.has("-u --update --ignore-existing");
        for (destination, sources) in parsed.destinations().iter().filter(|_| !parsed.has("-n --dry-run")) {
            for source in *sources {
                let landing = self.landing(source, destination, source.text.ends_with(b"/") || parsed.has("-R"));
                let certainty = if deletes { Certainty::Certain } else { self.certainty_at(&landing, spares_some) };
                self.harm_with(certainty, [&landing], &harm);
            }
            if parsed.has("--remove-source-files") {
                self.harm(*sources, &Harm::Remove);
            }
        }
    }
}

fn minds_links(program: &str, arguments: &[Argument]) -> bool {
    match program {
        "find" => arguments.iter().any(|it| it.is(find::MINDS_LINKS)),
        "git" => {
            Parsed::up_to_command(arguments, "-C -c").operands.first().is_none_or(|it| !it.is(git::BLIND_TO_LINKS))
        }
        "ls" => Parsed::new(arguments, "").has("-l -o -g -n -c --format"),
        "rsync" => Parsed::new(arguments, "").has("-H --hard-links"),
        _ => !is_listed(BLIND_TO_LINKS, program) && WRAPPERS.iter().all(|(name, ..)| *name != program),
    }
}

/// The names that one may give to what it makes of `input`, in either direction.
fn outputs_of_compressor(input: &Argument) -> [Argument; 4] {
    [".gz", ".bz2", ".xz", ".zst"].map(|suffix| match input.text.strip_suffix(suffix.as_bytes()) {
        Some(stem) => input.with_text(stem),
        None => input.with_text([&input.text, suffix.as_bytes()].concat()),
    })
}
