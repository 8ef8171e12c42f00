//! A rewound conversation goes on in the real client. What the model is sent is the judge.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    drivers::Client,
    model::{self, PROMPT, Script},
    prepared, start,
};
use crate::support::{Project, Run, disk, items, text};

/// Runs a turn called `name`, which makes a file of that name. Returns the names of the earlier turns that the model was
/// sent, each of which has to be there with its prompt and its tool's output.
fn turn(client: &Client, project: &Project, resuming: &[String], name: &str) -> Vec<String> {
    let mut words = Vec::from_iter(client.prompting.iter().map(|word| word.replace(PROMPT, &format!("asks-{name}"))));
    let place = if words.iter().any(|word| word == "-p") { 0 } else { words.len() - 1 };
    words.splice(place..place, resuming.iter().cloned());
    let script =
        Script { main: [(client.shell)(&format!("printf 'says-%s' {name} | tee {name}"))].into(), ..Script::default() };
    let requests = model::serve(client.protocol, script, |url| _ = start(client, project, url).args(&words).ok());
    let request = requests.iter().find(|request| request.contains(&format!("asks-{name}"))).unwrap();

    let [asked, said] = ["asks", "says"].map(|verb| {
        let pattern = regex_lite::Regex::new(&format!(r"{verb}-(\w+)")).unwrap();
        let mut names = Vec::from_iter(pattern.captures_iter(request).map(|found| found[1].to_owned()));
        names.retain(|it| it != name);
        names.dedup();
        names
    });
    assert_eq!(asked, said);
    assert!(project.has(name), "the tool ran elsewhere");
    asked
}

/// Returns the arguments of the command that resumes it.
fn rewind(client: &Client, project: &Project, arguments: &str) -> Vec<String> {
    let real = start(client, project, "http://127.0.0.1:1");
    let words = std::iter::once(real.get_program()).chain(real.get_args()).map(|word| format!("'{}'", word.display()));
    let wrapper = project.sandbox.path("bin").join(client.agent);
    disk::write(&wrapper, format!("#!/bin/sh\nexec {} \"$@\"\n", Vec::from_iter(words).join(" ")));
    project.sh(&format!("chmod +x '{}'", wrapper.display()));

    let mut rewind = project.wipsnap(&format!("rewind --json {arguments}"));
    rewind.envs(real.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let reply: Value = serde_json::from_str(&rewind.ok().stdout).unwrap();
    assert_eq!(
        (text(&reply["resume"][0]).as_str(), &reply["resume_in"]),
        (client.agent, reply["worktree"].get("path").unwrap_or(&reply["project"]))
    );
    items(&reply["resume"]).iter().skip(1).map(text).collect()
}

fn made_in(project: &Project) -> Vec<&'static str> {
    ["one", "two", "three", "four", "five", "six", "seven"].into_iter().filter(|name| project.has(name)).collect()
}

pub fn check(client: &Client) {
    let project = prepared(client);
    project.run(&format!("install {} --user", client.agent));
    turn(client, &project, &[], "one");
    let session = text(&project.json("sessions")[0]["session"]);
    let original = Vec::from_iter(client.resuming.iter().map(|word| (*word).to_owned()).chain([session.clone()]));
    turn(client, &project, &original, "two");
    assert_eq!(turn(client, &project, &original, "three"), ["one", "two"]);
    let transcripts = || {
        let files = disk::descendants(&project.sandbox.home())
            .into_iter()
            .filter(|it| it.extension() == Some("jsonl".as_ref()));
        BTreeMap::from_iter(files.map(|file| (file.clone(), std::fs::read(file).unwrap())))
    };

    let before = transcripts();
    let resuming = rewind(client, &project, "3 --worktree ../side");
    let after = transcripts();
    assert!(before.iter().all(|(file, rows)| after[file] == *rows), "the original has changed");
    let side = Project::new(project.sandbox.clone(), project.sandbox.path("side"));
    assert_eq!(turn(client, &side, &resuming, "four"), ["one", "two"]);
    assert_eq!((made_in(&project), made_in(&side)), (vec!["one", "two", "three"], vec!["one", "two", "four"]));
    let resuming = rewind(client, &side, "3");
    assert_eq!(turn(client, &side, &resuming, "five"), ["one", "two"]);
    assert_eq!(made_in(&side), ["one", "two", "five"]);

    let resuming = rewind(client, &project, "3");
    assert_eq!(rewind(client, &project, "3"), resuming);
    assert_eq!(turn(client, &project, &resuming, "six"), ["one", "two"]);
    assert_eq!(made_in(&project), ["one", "two", "six"]);
    // This prompt was given in the original.
    let resuming = rewind(client, &project, "2");
    assert_eq!(turn(client, &project, &resuming, "seven"), ["one"]);
    assert_eq!(made_in(&project), ["one", "seven"]);

    let resuming = rewind(client, &project, "1");
    assert_eq!(turn(client, &project, &resuming, "two"), [""; 0]);
    assert_eq!(turn(client, &project, &original, "four"), ["one", "two", "three"]);
}
