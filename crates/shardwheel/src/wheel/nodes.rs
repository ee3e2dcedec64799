//! Where a [`Wheel`](super::Wheel)'s values live, and how their memory is given back.
//!
//! A value has one index for life, which its key and its neighbours' links hold. Indices count
//! through an array that is cut into chunks, so neither growing nor shrinking ever copies it all.
//!
//! When few nodes are in use, each removal also takes a few nodes off the end of the array. A node
//! that still has a value becomes a *stray*: it moves to a sorted map, under the same index. Only an
//! index past the end is looked up there, so other values pay nothing, and a long-lived value keeps
//! no memory but its own. Strays move back, a few at a time, when the array grows to reach them.
//!
//! A node's [`Hint`] names a node further along its list, to prefetch. A wrong hint does no harm.

use std::collections::BTreeMap;
use std::mem;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::panic::UnwindSafe;

use super::deadline::Deadline;
use super::hints::{Hint, Recent};
use super::rings::SlotId;
use crate::os;

/// Nodes in a chunk. A chunk spans many system pages, so that nearly all of it can be given back.
const CHUNK: usize = if cfg!(test) { 16 } else { 4096 };

/// Shrinking starts when fewer than one node in this many is in use. Making a stray costs as much
/// as several removals, so it should be the fate of few values.
const SPARSE: usize = 16;

/// The most nodes that one removal takes off the array, or one insertion moves back: some
/// microseconds of work. Being several times [`SPARSE`], it finishes a shrink well before the last
/// value has gone.
const RESIZE_BATCH: usize = 8 * SPARSE;

/// An array of up to this many nodes is likely to be in a core's cache, and needs no prefetching.
const CACHED: usize = 2 * CHUNK;

/// The index of no node.
pub(super) const NONE: u32 = u32::MAX;

/// Names a value in the [`Wheel`](crate::Wheel) or [`DelayQueue`](crate::DelayQueue) that issued it.
///
/// Once the value has been removed or has expired, the key matches nothing there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    index: u32,
    serial: Serial,
}

/// Counts the wheel's insertions. A count for each node would be lost when the node is freed.
///
/// Packing makes a key twelve bytes and not sixteen, and a program keeps one for each value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
struct Serial(NonZeroU64);

impl Key {
    /// A third of the key, which is enough for an owner who knows that the value is still there.
    ///
    /// No two values in a wheel share an index, but a later value may reuse one.
    /// [`Wheel::key_at`](crate::Wheel::key_at) gives the whole key back.
    #[must_use]
    #[inline]
    pub fn index(self) -> u32 {
        self.index
    }
}

/// Where a value is filed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Slot(SlotId, Hint),
    /// At this position in the heap.
    Heap(u32),
}

/// A node, and the tick that its value is due on.
#[derive(Clone, Copy)]
pub(super) struct Due {
    pub(super) tick: u64,
    pub(super) index: u32,
}

/// A node's neighbours in its slot, or in the list of vacant nodes if it is vacant.
#[derive(Clone, Copy)]
pub(super) struct Links {
    pub(super) prev: u32,
    pub(super) next: u32,
}

pub(super) const UNLINKED: Links = Links {
    prev: NONE,
    next: NONE,
};

/// What a node has only while it is in use. With two words before it, a value that is aligned to 16
/// bytes needs no padding.
pub(super) struct Held<T> {
    serial: Serial,
    pub(super) deadline: Deadline,
    pub(super) value: T,
}

pub(super) struct Node<T> {
    /// `None` in a vacant node.
    pub(super) held: Option<Held<T>>,
    /// In a vacant node, only the place's hint means anything.
    pub(super) place: Place,
    pub(super) links: Links,
}

impl<T> Node<T> {
    /// The deadline of a node that is in use.
    #[inline(always)]
    pub(super) fn deadline(&self) -> Deadline {
        self.held.as_ref().expect("a filed node is in use").deadline
    }

    #[inline(always)]
    fn is_named_by(&self, key: Key) -> bool {
        matches!(&self.held, Some(held) if held.serial == key.serial)
    }
}

/// A value that has left its node, and where the node is still filed.
pub(super) struct Removed<T> {
    pub(super) value: T,
    pub(super) place: Place,
    pub(super) links: Links,
}

pub(super) struct Nodes<T> {
    chunks: Vec<Vec<Node<T>>>,
    /// The length of the array.
    end: usize,
    strays: BTreeMap<u32, Node<T>>,
    /// The first vacant node of the array. Its `prev` means nothing.
    vacant: u32,
    recently_vacated: Recent,
    len: usize,
    next_serial: NonZeroU64,
    /// The array shrinks by itself only as far as this length.
    keep: usize,
}

/// The map of strays would also ask for `T: RefUnwindSafe`, though it owns its values as a `Vec` does.
impl<T: UnwindSafe> UnwindSafe for Nodes<T> {}

