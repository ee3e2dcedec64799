//! Which cores hold each 64-byte cache line. Caches are infinite, so only a write evicts a line.

use rustc_hash::FxHashMap;

use crate::{Time, cost};

pub const LINE: usize = 64;
pub const MAX_CORES: usize = u64::BITS as usize;
const LINES_PER_PAGE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Default)]
pub struct Lines(FxHashMap<usize, Box<[Line; LINES_PER_PAGE]>>);

impl Lines {
    #[inline]
    pub fn at(&mut self, address: usize) -> &mut Line {
        let line = address / LINE;
        let page = self.0.entry(line / LINES_PER_PAGE);
        let page = page.or_insert_with(|| Box::new([Line::default(); LINES_PER_PAGE]));
        &mut page[line % LINES_PER_PAGE]
    }
}

#[derive(Clone, Copy, Default)]
pub struct Line {
    /// A bit for each core.
    holders: u64,
    /// When the transfers that are queued for it will have ended.
    busy_until: Time,
    ever_written: bool,
    /// Whether its latest contents are in one core's cache alone.
    dirty: bool,
}

impl Line {
    /// Whether the access takes the line from another core: a write to a line that another holds,
    /// or a read of one that another has written since this core held it.
    #[inline]
    pub fn must_move(&self, core: usize, access: Access) -> bool {
        match access {
            Access::Read => self.ever_written && self.holders & 1 << core == 0,
            Access::Write => self.holders & !(1 << core) != 0,
        }
    }

    /// Queues a transfer, and returns when it will have ended. A line serves one writer at a time,
    /// while the readers of a clean line mostly overlap.
    pub fn transfer(&mut self, access: Access, now: Time) -> Time {
        let start = self.busy_until.max(now);
        let was_dirty = std::mem::replace(&mut self.dirty, access == Access::Write);
        let overlap = if was_dirty || self.dirty { 1 } else { 10 };
        self.busy_until = start + cost::TRANSFER / overlap;
        start + cost::TRANSFER
    }

    /// Completes an access.
    #[inline]
    pub fn hold(&mut self, core: usize, access: Access, now: Time) {
        if access == Access::Write {
            (self.holders, self.ever_written) = (0, true);
            self.dirty |= self.busy_until <= now;
        }
        self.holders |= 1 << core;
    }
}
