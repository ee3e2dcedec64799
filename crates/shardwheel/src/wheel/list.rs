//! A slot of a [`Wheel`](super::Wheel): a doubly linked list through its nodes.
//!
//! These methods change the list and a node's neighbours. The node's own links are the caller's to
//! read or write, since it has the node in hand already.

use std::iter;

use super::nodes::{Links, NONE, Nodes, Place};
use super::rings::Contents;
use crate::clock::Ticks;

fn some(index: u32) -> Option<u32> {
    (index != NONE).then_some(index)
}

#[derive(Clone)]
pub(super) struct List {
    pub(super) head: u32,
    pub(super) tail: u32,
    len: u32,
    /// The nodes are in tick order, but for at most this many at the back.
    unsorted: u32,
    /// A tick that no node's exceeds. It is the greatest possible once any are unsorted.
    latest: u64,
}

impl Default for List {
    fn default() -> Self {
        Self {
            head: NONE,
            tail: NONE,
            len: 0,
            unsorted: 0,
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
    /// How many nodes at the back may be out of tick order. With one constant delay, none are.
    pub(super) fn unsorted(&self) -> u32 {
        self.unsorted.min(self.len)
    }

    /// The tick and index of the first node of the earliest tick. It reads every unsorted node.
    pub(super) fn earliest<T>(&self, nodes: &Nodes<T>, ticks: &Ticks) -> Option<(u64, u32)> {
        let backwards = iter::successors(some(self.tail), |&it| some(nodes[it].links.prev));
        let candidates = backwards
            .take(self.unsorted() as usize)
            .chain(some(self.head));
        let candidates = candidates.map(|index| (nodes[index].deadline.tick(ticks).0, index));
        candidates.reduce(|behind, ahead| if ahead.0 <= behind.0 { ahead } else { behind })
    }

    /// Puts the nodes in tick order, and leaves those of one tick in the order that they had.
    pub(super) fn sort<T>(&mut self, nodes: &mut Nodes<T>, ticks: &Ticks) {
        let with_tick = |index| (nodes[index].deadline.tick(ticks).0, index);
        let mut order = Vec::from_iter(self.iter(nodes).map(with_tick));
        order.sort_by_key(|&(tick, _)| tick);
        *self = Self::default();
        for (tick, index) in order {
            let place = nodes[index].links.place;
            nodes[index].links = self.push_back(nodes, index, tick, place);
        }
    }

    /// Appends the node at `index`, and returns the links that it must be given.
    #[inline(always)]
    pub(super) fn push_back<T>(
        &mut self,
        nodes: &mut Nodes<T>,
        index: u32,
        tick: u64,
        place: Place,
    ) -> Links {
        let (prev, next) = (self.tail, NONE);
        if prev == NONE {
            (self.head, self.unsorted, self.latest) = (index, 0, tick);
        } else {
            nodes[prev].links.next = index;
            if tick < self.latest {
                (self.unsorted, self.latest) = (self.unsorted.saturating_add(1), u64::MAX);
            } else {
                self.latest = tick;
            }
        }
        self.tail = index;
        self.len += 1;
        Links { place, prev, next }
    }

    /// As [`Self::push_back`], at the front. No tick in the list is before `earliest`.
    #[inline(always)]
    pub(super) fn push_front<T>(
        &mut self,
        nodes: &mut Nodes<T>,
        index: u32,
        [tick, earliest]: [u64; 2],
        place: Place,
    ) -> Links {
        let (prev, next) = (NONE, self.head);
        if next == NONE {
            (self.tail, self.unsorted, self.latest) = (index, 0, tick);
        } else {
            nodes[next].links.prev = index;
            if tick > earliest {
                (self.unsorted, self.latest) = (u32::MAX, u64::MAX);
            }
        }
        self.head = index;
        self.len += 1;
        Links { place, prev, next }
    }

    /// Closes the gap that the node with these links leaves.
    #[inline(always)]
    pub(super) fn remove<T>(&mut self, nodes: &mut Nodes<T>, Links { prev, next, .. }: Links) {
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
        iter::successors(some(self.head), move |&it| some(nodes[it].links.next))
    }
}
