//! Finding the first step at which a command fails.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    io::{self, Read as _, Seek as _},
    path::Path,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use serde::Serialize;

use super::{
    caller::Caller,
    review::Review,
    round_trip::{self, RoundTrip},
    snapshot,
    step::Step,
};
use crate::{
    engine::{
        history::{Contents, History},
        restore::Checkout,
    },
    model::{Kind, Location, Oid, RepoPathBuf, Selection, Snapshot, Trigger},
    platform::{
        base::{error::problem, text},
        sys::{child, signals},
    },
    scan::{
        capture::Leeway,
        project::{Project, Survey},
    },
    storage::objects::Preview,
};

/// As `git bisect run` has it.
const SKIP: i32 = 125;
const MAX_OUTPUT_BYTES: u64 = 2000;

pub struct Request {
    pub good: Option<String>,
    pub bad: Option<String>,
    pub in_place: bool,
    pub command: Vec<OsString>,
}

#[derive(Serialize)]
pub struct Reply {
    #[serde(flatten)]
    pub step: Step,
    pub runs: usize,
    /// Earlier steps that could not be tried, and so may be the first to fail instead.
    pub skipped: Vec<Oid>,
    #[serde(skip)]
    pub project: Project,
}

/// About to try a step, with how many runs there have been and will be at most.
pub type Progress<'a> = &'a dyn Fn(&Snapshot, usize, usize);

#[derive(PartialEq, Eq)]
enum TestResult {
    Good,
    Bad,
    Skip,
}

/// Where the command runs.
enum Stage<'a> {
    Scratch(Checkout),
    InPlace(Box<RoundTrip<'a>>),
}

impl Stage<'_> {
    fn other_way(&self) -> &'static str {
        match self {
            Self::Scratch(_) => "add --in-place if the command needs the project's own path or its .git",
            Self::InPlace(_) => "leave out --in-place if ignored files such as a database have to go back too",
        }
    }
}

struct Trials<'a> {
    caller: &'a Caller,
    project: &'a Project,
    history: &'a History,
    command: &'a [OsString],
    stage: Stage<'a>,
    is_interrupted: Arc<AtomicBool>,
    runs: usize,
    /// The end of what the last run printed.
    output: String,
}

impl Request {
    pub fn run(self, caller: &Caller, progress: Progress) -> Result<Reply> {
        let project = caller.project_with_sound_settings()?;
        snapshot::record(caller, &project, &Trigger::Idle)?;
        let review = Review::new(caller.history(&project, None)?);
        let history = review.history();
        if self.in_place {
            round_trip::check_none_unfinished(history)?;
        }
        let (steps, data) = self.steps(history)?;
        let is_interrupted = signals::note_interruptions()?;
        let stage = if self.in_place {
            Stage::InPlace(RoundTrip::begin(caller, &project)?.into())
        } else {
            Stage::Scratch(scratch_checkout(caller, &project, history, data)?)
        };
        let mut trials = Trials {
            caller,
            project: &project,
            history,
            command: &self.command,
            stage,
            is_interrupted,
            runs: 0,
            output: String::new(),
        };
        let (found, runs) = (trials.search(&steps, progress), trials.runs);
        if let Stage::InPlace(trip) = trials.stage {
            trip.end()?;
        }
        let (first_bad, skipped) = found?;
        Ok(Reply { step: review.counter().step(&history.row_of(first_bad)), runs, skipped, project: project.clone() })
    }

    /// The good end, then each row that changed something, up to the bad end. With them come the saved files
    /// that have to follow each step.
    fn steps(&self, history: &History) -> Result<(Vec<Snapshot>, Vec<RepoPathBuf>)> {
        history.resolve("latest")?;
        let oldest = || history.at(0).cloned().context("the oldest snapshot cannot be read");
        let good = self.good.as_deref().map_or_else(oldest, |id| history.resolve(id))?;
        let bad = history.resolve(self.bad.as_deref().unwrap_or("latest"))?;
        let between = history
            .rows(false)
            .map(|row| row.snapshot)
            .filter(|it| (good.sequence + 1..bad.sequence).contains(&it.sequence));
        let rows = Vec::from_iter(std::iter::once(&bad).chain(between).chain([&good]));
        // In place, data may be live, and is left alone.
        let data = if self.in_place { Vec::new() } else { data_changed_by_calls(&rows, &history.contents)? };
        let steps = without_detours(&rows, &data, &history.contents)?;
        if good.sequence >= bad.sequence || steps.len() < 2 {
            return Err(problem(
                "nothing changed from the good end to the bad end",
                "--good takes the earlier snapshot; see `wipsnap list`",
            ));
        }
        Ok((steps, data))
    }
}

/// The saved files that the good end has, that a call changed afterwards, and of which no version lacks a copy.
fn data_changed_by_calls(newest_first: &[&Snapshot], contents: &Contents) -> Result<Vec<RepoPathBuf>> {
    let Some((good, later)) = newest_first.split_last() else { return Ok(Vec::new()) };
    let mut changed = BTreeSet::new();
    for call in later.iter().filter(|step| step.call().is_some()) {
        let changes = contents.own_changes_of(call, &Selection::default())?.into_iter();
        changed.extend(changes.filter(|it| it.is_of_file() && !it.is_captured() && !it.is_secret()).map(|it| it.at));
    }
    let is_whole = |at: &Location| {
        let has_copy = |step: &&Snapshot| contents.at(&step.state, at).is_ok_and(|it| contents.check(&it).is_ok());
        contents.at(&good.state, at).is_ok_and(|it| it.file().is_some()) && newest_first.iter().all(has_copy)
    };
    Ok(changed.iter().filter(|at| is_whole(at)).filter_map(|at| Some(at.in_project()?.to_owned())).collect())
}

