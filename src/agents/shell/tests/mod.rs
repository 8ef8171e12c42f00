//! The reader against a table, against bash and zsh themselves, and against noise.

mod windows;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use bstr::BString;
use proptest::prelude::*;

use super::{
    Dialect, Reading,
    machine::{Machine, ThisMachine},
    read,
};
use crate::{
    model::{Certainty, Danger, Extent, Harm},
    platform::{
        base::{files, paths, seeded_cases},
        sys::bytes,
    },
};

const FILES: [&str; 16] = [
    "p/a",
    "p/b.txt",
    "p/my file",
    "p/.hidden",
    "p/d/a",
    "p/d/c.txt",
    "p/d/e/f",
    "p/g/a",
    "o/a",
    "o/h.txt",
    "o/.dot",
    "o/my file",
    "o/i/j/k.txt",
    "b/a",
    "home/rc",
    "home/docs/a",
];

/// A scratch folder with a project `p`, a sibling `o` and a home.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        for name in FILES {
            fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
            fs::write(scratch.path(name), format!("the content of {name}\n")).unwrap();
        }
        scratch
    }

    fn path(&self, name: &str) -> PathBuf {
        // So deep that no generated run of `cd ..` leads out.
        self.0.path().join("1/2/3/4/5/6/7/8/9/10/11/12/13/14/15/16").join(name)
    }

    fn named(&self, command: &str) -> String {
        self.named_in(Dialect::Posix, command)
    }

    fn named_in(&self, dialect: Dialect, command: &str) -> String {
        let describe = |danger: &Danger| {
            let path = paths::normalized(&danger.path);
            let mark = match (&danger.harm, &danger.extent) {
                (_, Extent::Unknown) => "?",
                (_, Extent::Unignored) => "u",
                _ if danger.certainty == Certainty::Possible => "~",
                (_, Extent::Named(_)) => "n",
                (Harm::Write, _) => ">",
                (Harm::Remove, _) => "-",
                (Harm::Edit, _) => "e",
                (Harm::Move(_), _) => "m",
            };
            format!("{mark}{}", path.strip_prefix(self.path("")).unwrap_or(&path).display())
        };
        let reading = read(command, &[dialect], &self.path("p"), self);
        let given = std::collections::BTreeSet::from_iter(reading.given.iter().map(|path| paths::normalized(path)));
        let given = given.into_iter().filter(|it| !it.starts_with(self.path("p")));
        let given = given.map(|path| format!("+{}", path.strip_prefix(self.path("")).unwrap_or(&path).display()));
        reading.dangers.iter().map(describe).chain(given).collect::<Vec<_>>().join(" ")
    }
}

impl Machine for Scratch {
    fn variable(&self, name: &str) -> Option<BString> {
        (name == "HOME").then(|| bytes::of_path(&self.path("home")))
    }
}

#[test]
fn commands_name_what_they_destroy_and_no_more() {
    let scratch = Scratch::new();
    for (command, named) in [
        ("cargo test 2>&1 | tail >/dev/null; cat a >> b.txt; echo 'rm -rf d'; git status", ""),
        ("cd d && rm a", "-p/d/a"),
        ("cd missing; rm a", "-p/a -p/missing/a"),
        ("(cd d); rm -f -- a", "-p/a"),
        ("sudo -u me env X=1 /bin/rm -rf ~/docs/* \"$HOME\"/rc", "-home/docs/a -home/rc"),
        ("bash -lc 'cd -P ../o && : > a'", ">o/a"),
        ("cat > a <<'END'\nit's not rm b.txt\nEND\nrm d/c.txt", ">p/a -p/d/c.txt"),
        ("sh <<END\nrm a\nEND", "-p/a"),
        ("mv a d", "-p/d/a mp/a"),
        ("mv ../o t; rm -r t", "-p/t -o"),
        ("for f in {a,b.txt}; do cp g/a $f; done", ">p/a >p/b.txt"),
        ("wipe() { rm -r \"$1\"; }; wipe g", "-p/g"),
        ("dd if=/dev/zero of=~/rc; sed -i.bak s/x/y/ a; truncate -s 0 b.txt", ">home/rc -p/a >p/b.txt"),
        ("find d -name '*.txt' -delete; find g -print0 | xargs -0 rm", "np/d -p/g"),
        ("rsync -a --delete g/ ../o", "-o"),
        ("git clean -fd; git -C d clean -fdx e; git clean -n", "up -p/d/e"),
        ("git clean -fd -e '!*.db' d", "-p/d"),
        ("rm a\nif then (", "-p/a ?p ~p/a"),
        ("if true; then D=../o; else D=../b; fi; rm -rf $D", "-b -o"),
        ("rm -rf ../o/$UNSET; rm ../o/h$(date)", "~o ~o/h.txt"),
        ("rm -rf \"$(cat ../b/a)\"", "?p ~b/a"),
        ("find ../o -type f | grep -v keep | xargs rm", "~o ?p +o"),
        ("find ../o -size +1M -delete", "~o"),
        ("rsync -a --delete g/ ../o/ --bwlimit 1000", "-p/1000 ~o"),
        ("t=$(mktemp); echo x > $t; rm $t", ">/tmp/tmp.XXXXXXXXXX -/tmp/tmp.XXXXXXXXXX"),
        ("cat ../o/a; ls ../o | grep -r x ../b; diff -r ../o ../b; cp ../o/a new", ">p/new"),
        ("tar -xf s.tar -C ../o; packager --output=../b/a ../none", "+b/a +o"),
        ("python3 -c \"import shutil; shutil.rmtree('../o/my file'); print('/')\"", "+o/my file"),
        ("OUT=~/docs make; gcc -I/usr/include -I../b x.c", "+b +home/docs"),
    ] {
        assert_eq!(scratch.named(command), named, "{command}");
    }
}

