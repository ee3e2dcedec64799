//! The boxes of cancelled repeats, which a thread keeps for its next repeats.
//!
//! A repeat is too large for an entry, so it is boxed. Allocating and freeing the box would be a
//! sixth of the cost of arming and cancelling it.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use arrayvec::ArrayVec;

/// The most boxes that a thread keeps, and the size of the largest: 4 KiB in all.
const MAX_BOXES: usize = 16;
const MAX_BOX_SIZE: usize = 256;

/// The memory of a `Box`, with no value in it.
pub(in crate::raw) struct EmptyBox {
    memory: NonNull<u8>,
    layout: Layout,
}

impl EmptyBox {
    /// Drops the value, and keeps the memory.
    #[inline]
    pub(in crate::raw) fn of<T: ?Sized>(full: Box<T>) -> Self {
        let layout = Layout::for_value(&*full);
        let value = NonNull::from(Box::leak(full));
        // This is made first, so that the memory is freed if the value's destructor panics.
        let empty = Self {
            memory: value.cast(),
            layout,
        };
        // SAFETY: the box owned the value, and nothing uses the value again.
        unsafe { value.drop_in_place() };
        empty
    }

    /// Boxes `value`, in this memory if that is of the right size and alignment.
    #[inline(always)]
    fn fill<T>(self, value: T) -> Box<T> {
        if self.layout != Layout::new::<T>() {
            return Box::new(value);
        }
        let memory = ManuallyDrop::new(self).memory.cast::<T>();
        // SAFETY: the memory came from a box of `T`'s layout, and its one owner has been forgotten.
        unsafe {
            memory.write(value);
            Box::from_raw(memory.as_ptr())
        }
    }
}

impl Drop for EmptyBox {
    #[inline]
    fn drop(&mut self) {
        if self.layout.size() != 0 {
            // SAFETY: a box of a size other than zero has this allocator's memory, of this layout.
            unsafe { alloc::dealloc(self.memory.as_ptr(), self.layout) };
        }
    }
}

/// A stack of empty boxes.
#[derive(Default)]
pub(in crate::raw) struct BoxCache(ArrayVec<EmptyBox, MAX_BOXES>);

impl BoxCache {
    /// Boxes `value`, in a kept box if one fits.
    #[inline(always)]
    pub(in crate::raw) fn boxed<T>(&mut self, value: T) -> Box<T> {
        let layout = Layout::new::<T>();
        if self.0.last().is_some_and(|top| top.layout != layout) {
            self.raise(layout);
        }
        match self.0.pop() {
            Some(empty) => empty.fill(value),
            None => Box::new(value),
        }
    }

    /// Moves a box of this `layout` to the top. If there is none it moves the bottom one, which is
    /// then freed, so that unwanted sizes do not fill the stack.
    #[inline(never)]
    fn raise(&mut self, layout: Layout) {
        let index = self.0.iter().position(|empty| empty.layout == layout);
        self.0[index.unwrap_or(0)..].rotate_left(1);
    }

    /// Keeps `empty` if there is room for it, and otherwise frees it.
    #[inline]
    pub(in crate::raw) fn keep(&mut self, empty: EmptyBox) {
        if empty.layout.size() <= MAX_BOX_SIZE && !self.0.is_full() {
            self.0.push(empty);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::any::Any;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_box_is_used_again_only_for_its_own_layout() {
        let mut cache = BoxCache::default();
        let counted = Rc::new(());
        let one_word: Box<dyn Any> = Box::new(Rc::clone(&counted));
        let address = (&raw const *one_word).addr();
        cache.keep(EmptyBox::of(one_word));
        assert_eq!(Rc::strong_count(&counted), 1);
        cache.keep(EmptyBox::of(Box::new([7_u8; size_of::<usize>()])));
        cache.keep(EmptyBox::of(Box::new(())));

        let reused = cache.boxed(7_usize);
        assert_eq!((*reused, (&raw const *reused).addr()), (7, address));
        assert_eq!(*cache.boxed([7_usize; 2]), [7; 2]);
        assert_eq!(cache.0.len(), 1);
    }

    #[test]
    fn the_cache_is_bounded() {
        let mut cache = BoxCache::default();
        cache.keep(EmptyBox::of(Box::new([0_u8; MAX_BOX_SIZE + 1])));
        assert!(cache.0.is_empty());
        for _ in 0..=MAX_BOXES {
            cache.keep(EmptyBox::of(Box::new(7_u8)));
        }
        assert_eq!(cache.0.len(), MAX_BOXES);
    }
}
