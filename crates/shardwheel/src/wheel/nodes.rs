//! Where a [`Wheel`](super::Wheel)'s values live, and how their memory is given back.
//!
//! A value has one index for life, which its key and its neighbours' links hold. Indices count
//! through an array that is cut into chunks, so neither growing nor shrinking ever copies it all.
//!
//! When few nodes are in use, each removal also takes a few nodes off the end of the array. A node
//! that still has a value becomes a *stray*: it moves to a sorted map, under the same index. Only an
//! index past the end is looked up there, so other values pay nothing, and a long-lived value keeps
//! no memory but its own. Strays move back when the array grows to reach them.

use std::collections::BTreeMap;
use std::mem;
use std::num::NonZeroU64;
use std::ops::{Index, IndexMut};
use std::panic::UnwindSafe;

use super::deadline::Deadline;
use super::rings::SlotId;
use crate::os;

/// Nodes in a chunk. A chunk spans many system pages, so that nearly all of it can be given back.
const CHUNK: usize = if cfg!(test) { 16 } else { 4096 };

/// Shrinking starts when fewer than one node in this many is in use. Making a stray costs as much
/// as several removals, so it should be the fate of few values.
const SPARSE: usize = 16;

/// The most nodes that one removal takes off the array: some microseconds of work. Being several
/// times [`SPARSE`], it finishes the job well before the last value has gone.
const SHRINK_STEP: usize = 8 * SPARSE;

/// The threshold while a shrink is under way, which every removal is below.
const SHRINKING: usize = usize::MAX;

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
    #[inline]
    fn new(index: u32, serial: NonZeroU64) -> Self {
        let serial = Serial(serial);
        Self { index, serial }
    }

    /// The part of the key that is enough for an owner who knows that the value is still there.
    #[inline]
    pub(crate) fn index(self) -> u32 {
        self.index
    }
}

/// Where a value is filed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    Slot(SlotId),
    /// At this position in the heap of overdue values.
    Overdue(u32),
    /// In the list of values whose deadline means never.
    Never,
}

/// A node's place, and its neighbours in a list. A vacant node's are other vacant nodes.
#[derive(Clone, Copy)]
pub(super) struct Links {
    pub(super) place: Place,
    pub(super) prev: u32,
    pub(super) next: u32,
}

pub(super) struct Node<T> {
    /// The value, with its key's serial.
    held: Option<(NonZeroU64, T)>,
    pub(super) deadline: Deadline,
    pub(super) links: Links,
}

impl<T> Node<T> {
    #[inline]
    fn matches(&self, key: Key) -> bool {
        matches!(self.held, Some((serial, _)) if serial == { key.serial.0 })
    }

    #[inline]
    pub(super) fn value(&self) -> Option<&T> {
        self.held.as_ref().map(|(_, value)| value)
    }
}

/// What is left of a node that has been vacated. It has yet to be taken out of its place.
pub(super) struct Taken<T> {
    pub(super) key: Key,
    pub(super) value: T,
    pub(super) deadline: Deadline,
    pub(super) links: Links,
}

pub(super) struct Nodes<T> {
    chunks: Vec<Vec<Node<T>>>,
    /// The length of the array.
    end: usize,
    strays: BTreeMap<u32, Node<T>>,
    /// The first vacant node of the array. Its `prev` means nothing.
    vacant: u32,
    len: usize,
    next_serial: NonZeroU64,
    /// The array shrinks by itself only as far as this length.
    keep: usize,
    /// A removal that leaves fewer values than this shrinks the array.
    shrink_below: usize,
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
            len: 0,
            next_serial: NonZeroU64::MIN,
            keep,
            shrink_below: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn at(&self, index: u32) -> Option<&Node<T>> {
        let chunk = self.chunks.get(index as usize / CHUNK);
        let node = chunk.and_then(|chunk| chunk.get(index as usize % CHUNK));
        node.or_else(|| self.strays.get(&index))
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
        self.at(key.index).filter(|node| node.matches(key))
    }

