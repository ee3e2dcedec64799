//! Room for handles in which futures are pinned in place, with no box each.

use std::pin::Pin;

pub type Slot<'a, H> = Pin<&'a mut Option<H>>;

#[derive(Debug)]
pub struct Slots<H>(Pin<Box<[Option<H>]>>);

impl<H> Slots<H> {
    pub fn new(count: usize) -> Self {
        Slots(Box::into_pin((0..count).map(|_| None).collect()))
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn at(&mut self, index: usize) -> Slot<'_, H> {
        // SAFETY: the slice is pinned and private, and its elements are only ever lent pinned, so
        // each stays where it is until it is dropped.
        unsafe { self.0.as_mut().map_unchecked_mut(|slots| &mut slots[index]) }
    }
}
