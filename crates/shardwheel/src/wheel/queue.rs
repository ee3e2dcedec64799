//! The slots' contents: first-in, first-out queues of keys, with removal from the middle.
//!
//! Keys sit side by side in segments, not in a list threaded through the entries, so whoever
//! empties a slot can prefetch entries ahead. With a million timers each is a cache miss, and the
//! misses then overlap. A key costs a little over four bytes.
//!
//! A key's *place* is the index of its word in the arena. The first two words of a segment are the
//! next segment and the queue's tag, so a place alone is enough to remove a key.

use std::mem;

use crate::os;

/// Words in a segment.
const SEGMENT: u32 = 64;
const NEXT: u32 = 0;
const TAG: u32 = 1;
const FIRST_KEY: u32 = 2;
/// Words in a block, the unit of allocation.
const BLOCK: u32 = 256 * SEGMENT;

#[derive(Clone, Copy, Default)]
pub(crate) struct Queue {
    /// The places of the first and last keys, unless it is empty.
    head: u32,
    tail: u32,
    pub(super) len: u32,
}

#[derive(Default)]
struct Block {
    /// Grows a segment at a time, so that a small wheel stays small.
    words: Vec<u32>,
    /// The first of the unused segments, which are chained through `NEXT`.
    first_unused: u32,
    used: u32,
}

/// The storage of all of a wheel's queues.
#[derive(Default)]
pub(super) struct Arena {
    blocks: Vec<Block>,
    /// Every block before this one is full. Filling from the front lets later blocks empty.
    first_with_room: usize,
    may_have_empty_block: bool,
}

fn segment_of(place: u32) -> u32 {
    place - place % SEGMENT
}

fn ends_segment(place: u32) -> bool {
    place % SEGMENT == SEGMENT - 1
}

impl Arena {
    #[inline]
    pub(super) fn get(&self, place: u32) -> u32 {
        self.blocks[(place / BLOCK) as usize].words[(place % BLOCK) as usize]
    }

    #[inline]
    pub(super) fn set(&mut self, place: u32, word: u32) {
        self.blocks[(place / BLOCK) as usize].words[(place % BLOCK) as usize] = word;
    }

    /// The tag of the queue that holds `place`.
    #[inline]
    pub(super) fn tag(&self, place: u32) -> u32 {
        self.get(segment_of(place) + TAG)
    }

    /// Appends `key`, and returns its place.
    #[inline(always)]
    pub(super) fn push(&mut self, queue: &mut Queue, tag: u32, key: u32) -> u32 {
        if queue.len == 0 {
            queue.head = self.allocate(tag) + FIRST_KEY;
            queue.tail = queue.head;
        } else if ends_segment(queue.tail) {
            let segment = self.allocate(tag);
            self.set(segment_of(queue.tail) + NEXT, segment);
            queue.tail = segment + FIRST_KEY;
        } else {
            queue.tail += 1;
        }
        queue.len += 1;
        self.set(queue.tail, key);
        queue.tail
    }

    /// Removes the first key of a queue that is not empty, and returns it with the place it had.
    #[inline]
    pub(super) fn pop(&mut self, queue: &mut Queue) -> (u32, u32) {
        let place = queue.head;
        let key = self.get(place);
        queue.len -= 1;
        queue.head += 1;
        if queue.len == 0 || ends_segment(place) {
            queue.head = self.get(segment_of(place) + NEXT).wrapping_add(FIRST_KEY);
            self.release(segment_of(place));
        }
        (key, place)
    }

    #[cold]
    fn allocate(&mut self, tag: u32) -> u32 {
        let is_full = |block: &Block| block.used == BLOCK / SEGMENT;
        while self.blocks.get(self.first_with_room).is_some_and(is_full) {
            self.first_with_room += 1;
        }
        if self.first_with_room == self.blocks.len() {
            self.blocks.push(Block::default());
        }
        let base = u32::try_from(self.first_with_room * BLOCK as usize)
            .expect("a wheel holds at most four billion timers");
        let block = &mut self.blocks[self.first_with_room];
        let mut offset = block.words.len() as u32;
        if block.used * SEGMENT < offset {
            offset = block.first_unused;
            block.first_unused = block.words[(offset + NEXT) as usize];
        } else {
            if base != 0 {
                block.words.reserve_exact((BLOCK - offset) as usize);
            }
            block.words.resize((offset + SEGMENT) as usize, 0);
        }
        block.used += 1;
        block.words[(offset + TAG) as usize] = tag;
        base + offset
    }

