//! Which files each step changed, remembered so that a search need not read every commit and tree.
//!
//! The file is only ever added to, in batches. A batch has a table with a row for each step, and then the steps'
//! bodies, so a search reads the tables and only the bodies that they point it to. Whoever finds the file damaged or
//! mostly pruned writes it anew.

use std::{fs::File, io::Write, num::NonZeroU32};

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::History;
use crate::{
    model::{Change, Kind, Location, Selection, Version},
    platform::{
        base::files::{self, Durability},
        sys::{
            file::{self, FileAt},
            resources,
        },
    },
    storage::timeline::Pin,
};

/// The changes of a larger step are read from its trees each time.
const MAX_CHANGES: usize = 256;

/// The length of the table, that of the bodies, and the table's checksum.
const HEADER_BYTES: usize = 12;
const ROW_BYTES: usize = 24;

pub struct ChangeIndex {
    bytes: file::Bytes,
    /// A body is read from it, since mapping the pages around each would cost more.
    file: Option<File>,
    /// Where each position's row is.
    rows: Vec<Option<NonZeroU32>>,
}

#[derive(Serialize, Deserialize)]
pub struct Indexed {
    /// The files in which it differs from its base, with their versions before and after.
    pub files: Vec<(Location, [Option<Version>; 2])>,
    /// The other places at which it differs from its base, or from the snapshot before it.
    others: Vec<Location>,
    /// Unpacking it from the store would take most of a listing's time.
    pub commit: bstr::BString,
}

/// What the table says of one step.
struct Row {
    /// The low bits of its sequence number, and the start of its id.
    name: [u8; 8],
    places: Filter,
    /// From the row to the body.
    distance: u32,
    /// With the body's checksum. It is 0 for a step that is too large.
    length: u32,
}

/// A Bloom filter of some places, and of the folders above them.
#[derive(Clone, Copy)]
struct Filter(u64);

/// The paths that are looked for, each with the bytes that it starts with.
pub struct Sought(Vec<(Filter, Finder<'static>)>);

/// Steps that are to be added: each with its filter and its body.
type Batch<'a> = Vec<(&'a Pin, Filter, Vec<u8>)>;

impl Filter {
    const EVERYTHING: Self = Self(u64::MAX);

    fn of<'a>(places: impl IntoIterator<Item = &'a Location>) -> Self {
        let bits = |at: Location| {
            let hash = crc32fast::hash(at.as_bytes());
            (0..4).fold(0, |bits, part| bits | 1 << (hash >> (6 * part) & 63))
        };
        let all = places.into_iter().filter(|at| !at.is_root()).flat_map(|at| at.parents().chain([at.clone()]));
        Self(all.map(bits).fold(0, |all, own| all | own))
    }

    fn may_have(self, sought: Self) -> bool {
        self.0 & sought.0 == sought.0
    }
}

impl Sought {
    pub fn of(selection: &Selection) -> Self {
        let filters = selection.paths.iter().map(|at| Filter::of([at])).chain(std::iter::repeat(Filter(0)));
        Self(filters.zip(selection.starts().into_iter().map(|start| Finder::new(start).into_owned())).collect())
    }
}

impl Row {
    fn name_of(pin: &Pin) -> [u8; 8] {
        let start = pin.id.as_bytes().first_chunk().copied().unwrap_or_default();
        (u64::from(u32::from_le_bytes(start)) << 32 | u64::from(pin.sequence as u32)).to_le_bytes()
    }

    fn at(bytes: &[u8], offset: usize) -> Option<Self> {
        Some(Self {
            name: *bytes.get(offset..)?.first_chunk()?,
            places: Filter(u64::from_le_bytes(*bytes.get(offset + 8..)?.first_chunk()?)),
            distance: number_at(bytes, offset + 16)?,
            length: number_at(bytes, offset + 20)?,
        })
    }

    fn add_to(&self, table: &mut Vec<u8>) {
        table.extend(self.name);
        table.extend(self.places.0.to_le_bytes());
        table.extend([self.distance, self.length].map(u32::to_le_bytes).as_flattened());
    }
}

impl ChangeIndex {
    /// Takes in the steps of `history` that are new.
    pub fn of(history: &History) -> Self {
        let mut index = Self { bytes: Box::new(Vec::new()), file: None, rows: Vec::new() };
        resources::reserve_mapped(&mut index.rows, history.pins.len());
        index.rows.resize(history.pins.len(), None);
        let Some(path) = history.timeline.as_ref().map(|timeline| timeline.cache("changes")) else { return index };
        let is_sound = index.load(&path, &history.pins).is_some();

        let mut batch = Batch::new();
        for (position, pin) in history.pins.iter().enumerate() {
            if is_sound && index.rows[position].is_some() {
                continue;
            }
            match index.row(position) {
                Some((offset, row)) => batch.push((pin, row.places, index.body(offset, &row).unwrap_or_default())),
                None => batch.extend(work_out(history, position).map(|(places, body)| (pin, places, body))),
            }
        }
        // A store that cannot be written is only slower.
        if !is_sound {
            let _ = files::replace(&path, &encode(&batch), Durability::Cached);
        } else if !batch.is_empty() {
            let _ = File::options().append(true).open(&path).and_then(|mut file| file.write_all(&encode(&batch)));
        } else {
            return index;
        }
        index.load(&path, &history.pins);
        index
    }

