//! Levels of slots, and the cascade from one to the next.
//!
//! With `size` slots per level, a slot of level `n` spans `size`ⁿ ticks. Each level is a ring of
//! *twice* `size` slots: it covers the slot above that the cursor is in, and the following one.
//! So that following slot can be moved down a little at a time before it is needed, and a million
//! timers in it never hold up one tick. The move starts as late as its length allows, because most
//! timers are cancelled first.
//!
//! This type does not know a key's deadline. It hands back each key whose slot is reached, and the
//! owner fires the timer or files it again. Cascading and moved deadlines are thus one mechanism.

use super::bitmap::Bitmap;
use super::queue::{Arena, Queue};

/// How many keys are moved down at once. A slot with no more than this waits until it is needed.
pub(crate) const CASCADE_STEP: u32 = if cfg!(test) { 4 } else { 512 };

/// The pace of a cascade: one key per this many nanoseconds, a few percent of a core.
const CASCADE_PACE: u64 = 500;

/// A level and an index in its ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SlotId(u32);

impl SlotId {
    fn new(level: usize, index: usize) -> Self {
        Self((index * 64 + level) as u32)
    }

    fn level(self) -> usize {
        self.0 as usize % 64
    }

    fn index(self) -> usize {
        self.0 as usize / 64
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    keys: Queue,
    /// The least tick filed here since the slot was last empty.
    earliest: u64,
}

struct Level {
    slots: Box<[Slot]>,
    occupied: Bitmap,
}

impl Level {
    #[cold]
    fn make(levels: &mut Vec<Option<Self>>, depth: usize, len: usize) -> &mut Self {
        levels.resize_with(levels.len().max(depth + 1), || None);
        levels[depth].insert(Self {
            slots: vec![Slot::default(); len].into(),
            occupied: Bitmap::new(len),
        })
    }
}

pub(crate) struct Levels {
    /// The base-two logarithm of the slots per level.
    bits: u32,
    /// No occupied slot starts before this tick.
    cursor: u64,
    /// Made on demand.
    levels: Vec<Option<Level>>,
    arena: Arena,
    len: usize,
    keys_per_tick: u64,
}

impl Levels {
    /// `size` is a power of two, from 2 to 65,536. Ticks must be below 2⁶².
    pub(crate) fn new(size: usize, tick_nanos: u64) -> Self {
        Self {
            bits: size.ilog2(),
            cursor: 0,
            levels: Vec::new(),
            arena: Arena::default(),
            len: 0,
            keys_per_tick: tick_nanos.div_ceil(CASCADE_PACE),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Moves the cursor of an empty wheel, in either direction.
    pub(crate) fn rewind(&mut self, cursor: u64) {
        debug_assert_eq!(self.len, 0);
        self.cursor = cursor;
    }

    /// The number of the slot of `level` that contains `tick`, counted from tick zero.
    #[inline]
    fn number(&self, level: usize, tick: u64) -> u64 {
        tick.unbounded_shr(level as u32 * self.bits)
    }

    fn start(&self, level: usize, number: u64) -> u64 {
        number << (level as u32 * self.bits)
    }

    #[inline]
    fn id(&self, level: usize, number: u64) -> SlotId {
        SlotId::new(level, (number & ((2 << self.bits) - 1)) as usize)
    }

    #[inline]
    fn slot(&self, id: SlotId) -> Option<&Slot> {
        let slot = &self.levels.get(id.level())?.as_ref()?.slots[id.index()];
        (slot.keys.len != 0).then_some(slot)
    }

    /// Files `key` for `tick`, or for the cursor if that is later, and returns its place.
    #[inline(always)]
    pub(crate) fn insert(&mut self, key: u32, tick: u64) -> u32 {
        let tick = tick.max(self.cursor);
        let mut depth = 0;
        while self.number(depth + 1, tick) - self.number(depth + 1, self.cursor) > 1 {
            depth += 1;
        }
        let id = self.id(depth, self.number(depth, tick));
        let level = match self.levels.get_mut(depth) {
            Some(Some(level)) => level,
            _ => Level::make(&mut self.levels, depth, 2 << self.bits),
        };
        let slot = &mut level.slots[id.index()];
        if slot.keys.len == 0 {
            level.occupied.insert(id.index());
            slot.earliest = tick;
        }
        slot.earliest = slot.earliest.min(tick);
        self.len += 1;
        self.arena.push(&mut slot.keys, id.0, key)
    }

    /// Removes the key at `place`. Returns the key that has been moved there instead, if any.
    #[inline]
    pub(crate) fn remove(&mut self, place: u32) -> Option<u32> {
        let (first, its_place) = self.take(SlotId(self.arena.tag(place)))?;
        (its_place != place).then(|| {
            self.arena.set(place, first);
            first
        })
    }

    /// Removes the first key of a slot.
    #[inline]
    pub(crate) fn pop(&mut self, id: SlotId) -> Option<u32> {
        self.take(id).map(|(key, _)| key)
    }

    /// Removes the first keys of a slot into `keys`, and returns the part that was filled.
    #[inline]
    pub(crate) fn pop_many<'a>(&mut self, id: SlotId, keys: &'a mut [u32]) -> &'a [u32] {
        let filled = keys
            .iter_mut()
            .map_while(|key| self.pop(id).map(|it| *key = it))
            .count();
        &keys[..filled]
    }