/// The steps, oldest first, without each stretch that ends with the files that it began with, such as an earlier bisect's.
fn without_detours(newest_first: &[&Snapshot], data: &[RepoPathBuf], contents: &Contents) -> Result<Vec<Snapshot>> {
    let files_of = |step: &&Snapshot| {
        let id = |path: &RepoPathBuf| Ok(contents.at(&step.state, &path.clone().into())?.file().map(|it| it.id()));
        Ok((step.state.files, data.iter().map(id).collect::<Result<Vec<_>>>()?))
    };
    let files = newest_first.iter().map(files_of).collect::<Result<Vec<_>>>()?;
    let mut older_like = vec![None; files.len()];
    let mut nearest = HashMap::new();
    for (at, files) in files.iter().enumerate().rev() {
        older_like[at] = nearest.insert(files, at);
    }
    // A step that does again what had been undone is where that came in.
    let is_detour = |at: usize, older: &usize| {
        *older == at + 1 || newest_first[older - 1].undoes().is_empty() || newest_first[at].kind() == Kind::Restore
    };
    let oldest_like = |at: usize| {
        std::iter::successors((at < files.len()).then_some(at), |at| {
            older_like[*at].filter(|older| is_detour(*at, older))
        })
        .last()
    };
    let positions = Vec::from_iter(std::iter::successors(oldest_like(0), |at| oldest_like(at + 1)));
    Ok(positions.into_iter().rev().map(|at| newest_first[at].clone()).collect())
}

fn scratch_checkout(caller: &Caller, project: &Project, history: &History, data: Vec<RepoPathBuf>) -> Result<Checkout> {
    let mut survey =
        Survey::take(project, Leeway::default(), &Preview::of_names(history.store.hash), &*caller.audience)?;
    let mut checkout = Checkout::new(project, &survey.all_skipped())?;
    checkout.follow(data)?;
    for path in &checkout.shared {
        caller
            .audience
            .warn(&format!("{path} could not be copied, so the command uses the real one, and can change it"));
    }
    Ok(checkout)
}

impl Trials<'_> {
    /// The first bad step, and the steps just before it that had to be skipped.
    fn search<'s>(&mut self, steps: &'s [Snapshot], progress: Progress) -> Result<(&'s Snapshot, Vec<Oid>)> {
        let (mut good, mut bad, mut skipped) = (0, steps.len() - 1, BTreeSet::new());
        let expected = 2 + bad.next_power_of_two().ilog2() as usize;
        progress(&steps[bad], 0, expected);
        let at_bad_end = self.verdict(&steps[bad])?;
        if at_bad_end == TestResult::Skip {
            let cause = format!("the command skips the bad end, {}", steps[bad].id.short());
            return Err(problem(cause, "name a snapshot at which it fails with --bad"));
        }
        if at_bad_end == TestResult::Good {
            let hint = format!("name a later snapshot with --bad, or {}", self.stage.other_way());
            return Err(problem(format!("the command does not fail at the bad end, {}", steps[bad].id.short()), hint));
        }
        progress(&steps[good], 1, expected);
        if self.verdict(&steps[good])? != TestResult::Good {
            let hint = format!("name a snapshot that works with --good, or {}", self.stage.other_way());
            return Err(problem(
                format!("the command does not pass at the good end, {}:\n{}", steps[good].id.short(), self.output),
                hint,
            ));
        }
        while let Some(next) =
            (good + 1..bad).filter(|it| !skipped.contains(it)).min_by_key(|it| it.abs_diff(good.midpoint(bad)))
        {
            progress(&steps[next], self.runs, expected + skipped.len());
            match self.verdict(&steps[next])? {
                TestResult::Good => good = next,
                TestResult::Bad => bad = next,
                TestResult::Skip => _ = skipped.insert(next),
            }
        }
        Ok((&steps[bad], steps[good + 1..bad].iter().map(|step| step.id).collect()))
    }

    fn verdict(&mut self, step: &Snapshot) -> Result<TestResult> {
        let root = match &mut self.stage {
            Stage::Scratch(checkout) => {
                checkout.switch_to(&step.state, &self.history.contents).map(|()| checkout.root().to_owned())?
            }
            Stage::InPlace(trip) => trip.visit(step).map(|()| self.project.root.clone())?,
        };
        let dir = root.join(self.caller.dir.strip_prefix(&self.project.root).unwrap_or(Path::new("")));
        let (mut printed, mut command) = (tempfile::tempfile()?, child::program(&self.command[0]));
        command.args(&self.command[1..]).current_dir(if dir.is_dir() { &dir } else { &root }).env_remove("PWD");
        command.stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed.try_clone()?);
        self.check_not_interrupted()?;
        let name = text::printable(self.command[0].as_encoded_bytes());
        let status = signals::run_forwarding(|| command.spawn())
            .with_context(|| format!("cannot run {name} at {}", step.id.short()))?;
        self.check_not_interrupted()?;
        self.runs += 1;
        let mut end = Vec::new();
        printed.seek(io::SeekFrom::Start(printed.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES)))?;
        printed.read_to_end(&mut end)?;
        self.output = text::printable_lines(end.trim());
        match status.code() {
            Some(0) => Ok(TestResult::Good),
            Some(SKIP) => Ok(TestResult::Skip),
            Some(1..128) => Ok(TestResult::Bad),
            _ => Err(problem(
                format!("the command ended with {status} at {}", step.id.short()),
                "exit 0 for good, 125 to skip, and up to 127 for bad",
            )),
        }
    }

    fn check_not_interrupted(&self) -> Result<()> {
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), "it was interrupted");
        Ok(())
    }
}
