//! A slot of a [`Wheel`](super::Wheel): a doubly linked list through its nodes.
//!
//! These methods change the list and a node's neighbours. The node's own links are the caller's to
//! read or write, since it has the node in hand already.

use std::iter;

use super::nodes::{Due, Links, NONE, Nodes};
use super::rings::Contents;
use crate::clock::Ticks;

const UNSORTED: u64 = u64::MAX;

fn some(index: u32) -> Option<u32> {
    if index != NONE { Some(index) } else { None }
}

#[derive(Clone)]
pub(super) struct List {
    pub(super) head: u32,
    pub(super) tail: u32,
    len: u32,
    /// While the nodes are in tick order, a tick that no node's exceeds. Otherwise [`UNSORTED`].
    latest: u64,
}

impl Default for List {
    fn default() -> Self {
        Self {
            head: NONE,
            tail: NONE,
            len: 0,
            latest: 0,
        }
    }
}

impl Contents for List {
    /// A tick's oldest values are the highest, and must come down before any of that tick go out.
    const HIGHEST_FIRST: bool = true;

    #[inline]
    fn len(&self) -> u32 {
        self.len
    }
}

impl List {
    /// How many nodes [`Self::earliest`] reads. With one fixed delay it is the first alone.
    pub(super) fn search_len(&self) -> u32 {
        if self.latest == UNSORTED { self.len } else { 1 }
    }

    /// The first node of the earliest tick.
    pub(super) fn earliest<T>(&self, nodes: &Nodes<T>, ticks: &Ticks) -> Option<Due> {
        let candidates = self.iter(nodes).take(self.search_len() as usize);
        let candidates = candidates.map(|index| Due {
            tick: nodes[index].deadline().tick(ticks).0,
            index,
        });
        candidates.min_by_key(|due| due.tick)
    }

    /// Appends the node at `index`, and returns the links that it must be given.
    #[inline(always)]
    pub(super) fn push_back<T>(&mut self, nodes: &mut Nodes<T>, index: u32, tick: u64) -> Links {
        let prev = self.tail;
        if prev == NONE {
            self.head = index;
            self.latest = tick;
        } else {
            nodes[prev].links.next = index;
            self.latest = if tick < self.latest { UNSORTED } else { tick };
        }
        self.tail = index;
        self.len += 1;
        Links { prev, next: NONE }
    }

    /// As [`Self::push_back`], at the front. No tick in the list is before `earliest`.
    #[inline(always)]
    pub(super) fn push_front<T>(
        &mut self,
        nodes: &mut Nodes<T>,
        index: u32,
        tick: u64,
        earliest: u64,
    ) -> Links {
        let next = self.head;
        if next == NONE {
            self.tail = index;
            self.latest = tick;
        } else {
            nodes[next].links.prev = index;
            if tick > earliest {
                self.latest = UNSORTED;
            }
        }
        self.head = index;
        self.len += 1;
        Links { prev: NONE, next }
    }

    /// Closes the gap that the node with these links leaves.
    #[inline(always)]
    pub(super) fn remove<T>(&mut self, nodes: &mut Nodes<T>, Links { prev, next }: Links) {
        match prev {
            NONE => self.head = next,
            _ => nodes[prev].links.next = next,
        }
        match next {
            NONE => self.tail = prev,
            _ => nodes[next].links.prev = prev,
        }
        self.len -= 1;
    }

    /// The nodes' indices, from the front.
    pub(super) fn iter<T>(&self, nodes: &Nodes<T>) -> impl Iterator<Item = u32> {
        iter::successors(some(self.head), move |&index| some(nodes[index].links.next))
    }
}