    fn release(&mut self, segment: u32) {
        let index = (segment / BLOCK) as usize;
        let block = &mut self.blocks[index];
        block.words[(segment % BLOCK + NEXT) as usize] = block.first_unused;
        block.first_unused = segment % BLOCK;
        block.used -= 1;
        self.may_have_empty_block |= block.used == 0 && index != 0;
        self.first_with_room = self.first_with_room.min(index);
    }

    /// Whether [`Self::trim`] may have anything to free.
    pub(super) fn has_slack(&self) -> bool {
        self.may_have_empty_block
    }

    /// Frees one empty block other than the first. False if there was none.
    pub(super) fn trim(&mut self) -> bool {
        if self.may_have_empty_block {
            let mut blocks = self.blocks.iter_mut().skip(1);
            match blocks.find(|block| block.used == 0 && !block.words.is_empty()) {
                Some(block) => os::free(mem::take(block).words),
                None => self.may_have_empty_block = false,
            }
        }
        self.may_have_empty_block
    }

    /// Every key of `queue` with its place, checking the segments on the way.
    #[cfg(test)]
    pub(super) fn walk(&self, queue: &Queue, tag: u32) -> Vec<(u32, u32)> {
        let mut place = queue.head;
        let mut keys = Vec::new();
        for left in (0..queue.len).rev() {
            assert_eq!(self.tag(place), tag);
            keys.push((self.get(place), place));
            if left == 0 {
                assert_eq!(place, queue.tail);
            } else if ends_segment(place) {
                place = self.get(segment_of(place) + NEXT) + FIRST_KEY;
            } else {
                place += 1;
            }
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS_PER_BLOCK: u32 = (SEGMENT - FIRST_KEY) * BLOCK / SEGMENT;

    fn allocated(arena: &Arena) -> Vec<usize> {
        let sizes = arena.blocks.iter().map(|block| block.words.capacity());
        sizes.collect()
    }

    #[test]
    fn keys_leave_in_order() {
        let mut arena = Arena::default();
        let mut queue = Queue::default();
        let count = 2 * KEYS_PER_BLOCK + 5;
        let places: Vec<_> = (0..count)
            .map(|key| arena.push(&mut queue, 9, key))
            .collect();
        for key in 0..count {
            assert_eq!(arena.tag(places[key as usize]), 9);
            assert_eq!(arena.pop(&mut queue), (key, places[key as usize]));
        }
        assert_eq!(queue.len, 0);
    }

    #[test]
    fn a_small_wheel_stays_small() {
        let mut arena = Arena::default();
        arena.push(&mut Queue::default(), 0, 0);
        assert_eq!(allocated(&arena), [SEGMENT as usize]);
    }

    #[test]
    fn segments_are_reused_and_empty_blocks_are_freed() {
        let mut arena = Arena::default();
        let mut queue = Queue::default();
        let block = BLOCK as usize;
        for _ in 0..3 {
            for key in 0..3 * KEYS_PER_BLOCK {
                arena.push(&mut queue, 0, key);
            }
            assert_eq!(allocated(&arena), [block; 3]);
            for _ in 0..3 * KEYS_PER_BLOCK - 1 {
                arena.pop(&mut queue);
            }
            assert!(arena.has_slack() && arena.trim() && !arena.trim());
            assert_eq!(allocated(&arena), [block, 0, block]);
            arena.pop(&mut queue);
            assert!(arena.trim() && !arena.trim() && !arena.has_slack());
        }
        arena.push(&mut queue, 0, 0);
        arena.pop(&mut queue);
        assert!(!arena.has_slack(), "the first block is kept");
    }
}