#[test]
fn a_script_is_read_but_not_one_that_it_runs() {
    let scratch = Scratch::new();
    let script = "#!/usr/bin/env bash\r\ncd \"$(dirname \"$0\")/..\"\r\nrm \"$1\" ../o/a\r\nsh d/inner.sh\r\n";
    fs::write(scratch.path("p/d/tidy.sh"), script).unwrap();
    fs::write(scratch.path("p/d/inner.sh"), "rm ../b/a").unwrap();
    fs::write(scratch.path("p/d/other"), "#!/usr/bin/perl\nrm ../b/a").unwrap();
    for command in ["sh d/tidy.sh a", "d/tidy.sh a", "cd d && bash ./tidy.sh a"] {
        assert_eq!(scratch.named(command), "-p/a -o/a", "{command}");
    }
    assert_eq!(scratch.named(". d/inner.sh; d/other"), "-b/a");
    assert_eq!(scratch.named("d/other"), "");
}

#[test]
fn what_is_past_a_limit_is_given_up() {
    let scratch = Scratch::new();
    let nested = |open: &str, close: &str, depth| format!("rm {}a{}", open.repeat(depth), close.repeat(depth));
    for command in [
        nested("$(", ")", 100),
        nested("$(", ")", 100_000),
        nested("${a:-", "}", 100),
        nested("{a,", "}", 100),
        nested("; ( ", " )", 10_000),
        "f() { f; f; f; }; f".to_owned(),
        "rm {1..999999999}".to_owned(),
        "a=x; for i in {1..99}; do a=$a$a; done; rm $a".to_owned(),
        "true; ".repeat(100_000),
    ] {
        assert!(scratch.named(&command).split(' ').any(|danger| danger == "?p"), "{:.40}", command);
    }
}

fn simple_command() -> impl Strategy<Value = String> {
    // None puts anything behind a value that may be empty, which would lead out of the scratch folder.
    const FORMS: &[&str] = &[
        "rm -rf @",
        "rm @ @",
        "mv @ @",
        "cp -r @ @",
        "echo x > @",
        ": >| @",
        "echo x | tee @",
        "truncate -s 0 @",
        "dd if=/dev/null of=@",
        "sed -i s/content/x/ @",
        "find @ -name '*.txt' -delete",
        "find @ -type f -exec rm {} +",
        "find @ -type f -print0 | xargs -0 rm",
        "cd @",
        "cd ..",
        "cd -",
        "ln -f @ @",
        "V=@; rm -rf \"$V\"",
        "ls &> @",
        "for f in @ @; do rm -r \"$f\"; done",
        "mkdir -p new",
        "false",
        "HOME=$PWD/new true; rm -rf ~/docs",
        "if [ -e a ]; then V=@; else V=@; fi; rm -rf $V",
        "V=@; [ -e a ] || V=@; rm -rf \"$V\"",
        "V=@; f() { local V=@; }; f; rm -rf \"$V\"",
        "for f in @ @; do V=$f; break; done; rm -rf \"$V\"",
        "V=a; sh -c 'rm -rf ../o/$V'",
        "V=@ sh -c 'rm -rf \"$V\"'",
        "A=(@ @); rm -rf \"${A[@]}\"",
        "set -- @ @; shift; rm -rf \"$1\"",
        "for f in @; do mv -f a \"${f%.txt}.txt\"; done",
        "shopt -s dotglob globstar; setopt globdots; rm -rf @",
        "find @ -type f -exec sh -c 'rm \"{}\"' \\;",
        "find @ -type f | grep -v keep | xargs -d '\\n' rm",
        "find @ -type f | while read -r f; do : > \"$f\"; done",
        "while read -r f; do rm \"$f\"; done < <(find @ -type f)",
        "grep -rl content @ > list; xargs rm < list",
        "ls ../o | xargs -I% rm -rf ../o/%",
        "rm -rf $(ls -d @ | head -n 1)",
        "echo | cd @",
        "cd \"$(dirname @)\"",
        "eval rm -rf @",
        "echo rm -rf @ | sh",
        "echo 'rm -rf ../b' > t.sh; sh t.sh",
        "trap 'rm -rf ../b' EXIT",
        "ln -s ../o l; rm -rf l/*",
        "rsync -aI --delete g/ @ --bwlimit 1000",
        "cp g/a @ --suffix x",
        "tar -cf t.tar -C g a; tar -xf t.tar -C @",
        "perl -e 'unlink glob \"../o/*\"'",
        "gzip -r @",
    ];
    const WORDS: &[&str] = &[
        "a",
        "b.txt",
        "'my file'",
        "my\\ file",
        "d",
        "d/",
        "d/e",
        "g",
        "new",
        "./a",
        "*",
        "*.txt",
        "d/*",
        ".h*",
        "?",
        "../o",
        "../o/{a,h.txt}",
        "~/rc",
        "\"$HOME\"/docs",
        "$PWD/[ab]",
        "../b",
        "../o/*",
        "../o/**/*.txt",
        "../o/$NOT_SET",
        "../o/$(echo i)",
        "../o/h`true`.txt",
        "'../o/my file'",
        "${NOT_SET:-../b}",
    ];
    let word = || prop::sample::select(WORDS);
    (prop::sample::select(FORMS), word(), word())
        .prop_map(|(form, a, b)| form.replace("[@]", "[%]").replacen('@', a, 1).replace('@', b).replace("[%]", "[@]"))
}

