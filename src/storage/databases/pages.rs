//! What the first page of an SQLite database says of the whole.

use std::ops::Range;

pub const HEADER_BYTES: usize = 100;
pub const LOG_HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;

/// What differs between two copies of the same rows: the journal mode, and the counters of changes.
pub const BOOKKEEPING: [Range<usize>; 4] = [18..20, 24..28, 40..44, 92..100];

/// What can be told of a database without opening it.
#[derive(Clone, Copy)]
pub struct Outline {
    schema_version: u32,
    used_pages: u32,
}

impl Outline {
    /// Of the database that begins with `start`, and has this write-ahead log.
    pub fn of(start: &[u8], log: &[u8]) -> Option<Self> {
        let page = newest_first_page(log).unwrap_or(start);
        let used_pages = number_at(page, 28)?.saturating_sub(number_at(page, 36)?);
        Some(Self { schema_version: number_at(page, 40)?, used_pages })
    }

    /// Whether a table may have been dropped, or pages full of rows deleted, on the way to `later`.
    pub fn may_have_lost_to(self, later: Self) -> bool {
        self.schema_version != later.schema_version || later.used_pages < self.used_pages
    }
}

/// Frames with other salts than the log's own are left over from before it began again.
fn newest_first_page(log: &[u8]) -> Option<&[u8]> {
    let (header, frames) = log.split_at_checked(LOG_HEADER_BYTES)?;
    let mut frames = frames.chunks_exact(FRAME_HEADER_BYTES + number_at(header, 8)? as usize);
    let frame = frames.rfind(|frame| frame[8..16] == header[16..24] && number_at(frame, 0) == Some(1))?;
    Some(&frame[FRAME_HEADER_BYTES..])
}

fn number_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}
