//! Values whose tick has no slot: it was behind the cursor when they were filed, or it means never.
//!
//! They are in a binary heap, by tick and then by arrival. Each node knows its position, so that it
//! can be removed from the middle. A sorted map would do the same, but allocates as it churns.

use super::nodes::{Due, Nodes, Place};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Item {
    tick: u64,
    arrival: u64,
    index: u32,
}

pub(super) struct Heap {
    items: Vec<Item>,
    arrivals: u64,
    /// The heap shrinks by itself only as far as this capacity.
    keep: usize,
}

impl Heap {
    pub(super) fn new(keep: usize) -> Self {
        Self {
            items: Vec::new(),
            arrivals: 0,
            keep,
        }
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Due> {
        let &Item { tick, index, .. } = self.items.first()?;
        Some(Due { tick, index })
    }

    /// Adds the node at `index`, and returns its place.
    #[inline(never)]
    pub(super) fn insert<T>(&mut self, nodes: &mut Nodes<T>, index: u32, tick: u64) -> Place {
        self.arrivals += 1;
        let item = Item {
            tick,
            arrival: self.arrivals,
            index,
        };
        self.items.push(item);
        self.sift(nodes, self.items.len() - 1, item)
    }

    #[inline(never)]
    pub(super) fn remove<T>(&mut self, nodes: &mut Nodes<T>, position: u32) {
        let position = position as usize;
        self.items.swap_remove(position);
        if let Some(&moved) = self.items.get(position) {
            self.sift(nodes, position, moved);
        }
        self.shrink_if_sparse();
    }

    /// Moves `item` up or down from the position `hole` to where it belongs.
    fn sift<T>(&mut self, nodes: &mut Nodes<T>, mut hole: usize, item: Item) -> Place {
        let mut put = |heap: &mut [Item], position: usize, item: Item| {
            heap[position] = item;
            nodes[item.index].place = Place::Heap(position as u32);
        };
        let heap = &mut self.items[..];
        loop {
            let parent = hole.saturating_sub(1) / 2;
            let mut child = 2 * hole + 1;
            if child + 1 < heap.len() && heap[child + 1] < heap[child] {
                child += 1;
            }
            let next = if hole != 0 && item < heap[parent] {
                parent
            } else if child < heap.len() && heap[child] < item {
                child
            } else {
                put(heap, hole, item);
                return Place::Heap(hole as u32);
            };
            put(heap, hole, heap[next]);
            hole = next;
        }
    }

    fn shrink_if_sparse(&mut self) {
        if self.items.len() < self.items.capacity() / 4 {
            self.items.shrink_to(self.keep.max(2 * self.items.len()));
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.items.shrink_to_fit();
    }

    pub(super) fn clear(&mut self) {
        self.items.clear();
        self.shrink_if_sparse();
    }

    /// Checks every invariant, and returns how many values there are.
    #[cfg(test)]
    pub(super) fn check<T>(&self, nodes: &Nodes<T>) -> usize {
        for (position, item) in self.items.iter().enumerate() {
            let place = Place::Heap(position as u32);
            assert_eq!(nodes[item.index].place, place);
            assert!(self.items[position.saturating_sub(1) / 2] <= *item);
        }
        self.items.len()
    }
}
