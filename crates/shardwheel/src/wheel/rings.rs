//! Levels of slots, and the cascade from one to the next.
//!
//! With `size` slots per level, a slot of level `n` spans `size`ⁿ ticks. Each level is a ring of
//! *twice* `size` slots: it covers the slot above that the cursor is in, and the following one.
//! So that following slot can be moved down a little at a time before it is needed, and a million
//! timers in it never hold up one tick. The move starts as late as its length allows, because most
//! timers are cancelled first.
//!
//! This type only says which slot to fill or empty. Its owner moves the timers.

use super::bitmap::Bitmap;

/// How many timers are moved down at once. A slot with no more than this waits until it is needed.
pub(crate) const CASCADE_BATCH: u32 = if cfg!(test) { 4 } else { 512 };

/// The pace of a cascade: one timer per this many nanoseconds, a few percent of a core.
const CASCADE_PACE: u64 = 500;

/// A slot's level, and its index among the slots of all levels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SlotId(pub(super) u32);

impl SlotId {
    #[inline]
    fn new(level: usize, index: usize) -> Self {
        Self((index * 64 + level) as u32)
    }

    #[inline]
    pub(super) fn level(self) -> usize {
        self.0 as usize % 64
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize / 64
    }
}

/// The timers in one slot.
pub(crate) trait Contents: Clone + Default {
    /// Whether, of slots that start on the same tick, the highest is reached first or the lowest.
    const HIGHEST_FIRST: bool;

    fn len(&self) -> u32;
}

#[derive(Clone, Default)]
pub(super) struct Slot<C> {
    pub(super) contents: C,
    /// The earliest tick filed here since the slot was last empty.
    pub(super) earliest: u64,
}

struct Ring {
    /// The index of its first slot. It is a multiple of a ring's length.
    base: usize,
    occupied: Bitmap,
}

pub(crate) struct Rings<C> {
    /// The base-two logarithm of the slots per level.
    bits: u32,
    /// One less than the slots in a ring.
    mask: u64,
    /// No occupied slot starts before this tick.
    cursor: u64,
    /// One for each level, made on demand.
    rings: Vec<Option<Ring>>,
    /// The levels' rings, in the order that they were made. In one array, a slot is one load away.
    slots: Vec<Slot<C>>,
    timers_per_tick: u64,
}

impl<C: Contents> Rings<C> {
    /// `size` is a power of two, from 2 to 65,536. Ticks must be below 2⁶².
    pub(super) fn new(size: usize, tick_nanos: u64) -> Self {
        Self {
            bits: size.ilog2(),
            mask: 2 * size as u64 - 1,
            cursor: 0,
            rings: Vec::new(),
            slots: Vec::new(),
            timers_per_tick: tick_nanos.div_ceil(CASCADE_PACE),
        }
    }

    #[inline]
    pub(crate) fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Moves the cursor in either direction. Every slot must be empty.
    pub(super) fn rewind(&mut self, cursor: u64) {
        self.cursor = cursor;
    }

    /// Forgets the contents of every slot.
    pub(super) fn clear(&mut self) {
        self.slots.fill(Slot::default());
        for ring in self.rings.iter_mut().flatten() {
            ring.occupied.clear();
        }
    }

    /// Frees the levels, if they all hold nothing.
    pub(super) fn shrink_to_fit(&mut self) {
        if self.first_occupied().next().is_none() {
            self.rings = Vec::new();
            self.slots = Vec::new();
        }
    }

    /// The number of the slot of `level` that contains `tick`, counted from tick zero.
    #[inline]
    fn number(&self, level: usize, tick: u64) -> u64 {
        tick >> (level as u32 * self.bits)
    }

    fn start(&self, level: usize, number: u64) -> u64 {
        number << (level as u32 * self.bits)
    }

    #[inline]
    fn index(&self, number: u64) -> usize {
        (number & self.mask) as usize
    }