fn script() -> impl Strategy<Value = String> {
    let wrapped = (simple_command(), 0..12).prop_map(|(command, how)| match how {
        0 => format!("bash -c {}", shlex::try_quote(&command).unwrap()),
        1 => format!("( {command} )"),
        2 => format!("if true; then {command}; fi"),
        3 => format!("echo $({command})"),
        4 => format!("for round in 1 2; do {command}; done"),
        5 => format!("g() {{ {command}; }}; g"),
        _ => command,
    });
    let joined =
        (wrapped, prop::sample::select(&["; ", " && ", " || ", "\n"][..])).prop_map(|(command, joint)| command + joint);
    prop::collection::vec(joined, 1..4).prop_map(|parts| parts.concat() + "true")
}

/// Fails if `shell` destroys a file with `script` that the reader has not named.
fn check_against(shell: &str, script: &str) -> Result<(), TestCaseError> {
    let scratch = Scratch::new();
    let reading = read(script, &[Dialect::Posix], &scratch.path("p"), &scratch);
    let mut command = Command::new(shell);
    command.args(["-c", script]).current_dir(scratch.path("p")).env_clear().env("HOME", scratch.path("home"));
    if let Err(error) = command.env("PATH", "/usr/bin:/bin").output() {
        prop_assert!(std::env::var_os("TESTS_SKIP_NOTHING").is_none(), "cannot run {shell}: {error}");
        return Ok(());
    }
    check_named(&scratch, &reading)
}

fn check_named(scratch: &Scratch, reading: &Reading) -> Result<(), TestCaseError> {
    let given = reading.given.iter().map(|path| Danger::possible(path.clone(), Harm::Remove));
    let dangers = reading.dangers.iter().filter(|danger| !matches!(danger.harm, Harm::Move(_))).cloned().chain(given);
    let dangers = Vec::from_iter(dangers.map(|danger| Danger { path: paths::normalized(&danger.path), ..danger }));
    let read = |entry: walkdir::DirEntry| Some((fs::read_to_string(entry.path()).ok()?, entry.into_path()));
    let left: BTreeMap<_, _> = files::descendants(scratch.0.path()).filter_map(read).collect();
    for name in FILES.iter().filter(|name| !left.contains_key(&format!("the content of {name}\n"))) {
        // Outside the project, nothing is saved for a danger of which nothing is known.
        let is_saved_for = |danger: &Danger| name.starts_with("p/") || danger.extent != Extent::Unknown;
        let is_named = dangers.iter().any(|danger| is_saved_for(danger) && danger.covers(&scratch.path(name)));
        prop_assert!(is_named, "{name} is not among {dangers:?}");
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded_cases())]

    #[test]
    fn whatever_bash_destroys_was_named(script in script()) {
        check_against("bash", &script)?;
    }

    #[test]
    fn whatever_zsh_destroys_was_named(script in script()) {
        check_against("zsh", &script)?;
    }

    #[test]
    fn no_text_makes_it_fail(command in r#"(rm |cd |sh -c |if |then |fi|do |done|<<|\$\(|\$\{|[ -/:-@\[-`{-~\n]|[a-c0-9é]|\.\.){0,40}"#) {
        let reading = read(&command, &[Dialect::Posix, Dialect::PowerShell, Dialect::Cmd], Path::new("/nowhere"), &ThisMachine);
        prop_assert!(reading.dangers.iter().all(|danger| danger.path.is_absolute()));
    }
}