    /// The key of the value at `index`, if there is one.
    pub(super) fn key(&self, index: u32) -> Option<Key> {
        let &(serial, _) = self.at(index)?.held.as_ref()?;
        Some(Key::new(index, serial))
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
    pub(super) fn insert(&mut self, value: T, deadline: Deadline, links: Links) -> Key {
        let (index, serial) = (self.vacant, self.next_serial);
        self.next_serial = serial.checked_add(1).expect("serials last for centuries");
        self.len += 1;
        let node = &mut self[index];
        let next_vacant = node.links.next;
        *node = Node {
            held: Some((serial, value)),
            deadline,
            links,
        };
        self.vacant = next_vacant;
        Key::new(index, serial)
    }

    /// Takes the value that `key` names, unless the key is stale.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Option<Taken<T>> {
        self.remove_if(key.index, |node| node.matches(key))
    }

    /// Takes the value at `index`, if there is one.
    #[inline(always)]
    pub(super) fn remove_index(&mut self, index: u32) -> Option<Taken<T>> {
        self.remove_if(index, |_| true)
    }

    #[inline(always)]
    fn remove_if(&mut self, index: u32, wanted: impl Fn(&Node<T>) -> bool) -> Option<Taken<T>> {
        let first_vacant = self.vacant;
        let node = self.at_mut(index).filter(|node| wanted(node))?;
        let (serial, value) = node.held.take()?;
        let (deadline, links) = (node.deadline, node.links);
        node.links.next = first_vacant;
        if (index as usize) < self.end {
            self.vacant = index;
            if first_vacant != NONE {
                self[first_vacant].links.prev = index;
            }
        } else {
            self.forget_stray(index);
        }
        self.len -= 1;
        if self.len < self.shrink_below {
            self.shrink_a_step();
        }
        Some(Taken {
            key: Key::new(index, serial),
            value,
            deadline,
            links,
        })
    }

    #[cold]
    fn forget_stray(&mut self, index: u32) {
        self.strays.remove(&index);
        if self.shrink_below != SHRINKING {
            self.wait_until_sparse();
        }
    }

    /// Adds one vacant node to an array that has none, after any strays whose place comes first.
    #[inline(never)]
    fn grow(&mut self) {
        assert!(
            self.end + self.strays.len() < NONE as usize,
            "a wheel holds at most four billion timers"
        );
        while let Some(stray) = self.strays.remove(&(self.end as u32)) {
            self.push(stray);
        }
        self.vacant = self.end as u32;
        self.push(Node {
            held: None,
            deadline: Deadline::default(),
            links: Links {
                place: Place::Never,
                prev: NONE,
                next: NONE,
            },
        });
        self.wait_until_sparse();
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
        let Links { prev, next, .. } = node.links;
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

    fn wait_until_sparse(&mut self) {
        let sparse = self.strays.len() + self.end / SPARSE;
        self.shrink_below = if self.end > self.keep { sparse } else { 0 };
    }

    fn is_half_full(&self) -> bool {
        self.end <= 2 * (self.len - self.strays.len())
    }

    /// Works towards an array that is half full, or no longer than `keep`.
    #[cold]
    fn shrink_a_step(&mut self) {
        for _ in 0..SHRINK_STEP {
            if self.end <= self.keep || self.is_half_full() {
                return self.finish_shrinking();
            }
            self.pop();
        }
        self.free_empty_chunks();
        self.shrink_below = SHRINKING;
    }

    fn free_empty_chunks(&mut self) {
        let in_use = self.end.div_ceil(CHUNK);
        self.chunks.drain(in_use..).for_each(os::free);
    }

    fn finish_shrinking(&mut self) {
        self.free_empty_chunks();
        if let [only] = &mut self.chunks[..] {
            only.shrink_to_fit();
        }
        self.wait_until_sparse();
    }

    /// Shrinks the array at once, until it is half full and ends with a value.
    pub(super) fn shrink_to_fit(&mut self) {
        let ends_vacant = |it: &Self| it.end != 0 && it[it.end as u32 - 1].held.is_none();
        while !self.is_half_full() || ends_vacant(self) {
            self.pop();
        }
        self.finish_shrinking();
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
            self.free_empty_chunks();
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
        let (mut index, mut vacant) = (self.vacant, 0);
        while index != NONE {
            let next = self[index].links.next;
            assert!(self[index].held.is_none());
            assert!(next == NONE || self[next].links.prev == index);
            (index, vacant) = (next, vacant + 1);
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