    /// Finds the rows of `pins`. `None` if the file is missing, damaged or mostly pruned.
    fn load(&mut self, path: &std::path::Path, pins: &[Pin]) -> Option<()> {
        self.rows.fill(None);
        let opened = File::open(path).ok()?;
        self.bytes = file::bytes_of(&opened).ok()?;
        self.file = Some(opened);

        let bytes: &[u8] = &self.bytes;
        let (mut offset, mut position, mut others) = (0, 0, 0);
        while offset < bytes.len() {
            let [table_bytes, body_bytes, checksum] = [0, 4, 8].map(|field| number_at(bytes, offset + field));
            let table = offset + HEADER_BYTES..offset + HEADER_BYTES + table_bytes? as usize;
            bytes.get(table.clone()).filter(|table| Some(crc32fast::hash(table)) == checksum)?;
            offset = Some(table.end + body_bytes? as usize).filter(|end| *end <= bytes.len())?;

            for place in table.step_by(ROW_BYTES) {
                let name = Row::at(bytes, place)?.name;
                let is_at = |position| pins.get(position).is_some_and(|pin| Row::name_of(pin) == name);
                // Nearly always, it is the step after the last.
                if !is_at(position) {
                    let sequence = number_at(&name, 0)?;
                    position = pins.partition_point(|pin| pin.sequence < sequence.into());
                }
                if is_at(position) {
                    self.rows[position] = NonZeroU32::new(place.try_into().ok()?);
                    position += 1;
                } else {
                    others += 1;
                }
            }
        }
        (others <= pins.len() + 1000).then_some(())
    }

    /// False if the step at `position` surely changed none of `sought`, from its base or from the step before.
    pub fn may_have(&self, position: usize, sought: &Sought) -> bool {
        self.look_up(position, sought).is_some()
    }

    /// The last position before `end` whose row does not rule out `sought`.
    pub fn candidate_before(&self, end: usize, sought: &Sought) -> Option<usize> {
        let bytes: &[u8] = &self.bytes;
        self.rows[..end].iter().rposition(|offset| {
            let row = offset.and_then(|offset| Row::at(bytes, offset.get() as usize));
            row.is_none_or(|row| sought.0.iter().any(|(filter, _)| row.places.may_have(*filter)))
        })
    }

    /// `None` unless it [may have](Self::may_have) them, and else what [`Self::step`] gives.
    pub fn look_up(&self, position: usize, sought: &Sought) -> Option<Option<Indexed>> {
        let Some((offset, row)) = self.row(position) else { return Some(None) };
        let mut starts = sought.0.iter().filter(|(filter, _)| row.places.may_have(*filter)).peekable();
        starts.peek()?;
        let Some(body) = self.body(offset, &row) else { return Some(None) };
        starts.any(|(_, start)| start.find(&body).is_some()).then(|| postcard::from_bytes(&body).ok())
    }

    /// `None` if the step's own trees have to tell.
    pub fn step(&self, position: usize) -> Option<Indexed> {
        let (offset, row) = self.row(position)?;
        postcard::from_bytes(&self.body(offset, &row)?).ok()
    }

    fn row(&self, position: usize) -> Option<(usize, Row)> {
        let offset = (*self.rows.get(position)?)?.get() as usize;
        Some((offset, Row::at(&self.bytes, offset)?))
    }

    fn body(&self, offset: usize, row: &Row) -> Option<Vec<u8>> {
        let mut body = vec![0; row.length as usize];
        self.file.as_ref()?.read_exact_at(&mut body, offset as u64 + u64::from(row.distance)).ok()?;
        let (content, checksum) = body.split_last_chunk()?;
        (crc32fast::hash(content).to_le_bytes() == *checksum).then_some(body)
    }
}

fn number_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn encode(batch: &Batch) -> Vec<u8> {
    let (mut table, mut bodies) = (Vec::new(), Vec::new());
    for (pin, places, body) in batch {
        let distance = batch.len() * ROW_BYTES - table.len() + bodies.len();
        Row { name: Row::name_of(pin), places: *places, distance: distance as u32, length: body.len() as u32 }
            .add_to(&mut table);
        bodies.extend(body);
    }
    let header = [table.len() as u32, bodies.len() as u32, crc32fast::hash(&table)].map(u32::to_le_bytes);
    [header.as_flattened(), &table, &bodies].concat()
}

/// The filter and the body of a step. `None` if it cannot be read just now.
fn work_out(history: &History, position: usize) -> Option<(Filter, Vec<u8>)> {
    let (step, everything) = (history.at(position)?, Selection::default());
    let too_large = Some((Filter::EVERYTHING, Vec::new()));
    if step.kind() == Kind::Baseline {
        return too_large;
    }
    let (files, mut others): (Vec<_>, Vec<_>) =
        history.changes(step, &everything).ok()?.into_iter().partition(Change::is_of_file);
    for before in
        history.state_before(position).filter(|state| *state != step.base.state).into_iter().chain([step.base.state])
    {
        let changes = history.contents.changes(&before, &step.state, &Selection::with_incidental()).ok()?;
        others.extend(changes.into_iter().filter(|change| before != step.base.state || change.is_incidental_write()));
    }
    if files.len() + others.len() > MAX_CHANGES {
        return too_large;
    }
    let places = Filter::of(files.iter().chain(&others).map(|change| &change.at));
    let indexed = Indexed {
        files: files.into_iter().map(|change| (change.at, [change.before.file(), change.after.file()])).collect(),
        others: others.into_iter().map(|change| change.at).collect(),
        commit: history.contents.objects.read(step.id).ok()?.into(),
    };
    let mut body = postcard::to_stdvec(&indexed).ok()?;
    body.extend(crc32fast::hash(&body).to_le_bytes());
    Some((places, body))
}