    #[inline(always)]
    fn take(&mut self, id: SlotId) -> Option<(u32, u32)> {
        let level = self.levels[id.level()].as_mut()?;
        let keys = &mut level.slots[id.index()].keys;
        match keys.len {
            0 => return None,
            1 => level.occupied.remove(id.index()),
            _ => {}
        }
        self.len -= 1;
        Some(self.arena.pop(keys))
    }

    /// The number of the first occupied slot of each level that has one.
    fn first_occupied(&self) -> impl Iterator<Item = (usize, u64)> {
        self.levels.iter().enumerate().filter_map(|(depth, level)| {
            let current = self.number(depth, self.cursor);
            let from = self.id(depth, current).index();
            let found = level.as_ref()?.occupied.next_from(from)?;
            let distance = self.id(depth, found.wrapping_sub(from) as u64).index();
            Some((depth, current + distance as u64))
        })
    }

    /// Jumps to the first occupied slot that starts by tick `now`, or else to `now`.
    ///
    /// The owner pops that slot's keys, and files again those that are not due at the cursor.
    pub(crate) fn advance(&mut self, now: u64) -> Option<SlotId> {
        let first = self
            .first_occupied()
            .map(|(level, number)| (self.start(level, number), level, number))
            .min()
            .filter(|&(start, ..)| start <= now);
        self.cursor = self.cursor.max(first.map_or(now, |(start, ..)| start));
        first.map(|(_, level, number)| self.id(level, number))
    }

    /// The tick from which a long upper slot should be moving down.
    fn cascade_start(&self, level: usize, number: u64) -> Option<u64> {
        let len = self.slot(self.id(level, number))?.keys.len;
        (level != 0 && len > CASCADE_STEP).then(|| {
            let lead = u64::from(len).div_ceil(self.keys_per_tick);
            self.start(level, number) - lead.min(self.start(level, 1))
        })
    }

    /// A slot that should be moving down now, and how many of its keys this tick owes.
    ///
    /// The owner pops some and files them again, which puts them on a lower level.
    pub(crate) fn cascade(&self) -> Option<(SlotId, u32)> {
        (1..self.levels.len()).find_map(|level| {
            let next = self.number(level, self.cursor) + 1;
            if self.cascade_start(level, next)? > self.cursor {
                return None;
            }
            let id = self.id(level, next);
            let ticks_left = self.start(level, next) - self.cursor;
            let share = u64::from(self.slot(id)?.keys.len).div_ceil(ticks_left);
            Some((id, CASCADE_STEP.max(share as u32)))
        })
    }

    /// The next tick with work to do. It is never after the earliest tick filed.
    pub(crate) fn next_wakeup(&self) -> Option<u64> {
        let per_level = self.first_occupied().filter_map(|(level, number)| {
            let earliest = self.slot(self.id(level, number))?.earliest;
            let cascades = (number..=number + 1).filter_map(|it| self.cascade_start(level, it));
            Some(cascades.fold(earliest, |wake, it| wake.min(it.max(self.cursor + 1))))
        });
        per_level.min()
    }

    /// Whether [`Self::trim`] may have anything to free.
    pub(crate) fn has_slack(&self) -> bool {
        self.arena.has_slack()
    }

    /// Frees a little unused memory. False if there was none.
    pub(crate) fn trim(&mut self) -> bool {
        self.arena.trim()
    }

    /// Checks every invariant, given each key's tick and place.
    #[cfg(test)]
    pub(super) fn check(&self, lookup: impl Fn(u32) -> (u64, u32)) {
        let mut len = 0;
        for (depth, level) in self.levels.iter().enumerate() {
            let Some(level) = level else { continue };
            for (index, slot) in level.slots.iter().enumerate() {
                let marked = level.occupied.next_from(index) == Some(index);
                assert_eq!(marked, slot.keys.len != 0);
                let id = SlotId::new(depth, index);
                for (key, place) in self.arena.walk(&slot.keys, id.0) {
                    let (tick, its_place) = lookup(key);
                    let number = self.number(depth, tick);
                    assert_eq!((self.id(depth, number), its_place), (id, place));
                    assert!(self.cursor <= self.start(depth, number));
                    assert!(self.cursor <= slot.earliest && slot.earliest <= tick);
                    let above = self.number(depth + 1, self.cursor);
                    assert!(self.number(depth + 1, tick) <= above + 1);
                    len += 1;
                }
            }
        }
        assert_eq!(len, self.len);
    }
}
