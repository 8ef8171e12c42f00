//! Reading every snapshot in a store, naming any damage, and mending what can be mended.

use anyhow::Result;
use serde::Serialize;

use super::verify_rescued::RescueDamage;
use crate::{
    engine::record::heal,
    model::{ObjectKind, Oid, RepoPathBuf, Snapshot},
    platform::base::{
        files::{self, Durability},
        lock::LOCK_TIMEOUT,
        text,
    },
    scan::project::Project,
    storage::{
        objects::{Checker, Objects, Preview},
        settings::Dirs,
        store::{Deleted, Grounds, ObjectWriter, Scrutiny, Store, WriterCache},
        timeline::{About, Pin, Timeline, strays},
    },
};

#[derive(Default)]
pub struct Findings {
    pub snapshots: usize,
    pub damage: Vec<Damage>,
}

#[derive(Serialize)]
pub struct Damage {
    /// The snapshot that it affects, if it is one.
    #[serde(rename = "id")]
    pub snapshot: Option<Oid>,
    pub problem: String,
}

pub fn verify(store: &Store) -> Result<Findings> {
    let objects = store.objects();
    let preview = Preview::of_names(store.hash);
    let mut checker = Checker::new(&objects, &preview);
    let mut findings = Findings::default();
    if !store.has_whole_packed_refs()? {
        findings.damage.push(Damage { snapshot: None, problem: "some refs in packed-refs cannot be read".to_owned() });
    }
    for stray in lost_refs(store)? {
        findings.damage.push(Damage { snapshot: Some(stray.id), problem: "its ref is missing".to_owned() });
    }
    for timeline in Timeline::all_in(store)? {
        let (pins, damaged_refs) = timeline.pins_and_damage(0)?;
        findings.damage.extend(
            damaged_refs
                .iter()
                .map(|name| Damage { snapshot: None, problem: format!("the ref {name} cannot be read") }),
        );
        for pin in pins {
            findings.snapshots += 1;
            // One that was pruned while we read is not damaged.
            if let Some(problem) = check(&pin, &objects, &mut checker)?
                && timeline.pins()?.iter().any(|still| still.id == pin.id)
            {
                findings.damage.push(Damage { snapshot: Some(pin.id), problem });
            }
        }
    }
    findings.damage.extend(RescueDamage::find(store)?.problems().map(|problem| Damage { snapshot: None, problem }));
    Ok(findings)
}

/// The snapshots that were recorded in full, and have lost their refs since.
pub fn lost_refs(store: &Store) -> Result<Vec<Snapshot>> {
    if store.is_guest() || !strays::are_likely(store)? {
        return Ok(Vec::new());
    }
    let mut found = strays::find(store)?;
    // One beyond the last sync is being recorded right now, or was killed before it was acknowledged.
    found.retain(|stray| {
        let timeline = Timeline::new(store, stray.origin.timeline);
        timeline.sync_marker().is_none() || stray.sequence <= timeline.last_synced()
    });
    Ok(found)
}

/// What is wrong with the snapshot, if anything.
fn check(pin: &Pin, objects: &Objects, checker: &mut Checker) -> Result<Option<String>> {
    let snapshot = match objects.read_checked(pin.id, ObjectKind::Commit).and_then(|_| pin.read(objects)) {
        Ok(snapshot) => snapshot,
        Err(error) => return Ok(Some(format!("{error:#}"))),
    };
    let known = checker.damaged.len();
    let sound = [checker.sound_part(&snapshot.state)?, checker.sound_part(&snapshot.base.state)?];
    if sound != [snapshot.state, snapshot.base.state] {
        let name = |(id, path): &(Oid, RepoPathBuf)| {
            format!("{} (object {id})", if path.is_empty() { "its top folder".into() } else { text::printable(path) })
        };
        let names: Vec<_> = checker.damaged[known..].iter().map(name).collect();
        return Ok(Some(match names.as_slice() {
            [] => "it shares a damaged object with an earlier snapshot".to_owned(),
            names => format!("missing or corrupt: {}", names.join(", ")),
        }));
    }
    let has_helpers = heal::has_helpers(objects, &snapshot, &mut |id| objects.contains(id));
    Ok((!has_helpers).then(|| "the commit that holds its base is missing".to_owned()))
}

