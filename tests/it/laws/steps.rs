//! What agents, people and wipsnap's own commands do in a day.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::Value;

use super::{
    files::{
        APPENDED, Author, COPIED_SECRET, DATABASE, LARGE, LARGE_OUTSIDE, LIVE, OUTPUT, OUTSIDE, OUTSIDE_SECRET, SECRET,
        TEXTS,
    },
    oracle::{Copy, Moment, Oracle, copy_of, differences, is_outside},
    twin::{self, Twin},
};
use crate::support::{
    Project, Run,
    agent::{Agent, shell_call, write_call},
    column, is_under_wine, items, sqlite, text,
};

pub struct Day<'a> {
    pub project: &'a Project,
    pub agents: &'a [Agent<'a>; 2],
    pub random: Rng,
    pub author: Author,
    pub oracle: Oracle<'a>,
    pub twin: Twin,
    pub server: Option<&'a sqlite::Writer>,
    /// The calls that changed something, oldest first.
    pub calls: Vec<Call>,
    /// What calls have changed since the last prompt that is rewound, with a row or without.
    pub changed_by_calls: BTreeSet<String>,
    /// The agent that makes all calls for now, if one does.
    pub caller: Option<usize>,
}

#[derive(Clone)]
pub struct Call {
    id: String,
    before: Moment,
    after: Moment,
}

/// A shell command, with the files outside the project that its text names.
struct Script {
    text: String,
    named: Vec<&'static str>,
}

