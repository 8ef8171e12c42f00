//! `recover` never denies a loss, never stops halfway, and never does harm.

use serde_json::json;

use crate::{
    one_history::both_ways,
    support::{
        Project, Run,
        agent::{Agent, shell_call},
        assert_contains, column, disk, is_under_wine, items, not_under_wine, text,
    },
};

/// Runs the first command that a bare `recover` offers.
fn take_first_offer(project: &Project) {
    let said = project.run("recover").stdout;
    assert_contains!(said, "No loss stands");
    assert_contains!(said, "cannot see what programs did outside the project");
    project.sh(said.lines().map(str::trim).find(|line| line.starts_with("wipsnap ")).unwrap());
}

/// The same command must change nothing the second time.
fn twice(project: &Project, command: &str) {
    project.wipsnap(command).finish();
    let once = project.disk();
    project.wipsnap(command).finish();
    assert!(project.disk() == once, "`{command}` changed something again");
}

#[test]
fn both_ends_of_a_move_that_overwrote_a_file_come_back() {
    for folder in ["../d", "data", "src"] {
        both_ways(|project, begin| {
            project.sh(&format!("mkdir {folder}; seq 5 > {folder}/from; seq -f 'old %g' 9 > {folder}/to"));
            begin();
            Agent::new(project, "s").shell(&format!("mv {folder}/from {folder}/to"));
            project.run("recover");
            project.sh(&format!("seq 5 | cmp - {folder}/from; seq -f 'old %g' 9 | cmp - {folder}/to"));
        });
    }
}

#[test]
fn recovering_a_path_twice_changes_nothing_more() {
    both_ways(|project, begin| {
        let original = project.sh("seq 900 | tee dev.db draft");
        begin();
        let agent = Agent::new(project, "s");
        agent.shell("echo junk > dev.db");
        project.sh("wipsnap recover; wipsnap recover dev.db");
        assert_eq!(project.read("dev.db"), original);
        ["rm draft", "echo later > draft", "echo latest > draft"].iter().for_each(|script| agent.shell(script));
        twice(project, "recover draft");
        assert_eq!(project.read("draft"), original);
    });
}

#[test]
fn a_present_version_whose_copy_is_damaged_is_copied_again_before_it_is_replaced() {
    let project = Project::with(&[(".gitignore", "notes\n")]);
    project.sh("echo first > notes; wipsnap snapshot; echo the-present > notes; wipsnap snapshot");
    project.sh("echo the-damaged > $(grep -rlx the-present ~/.local/share/wipsnap/rescue)");
    project.sh("wipsnap recover notes; grep -x first notes; wipsnap undo; grep -x the-present notes");
}

