//! The table of what commands do to their arguments. One that is not in it is taken to destroy nothing.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix::config::AsBStr;

use super::{machine::Machine, options::Parsed, state::Argument};
use crate::{
    model::{Certainty, Danger, Extent, Harm, RepoPath},
    platform::{base::paths, sys::bytes},
};

/// How many commands such as `sudo` may stand in front of one.
const MAX_WRAPPERS: usize = 8;

/// Commands that run another: each with its options that take a value, and how many operands are its own.
const WRAPPERS: [(&str, &str, usize); 15] = [
    ("sudo", "-u -g -p -C -h -D --user --group", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C --unset --chdir", 0),
    ("command", "", 0),
    ("builtin", "", 0),
    ("exec", "-a", 0),
    ("nice", "-n", 0),
    ("ionice", "-c -n", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o", 0),
    ("timeout", "-k -s --signal --kill-after", 1),
    ("busybox", "", 0),
    ("npx", "-p", 0),
];

/// Programs that cannot tell how many names a file has, or only run what is read in its turn.
const BLIND_TO_LINKS: &str = ": [ bash cat cd dash declare diff echo eval exit export false grep head ksh local mkdir mv popd printf pushd pwd read rimraf rm rmdir sed set sh sleep tail test touch true unlink unset wc xargs zsh";

/// Any other may be an alias, or may run commands of the user's.
const GIT_BLIND_TO_LINKS: &str = "add branch checkout cherry-pick clean diff fetch log merge pull reset restore revert rm sparse-checkout stash status switch worktree";
/// What makes `find` print or test more of a file than its name, size and time.
const FIND_MINDS_LINKS: &str = "-links -samefile -ls -fls -printf -fprintf -ctime -cmin -cnewer -ok -okdir";

pub struct Invocation<'a> {
    pub arguments: &'a [Argument],
    pub dir: &'a Path,
    /// Its standard input, if that is written out.
    pub document: Option<&'a str>,
    /// The paths that are piped to it, if they are known.
    pub input: Option<Vec<Argument>>,
    pub machine: &'a dyn Machine,
}

pub enum Effect {
    Endangers(Danger),
    Mentions(PathBuf),
    /// It changes the file without destroying any of it.
    Stirs(PathBuf),
    /// It has a folder of its own to work in.
    WorksIn(PathBuf),
    DiscardsWithGit,
    RemovesWorktree,
    ErasesSnapshots,
    /// It has wipsnap stop recording, or delete all that it has.
    DisablesWipsnap,
    /// It is not known to do the same with a file that has one more hard link.
    MindsLinks,
    Prints(Vec<Argument>),
    /// It sets this variable from its input.
    Reads(String),
    Evaluates(String),
    StartsShell {
        script: String,
        arguments: Vec<Argument>,
        dir: PathBuf,
    },
    /// `None` if it is not known where.
    GoesTo(Option<PathBuf>),
    GoesBack,
}

struct Table<'a> {
    dir: PathBuf,
    invocation: &'a Invocation<'a>,
    effects: Vec<Effect>,
    wrappers: usize,
}

pub fn effects_of(invocation: Invocation) -> Vec<Effect> {
    let leads_away = |it: &&Argument| it.text.starts_with(b"/") || it.text.split_str("/").any(|name| name == b"..");
    let away = invocation.arguments.iter().filter(leads_away);
    let effects = away.map(|argument| Effect::Mentions(argument.path_from(invocation.dir))).collect();
    let mut table = Table { dir: invocation.dir.to_owned(), invocation: &invocation, effects, wrappers: 0 };
    table.look_up(invocation.arguments);
    table.effects
}