impl Day<'_> {
    pub fn take_a_step(&mut self) {
        match self.random.u8(..26) {
            0..3 => self.agent_writes(),
            3..7 => self.agent_runs_a_command(),
            7..10 => self.agent_runs_a_script(),
            10 => self.two_agents_overlap(),
            11..13 => self.person_works(),
            13 => self.next_prompt(),
            14 => self.checkpoint(),
            15..17 => self.undo(),
            17 => self.restore(),
            18 => self.recover(),
            19..22 => self.agent_destroys_and_a_person_asks(),
            22 => self.rewind_in_place(),
            23 => self.rewind_into_a_worktree(),
            24 => self.agent_copies_a_secret(),
            _ => self.prune(),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// wipsnap names what is beside the project by its whole path.
    fn relative(&self, path: &str) -> String {
        path.replace(&self.project.sandbox.path("").display().to_string(), "../")
    }

    fn edited(&mut self, path: &str) -> String {
        match std::fs::read_to_string(self.project.path(path)) {
            Ok(text) if self.random.u8(..4) > 0 => self.author.edit(&text),
            _ => self.author.text_for(path),
        }
    }

    fn script(&mut self) -> Script {
        let (file, other, outside) = (self.pick(&TEXTS), self.pick(&TEXTS), self.pick(&OUTSIDE));
        let line = self.author.line().trim_end().to_owned();
        let inside = |text: String| Script { text, named: Vec::new() };
        let beside = |text: String| Script { text, named: vec![outside] };
        let large = |text: String| Script { text, named: vec![LARGE_OUTSIDE] };
        match self.random.u8(..27) {
            0 => inside(format!("echo {line} >> {file}")),
            1 => inside(format!("echo {line} > {file}")),
            2 => inside(format!("sed -i 1d {file}")),
            3 => inside(format!("head -n 40 {file} > cut.local && mv cut.local {file}")),
            4 => inside(format!("rm {file}")),
            5 => inside(format!("mv {file} {other}")),
            6 => inside(format!("rsync -I {file} {other}")),
            7 => inside(format!("gzip -f {file}")),
            8 => inside("rm -r data; mkdir -p data/deep".to_owned()),
            9 => inside(format!(
                "sqlite3 {DATABASE} \"create table if not exists t(x); insert into t values ('{line}')\""
            )),
            10 => inside(format!("sqlite3 {DATABASE} 'drop table t'")),
            11 => inside(format!("echo {line} >> {SECRET}")),
            12 => inside(self.pick(&["git commit -qam work", "git reset -q --hard", "git stash -q"]).to_owned()),
            13 => inside(format!("git clean -qfdx -e {APPENDED} -e '{LIVE}*'; mkdir -p data/deep")),
            14 => beside(format!("echo {line} > {outside}")),
            15 => inside(format!("rm {file}; sed -i 1d {other}; echo {line} > short.txt")),
            16 => inside(format!("rm -r src *.md; cp {file} {other}")),
            // A move to a free name destroys nothing, and outside the project only that is kept.
            17 if self.project.has(OUTSIDE[1]) => {
                Script { text: format!("mv {} {}", OUTSIDE[0], OUTSIDE[1]), named: OUTSIDE[..2].to_vec() }
            }
            19 => large(format!("rm -f {LARGE_OUTSIDE}.gz; gzip {LARGE_OUTSIDE}; rm -f {LARGE_OUTSIDE}")),
            20 => large(format!("stat -c %h {LARGE} {LARGE_OUTSIDE}; false && rm {LARGE} {LARGE_OUTSIDE}")),
            21 => inside(format!("chmod 600 {file}; echo {line} >> {file}")),
            22 => inside(format!("mkdir -p out; echo {line} >> {OUTPUT}")),
            23 => inside(format!("rm -r out {file}")),
            24 => beside(format!("echo {outside} | grep -v keep | xargs rm")),
            // A large one is only held, and has no copy before it goes.
            25 if outside != LARGE_OUTSIDE => beside(format!("perl -e 'unlink \"{outside}\"'")),
            26 => beside(format!("if true; then f={outside}; else f={file}; fi; rm $f")),
            _ => beside(format!("rm {outside}")),
        }
    }

    /// Many commands fail, since a file that they need has gone.
    fn run(&self, script: &str) {
        twin::run(self.project, script);
    }

    /// Runs `work` between an agent's two hooks. Law 2 asks for a row that names all that it changed.
    fn call(&mut self, call: Value, named: &[&str], work: impl FnOnce(&Self)) {
        let (agent, mut call) = (&self.agents[self.caller.unwrap_or_else(|| self.random.usize(..2))], call);
        let before = self.oracle.observe(named, || call = agent.begin(call.clone()));
        work(self);
        let after = self.oracle.observe(&[], || agent.end(&call));

        let mut changed = differences(&before.files, &after.files);
        self.changed_by_calls.extend(changed.iter().cloned());
        // wipsnap keeps what is outside from being destroyed, and does not follow what is made there.
        changed.retain(|path| !is_outside(path) || before.files.contains_key(path));
        // A write to what is likely a tool's output is in no row, and its deletion makes none.
        if after.files.contains_key(OUTPUT) || changed.len() == 1 {
            changed.remove(OUTPUT);
        }
        if !changed.is_empty() {
            let id = self.check_row(&call, agent, &changed);
            self.calls.push(Call { id, before, after });
        }
    }

    fn check_row(&self, call: &Value, agent: &Agent, changed: &BTreeSet<String>) -> String {
        let rows = self.project.json("list -n 5");
        let row = items(&rows).iter().find(|row| row["call"] == call["call"]);
        let row = row.unwrap_or_else(|| panic!("the call changed {changed:?}, and has no row: {rows}"));
        assert_eq!(text(&row["turn"]), agent.turn());

        let id = text(&row["id"]);
        let shown = self.project.json(&format!("show {id}"));
        let own = items(&shown["changes"]).iter().filter(|change| change["concurrent"] == false);
        let paths = own.flat_map(|change| [&change["path"], &change["old_path"]]).filter_map(Value::as_str);
        let paths = BTreeSet::from_iter(paths.map(|path| self.relative(path)));
        assert!(paths.is_superset(changed), "{id} changed {changed:?}, and shows {shown}");
        assert_eq!(row["files_changed"], items(&shown["changes"]).len());
        id
    }

    fn agent_writes(&mut self) {
        let path = self.pick(&[TEXTS.as_slice(), &OUTSIDE, &[SECRET]].concat());
        let content = self.edited(path);
        eprintln!("an agent writes {path}");
        let named = Vec::from_iter(is_outside(path).then_some(path));
        self.call(write_call(path), &named, |day| day.project.write(path, content));
    }

    fn agent_runs_a_command(&mut self) {
        let Script { text, named } = self.script();
        eprintln!("an agent runs: {text}");
        let expected = self.twin.run(self.project, &text);
        self.call(shell_call(&text), &named, |day| expected.assert_met_by(day.project, &text));
    }

    /// Its text names no file.
    fn agent_runs_a_script(&mut self) {
        let Script { text, named } = self.script();
        if named.is_empty() {
            eprintln!("an agent runs a script that does: {text}");
            let expected = self.twin.run(self.project, &text);
            self.call(shell_call("./tool"), &[], |day| expected.assert_met_by(day.project, &text));
        }
    }

    /// Only the kernel can tell what it destroys outside the project.
    fn agent_runs_a_script_everywhere(&mut self) {
        let script = std::iter::repeat_with(|| self.script()).find(|it| !it.named.is_empty()).unwrap().text;
        eprintln!("an agent with no hooks runs under --everywhere: {script}");
        let script = format!("sh -c {} 2>/dev/null", shlex::try_quote(&script).unwrap());
        let expected = self.twin.run(self.project, &script);
        let watched = format!("wipsnap run --everywhere -- {script}");
        let before = self.oracle.observe(&[], || drop(self.project.run("snapshot")));
        let after = self.oracle.observe(&[], || expected.assert_met_by(self.project, &watched));
        let rows = self.project.json("list -n 3");
        let row = items(&rows).iter().find(|row| text(&row["subject"]).starts_with("[run]"));
        self.calls.push(Call { id: row.map(|row| text(&row["id"])).unwrap_or_default(), before, after });
    }

    fn agent_copies_a_secret(&mut self) {
        let line = self.author.line();
        let copy_and_change = format!("test -s {SECRET} && cp {SECRET} {COPIED_SECRET} && printf '{line}' >> {SECRET}");
        let text = self.pick(&[format!("cp {OUTSIDE_SECRET} {COPIED_SECRET}"), copy_and_change]);
        eprintln!("an agent runs: {text}");
        self.call(shell_call(&text), &[], |day| day.run(&text));
    }

    fn two_agents_overlap(&mut self) {
        let paths = self.random.choose_multiple(TEXTS, 2);
        let lines = [self.author.line(), self.author.line()];
        let first = if self.random.bool() { write_call(paths[0]) } else { shell_call("./tool") };
        eprintln!("two agents add to {paths:?}, the first with {first}");

        let append = |day: &Self, which: usize| day.run(&format!("printf '{}' >> {}", lines[which], paths[which]));
        let first = self.agents[0].begin(first);
        append(self, 0);
        let calls = [first, self.agents[1].begin(write_call(paths[1]))];
        append(self, 1);
        for which in self.pick(&[[0, 1], [1, 0]]) {
            self.oracle.observe(&[], || self.agents[which].end(&calls[which]));
        }

        for (path, call) in paths.iter().zip(&calls) {
            let blamed = self.project.json(&format!("blame {path}"));
            assert_eq!(items(&blamed).last().unwrap()["call"], call["call"], "the last line of {path}");
            assert_eq!(self.project.json(&format!("list -n 1 -- {path}"))[0]["call"], call["call"], "{path}");
        }
    }

    fn person_works(&mut self) {
        let text = self.script().text;
        eprintln!("a person runs: {text}");
        self.run(&text);
    }

    fn next_prompt(&mut self) {
        let agent = &self.agents[self.random.usize(..2)];
        eprintln!("a turn ends");
        agent.end_turn();
        self.oracle.observe(&[], || agent.prompt("go on"));
    }

    fn checkpoint(&mut self) {
        eprintln!("a checkpoint");
        self.oracle.observe(&[], || drop(self.project.run("checkpoint safe --force")));
    }

    fn is_stored(&self, id: &str) -> bool {
        self.project.ids().iter().any(|stored| stored == id)
    }

    /// Runs a command that puts files back, and returns the paths that it names as left alone, and its reply.
    fn put_back(&mut self, command: &str) -> (BTreeSet<String>, Moment, Value) {
        // To write rows back takes the database's lock, for which the server would not wait.
        match self.server {
            Some(server) => server.paused(|_| self.put_back_at_rest(command)),
            None => self.put_back_at_rest(command),
        }
    }

    fn put_back_at_rest(&mut self, command: &str) -> (BTreeSet<String>, Moment, Value) {
        eprintln!("wipsnap {command}");
        self.oracle.observe(&[], || drop(self.project.snapshot()));
        let done = self.project.wipsnap(&format!("--json {command}")).finish();
        assert!(matches!(done.code, 0 | 3), "{}", done.said());
        let reply = done.json();
        let named = [column(&reply["refused"], "path"), column(&reply["unrecoverable"], "path")].concat();
        assert_eq!(done.code == 0, named.is_empty(), "{reply}");
        let named = named.iter().map(|path| self.relative(path)).collect();
        let now = self.oracle.observe(&[], || drop(self.project.snapshot()));
        // Law 4. A bare `recover` goes on to the next loss.
        if command != "recover" {
            self.project.wipsnap(command).finish();
            assert_eq!(
                differences(&now.files, &self.oracle.copy()),
                BTreeSet::new(),
                "the second `{command}` changed these"
            );
        }
        (named, now, reply)
    }

    /// Each file that is still as the call left it goes back, or is named.
    fn undo(&mut self) {
        let Some(Call { id, before, after }) = self.calls.pop().filter(|call| self.is_stored(&call.id)) else { return };
        let was = self.oracle.copy();
        let (named, now, _) = self.put_back(&format!("undo {id}"));

        let mut changed = differences(&before.files, &after.files);
        changed.retain(|path| !is_outside(path) || before.files.contains_key(path));
        let has_conflict = named.iter().any(|path| was.get(path) != after.files.get(path));
        if has_conflict && differences(&was, &now.files).is_empty() {
            return;
        }
        for path in changed.iter().filter(|path| was.get(*path) == after.files.get(*path) && !named.contains(*path)) {
            assert!(now.files.get(path) == before.files.get(path), "{path} is not as it was before {id}");
        }
        let strangers = Vec::from_iter(differences(&was, &now.files).difference(&changed).cloned());
        assert_eq!(strangers, [""; 0], "the undo changed what {id} had not");
    }

    /// Each file of that moment is back, or is named.
    fn restore(&mut self) {
        let Some(then) = self.random.choice(&self.oracle.moments).cloned().filter(|it| self.is_stored(&it.id)) else {
            return;
        };
        // Putting back the file that is being appended to would make its past unknown to the oracle.
        let paths = Vec::from_iter(then.files.keys().filter(|path| !is_outside(path) && *path != APPENDED).cloned());
        if paths.is_empty() {
            return;
        }
        let (named, now, reply) = self.put_back(&format!("restore {} --exact {}", then.id, paths.join(" ")));
        for path in paths.iter().filter(|path| !named.contains(*path)) {
            assert!(now.files.get(path) == then.files.get(path), "{path} is not as in {}", then.id);
        }
        for path in &named {
            assert!(self.oracle.has_given_up(&then, path), "{path} could have come back: {reply}");
        }
    }

    fn recover(&mut self) {
        let path = self.pick(&TEXTS);
        let has_changed =
            |call: &Call| call.before.files.get(path).is_some_and(|old| call.after.files.get(path) != Some(old));
        let is_named = self.calls.last().is_some_and(|call| has_changed(call) && self.is_stored(&call.id));
        self.put_back(&if is_named { format!("recover {path}") } else { "recover".to_owned() });
    }

    /// Law 3: one `recover`, or a command that it prints, gives back each version that the call took away, or names it.
    fn agent_destroys_and_a_person_asks(&mut self) {
        // What earlier steps lost would come first.
        self.oracle.dismiss_losses();
        let count = self.calls.len();
        match self.random.u8(..5) {
            0 if cfg!(target_os = "linux") && !is_under_wine() => self.agent_runs_a_script_everywhere(),
            0..3 => self.agent_runs_a_command(),
            _ => self.agent_runs_a_script(),
        }
        let Some(Call { id, before, after }) = self.calls.drain(count..).next() else { return };
        let (mut named, mut now, reply) = self.put_back("recover");
        if let Some(offer) = items(&reply["offers"]).iter().find(|offer| offer["id"] == *id) {
            let without_copies = items(&offer["files"]).iter().filter(|file| !file["detail"].is_null());
            named.extend(without_copies.map(|file| text(&file["path"])));
            if let Some(command) = offer["command"].as_str() {
                let also_named;
                (also_named, now, _) = self.put_back(command.trim_start_matches("wipsnap "));
                named.extend(also_named);
            }
        }
        let is_in = |files: &Copy, bytes: &[u8]| files.values().any(|it| **it == *bytes);
        for path in differences(&before.files, &after.files).iter().filter(|path| !named.contains(*path)) {
            let Some(old) = before.files.get(path) else { continue };
            let has_only_grown = after.files.get(path).is_some_and(|new| new.starts_with(old));
            let was_renamed = !after.files.contains_key(path) && is_in(&now.files, old);
            assert!(now.files.get(path) == Some(old) || has_only_grown || was_renamed, "{id} took {path}: {reply}");
        }
    }

    /// One agent gets a prompt and works on it, and a person may work too. Returns the disk as the prompt found it, the
    /// command that goes back there, and the calls.
    fn work_on_a_prompt(&mut self) -> (Moment, String, Vec<Call>) {
        let (which, count) = (self.random.usize(..2), self.calls.len());
        let agent = &self.agents[which];
        eprintln!("a prompt that will be rewound");
        agent.end_turn();
        let began = self.oracle.observe(&[], || agent.prompt("try this"));
        self.caller = Some(which);
        self.changed_by_calls.clear();
        for _ in 0..3 {
            match self.random.u8(..5) {
                0 => self.person_works(),
                1 => self.agent_writes(),
                2 => self.agent_runs_a_script(),
                _ => self.agent_runs_a_command(),
            }
        }
        self.caller = None;
        (began, format!("rewind --files-only --session {}", ["one", "two"][which]), self.calls.split_off(count))
    }

    /// What only the calls changed goes back or is named, all else stays, and one `undo` takes that back.
    fn rewind_in_place(&mut self) {
        let (began, command, calls) = self.work_on_a_prompt();
        let was = self.oracle.copy();
        let (named, now, reply) = self.put_back(&command);
        if reply["id"].is_null() && !named.is_empty() {
            return assert_eq!(differences(&was, &now.files), BTreeSet::new());
        }

        let (mut by_calls, mut by_others, mut last) = (BTreeSet::new(), BTreeSet::new(), &began.files);
        for Call { before, after, .. } in &calls {
            by_others.extend(differences(last, &before.files));
            by_calls.extend(differences(&before.files, &after.files));
            last = &after.files;
        }
        by_others.extend(differences(last, &was));
        let is_followed = |path: &&String| *path != OUTPUT && (!is_outside(path) || began.files.contains_key(*path));
        for path in by_calls.difference(&by_others).filter(is_followed).filter(|path| !named.contains(*path)) {
            assert!(now.files.get(path) == began.files.get(path), "{path} is not as the prompt found it: {reply}");
        }
        // An edit is undone under the name that a person has given its file since.
        let is_renamed = |path: &String| by_others.contains(path) && !by_calls.is_disjoint(&by_others);
        let mut strangers = differences(&was, &now.files);
        strangers.retain(|path| !self.changed_by_calls.contains(path) && !is_renamed(path));
        assert_eq!(strangers, BTreeSet::new(), "the rewind changed what the calls had not");

        if let Some(id) = reply["id"].as_str().filter(|_| self.random.bool()) {
            let (named, again, _) = self.put_back(&format!("undo {id}"));
            assert!(differences(&was, &again.files).is_subset(&named), "{id} was not taken back");
        }
    }

    /// The worktree has each file as the prompt found it, and the project stays as it is.
    fn rewind_into_a_worktree(&mut self) {
        let (mut began, command, calls) = self.work_on_a_prompt();
        self.calls.extend(calls);
        let was = self.oracle.copy();
        eprintln!("wipsnap {command} --worktree");
        self.project.run(&format!("{command} --worktree ../rewound"));
        let mut made = copy_of(&Project::new(self.project.sandbox.clone(), self.project.sandbox.path("rewound")));
        [&mut began.files, &mut made].into_iter().for_each(|files| files.retain(|path, _| !is_outside(path)));
        assert_eq!(differences(&began.files, &made), BTreeSet::new());
        assert_eq!(differences(&was, &self.oracle.copy()), BTreeSet::new());
        self.project.sh("rm -rf ../rewound .git/worktrees; git branch -D rewind-rewound");
    }

    fn prune(&mut self) {
        let command = self.pick(&["prune", "prune --keep 10"]);
        eprintln!("wipsnap {command}");
        self.oracle.note_prune();
        self.project.run(command);
    }
}
