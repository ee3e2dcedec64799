//! Keeping a set of shards alive from a sleep, without touching a shared count.
//!
//! Cloning the set's own `Arc` for every sleep would have all cores write one cache line. So
//! each thread wraps one clone in an `Arc` of its own, and hands out clones of that.

use arrayvec::ArrayVec;
use crossbeam_utils::CachePadded;

use super::ThreadContext;
use crate::raw::Shared;
use crate::sync::Arc;

/// A reference to a set, counted on a cache line of the thread that made it.
#[derive(Clone)]
pub(crate) struct SetRef(Arc<CachePadded<Arc<Shared>>>);

impl SetRef {
    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct Stash {
    /// Those that sleeps have finished with. Passing one on needs no atomic operation at all.
    /// They are inline, since a small allocation may share its line with another thread's.
    returned: ArrayVec<SetRef, 8>,
    original: Option<SetRef>,
}

impl ThreadContext {
    #[inline]
    pub(crate) fn set_ref(&mut self) -> SetRef {
        let returned = self.set_refs.returned.pop();
        returned.unwrap_or_else(|| self.new_set_ref())
    }

    #[inline(never)]
    fn new_set_ref(&mut self) -> SetRef {
        let new = || SetRef(Arc::new(CachePadded::new(Arc::clone(&self.shared))));
        self.set_refs.original.get_or_insert_with(new).clone()
    }

    /// Takes back a reference to this context's set, for the next sleep.
    #[inline]
    pub(crate) fn stash(&mut self, set: SetRef) {
        let _ = self.set_refs.returned.try_push(set);
    }
}