/// What is wrong with the timeline's newest snapshot, if anything. Every byte of it is read.
pub fn check_newest(timeline: &Timeline) -> Result<Option<String>> {
    let Some(pin) = timeline.pins()?.pop() else { return Ok(None) };
    let (objects, preview) = (timeline.store.objects(), Preview::of_names(timeline.store.hash));
    let problem = check(&pin, &objects, &mut Checker::new(&objects, &preview))?;
    Ok(problem.inspect(|_| timeline.request_full_check()))
}

/// Mends packs and refs, and stores again what is still on disk. A snapshot that is damaged even
/// then is replaced with its sound part.
pub fn repair(dirs: &Dirs, store: &Store) -> Result<()> {
    store.prepare()?;
    let maintenance = store.maintenance(LOCK_TIMEOUT)?;
    let timelines = Timeline::all_in(store)?;
    let _locks =
        timelines.iter().map(|timeline| timeline.lock_for_deleting(LOCK_TIMEOUT)).collect::<Result<Vec<_>>>()?;
    RescueDamage::find(store)?.repair(store)?;
    store.mend_packs(Scrutiny::Thorough)?;
    let writer = ObjectWriter::open(store, 0, WriterCache::default(), LOCK_TIMEOUT)?;
    let objects = store.objects();
    let had_damaged_refs = !store.remove_truncated_files()?.is_empty() || !store.has_whole_packed_refs()?;
    if !store.is_guest() || had_damaged_refs {
        rewrite_packed_refs(store)?;
        strays::reattach(store, &strays::find(store)?, &writer)?;
    }
    for timeline in &timelines {
        if let Some(about) = timeline.about().filter(About::exists) {
            heal::store_again(&Project::at(dirs, &about.project), timeline, &writer)?;
        }
    }
    let mut checker = Checker::new(&objects, &writer);
    for timeline in &timelines {
        let mut hopeless = Vec::new();
        for pin in timeline.pins()? {
            if check(&pin, &objects, &mut checker)?.is_some() {
                match pin.read(&objects) {
                    Ok(snapshot) => heal::salvage(snapshot, timeline, &pin, &mut checker, &objects, &writer)?,
                    Err(_) if objects.is_lost(pin.id, ObjectKind::Commit)? => hopeless.push(pin),
                    // A later version wrote it.
                    Err(_) => {}
                }
            }
        }
        if !hopeless.is_empty() {
            let deletion =
                store.deletion(Deleted::Snapshots, hopeless.len(), Grounds::Damaged).in_timeline(timeline.id);
            let warrant = store.journal.warrant(&deletion)?;
            timeline.write_off(hopeless.iter().map(|pin| pin.sequence..=pin.sequence).collect())?;
            maintenance
                .delete_refs(&hopeless.into_iter().map(|pin| timeline.ref_of(&pin)).collect::<Vec<_>>(), &warrant)?;
        }
        // A watcher's index may name objects that are gone.
        timeline.request_full_check();
    }
    writer.take_unsynced().sync()?;
    maintenance.note_garbage()
}

/// Replaces a damaged `packed-refs` with the refs that can be read.
fn rewrite_packed_refs(store: &Store) -> Result<()> {
    if store.is_guest() || store.has_whole_packed_refs()? {
        return Ok(());
    }
    let refs = store.refs(&["refs/"])?;
    let lines: String = refs.iter().filter_map(|found| Some(format!("{} {}\n", found.target?, found.name))).collect();
    let content = format!("# pack-refs with: sorted \n{lines}");
    files::replace(&store.git_dir.join("packed-refs"), content.as_bytes(), Durability::Synced)
}