impl Table<'_> {
    fn look_up(&mut self, arguments: &[Argument]) {
        self.wrappers += 1;
        let Some((program, rest)) = arguments.split_first().filter(|_| self.wrappers <= MAX_WRAPPERS) else {
            return self.effects.push(Effect::MindsLinks);
        };
        let (name, parse) = (RepoPath::new(&program.text).name().to_str_lossy(), |valued| Parsed::new(rest, valued));
        let is_a_script =
            program.text.contains(&b'/') && !["/bin/", "/usr/bin/"].iter().any(|dir| program.text.starts_with_str(dir));
        let runs_more = self.invocation.document.is_some_and(|text| text.contains("$(") || text.contains('`'));
        self.effects.extend((is_a_script || runs_more || minds_links(&name, rest)).then_some(Effect::MindsLinks));
        match &*name {
            "cd" | "pushd" => self.change_dir(&parse("")),
            "popd" => self.effects.push(Effect::GoesBack),
            "pwd" => self.effects.push(Effect::Prints(vec![Argument::new(bytes::of_path(&self.dir))])),
            "echo" => self.effects.push(Effect::Prints(parse("").operands)),
            "ls" if parse("").has("-d") => self.effects.push(Effect::Prints(parse("").operands)),
            "read" => {
                self.effects.extend(parse("-d -n -p -t").operands.iter().map(|it| Effect::Reads(it.text.to_string())))
            }
            "eval" => self
                .effects
                .push(Effect::Evaluates(bstr::join(" ", rest.iter().map(|it| &it.text)).as_bstr().to_string())),
            "sh" | "bash" | "zsh" | "dash" | "ksh" => self.shell(&Parsed::up_to_command(rest, "-o -O")),
            "xargs" => self.xargs(&Parsed::up_to_command(rest, "-I -n -P -L -d -s -a -E")),
            "rm" | "unlink" | "rimraf" | "trash" | "trash-put" => self.harm(&parse("").operands, &Harm::Remove),
            "shred" => self.harm(&parse("-n -s").operands, &Harm::Write),
            "truncate" => self.harm(&parse("-s -r --size --reference").operands, &Harm::Write),
            "tee" if !parse("").has("-a --append") => self.harm(&parse("").operands, &Harm::Write),
            "tee" | "touch" => {
                self.effects.extend(parse("-d -r -t").operands.iter().map(|it| Effect::Stirs(it.path_from(&self.dir))))
            }
            "dd" => {
                let output =
                    |it: &Argument| Some(Argument { text: it.text.strip_prefix(b"of=")?.into(), ..it.clone() });
                self.harm(&Vec::from_iter(rest.iter().filter_map(output)), &Harm::Write);
            }
            "sed" | "gsed" | "perl" => self.edit_in_place(rest),
            "sort" | "curl" => self.harm(parse("-o --output").values("-o --output"), &Harm::Write),
            "wget" => self.harm(parse("-O --output-document").values("-O --output-document"), &Harm::Write),
            "tar" if parse("-f").has("-c --create") => self.harm(parse("-f --file").values("-f --file"), &Harm::Write),
            "sqlite3" => self.sqlite(&parse("")),
            name @ ("cp" | "mv" | "install" | "ln") => self.copy(name, &parse("-t -S -m -o -g --target-directory")),
            "rsync" => self.rsync(&parse("-e -f --exclude --include --filter --exclude-from --files-from")),
            "find" => self.find(rest),
            "wipsnap"
                if rest.iter().any(|it| it.text == "prune")
                    && !parse("").has("--dry-run")
                    && parse("--keep --path").has("--keep --path") =>
            {
                self.effects.push(Effect::ErasesSnapshots);
            }
            "wipsnap" if disables_wipsnap(&parse("-C")) => self.effects.push(Effect::DisablesWipsnap),
            "git" => self.git(&Parsed::up_to_command(rest, "-C -c --git-dir --work-tree")),
            name => match WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name) {
                Some((_, valued, own)) => {
                    let parsed = Parsed::up_to_command(rest, valued);
                    self.enter(parsed.values(if name == "env" { "-C --chdir" } else { "-D" }));
                    let command = parsed.operands.into_iter().skip(*own).skip_while(|it| it.text.contains(&b'='));
                    self.look_up(&Vec::from_iter(command));
                }
                None => self.enter(parse("-C").values("-C")),
            },
        }
    }

    fn harm<'b>(&mut self, targets: impl IntoIterator<Item = &'b Argument>, harm: &Harm) {
        self.harm_with(Certainty::Certain, targets, harm);
    }

    fn harm_with<'b>(&mut self, certainty: Certainty, targets: impl IntoIterator<Item = &'b Argument>, harm: &Harm) {
        for target in targets.into_iter().filter(|target| !target.text.is_empty()) {
            let danger = Danger {
                path: target.path_from(&self.dir),
                harm: harm.clone(),
                extent: target.extent.clone(),
                certainty,
            };
            self.effects.push(Effect::Endangers(danger));
        }
    }

    fn enter<'b>(&mut self, dirs: impl Iterator<Item = &'b Argument>) {
        for dir in dirs {
            self.dir = dir.path_from(&self.dir);
            self.effects.push(Effect::WorksIn(self.dir.clone()));
        }
    }

    fn change_dir(&mut self, parsed: &Parsed) {
        self.effects.push(match parsed.operands.first() {
            None => Effect::GoesTo(self.invocation.machine.variable("HOME").map(|home| bytes::as_path(&home).into())),
            Some(dir) if dir.text == "-" => Effect::GoesBack,
            Some(dir) if !dir.is_known() => Effect::GoesTo(None),
            Some(dir) if parsed.has("-P") => Effect::GoesTo(Some(dir.path_from(&self.dir))),
            Some(dir) => Effect::GoesTo(Some(paths::normalized(&dir.path_from(&self.dir)))),
        });
    }

    fn shell(&mut self, parsed: &Parsed) {
        let script = match parsed.operands.first() {
            Some(script) => parsed.has("-c").then(|| script.text.to_string()),
            None => self.invocation.document.map(str::to_owned),
        };
        let arguments = parsed.operands.iter().skip(2).cloned().collect();
        self.effects.push(script.map_or(Effect::MindsLinks, |script| Effect::StartsShell {
            script,
            arguments,
            dir: self.dir.clone(),
        }));
    }

    fn xargs(&mut self, parsed: &Parsed) {
        let input = self.invocation.input.clone().unwrap_or_else(|| vec![Argument::unknown()]);
        match parsed.values("-I").next() {
            Some(marker) => self.run_for(&parsed.operands, &marker.text, &input),
            None => self.look_up(&[parsed.operands.as_slice(), &input].concat()),
        }
    }

    /// Looks up `command` with `paths` in the place of `marker`.
    fn run_for(&mut self, command: &[Argument], marker: &[u8], paths: &[Argument]) {
        let fill = |argument: &Argument| if argument.text == marker { paths.to_vec() } else { vec![argument.clone()] };
        self.look_up(&Vec::from_iter(command.iter().flat_map(fill)));
    }

    fn edit_in_place(&mut self, arguments: &[Argument]) {
        // What follows `-i` is a suffix for the backup, and no option.
        let is_in_place = |it: &&Argument| {
            it.text.starts_with(b"--in-place")
                || (it.text.starts_with(b"-") && !it.text.starts_with(b"--") && it.text.contains(&b'i'))
        };
        if let Some(position) = arguments.iter().position(|it| is_in_place(&it)) {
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
        if ["drop ", "delete ", "update ", "alter ", ".restore "].iter().any(|verb| all.contains_str(verb)) {
            self.harm(parsed.operands.first(), &Harm::Edit);
        }
    }

    fn copy(&mut self, program: &str, parsed: &Parsed) {
        let named_folder = parsed.values("-t --target-directory").next();
        let (destination, sources) = match (named_folder, parsed.operands.split_last()) {
            (Some(folder), _) => (folder, parsed.operands.as_slice()),
            (None, Some(last_and_rest)) => last_and_rest,
            (None, None) => return,
        };
        let harm = if program == "cp" { Harm::Write } else { Harm::Remove };
        for source in sources {
            let landing = self.landing(source, destination, parsed.has("-T --no-target-directory"));
            self.harm_with(self.certainty_at(&landing, parsed.has("-n -u --no-clobber --update")), [&landing], &harm);
            if program == "mv" {
                self.harm([source], &Harm::Move(landing.path_from(&self.dir)));
            }
        }
    }

    /// A copy that lands on a folder replaces only the entries that it has too.
    fn certainty_at(&self, landing: &Argument, spares_some: bool) -> Certainty {
        let is_folder = self.invocation.machine.is_dir(&landing.path_from(&self.dir));
        if spares_some || is_folder { Certainty::Possible } else { Certainty::Certain }
    }

    /// Where a copy of `source` ends up.
    fn landing(&self, source: &Argument, destination: &Argument, is_exact: bool) -> Argument {
        let is_folder = self.invocation.machine.is_dir(&destination.path_from(&self.dir));
        if is_exact || !is_folder || !destination.is_known() {
            return destination.clone();
        }
        if !source.is_known() {
            return Argument { text: destination.text.clone(), extent: source.extent.clone() };
        }
        let name = RepoPath::new(source.text.trim_end_with(|c| c == '/')).name();
        Argument::new(bstr::join("/", [destination.text.as_bstr(), if name == ".." { ".".into() } else { name }]))
    }

    fn rsync(&mut self, parsed: &Parsed) {
        let Some((destination, sources)) = parsed.operands.split_last().filter(|_| !parsed.has("-n --dry-run")) else {
            return;
        };
        let harm = if parsed.has("--inplace --append") { Harm::Write } else { Harm::Remove };
        let deletes = parsed
            .has("--del --delete --delete-before --delete-during --delete-delay --delete-after --delete-excluded");
        let spares_some = parsed.has("-u --update --ignore-existing");
        for source in sources {
            let landing = self.landing(source, destination, source.text.ends_with(b"/"));
            let certainty = if deletes { Certainty::Certain } else { self.certainty_at(&landing, spares_some) };
            self.harm_with(certainty, [&landing], &harm);
        }
        if parsed.has("--remove-source-files") {
            self.harm(sources, &Harm::Remove);
        }
    }

    fn find(&mut self, arguments: &[Argument]) {
        let is = |argument: &Argument, words: &str| words.split(' ').any(|word| argument.text == word);
        let arguments = &arguments[arguments.iter().take_while(|it| is(it, "-L -H -P")).count()..];
        let (roots, expression) =
            arguments.split_at(arguments.iter().take_while(|it| !it.text.starts_with(b"-") && !is(it, "( !")).count());

        // A name narrows it down only if it is tested before anything is done, and nothing else will do.
        let tests = &expression[..expression.iter().take_while(|it| !is(it, "-delete -exec -execdir")).count()];
        let name = tests.windows(2).find(|pair| is(&pair[0], "-name -iname") && pair[1].is_known());
        let tests_all_hold = !expression.iter().any(|it| is(it, "-o -or ! -not ,"));
        let name = name.filter(|_| tests_all_hold);
        let only_folders = tests_all_hold && tests.windows(2).any(|pair| is(&pair[0], "-type") && is(&pair[1], "d"));
        let only_empty = tests_all_hold && tests.iter().any(|it| is(it, "-empty"));
        let narrowed = |root: &Argument| match name {
            Some(pair) if root.is_known() => {
                Argument { text: root.text.clone(), extent: Extent::Named(pair[1].text.clone()) }
            }
            _ => root.clone(),
        };
        // What is empty has nothing to lose.
        let found: Vec<_> = if only_empty {
            Vec::new()
        } else if roots.is_empty() {
            vec![narrowed(&Argument::new("."))]
        } else {
            roots.iter().map(narrowed).collect()
        };

        for (position, action) in expression.iter().enumerate() {
            if is(action, "-delete") && !only_folders {
                self.harm(&found, &Harm::Remove);
            } else if is(action, "-exec -execdir") {
                let command: Vec<_> =
                    expression[position + 1..].iter().take_while(|it| !is(it, "; +")).cloned().collect();
                self.run_for(&command, b"{}", &found);
            }
        }
        self.effects.push(Effect::Prints(found));
    }

    fn git(&mut self, global: &Parsed) {
        self.enter(global.values("-C --work-tree"));
        let Some((verb, rest)) = global.operands.split_first() else { return };
        let parsed = Parsed::new(rest, "-e -m -b -B -s --exclude --message --source");
        let is_dry = parsed.has("-n --dry-run");
        let first = parsed.operands.first().map(|it| it.text.to_str_lossy()).unwrap_or_default();
        // A pathspec may be a glob that git itself matches, so only a plain one narrows it down.
        let is_plain = |it: &Argument| it.is_known() && it.text.find_byteset("*?[:").is_none();
        let pathspecs = Some(parsed.operands.clone()).filter(|all| !all.is_empty() && all.iter().all(is_plain));
        let pathspecs = pathspecs.unwrap_or_else(|| vec![Argument::new(".")]);
        let top = self
            .dir
            .ancestors()
            .find(|dir| self.invocation.machine.is_dir(&dir.join(".git")))
            .unwrap_or(&self.dir)
            .to_owned();
        let whole_tree = || vec![Argument::new(bytes::of_path(&top))];
        // Git overwrites an ignored file that is in its way without a word.
        if "am checkout cherry-pick merge pull rebase reset revert sparse-checkout switch"
            .split(' ')
            .any(|it| verb.text == it)
        {
            self.harm_with(
                Certainty::Possible,
                [&Argument { text: bytes::of_path(&top).into(), extent: Extent::Unknown }],
                &Harm::Remove,
            );
        }
        let (targets, extent) = match &*verb.text.to_str_lossy() {
            "clean" if !is_dry => (pathspecs, if parsed.has("-x -X") { Extent::All } else { Extent::Unignored }),
            "rm" | "restore" if !is_dry => (pathspecs, Extent::Unignored),
            "stash" if ["list", "show"].contains(&&*first) => return,
            "stash" if parsed.has("-a --all") => (whole_tree(), Extent::All),
            "reset" | "checkout" | "switch" | "stash" | "read-tree" | "apply" => (whole_tree(), Extent::Unignored),
            "worktree" if first == "remove" => (parsed.operands[1..].to_vec(), Extent::All),
            "submodule" if first == "deinit" => (whole_tree(), Extent::Unignored),
            _ => return,
        };
        let takes_untracked = ["clean", "worktree", "submodule"].iter().any(|it| verb.text == *it)
            || (verb.text == "stash" && parsed.has("-u -a --include-untracked --all"));
        self.harm_with(
            if takes_untracked { Certainty::Certain } else { Certainty::IfTracked },
            &Vec::from_iter(targets.into_iter().map(|it| Argument { extent: extent.clone(), ..it })),
            &Harm::Remove,
        );
        self.effects.push(Effect::DiscardsWithGit);
        self.effects.extend((verb.text == "worktree").then_some(Effect::RemovesWorktree));
    }
}

fn minds_links(program: &str, arguments: &[Argument]) -> bool {
    match program {
        "find" => arguments.iter().any(|it| FIND_MINDS_LINKS.split(' ').any(|word| it.text == word)),
        "git" => Parsed::up_to_command(arguments, "-C -c")
            .operands
            .first()
            .is_none_or(|verb| !GIT_BLIND_TO_LINKS.split(' ').any(|it| verb.text == it)),
        "ls" => Parsed::new(arguments, "").has("-l -o -g -n -c --format"),
        "rsync" => Parsed::new(arguments, "").has("-H --hard-links"),
        _ => !BLIND_TO_LINKS.split(' ').chain(WRAPPERS.map(|(name, ..)| name)).any(|name| name == program),
    }
}

fn disables_wipsnap(parsed: &Parsed) -> bool {
    let pauses = parsed.operands.first().is_some_and(|command| command.text == "pause");
    (pauses || parsed.has("--purge")) && !parsed.has("-h --help --dry-run")
}
