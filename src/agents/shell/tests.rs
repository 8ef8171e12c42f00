//! The reader against a table, against bash itself, and against noise.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use bstr::BString;
use proptest::prelude::*;

use super::{
    machine::{Machine, ThisMachine},
    read,
};
use crate::{
    model::{Extent, Harm},
    platform::{
        base::{files, paths, seeded_cases},
        sys::bytes,
    },
};

const FILES: [&str; 12] = [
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
        self.0.path().join("1/2/3/4/5/6/7/8").join(name)
    }

    fn named(&self, command: &str) -> String {
        let describe = |danger: &crate::model::Danger| {
            let path = paths::normalized(&danger.path);
            let mark = match (&danger.harm, &danger.extent) {
                (_, Extent::Unknown) => "?",
                (_, Extent::Unignored) => "u",
                (_, Extent::Named(_)) => "n",
                (Harm::Write, _) => ">",
                (Harm::Remove, _) => "-",
                (Harm::Edit, _) => "e",
                (Harm::Move(_), _) => "m",
            };
            format!("{mark}{}", path.strip_prefix(self.path("")).unwrap_or(&path).display())
        };
        read(command, &self.path("p"), self).dangers.iter().map(describe).collect::<Vec<_>>().join(" ")
    }
}

impl Machine for Scratch {
    fn variable(&self, name: &str) -> Option<BString> {
        (name == "HOME").then(|| bytes::of_path(&self.path("home")).into())
    }

    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn names_in(&self, dir: &Path, limit: usize) -> Vec<BString> {
        ThisMachine.names_in(dir, limit)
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
        ("mv ../o t; rm -r t", "-p/t -o -p/t"),
        ("for f in {a,b.txt}; do cp g/a $f; done", ">p/a >p/b.txt"),
        ("wipe() { rm -r \"$1\"; }; wipe g", "-p/g"),
        ("dd if=/dev/zero of=~/rc; sed -i.bak s/x/y/ a; truncate -s 0 b.txt", ">home/rc -p/a >p/b.txt"),
        ("find d -name '*.txt' -delete; find g -print0 | xargs -0 rm", "np/d -p/g"),
        ("rsync -a --delete g/ ../o", "-o"),
        ("git clean -fd; git -C d clean -fdx e; git clean -n", "up -p/d/e"),
        ("rm -rf \"$UNSET\"/* d/$(date)", "?p ?p/d"),
        ("rm a\nif then (", "-p/a ?p"),
    ] {
        assert_eq!(scratch.named(command), named, "{command}");
    }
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
        assert!(scratch.named(&command).ends_with("?p"), "{:.40}", command);
    }
}

fn simple_command() -> impl Strategy<Value = String> {
    const FORMS: [&str; 22] = [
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
    ];
    const WORDS: [&str; 20] = [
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
    ];
    let word = || prop::sample::select(&WORDS[..]);
    (prop::sample::select(&FORMS[..]), word(), word()).prop_map(|(form, a, b)| form.replacen('@', a, 1).replace('@', b))
}

fn script() -> impl Strategy<Value = String> {
    let wrapped = (simple_command(), 0..8).prop_map(|(command, how)| match how {
        0 => format!("bash -c {}", shlex::try_quote(&command).unwrap()),
        1 => format!("( {command} )"),
        2 => format!("if true; then {command}; fi"),
        3 => format!("echo $({command})"),
        _ => command,
    });
    let joined =
        (wrapped, prop::sample::select(&["; ", " && ", " || ", "\n"][..])).prop_map(|(command, joint)| command + joint);
    prop::collection::vec(joined, 1..4).prop_map(|parts| parts.concat() + "true")
}

proptest! {
    #![proptest_config(seeded_cases())]

    #[test]
    fn whatever_bash_destroys_was_named(script in script()) {
        let scratch = Scratch::new();
        let dangers = read(&script, &scratch.path("p"), &scratch).dangers;
        let mut bash = Command::new("bash");
        bash.args(["-c", &script]).current_dir(scratch.path("p")).env_clear().env("HOME", scratch.path("home"));
        bash.env("PATH", "/usr/bin:/bin").output().unwrap();

        let read = |entry: walkdir::DirEntry| Some((fs::read_to_string(entry.path()).ok()?, entry.into_path()));
        let left: BTreeMap<_, _> = files::descendants(scratch.0.path()).filter_map(read).collect();
        for name in FILES.iter().filter(|name| !left.contains_key(&format!("the content of {name}\n"))) {
            let is_named = dangers.iter().any(|danger| {
                let danger = crate::model::Danger { path: paths::normalized(&danger.path), ..danger.clone() };
                !matches!(danger.harm, Harm::Move(_)) && danger.covers(&scratch.path(name))
            });
            prop_assert!(is_named, "{name} is not among {dangers:?}");
        }
    }

    #[test]
    fn no_text_makes_it_fail(command in r#"(rm |cd |sh -c |if |then |fi|do |done|<<|\$\(|\$\{|[ -/:-@\[-`{-~\n]|[a-c0-9é]|\.\.){0,40}"#) {
        let reading = read(&command, Path::new("/nowhere"), &ThisMachine);
        prop_assert!(reading.dangers.iter().all(|danger| danger.path.is_absolute()));
    }
}
