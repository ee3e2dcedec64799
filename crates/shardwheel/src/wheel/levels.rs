//! The shards' wheel: 32-bit keys, filed by tick.
//!
//! This type does not know a key's deadline. It hands back each key whose slot is reached, and the
//! owner fires the timer or files it again. Cascading and moved deadlines are thus one mechanism.
//!
//! The *cursor* is the tick that the wheel has advanced to. A key's *place* is its index in the
//! [`Arena`], which stores the keys of every slot.

use super::queue::{Arena, Queue};
use super::rings::{Contents, Rings, SlotId};

impl Contents for Queue {
    /// Keys that are due come out before a long slot cascades.
    const HIGHEST_FIRST: bool = false;

    #[inline]
    fn len(&self) -> u32 {
        self.len
    }
}

pub(crate) struct Levels {
    rings: Rings<Queue>,
    arena: Arena,
    len: usize,
}

impl Levels {
    /// `size` is a power of two, from 2 to 65,536. Ticks must be below 2⁶².
    pub(crate) fn new(size: usize, tick_nanos: u64) -> Self {
        Self {
            rings: Rings::new(size, tick_nanos),
            arena: Arena::default(),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Says when there is work. The owner cascades by popping keys and filing them again.
    #[inline]
    pub(crate) fn rings(&self) -> &Rings<Queue> {
        &self.rings
    }

    /// Moves the cursor of an empty wheel, in either direction.
    pub(crate) fn rewind(&mut self, cursor: u64) {
        debug_assert_eq!(self.len, 0);
        self.rings.rewind(cursor);
    }

    /// Files `key` for `tick`, or for the cursor if that is later, and returns its place.
    #[inline(always)]
    pub(crate) fn insert(&mut self, key: u32, tick: u64) -> u32 {
        let (id, slot) = self.rings.enter(tick.max(self.rings.cursor()));
        self.len += 1;
        self.arena.push(&mut slot.contents, id.0, key)
    }

    /// Removes the key at `place`. Returns the key that has been moved there instead, if any.
    #[inline]
    pub(crate) fn remove(&mut self, place: u32) -> Option<u32> {
        // The arena tags each place with its slot. A slot gives up keys only at its front, so its
        // first key fills the hole.
        let slot = SlotId(self.arena.tag(place));
        let (first, first_place) = self.take(slot)?;
        if first_place == place {
            return None;
        }
        self.arena.set(place, first);
        Some(first)
    }

    /// Removes the first key of a slot.
    #[inline]
    pub(crate) fn pop(&mut self, id: SlotId) -> Option<u32> {
        self.take(id).map(|(key, _)| key)
    }

    /// Removes the first keys of a slot into `keys`, and returns the part that was filled.
    #[inline]
    pub(crate) fn pop_many<'a>(&mut self, id: SlotId, keys: &'a mut [u32]) -> &'a [u32] {
        let mut filled = 0;
        while filled < keys.len() {
            let Some(key) = self.pop(id) else { break };
            keys[filled] = key;
            filled += 1;
        }
        &keys[..filled]
    }

    /// Removes the first key of a slot. Returns the key, and the place that it had.
    #[inline(always)]
    fn take(&mut self, id: SlotId) -> Option<(u32, u32)> {
        let keys = self.rings.leave(id)?;
        self.len -= 1;
        Some(self.arena.pop(keys))
    }

    pub(crate) fn slot_len(&self, id: SlotId) -> u32 {
        self.rings.slot(id).map_or(0, |slot| slot.contents.len)
    }

    /// Jumps to the first occupied slot that starts by tick `now`, or else to `now`.
    ///
    /// The owner pops that slot's keys, and files again those that are not due at the cursor.
    pub(crate) fn advance(&mut self, now: u64) -> Option<SlotId> {
        self.rings.advance(now)
    }

    /// Whether [`Self::trim`] may have anything to free.
    pub(crate) fn has_slack(&self) -> bool {
        self.arena.has_slack()
    }

    /// Frees a little unused memory. False if there was none.
    pub(crate) fn trim(&mut self) -> bool {
        self.arena.trim()
    }
}

#[cfg(test)]
mod tests;