    /// The id of a slot, unless its level has not been made.
    #[inline]
    fn id(&self, level: usize, number: u64) -> Option<SlotId> {
        let ring = self.rings.get(level)?.as_ref()?;
        Some(SlotId::new(level, ring.base + self.index(number)))
    }

    #[inline(always)]
    fn make_id(&mut self, level: usize, number: u64) -> SlotId {
        self.id(level, number)
            .unwrap_or_else(|| self.make_level(level, number))
    }

    #[cold]
    fn make_level(&mut self, level: usize, number: u64) -> SlotId {
        let base = self.slots.len();
        let len = 2 << self.bits;
        self.slots.reserve_exact(len);
        self.slots.resize(base + len, Slot::default());
        if level >= self.rings.len() {
            self.rings.resize_with(level + 1, || None);
        }
        let occupied = Bitmap::new(len);
        self.rings[level] = Some(Ring { base, occupied });
        SlotId::new(level, base + self.index(number))
    }

    /// The slot, if it is occupied.
    #[inline]
    pub(super) fn slot(&self, id: SlotId) -> Option<&Slot<C>> {
        let slot = self.slots.get(id.index())?;
        if slot.contents.len() == 0 {
            return None;
        }
        Some(slot)
    }

    /// The slot for `tick` on the lowest level that reaches it. The caller adds one timer to it.
    ///
    /// `tick` must not be before the cursor.
    #[inline(always)]
    pub(super) fn enter(&mut self, tick: u64) -> (SlotId, &mut Slot<C>) {
        let (level, number) = self.find(tick);
        let id = self.make_id(level, number);
        self.enter_at(id, tick)
    }

    /// The lowest level that reaches `tick`, and the number of its slot there.
    #[inline(always)]
    fn find(&self, tick: u64) -> (usize, u64) {
        let mut level = 0;
        let mut number = tick;
        // The number of the cursor's slot, one level up.
        let mut current = self.cursor >> self.bits;
        while (number >> self.bits) - current > 1 {
            level += 1;
            number >>= self.bits;
            current >>= self.bits;
        }
        (level, number)
    }

    /// As [`Self::enter`], but exactly one level below `above`, a slot that is moving down.
    #[inline(always)]
    pub(super) fn enter_below(&mut self, above: SlotId, tick: u64) -> (SlotId, &mut Slot<C>) {
        let level = above.level() - 1;
        let id = self.make_id(level, self.number(level, tick));
        self.enter_at(id, tick)
    }

    #[inline(always)]
    fn enter_at(&mut self, id: SlotId, tick: u64) -> (SlotId, &mut Slot<C>) {
        let slot = &mut self.slots[id.index()];
        if slot.contents.len() == 0 {
            if let Some(ring) = &mut self.rings[id.level()] {
                ring.occupied.insert(id.index() - ring.base);
            }
            slot.earliest = tick;
        } else if tick < slot.earliest {
            slot.earliest = tick;
        }
        (id, slot)
    }

    /// The contents of a slot, unless it is empty. The caller takes one timer out of them.
    #[inline(always)]
    pub(super) fn leave(&mut self, id: SlotId) -> Option<&mut C> {
        let contents = &mut self.slots.get_mut(id.index())?.contents;
        if contents.len() <= 1 {
            let ring = self.rings[id.level()].as_mut()?;
            ring.occupied.remove(id.index() - ring.base);
        }
        if contents.len() == 0 {
            return None;
        }
        Some(contents)
    }

    /// The number of the first occupied slot of each level that has one.
    fn first_occupied(&self) -> impl Iterator<Item = (usize, u64)> {
        self.rings.iter().enumerate().filter_map(|(level, ring)| {
            let current = self.number(level, self.cursor);
            let from = self.index(current);
            let found = ring.as_ref()?.occupied.next_from(from)?;
            let distance = self.index(found.wrapping_sub(from) as u64);
            Some((level, current + distance as u64))
        })
    }

