//! Values that were filed for a tick which the wheel had already passed, and so have no slot.
//!
//! They are in a binary heap, by tick and then by arrival. Each node knows its position, so that it
//! can be removed from the middle. A sorted map would do the same, but allocates as it churns.

use super::nodes::{Nodes, Place};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Item {
    tick: u64,
    arrival: u64,
    index: u32,
}

pub(super) struct Overdue {
    heap: Vec<Item>,
    arrivals: u64,
    /// The heap shrinks by itself only as far as this capacity.
    keep: usize,
}

impl Overdue {
    pub(super) fn new(keep: usize) -> Self {
        Self {
            heap: Vec::new(),
            arrivals: 0,
            keep,
        }
    }

    /// The tick and index of the first value.
    #[inline]
    pub(super) fn first(&self) -> Option<(u64, u32)> {
        self.heap.first().map(|item| (item.tick, item.index))
    }

    /// Adds the node at `index`, and returns its place.
    pub(super) fn insert<T>(&mut self, nodes: &mut Nodes<T>, index: u32, tick: u64) -> Place {
        self.arrivals += 1;
        let item = Item {
            tick,
            arrival: self.arrivals,
            index,
        };
        self.heap.push(item);
        self.sift(nodes, self.heap.len() - 1, item)
    }

    pub(super) fn remove<T>(&mut self, nodes: &mut Nodes<T>, position: u32) {
        let position = position as usize;
        self.heap.swap_remove(position);
        if let Some(&moved) = self.heap.get(position) {
            self.sift(nodes, position, moved);
        }
        self.shrink_if_sparse();
    }

    /// Moves `item` up or down from the position `hole` to where it belongs.
    fn sift<T>(&mut self, nodes: &mut Nodes<T>, mut hole: usize, item: Item) -> Place {
        let mut put = |heap: &mut [Item], position: usize, item: Item| {
            heap[position] = item;
            nodes[item.index].links.place = Place::Overdue(position as u32);
        };
        let heap = &mut self.heap[..];
        loop {
            let (parent, left) = (hole.saturating_sub(1) / 2, 2 * hole + 1);
            let child = left + usize::from(heap.get(left + 1).is_some_and(|it| *it < heap[left]));
            let next = if hole != 0 && item < heap[parent] {
                parent
            } else if heap.get(child).is_some_and(|it| *it < item) {
                child
            } else {
                put(heap, hole, item);
                return Place::Overdue(hole as u32);
            };
            put(heap, hole, heap[next]);
            hole = next;
        }
    }

    fn shrink_if_sparse(&mut self) {
        if self.heap.len() < self.heap.capacity() / 4 {
            self.heap.shrink_to(self.keep.max(2 * self.heap.len()));
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.heap.shrink_to_fit();
    }

    pub(super) fn clear(&mut self) {
        self.heap.clear();
        self.shrink_if_sparse();
    }

    /// Checks every invariant, and returns how many values there are.
    #[cfg(test)]
    pub(super) fn check<T>(&self, nodes: &Nodes<T>) -> usize {
        for (position, item) in self.heap.iter().enumerate() {
            let place = Place::Overdue(position as u32);
            assert_eq!(nodes[item.index].links.place, place);
            assert!(self.heap[position.saturating_sub(1) / 2] <= *item);
        }
        self.heap.len()
    }
}