#[test]
fn damage_to_a_parked_file_is_named_and_never_written() {
    let project = Project::with(&[(".gitignore", "big\n")]);
    project.sandbox.configure("rescue_file_mb = 1\nrescue_max_mb = 5");
    project.sh("head -c 3000000 /dev/urandom > big; wipsnap snapshot");
    Agent::new(&project, "s").shell("rm big");
    project.sandbox.settle();
    project
        .sh("wipsnap verify; parked=$(find ~/.local/share/wipsnap/rescue/*/parked -type f -size +1000k); touch -r $parked ../time
        printf four | dd of=$parked bs=1 seek=99 conv=notrunc; touch -r ../time $parked");
    assert_contains!(project.wipsnap("verify").exits(1).stdout, "big");
    assert_contains!(project.wipsnap("recover").exits(3).stderr, "damaged");
    assert!(!project.has("big"));
    project.sh("wipsnap verify --repair; wipsnap verify");
}

#[test]
fn git_stands_in_for_a_copy_only_with_the_same_bytes() {
    let same_stamp = "git add big; git commit -qm big; touch -r big ../time; yes new | head -c 3000000 1<> big; touch -r ../time big";
    let filtered = "git config filter.up.clean 'tr a-z A-Z'; echo 'big filter=up' > .gitattributes; git add -A; git commit -qm big";
    for (script, limit) in [(same_stamp, 64), (filtered, 64), (same_stamp, 1), (filtered, 1)] {
        let project = Project::seeded();
        project.sandbox.configure(&format!("rescue_file_mb = {limit}"));
        project.sh(&format!(
            "yes old | head -c 3000000 > big; touch -d '1 hour ago' big; {script}; cp big ../copy; wipsnap snapshot"
        ));
        Agent::new(&project, "s").shell("rm big");
        project.sh("wipsnap recover big; cmp big ../copy");
    }
}

#[test]
fn a_worktree_that_a_later_line_removes_by_name_is_recovered_and_told_of() {
    let project = Project::seeded();
    project.sh("git worktree add -q ../trees/feature; seq 9 > ../trees/feature/work; wipsnap snapshot");
    let (agent, script) = (Agent::new(&project, "s"), "echo cleaning\ngit worktree remove --force feature");
    let mut call = agent.begin(shell_call(script));
    project.sh(script);
    call.as_object_mut().unwrap().extend(
        [("event", "after-tool"), ("agent", "loop"), ("session", "s")]
            .map(|(key, value)| (key.to_owned(), json!(value))),
    );
    assert_contains!(project.wipsnap("hook --tell").feed(call.to_string().as_bytes()).expect(0).stdout, "work");
    project.sh("wipsnap recover; seq 9 | cmp - ../trees/feature/work");
}

#[test]
fn the_model_is_told_nothing_of_a_clean_worktree_that_was_removed() {
    let project = Project::seeded();
    let (agent, script) = (Agent::new(&project, "s"), "git worktree remove ../side");
    agent.shell("git worktree add -q ../side");
    let mut call = agent.begin(shell_call(script));
    project.sh(script);
    (call["event"], call["agent"], call["session"]) = (json!("after-tool"), json!("loop"), json!("s"));
    assert_eq!(project.wipsnap("hook --tell").feed(call.to_string().as_bytes()).expect(0).stdout, "");
}

#[test]
fn what_went_around_a_removed_project_comes_back_with_it() {
    let outer = Project::seeded();
    let project = outer.sandbox.repository("src/project", &[("a.txt", "a\n")]);
    project.sh("seq 9 > work; mkdir ../notes; seq 5 > ../notes/plan; wipsnap snapshot");
    let (top, agent) = (outer.sandbox.path("src"), Agent::new(&project, "s"));
    let before = disk::read(&top.join("notes"));
    agent.begin(shell_call(&format!("rm -rf {}", top.display())));
    outer.sh("rm -rf ../src; wipsnap recover -C ../src/project; seq 9 | cmp - ../src/project/work");
    assert_eq!(disk::read(&top.join("notes")), before);
}

#[test]
fn a_calls_loss_in_another_repository_shows_and_is_recovered_from_here() {
    for (script, words) in [("", ""), ("rm mine; ", ""), ("", "../other/f")] {
        let project = Project::seeded();
        let other = project.sandbox.repository("other", &[("f", "committed\n")]);
        project.sh("seq 9 > mine; seq 30 >> ../other/f; wipsnap snapshot");
        let before = (project.disk(), other.disk());
        Agent::new(&project, "s").shell(&format!("{script}git -C ../other checkout -- f"));
        assert!(project.lost().contains(&other.path("f").display().to_string()), "{script}");
        assert_contains!(project.run("lost").stdout, "reverted");
        project.run(&format!("recover {words}"));
        assert!((project.disk(), other.disk()) == before, "{script}");
        assert_eq!(project.lost(), [""; 0]);
    }
}

#[test]
fn a_call_that_replaces_a_persons_short_file_is_a_loss_and_one_that_replaces_its_own_is_not() {
    both_ways(|project, begin| {
        let notes = project.sh("seq -f 'remember point %g' 7 | tee notes.md edited.md");
        begin();
        let agent = Agent::new(project, "s");
        agent.write("own.md", "a first draft\n");
        agent.end_turn();
        agent.write("own.md", "something else entirely\n");
        agent.write("edited.md", notes.replace("point", "item"));
        assert_eq!(project.lost(), [""; 0]);
        agent.write("notes.md", "# Summary\nAll done.\n");
        assert_eq!(project.lost(), ["notes.md"]);
        project.run("recover");
        assert_eq!(project.read("notes.md"), notes);
    });
}

#[test]
fn what_the_rule_does_not_flag_is_offered_with_a_command_that_works() {
    let cases: [(&[&str], &[&str]); 5] = [
        (&["echo 'café crème' >> text"], &["sed -i 's/[éè]/?/g' text"]),
        (&[], &["sh -c 'rm a.txt b.txt'"]),
        (&[], &["chmod +x a.txt b.txt"]),
        (&["mkdir uploads"], &["git clean -qfd uploads"]),
        (&["seq 50 > notes.local"], &["sed -i 7d notes.local"]),
    ];
    for (earlier, scripts) in cases.into_iter().filter(|(_, it)| !is_under_wine() || !it[0].starts_with("chmod")) {
        both_ways(|project, begin| {
            project.sh("seq 30 > text; git add text; git commit -qm text; mkdir node_modules");
            begin();
            let agent = Agent::new(project, "s");
            earlier.iter().for_each(|script| agent.shell(script));
            agent.end_turn();
            let before = (project.disk(), project.has("uploads"));
            scripts.iter().for_each(|script| agent.shell(script));
            assert_eq!(items(&project.json("recover")["offers"]).len(), 1, "{scripts:?}");
            take_first_offer(project);
            assert!((project.disk(), project.has("uploads")) == before, "{scripts:?}");
            assert_eq!(project.json("recover")["offers"], json!([]), "{scripts:?}");
        });
    }
}

#[test]
fn a_cut_that_git_put_aside_is_offered() {
    for cut in ["sed -i 1d", "sed -i 9d", "truncate -s 0"] {
        let project = Project::with(&[("list", "1\n2\n3\n4\n5\n6\n7\n8\n9\n")]);
        project.sh(&format!("{cut} list; wipsnap snapshot"));
        let work = project.read("list");
        Agent::new(&project, "s").shell("git stash -q");
        take_first_offer(&project);
        assert_eq!(project.read("list"), work, "after `{cut}`");
    }
}

#[test]
fn a_cut_is_missed_until_it_is_made_again_and_not_just_the_lines_that_came_with_it() {
    for (script, lost) in [("git reset -q --hard", vec!["code"]), ("git stash -q", vec![])] {
        let project = Project::seeded();
        project.sh("seq 200 > code; git add code; git commit -qm code; sed -i '20,150d; 1i import' code");
        let (agent, work) = (Agent::new(&project, "s"), project.read("code"));
        agent.shell(script);
        agent.shell("sed -i '1i import' code");
        assert_eq!(project.lost(), lost);
        if lost.is_empty() {
            take_first_offer(&project)
        } else {
            drop(project.run("recover"))
        }
        assert_eq!(project.read("code"), work, "after `{script}`");
    }
}

#[test]
fn a_cut_line_is_missed_though_the_file_has_its_like_or_the_same_call_added_another() {
    let committed = "a\ncheck\nb\ncheck\nc\n";
    let project = Project::with(&[("code", committed)]);
    project.sh("sed -i 2d code; echo import >> code");
    ["git restore code", "echo import >> code"].iter().for_each(|script| Agent::new(&project, "s").shell(script));
    assert_eq!(project.lost(), ["code"]);

    let project = Project::with(&[("code", committed)]);
    project.sh("sed -i 2,3d code");
    Agent::new(&project, "s").shell("git restore code; echo note >> code");
    take_first_offer(&project);
    assert_eq!(project.read("code"), "a\ncheck\nc\n");
}

#[test]
fn steps_that_only_insert_push_no_offer_out() {
    let project = Project::seeded();
    let (agent, notes) = (Agent::new(&project, "s"), project.sh("seq 9 > code; seq -f 'note %g' 30 | tee notes"));
    agent.shell("sed -i 5,14d notes");
    (0..6).for_each(|number| agent.shell(&format!("sed -i '2i import {number}' code")));
    take_first_offer(&project);
    assert_eq!(project.read("notes"), notes);
}

#[test]
fn dismissing_the_step_before_a_loss_leaves_that_loss() {
    let project = Project::with(&[(".gitignore", "data\n"), ("committed", "git has this\n")]);
    project.sh("seq 100 > data; wipsnap snapshot; rm committed");
    let before = project.snapshot();
    Agent::new(&project, "s").shell("rm data");
    project.wipsnap(&format!("lost --dismiss {before}")).exits(1);
    project.sh("wipsnap prune; wipsnap recover; seq 100 | cmp - data");
}

#[test]
fn dismissing_a_step_leaves_what_went_after_it_and_names_what_prune_then_erases() {
    let project = Project::with(&[(".gitignore", "first\nsecond\n")]);
    project.sh("seq 100 > first; seq 90 > second; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    agent.shell("rm first");
    let meant = text(&project.json("lost")[0]["step"]);
    agent.shell("rm second");
    assert_contains!(project.run(&format!("lost --dismiss {meant}")).stdout, "  first\n");
    assert_contains!(project.run("prune").stdout, "dismissed: first.");
    project.sh("wipsnap recover; seq 90 | cmp - second");
}

#[test]
fn dismissing_all_names_every_file_and_a_way_back() {
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sh("mkdir data; for n in $(seq 30) unread; do echo work $n > data/$n; done; wipsnap snapshot");
    let files = project.disk();
    project.sh("rm data/[0-9]*; wipsnap snapshot; wipsnap lost; rm data/unread");
    let printed = project.run("lost --dismiss all").stdout;
    (1..=30).for_each(|number| assert_contains!(printed, &format!("data/{number}\n")));
    assert_contains!(printed, "data/unread\n");
    take_ways_back(&project, &printed);
    assert_eq!(project.disk(), files);
}

fn take_ways_back(project: &Project, printed: &str) {
    printed.lines().filter_map(|line| line.strip_prefix("  To bring it back: ")).for_each(|it| drop(project.sh(it)));
}

#[test]
fn what_went_with_a_worktree_can_be_dismissed_and_hides_no_later_loss() {
    for then in ["recover", "remake", "move back"] {
        let project = Project::seeded();
        project
            .sh("git worktree add -q ../side; seq 30 > ../side/notes; wipsnap -C ../side snapshot; wipsnap snapshot");
        match then {
            "move back" => drop(project.sh("mkdir -p ../far/away/off; mv ../side ../far/away/off/other")),
            _ => Agent::new(&project, "s").shell("git worktree remove --force ../side"),
        }
        let printed = project.run("lost --dismiss all").stdout;
        assert_contains!(printed, "  notes\n");
        assert_contains!(project.run("lost").stdout, "No loss stands.");
        assert_contains!(project.run("recover").stdout, "No loss stands");
        match then {
            "recover" => take_ways_back(&project, &printed),
            "remake" => drop(project.sh("git worktree add -q ../side side; wipsnap -C ../side snapshot")),
            _ => drop(project.sh("mv ../far/away/off/other ../side")),
        }
        assert_eq!(
            project.json("-C ../side lost").as_array().unwrap().iter().filter(|it| it["dismissed"] == false).count(),
            0,
            "{then}"
        );
        if then != "remake" {
            project.sh("cd ../side; git status; rm notes; wipsnap recover; seq 30 | cmp - notes");
        }
    }
}

#[test]
fn short_files_that_a_remade_project_has_anew_stay_lost_until_they_are_taken() {
    let project = Project::with(&[(".gitignore", ".env\n")]);
    project.sh("echo old notes > notes; echo KEY=old > .env; echo kept > other; wipsnap snapshot");
    // Wine does not count the uses of a folder's number, so there the new one must not get the old one's.
    let remake = if is_under_wine() { "mkdir new; rm -rf $top; mv new $top" } else { "rm -rf $top; mkdir $top" };
    project.sh(&format!("top=${{PWD##*/}}; cd ..; {remake}; cd $top; echo new notes > notes; echo KEY=new > .env"));
    project.wipsnap("recover").exits(3);
    assert_eq!(project.sh("cat notes .env other"), "new notes\nKEY=new\nkept\n");
    assert_eq!(project.lost(), [".env", "notes"]);
    project.run("recover notes .env");
    assert_eq!(project.sh("cat notes .env"), "old notes\nKEY=old\n");
}

#[test]
fn a_step_of_another_worktree_is_taken_back_there_and_nowhere_else() {
    for is_dismissed in [false, true] {
        let project = Project::seeded();
        project.sh("git worktree add -q ../side; cd ../side; seq 30 > new; seq 30 >> a.txt; echo K=1 > .env");
        let (own, agent) = (project.disk(), Agent::new(&project, "s"));
        agent.shell("cd ../side; git checkout -q .; rm new .env");
        assert_contains!(project.run("lost").stdout, "git checkout -q .");
        let step = text(&project.json("lost")[0]["step"]);
        if is_dismissed {
            project.run("lost --dismiss all");
        }
        for command in [format!("undo {step}"), format!("recover {step} a.txt")] {
            assert_contains!(project.wipsnap(&command).exits(1).stderr, "another worktree");
        }
        project.run(&format!("recover {step}"));
        assert_eq!(project.disk(), own);
        project.sh("cd ../side; seq 30 | cmp - new; grep -x 30 a.txt; grep K=1 .env");
    }
}

#[test]
fn a_loss_is_charged_to_no_call_that_did_not_do_it() {
    let project = Project::seeded();
    project.sh("seq 30 > first; seq 40 > second; git worktree add -q ../side; seq 50 > ../side/third");
    let agent = Agent::new(&project, "s");
    agent.shell("rm first");
    project.sh("rm second; wipsnap snapshot");
    assert_contains!(project.run("lost").stdout, "rm first (and steps just after)");

    ["git worktree remove --force ../side", "git worktree add -q ../side side"].iter().for_each(|it| agent.shell(it));
    let listed = project.run("-C ../side lost").stdout;
    assert!(listed.contains("third") && !listed.contains("worktree add"), "{listed}");
}

#[test]
fn what_the_step_of_a_loss_added_to_another_file_stays_and_is_named() {
    let project = Project::seeded();
    project.sh("seq 30 > notes; wipsnap snapshot");
    let before = project.disk();
    Agent::new(&project, "s").shell("rm notes; echo added >> a.txt");
    let reply = project.json("recover");
    assert_contains!(project.read("a.txt"), "added");
    project.sh(&text(&reply["offers"][0]["command"]));
    assert_eq!(project.disk(), before);
}

#[test]
fn pruning_two_dismissed_losses_erases_no_version_that_one_of_them_only_edited() {
    let project = Project::with(&[(".gitignore", "first\nsecond\n")]);
    project.sh("seq 100 > first; seq 90 > second");
    let (start, agent) = (project.snapshot(), Agent::new(&project, "s"));
    agent.shell("rm first; echo 91 >> second");
    project.run("lost --dismiss all");
    agent.end_turn();
    agent.shell("rm second");
    project.sh("wipsnap lost --dismiss all; wipsnap prune");
    assert_eq!(project.run(&format!("cat {start} second")).stdout, project.sh("seq 90"));
}

#[test]
fn content_that_had_two_names_is_erased_with_the_second_unless_it_has_come_again() {
    for has_come_again in [false, true] {
        let project = Project::with(&[(".gitignore", "first\nsecond\n")]);
        project.sh("seq 100 | tee first > second");
        let start = project.snapshot();
        project.sh("rm first second; wipsnap snapshot; wipsnap prune --path first --force");
        assert_eq!(project.run(&format!("cat {start} second")).stdout, project.sh("seq 100"));
        if has_come_again {
            project.sh("seq 100 > first; wipsnap snapshot; rm first; wipsnap snapshot");
        }
        project.run("prune --path second --force");
        project.wipsnap(&format!("cat {start} first")).exits(if has_come_again { 0 } else { 1 });
    }
}

#[test]
fn a_database_that_a_clean_spares_and_that_is_written_meanwhile_is_not_lost() {
    let project = Project::with(&[(".gitignore", "live.db*\n")]);
    project.sh("sqlite3 live.db 'create table t(a); insert into t values (1)'; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    let call = agent.begin(shell_call("git clean -fdx -e 'live.db*'"));
    project.sh("git clean -fdxq -e 'live.db*'; sqlite3 live.db 'insert into t values (2)'");
    agent.end(&call);
    assert_eq!(project.lost(), [""; 0]);
}

#[test]
fn a_loss_in_another_repository_is_dismissed_from_where_it_shows() {
    for is_by_id in [true, false] {
        let project = Project::seeded();
        let other = project.sandbox.repository("other", &[("f", "committed\n")]);
        project.sh("seq 30 >> ../other/f; wipsnap snapshot");
        Agent::new(&project, "s").shell("git -C ../other checkout -- f");
        let word = if is_by_id { text(&project.json("lost")[0]["step"]) } else { "all".to_owned() };
        assert_contains!(project.run(&format!("lost --dismiss {word}")).stdout, "other:\n");
        assert_eq!((project.lost(), other.lost()), (vec![], vec![]));
    }
}

#[test]
fn an_edit_of_a_file_that_has_gone_since_is_offered_with_a_command_that_works() {
    let project = Project::seeded();
    project.sh("seq 100 > notes; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    ["sed -i 3d notes", "rm notes"].iter().for_each(|script| agent.shell(script));
    project.run("lost --dismiss all");
    assert_contains!(project.run("lost").stdout, "also takes back");
    take_first_offer(&project);
    project.sh("seq 100 | cmp - notes");
}

#[test]
fn a_cut_in_a_file_that_was_renamed_and_edited_is_offered_with_a_command_that_works() {
    let project = Project::seeded();
    project.sh("seq -f 'line %g' 12 > old; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    ["sed -i 3,5d old", "mv old new", "sed -i 3s/line/other/ new"].iter().for_each(|script| agent.shell(script));
    let cut = &project.ids()[1];
    assert_contains!(project.wipsnap(&format!("undo {cut}")).exits(3).stderr, "3s/line/other/");
    project.sh(&text(&project.json("recover")["offers"][1]["command"]));
    project.sh("seq -f 'line %g' 12 | cmp - old; grep other new");
}

#[test]
fn blame_says_when_the_version_before_a_line_has_been_given_up() {
    let project = Project::with(&[(".gitignore", "data\n")]);
    project.sh("seq 100 > data; wipsnap snapshot");
    Agent::new(&project, "s").shell("echo new > data");
    project.sh("wipsnap lost --dismiss all; wipsnap prune");
    assert_eq!(project.json("blame data")[0]["origin"], "pruned");
}

#[test]
fn a_folder_that_an_undo_left_empty_is_not_taken_for_somebody_elses_deletion() {
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sh("mkdir data; seq 100 > data/x; wipsnap snapshot");
    Agent::new(&project, "s").shell("rm -r data");
    project.sh("wipsnap recover; wipsnap undo");
    assert_eq!(project.json("recover")["offers"].as_array().map(Vec::len), Some(1));
}

#[test]
fn undoing_a_recovery_names_what_it_leaves_outside_the_project() {
    let project = Project::seeded();
    project.sh("seq 9 | tee draft > ../notes");
    Agent::new(&project, "s").shell("rm draft ../notes");
    project.run("recover");
    assert_contains!(project.wipsnap("undo").exits(3).said(), "notes");
    assert_eq!((project.has("draft"), project.has("../notes")), (false, true));
}

#[test]
fn a_deleted_report_is_offered_before_a_later_edit_and_folders_that_are_not_kept_are_named() {
    both_ways(|project, begin| {
        project.sh("seq 30 > text; git add text; git commit -qm text; mkdir node_modules; echo x > node_modules/x");
        begin();
        let agent = Agent::new(project, "s");
        agent.write("report.md", "the findings\n");
        ["rm -r report.md node_modules", "sed -i 3d text"].iter().for_each(|script| agent.shell(script));
        assert_contains!(project.run("lost").stdout, "node_modules, which went");
        take_first_offer(project);
        assert_eq!(project.read("report.md"), "the findings\n");
    });
}

#[test]
fn what_a_person_has_saved_over_a_file_since_the_last_snapshot_is_offered() {
    let project = Project::seeded();
    project.sh("seq 30 > text; wipsnap snapshot; seq 33 > text; wipsnap snapshot; seq 30 > text");
    take_first_offer(&project);
    project.sh("seq 33 | cmp - text");
}

#[test]
fn recovering_a_loss_brings_back_all_that_its_call_destroyed_and_names_its_edits() {
    both_ways(|project, begin| {
        project.sh("seq 30 > kept; echo 'the old title' > README; git add -A; git commit -qm more");
        project.sh("seq 40 > work; echo short > short; mkdir uploads; echo run > tool");
        // Windows has no such mode.
        project.sh(if is_under_wine() { "true" } else { "chmod +x tool" });
        begin();
        let before = project.disk();
        project.write(
            "../scaffold",
            "rm -r a.txt b.txt work short uploads; echo Template > README; chmod -x tool; sed -i 3d kept",
        );
        Agent::new(project, "s").shell("sh ../scaffold");
        let reply = project.json("recover");
        assert!(project.has("uploads") && project.read("kept").lines().count() == 29);
        assert_eq!(column(&reply["offers"][0]["files"], "path"), ["kept"]);
        project.sh(&text(&reply["offers"][0]["command"]));
        assert!(project.disk() == before);
    });
}

#[test]
fn what_git_changed_by_moving_head_stays() {
    let project = Project::with(&[("a.txt", "first\n")]);
    project.sh("git branch old; echo second > a.txt; echo new > new; git add -A; git commit -qm second; seq 9 > work; wipsnap snapshot");
    Agent::new(&project, "s").shell("git clean -qf; git switch -q old");
    assert_eq!(project.json("recover")["written"], json!(["work"]));
}

#[test]
fn a_loss_never_spans_two_prompts_and_all_can_be_dismissed_at_once() {
    let project = Project::with(&[("a.txt", "a\n")]);
    project.sh("seq 9 > old.js; seq 7 > older.js; seq 30 >> a.txt; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    for script in ["rm older.js", "rm old.js", "git reset -q --hard"] {
        agent.prompt("go on");
        agent.shell(script);
        agent.end_turn();
    }
    assert_eq!(project.json("recover")["written"], json!(["a.txt"]));
    assert_eq!(project.json("lost --dismiss all")["losses"], 2);
    assert_eq!(project.lost(), [""; 0]);
}

#[test]
fn a_reset_is_noticed_through_a_filter() {
    not_under_wine!("Linux's git stamps its index more finely than Windows tells time");
    let project = Project::with(&[(".gitattributes", "text filter=up\n")]);
    project.sh("git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'");
    project.sh("echo committed > text; git add text; git commit -qm text; echo 'the line' >> text; wipsnap snapshot");
    Agent::new(&project, "s").shell("git reset -q --hard");
    project.sh("wipsnap recover; grep -x 'the line' text");
}

#[test]
fn pruning_a_unit_keeps_the_only_copy_of_lost_work_unless_it_is_forced() {
    let project = Project::seeded();
    project.sh(
        "wipsnap snapshot; seq 9 > work; wipsnap checkpoint one --unit U; rm work; wipsnap checkpoint two --unit U",
    );
    assert_contains!(project.run("prune --unit U --keep 1").stderr, "--force");
    assert_eq!(project.lost(), ["work"]);
    assert_eq!(items(&project.json("prune --unit U --keep 1 --force")["deleted"]).len(), 1);
}

#[test]
fn an_empty_folder_gives_way_to_a_lost_file() {
    let project = Project::seeded();
    project.sh("seq 9 > work; wipsnap snapshot; rm work; mkdir work; wipsnap recover; seq 9 | cmp - work");
}

#[test]
fn an_undo_writes_one_set_of_markers_and_follows_a_rename() {
    let project = Project::seeded();
    let (original, agent) = (project.sh("seq 30 | tee one two"), Agent::new(&project, "s"));
    project.snapshot();
    agent.shell("sed -i s/^5$/five/ one");
    let id = project.snapshot();
    agent.shell("sed -i s/five/FIVE/ one");
    twice(&project, &format!("undo {id} --merge"));
    assert_eq!(project.read("one").matches("<<<<<<<").count(), 1);

    agent.shell("sed -i s/^5$/five/ two");
    let id = project.snapshot();
    agent.shell("mv two renamed");
    twice(&project, &format!("undo {id}"));
    assert!(project.read("renamed") == original && !project.has("two"));
}

#[test]
fn a_sessions_change_leaves_out_what_was_undone() {
    let project = Project::with(&[("a.txt", "a\n"), ("b.txt", "b\n")]);
    let agent = Agent::new(&project, "s");
    for script in ["echo first >> a.txt", "echo second >> a.txt; echo second >> b.txt"] {
        agent.prompt("go on");
        agent.shell(script);
        agent.end_turn();
    }
    project.sh("wipsnap undo --turn latest; wipsnap diff --session latest | git apply --cached");
    assert_eq!([project.git("show :a.txt"), project.git("show :b.txt")], ["a\nfirst\n", "b\n"]);
}

#[test]
fn an_ignored_file_that_has_a_copy_is_not_at_risk() {
    let project = Project::with(&[(".gitignore", "notes*\n")]);
    let worktree = project.add_worktree("tree");
    worktree.sh("mkdir notes; seq 9 > notes/plan; seq 5 > notes.txt");
    assert_eq!(worktree.json("status --check")["safe_to_delete"], true);
    project.sh("git worktree remove --force ../tree; wipsnap recover -C ../tree; seq 9 | cmp - ../tree/notes/plan");
}

#[test]
fn list_offers_no_recovery_of_what_has_no_copy() {
    let project = Project::seeded();
    project.sandbox.configure("keep_secrets = false");
    project.sh("echo KEY=1 > .env; wipsnap snapshot; rm .env; wipsnap snapshot");
    let listed = project.run("list -1").stdout;
    assert!(listed.contains("lost 1 file: no copy") && !listed.contains("recover"), "{listed}");
}

#[test]
fn bisect_names_the_step_that_did_again_what_had_been_undone() {
    not_under_wine!("a Windows program cannot wait for a Linux one");
    let project = Project::with(&[("a.txt", "good\n")]);
    let agent = Agent::new(&project, "s");
    agent.write("a.txt", "bad\n");
    project.run("undo");
    agent.write("a.txt", "bad\n");
    assert_eq!(project.json("bisect -- grep good a.txt")["call"], "s-call-2");
}

#[test]
fn recovering_a_path_goes_back_one_change_or_says_what_is_known() {
    let project =
        Project::with(&[(".gitignore", "*.o\n"), ("src/a.txt", "a\n"), ("src/b.txt", "b\n"), ("same", "same\n")]);
    project.sh("echo x > x.o; wipsnap snapshot; rm -r src x.o; wipsnap snapshot; wipsnap recover src");
    assert_eq!(project.git("status --porcelain"), "");
    for (path, known) in [("same", "no earlier version"), ("x.o", "it was ignored"), ("sane", "did you mean same?")] {
        assert_contains!(project.wipsnap(&format!("recover {path}")).exits(1).stderr, known);
    }
}

#[test]
fn an_offer_of_what_was_replaced_again_since_still_works() {
    let project = Project::with(&[("title", "the first\n")]);
    project.snapshot();
    let agent = Agent::new(&project, "s");
    ["second", "third"].iter().for_each(|title| agent.write("title", format!("{title}\n")));
    project.sh(&text(&project.json("recover")["offers"][1]["command"]));
    assert_eq!(project.read("title"), "the first\n");
}

#[test]
fn history_that_a_fresh_repository_has_replaced_is_offered() {
    for scripts in [
        &["rm -rf .git", "git init -qb main; git add .; git commit -qm fresh"][..],
        &["rm -rf .git; git init -qb main; git add .; git commit -qm fresh"],
    ] {
        let project = Project::with(&[("a.txt", "a\n"), ("old", "in history alone\n")]);
        project.sh("git rm -q old; git commit -qm removed; wipsnap snapshot");
        let agent = Agent::new(&project, "s");
        scripts.iter().for_each(|script| agent.shell(script));
        take_first_offer(&project);
        assert_eq!(project.git("show main-recovered~1:old"), "in history alone\n");
        assert_eq!(project.json("recover")["offers"], json!([]));
    }
}

#[test]
fn a_staged_version_that_went_with_its_file_is_named() {
    let project = Project::with(&[("b.txt", "b\n")]);
    project.sh("echo only-staged >> b.txt; git add b.txt; printf 'b\nwork\n' > b.txt; wipsnap snapshot");
    Agent::new(&project, "s").shell("git reset -q --hard");
    let said = project.wipsnap("recover").exits(3).stderr;
    assert_eq!([project.read("b.txt"), project.sh(said.split('`').nth(1).unwrap())], ["b\nwork\n", "b\nonly-staged\n"]);
}

#[test]
fn recovering_a_step_goes_by_the_disk_and_not_by_what_was_once_back() {
    let project = Project::seeded();
    project.sh("echo mine > n; wipsnap snapshot; rm n");
    project
        .sh(&format!("wipsnap recover; wipsnap undo latest; wipsnap recover {}; grep -x mine n", project.snapshot()));
}

#[test]
fn later_work_outside_the_project_stays_unless_it_is_named() {
    let project = Project::seeded();
    project.sh("echo alias > ../rc; wipsnap snapshot");
    Agent::new(&project, "s").shell("echo x > ../rc");
    project.sh("echo later > ../rc");
    let said = project.wipsnap("recover").exits(3).stderr;
    assert_eq!(project.read("../rc"), "later\n");
    project.sh(said.split('`').nth(3).unwrap());
    assert_eq!(project.read("../rc"), "alias\n");
}

#[test]
fn a_loss_that_cannot_come_back_leads_on_to_the_next() {
    let project = Project::seeded();
    project.sandbox.configure("keep_secrets = false");
    project.sh("echo mine > n; echo K=1 > .env; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    for script in ["rm n", "rm .env"] {
        agent.shell(script);
        agent.end_turn();
    }
    project.sh(project.wipsnap("recover").exits(3).stderr.split('`').nth(1).unwrap());
    assert_eq!(project.read("n"), "mine\n");
}

#[test]
fn what_the_same_call_put_in_the_way_gives_way() {
    not_under_wine!("Wine follows every symlink");
    for script in ["rm -r d; ln -s .. d", "rm -r d; echo f > d", "rm f; mkdir f; echo x > f/x"] {
        let project = Project::seeded();
        project.sh("mkdir d; seq 9 > d/x; seq 7 > f; wipsnap snapshot");
        let before = project.disk();
        Agent::new(&project, "s").shell(script);
        project.run("recover");
        assert!(project.disk() == before, "{script}");
    }
}

#[test]
fn erasing_a_path_that_is_lost_needs_force() {
    let project = Project::seeded();
    project.sh("echo only > n; wipsnap snapshot; rm n; wipsnap snapshot");
    assert_contains!(project.wipsnap("prune --path n").exits(1).stderr, "--force");
    project.sh("wipsnap recover; grep -x only n");
}

#[test]
fn a_change_of_quotes_is_no_loss() {
    let project = Project::seeded();
    project.sh("seq -f \"    'name%g',\" 25 > names.py; wipsnap snapshot");
    Agent::new(&project, "s").shell(r#"sed -i "s/'/\"/g" names.py"#);
    assert_eq!(project.lost(), [""; 0]);
}

#[test]
fn an_offer_that_follows_a_recovery_works_and_a_committed_deletion_stays() {
    let project = Project::with(&[("b.txt", "b\n")]);
    project.sh("echo first > n; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    ["rm n b.txt", "git commit -qam removed", "echo second > n", "rm n"].iter().for_each(|script| agent.shell(script));
    let reply = project.json("recover");
    assert_eq!(reply["written"], json!(["n"]));
    items(&reply["offers"]).iter().for_each(|offer| drop(project.sh(&text(&offer["command"]))));
    assert_eq!([project.read("n"), project.read("b.txt")], ["second\n", "b\n"]);
}

#[test]
fn a_path_that_was_lost_twice_comes_back_once() {
    let project = Project::seeded();
    project.sh("for version in older newer; do echo $version > n; wipsnap snapshot; rm n; wipsnap snapshot; done");
    twice(&project, "recover n");
    assert_eq!(project.read("n"), "newer\n");
    project.sh(project.wipsnap("recover").exits(3).stderr.split('`').nth(3).unwrap());
    assert_eq!(project.read("n"), "older\n");
}

#[test]
fn what_undoing_a_recovery_takes_away_again_is_offered() {
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sh("mkdir data; seq 9 > data/a.csv; seq 5 > notes");
    let files = project.disk();
    Agent::new(&project, "s").shell("git clean -qfdx");
    let recovery = project.json("recover");
    project.run(&format!("undo {}", text(&recovery["id"])));
    take_first_offer(&project);
    assert_eq!(project.disk(), files);
}

#[test]
fn nothing_makes_way_for_a_file_that_cannot_be_written() {
    let project = Project::seeded();
    project.write("notes", "mine\n");
    Agent::new(&project, "s").shell("rm notes; mkdir notes; echo inner > notes/a");
    project.write("notes/later", "later\n");
    let files = project.disk();
    assert_contains!(project.wipsnap("recover").exits(3).stderr, "move that away");
    assert_eq!(project.disk(), files);
}

fn with_a_removed_worktree(removal: &str) -> Project {
    let project = Project::seeded();
    project.sh("git worktree add -q ../wt; seq 30 > ../wt/one; seq 40 > ../wt/two; wipsnap snapshot");
    Agent::new(&project, "s").shell(removal);
    project
}

#[test]
fn a_removed_worktree_is_lost_where_the_agent_ran_until_all_of_it_is_back() {
    let project = with_a_removed_worktree("git worktree remove --force ../wt");
    let is_lost = |name: &str| project.lost().iter().any(|path| path.ends_with(name));
    assert!(is_lost("wt/one") && is_lost("wt/two"));
    project.run("recover ../wt/one");
    assert!(!is_lost("wt/one") && is_lost("wt/two"));
    project.sh("wipsnap recover; seq 40 | cmp - ../wt/two");
    assert_eq!(project.sh("git -C ../wt status --short"), "?? one\n?? two\n");
}

#[test]
fn a_worktree_comes_back_at_its_own_commit_when_its_branch_has_gone_on() {
    for removal in ["git worktree remove --force ../wt", "rm -rf ../wt"] {
        let project = with_a_removed_worktree(removal);
        project
            .sh("echo later > f; git add f; git commit -qm later; git update-ref refs/heads/wt HEAD; wipsnap recover");
        assert_eq!(project.sh("git -C ../wt status --short"), "?? one\n?? two\n", "{removal}");
        assert_eq!(project.git("log -1 --format=%s wt"), "later\n");
    }
}

#[test]
fn a_worktree_comes_back_detached_when_another_has_its_branch() {
    let project = with_a_removed_worktree("git worktree remove --force ../wt");
    project.sh("git checkout -q wt; wipsnap recover");
    assert_eq!(project.git("-C ../wt branch --show-current"), "");
}

#[test]
fn a_worktree_comes_back_whose_name_the_command_only_works_out() {
    let project =
        with_a_removed_worktree("git worktree list | tail -n 1 | cut -d' ' -f1 | xargs git worktree remove --force");
    project.sh("test ! -e ../wt; wipsnap recover; seq 40 | cmp - ../wt/two");
}

#[test]
fn later_work_stays_in_a_worktree_that_was_made_again_unseen() {
    for recover in ["recover", "recover -C ../wt"] {
        let project = with_a_removed_worktree("seq 50 >> ../wt/a.txt");
        project
            .sh("echo d.db >> .git/info/exclude; sqlite3 ../wt/d.db 'create table old(a); insert into old values (1)'");
        Agent::new(&project, "s").shell("git worktree remove --force ../wt");
        project.sh("git worktree add -q ../wt wt; cd ../wt; seq -f 'later %g' 30 > one");
        project.sh("sqlite3 ../wt/d.db 'create table later(a); insert into later values (1)'");
        let said = project.wipsnap(recover).exits(3).said();
        assert_contains!(said, "later work is in its place");
        // Without its folder, that command would replace a file of this project.
        assert_contains!(said, "/wt restore ");
        project.sh("cd ../wt; seq -f 'later %g' 30 | cmp - one; seq 40 | cmp - two; tail -n 1 a.txt | grep -x 50");
        project.sh("sqlite3 ../wt/d.db 'select * from later'");
    }
}

#[test]
fn what_one_call_put_in_the_place_of_the_whole_project_gives_way() {
    let project = Project::seeded();
    project.sh("seq 40 > notes");
    Agent::new(&project, "s").shell("cd ..; rm -rf project; mkdir project; echo template > project/notes");
    project.sh("wipsnap recover; seq 40 | cmp - notes");
}

#[test]
fn a_removed_worktrees_loss_outlasts_a_new_folder_in_its_place() {
    for (script, is_a_call) in [("git worktree add -q ../wt wt", false), ("mkdir ../wt", false), ("mkdir ../wt", true)]
    {
        let project = with_a_removed_worktree("git worktree remove --force ../wt");
        if is_a_call {
            Agent::new(&project, "s").shell(script)
        } else {
            drop(project.sh(script))
        }
        assert_contains!(project.run("lost").stdout, "the removal of this worktree");
        project.sh("wipsnap recover; seq 40 | cmp - ../wt/two");
    }
}

#[test]
fn a_named_file_that_may_not_go_to_another_folder_makes_the_restore_incomplete() {
    let project = Project::seeded();
    project.sh("echo KEY=1 > .env; wipsnap snapshot");
    assert_contains!(project.wipsnap("restore latest a.txt .env --to ../copy").exits(3).stderr, "its own path");
    assert_contains!(project.run("restore latest --to ../all").stderr, ".env is left out: it is only ever written");
    project.sh("seq 9 > ../beside");
    Agent::new(&project, "s").shell("echo new > ../beside");
    project.wipsnap("restore latest ../beside --to ../other").exits(3);
}

#[test]
fn a_loss_in_another_repository_ends_when_the_file_is_back_by_any_means() {
    let project = Project::seeded();
    project.sandbox.repository("other", &[("f", "committed\n")]);
    project.sh("seq 30 >> ../other/f; cp ../other/f ../copy; wipsnap snapshot");
    Agent::new(&project, "s").shell("git -C ../other checkout -- f");
    assert_eq!(project.lost().len(), 1);
    project.sh("cp ../copy ../other/f");
    assert_eq!(project.lost(), [""; 0]);
}

#[test]
fn recover_names_the_way_back_from_what_an_undo_took() {
    for (path, later) in [("a.txt", ":"), ("new.txt", ":"), ("a.txt", "echo mine >"), ("new.txt", "echo mine >")] {
        let project = Project::seeded();
        Agent::new(&project, "s").shell(&format!("echo precious >> {path}"));
        let precious = project.read(path);
        project.run("undo");
        let said = project.sh(&format!("{later} {path}; wipsnap recover {path} 2>&1 || true"));
        project.sh(said.split('`').find(|part| part.contains("restore ") && part.contains('^')).expect(&said));
        assert_eq!(project.read(path), precious);
    }
}

#[test]
fn a_recovery_that_merges_an_unrecorded_edit_offers_no_command_that_does_nothing() {
    let project = Project::seeded();
    project.sh("seq 20 > f; git add f; git commit -qm f; sed -i 2s/.*/two/ f");
    Agent::new(&project, "s").shell("git checkout -q f");
    project.sh("sed -i 19s/.*/nineteen/ f");
    assert_eq!(column(&project.json("recover")["offers"], "command"), [""; 0]);
    assert_eq!(project.sh("grep -c -e two -e nineteen f"), "2\n");
}

#[test]
fn recovering_again_after_undoing_a_recovery_gives_the_same_version() {
    let project = Project::with(&[(".gitignore", "data\n")]);
    let original = project.sh("seq 500 | tee data; wipsnap snapshot > /dev/null");
    let agent = Agent::new(&project, "s");
    agent.shell(": > data");
    agent.shell("echo later >> data");
    for _ in 0..2 {
        project.run("recover data");
        assert_eq!(project.read("data"), original);
        project.run("undo");
        assert_eq!(project.read("data"), "later\n");
    }
}

#[test]
fn diff_does_not_pass_an_outside_file_off_as_unchanged() {
    let project = Project::seeded();
    project.sh("echo 1 > ../beside");
    Agent::new(&project, "s").shell("echo 2 > ../beside");
    assert_contains!(project.wipsnap("diff latest~1 -- ../beside").exits(1).stderr, "list -p");
}

#[test]
fn recover_suggests_no_restore_of_a_whole_folder() {
    let project = Project::seeded();
    Agent::new(&project, "s").shell("echo new > src/new");
    project.run("undo");
    let said = project.sh("wipsnap recover src 2>&1 || true");
    assert!(!said.contains('^'), "{said}");
}