    /// The first occupied slot of each level that has one, from the lowest level up.
    pub(super) fn first_slots(&self) -> impl Iterator<Item = &Slot<C>> {
        self.first_occupied()
            .filter_map(|(level, number)| self.slot(self.id(level, number)?))
    }

    /// The tick on which the first occupied slot starts.
    pub(crate) fn next_slot(&self) -> Option<u64> {
        let starts = self.first_occupied();
        starts
            .map(|(level, number)| self.start(level, number))
            .min()
    }

    /// Jumps to the first occupied slot that starts by tick `now`, or else to `now`.
    ///
    /// The owner empties that slot, and files again the timers that are not due at the cursor.
    pub(super) fn advance(&mut self, now: u64) -> Option<SlotId> {
        let mut first = None;
        let mut first_start = now;
        for (level, number) in self.first_occupied() {
            let start = self.start(level, number);
            // The levels come from the lowest up.
            let wins_tie = C::HIGHEST_FIRST || first.is_none();
            if start < first_start || (start == first_start && wins_tie) {
                first = self.id(level, number);
                first_start = start;
            }
        }
        self.cursor = self.cursor.max(first_start);
        first
    }

    /// The tick from which a long upper slot should be moving down.
    fn cascade_start(&self, level: usize, number: u64) -> Option<u64> {
        let len = self.slot(self.id(level, number)?)?.contents.len();
        if level == 0 || len <= CASCADE_BATCH {
            return None;
        }
        let lead = u64::from(len).div_ceil(self.timers_per_tick);
        Some(self.start(level, number) - lead.min(self.start(level, 1)))
    }

    /// A slot that should be moving down now, and how many of its timers this tick owes.
    pub(crate) fn cascade(&self) -> Option<(SlotId, u32)> {
        (1..self.rings.len()).find_map(|level| {
            let next = self.number(level, self.cursor) + 1;
            if self.cascade_start(level, next)? > self.cursor {
                return None;
            }
            let id = self.id(level, next)?;
            let ticks_left = self.start(level, next) - self.cursor;
            let share = u64::from(self.slot(id)?.contents.len()).div_ceil(ticks_left);
            Some((id, CASCADE_BATCH.max(share as u32)))
        })
    }

    /// The next tick with work to do. It is never after the earliest tick filed.
    pub(crate) fn next_wakeup(&self) -> Option<u64> {
        let per_level = self.first_occupied().filter_map(|(level, number)| {
            let earliest = self.slot(self.id(level, number)?)?.earliest;
            let mut wakeup = earliest;
            for number in [number, number + 1] {
                if let Some(start) = self.cascade_start(level, number) {
                    wakeup = wakeup.min(start.max(self.cursor + 1));
                }
            }
            Some(wakeup)
        });
        per_level.min()
    }

    /// Checks every invariant, given the ticks in each slot. Returns how many timers there are.
    #[cfg(test)]
    pub(super) fn check(&self, ticks_in: impl Fn(SlotId, &C) -> Vec<u64>) -> usize {
        let mut len = 0;
        for (level, ring) in self.rings.iter().enumerate() {
            let Some(ring) = ring else { continue };
            let slots = &self.slots[ring.base..][..2 << self.bits];
            for (index, slot) in slots.iter().enumerate() {
                let marked = ring.occupied.next_from(index) == Some(index);
                assert_eq!(marked, slot.contents.len() != 0);
                let id = SlotId::new(level, ring.base + index);
                for tick in ticks_in(id, &slot.contents) {
                    let number = self.number(level, tick);
                    let current = self.number(level, self.cursor);
                    assert_eq!(self.id(level, number), Some(id));
                    assert!(self.cursor <= self.start(level, number));
                    assert!(self.cursor <= slot.earliest && slot.earliest <= tick);
                    assert!(number >> self.bits <= (current >> self.bits) + 1);
                    len += 1;
                }
            }
        }
        len
    }
}