impl<T> Nodes<T> {
    pub(super) fn new(keep: usize) -> Self {
        Self {
            chunks: Vec::new(),
            end: 0,
            strays: BTreeMap::new(),
            vacant: NONE,
            recently_vacated: Recent::default(),
            len: 0,
            next_serial: NonZeroU64::MIN,
            keep,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The node at `index`, in the array or among the strays.
    #[inline(always)]
    fn at(&self, index: u32) -> Option<&Node<T>> {
        #[cold]
        #[inline(never)]
        fn stray<N>(strays: &BTreeMap<u32, N>, index: u32) -> Option<&N> {
            strays.get(&index)
        }
        let chunk = self.chunks.get(index as usize / CHUNK);
        let node = chunk.and_then(|chunk| chunk.get(index as usize % CHUNK));
        node.or_else(|| stray(&self.strays, index))
    }

    #[inline(always)]
    fn at_mut(&mut self, index: u32) -> Option<&mut Node<T>> {
        #[cold]
        #[inline(never)]
        fn stray<N>(strays: &mut BTreeMap<u32, N>, index: u32) -> Option<&mut N> {
            strays.get_mut(&index)
        }
        let chunk = self.chunks.get_mut(index as usize / CHUNK);
        let node = chunk.and_then(|chunk| chunk.get_mut(index as usize % CHUNK));
        node.or_else(|| stray(&mut self.strays, index))
    }

    /// The node that `key` names, unless the key is stale.
    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&Node<T>> {
        self.at(key.index).filter(|node| node.is_named_by(key))
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Node<T>> {
        self.at_mut(key.index).filter(|node| node.is_named_by(key))
    }

    /// Whether the array is long enough for prefetching to pay.
    #[inline(always)]
    pub(super) fn is_large(&self) -> bool {
        self.end > CACHED
    }

    /// Starts loading the node that a node at `place` hints at.
    #[inline(always)]
    pub(super) fn prefetch(&self, place: Place) {
        let Place::Slot(_, hint) = place else { return };
        self.prefetch_node(hint.index());
    }

    /// Starts loading the node at `index`, which need not exist.
    #[inline(always)]
    pub(super) fn prefetch_node(&self, index: u32) {
        let index = index as usize;
        if let Some(chunk) = self.chunks.get(index / CHUNK) {
            // A node may straddle cache lines, so ask for its first byte and its last.
            let node = chunk.as_ptr().wrapping_add(index % CHUNK);
            os::prefetch(node);
            os::prefetch(node.wrapping_add(1).wrapping_byte_sub(1));
        }
    }

    /// Changes the hint of the node at `index`, if there is such a node and it has a hint.
    #[inline(always)]
    pub(super) fn set_hint(&mut self, index: u32, hint: Hint) {
        let Some(node) = self.at_mut(index) else {
            return;
        };
        if let Place::Slot(_, old) = &mut node.place {
            *old = hint;
        }
    }

    /// The key of the value at `index`, if there is one.
    #[inline]
    pub(super) fn key(&self, index: u32) -> Option<Key> {
        let serial = self.at(index)?.held.as_ref()?.serial;
        Some(Key { index, serial })
    }

    /// The index that the next [`Self::insert`] will use. It must be called before each one.
    #[inline(always)]
    pub(super) fn reserve(&mut self) -> u32 {
        if self.vacant == NONE {
            self.grow();
        }
        self.vacant
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        value: T,
        deadline: Deadline,
        place: Place,
        links: Links,
    ) -> Key {
        let index = self.vacant;
        let serial = Serial(self.next_serial);
        self.next_serial = self
            .next_serial
            .checked_add(1)
            .expect("serials last for centuries");
        self.len += 1;
        let node = &mut self[index];
        let next_vacant = node.links.next;
        node.held = Some(Held {
            serial,
            deadline,
            value,
        });
        let vacant_place = mem::replace(&mut node.place, place);
        node.links = links;
        self.vacant = next_vacant;
        if self.is_large() {
            self.prefetch(vacant_place);
        }
        Key { index, serial }
    }

    /// Takes the value at `index`, if there is one. The caller takes it out of its place.
    #[inline(always)]
    pub(super) fn remove(&mut self, index: u32) -> Option<Removed<T>> {
        let first_vacant = self.vacant;
        let hint = if self.is_large() {
            Hint::new(self.recently_vacated.record(index))
        } else {
            Hint::default()
        };
        let node = self.at_mut(index)?;
        let removed = Removed {
            value: node.held.take()?.value,
            place: mem::replace(&mut node.place, Place::Slot(SlotId::default(), hint)),
            links: node.links,
        };
        node.links.next = first_vacant;
        if (index as usize) < self.end {
            self.vacant = index;
            if first_vacant != NONE {
                self[first_vacant].links.prev = index;
            }
        } else {
            self.strays.remove(&index);
        }
        self.len -= 1;
        if self.end > self.keep && self.is_emptier_than(SPARSE) {
            self.shrink_by_a_batch();
        }
        Some(removed)
    }

    /// Adds one vacant node when there is none, after any strays whose place comes first.
    #[inline(never)]
    fn grow(&mut self) {
        for _ in 0..RESIZE_BATCH {
            match self.strays.remove(&(self.end as u32)) {
                Some(stray) => self.push(stray),
                None => break,
            }
        }
        let node = Node {
            held: None,
            place: Place::Heap(NONE),
            links: UNLINKED,
        };
        // While strays still block the array's end, the new node is one more, after the last.
        let is_blocked = self.strays.contains_key(&(self.end as u32));
        let index = match self.strays.last_key_value() {
            Some((last, _)) if is_blocked => last + 1,
            _ => self.end as u32,
        };
        assert!(index != NONE, "a wheel holds at most four billion timers");
        self.vacant = index;
        if is_blocked {
            self.strays.insert(index, node);
        } else {
            self.push(node);
        }
    }

    #[inline]
    fn push(&mut self, node: Node<T>) {
        let chunk = self.end / CHUNK;
        if chunk == self.chunks.len() {
            // The first chunk grows by doubling, so that a small wheel stays small.
            let capacity = if chunk == 0 { 0 } else { CHUNK };
            self.chunks.push(Vec::with_capacity(capacity));
        }
        self.chunks[chunk].push(node);
        self.end += 1;
    }

    /// Takes the last node off the array.
    fn pop(&mut self) {
        self.end -= 1;
        let index = self.end as u32;
        let node = self.chunks[self.end / CHUNK].pop();
        let node = node.expect("the chunks hold `end` nodes");
        let Links { prev, next } = node.links;
        if node.held.is_some() {
            self.strays.insert(index, node);
        } else if index == self.vacant {
            self.vacant = next;
        } else {
            self[prev].links.next = next;
            if next != NONE {
                self[next].links.prev = prev;
            }
        }
    }

    /// Whether fewer than one in `ratio` of the array's nodes are in use.
    #[inline]
    fn is_emptier_than(&self, ratio: usize) -> bool {
        ratio * (self.len - self.strays.len()) < self.end
    }

    #[cold]
    fn shrink_by_a_batch(&mut self) {
        for _ in 0..RESIZE_BATCH.min(self.end - self.keep) {
            self.pop();
        }
        self.free_unused_room();
    }

    fn free_unused_room(&mut self) {
        let in_use = self.end.div_ceil(CHUNK);
        self.chunks.drain(in_use..).for_each(os::free);
        if let [only] = &mut self.chunks[..] {
            only.shrink_to(self.end.next_power_of_two());
        }
    }

    /// Shrinks the array at once, until it is half full and ends with a value.
    pub(super) fn shrink_to_fit(&mut self) {
        let ends_vacant =
            |nodes: &Self| nodes.end != 0 && nodes[nodes.end as u32 - 1].held.is_none();
        while self.is_emptier_than(2) || ends_vacant(self) {
            self.pop();
        }
        self.free_unused_room();
        self.chunks.shrink_to_fit();
    }

    /// Drops every value. It is empty even if a destructor panics.
    pub(super) fn clear(&mut self) {
        let empty = Self {
            next_serial: self.next_serial,
            ..Self::new(self.keep)
        };
        let mut old = mem::replace(self, empty);
        old.chunks.iter_mut().for_each(Vec::clear);
        self.chunks = old.chunks;
        if old.end > self.keep {
            self.free_unused_room();
        }
    }

    /// Checks every invariant. Returns the length of the array and the number of strays.
    #[cfg(test)]
    pub(super) fn check(&self) -> (usize, usize) {
        let array = || self.chunks.iter().flatten();
        assert_eq!(array().count(), self.end);
        let is_stray =
            |(&index, node): (&u32, &Node<T>)| index as usize >= self.end && node.held.is_some();
        assert!(self.strays.iter().all(is_stray));
        let held = array().filter(|node| node.held.is_some()).count();
        assert_eq!(held + self.strays.len(), self.len);
        let mut index = self.vacant;
        let mut vacant = 0;
        while index != NONE {
            let next = self[index].links.next;
            assert!(self[index].held.is_none());
            assert!(next == NONE || self[next].links.prev == index);
            index = next;
            vacant += 1;
        }
        assert_eq!(held + vacant, self.end);
        (self.end, self.strays.len())
    }
}

impl<T> Index<u32> for Nodes<T> {
    type Output = Node<T>;

    #[inline(always)]
    fn index(&self, index: u32) -> &Node<T> {
        self.at(index).expect("a link names a node")
    }
}

impl<T> IndexMut<u32> for Nodes<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Node<T> {
        self.at_mut(index).expect("a link names a node")
    }
}
