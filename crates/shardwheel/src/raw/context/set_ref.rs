//! Keeping a set of shards alive from a sleep, without touching a shared count.
//!
//! Cloning the set's own `Arc` for every sleep would have all cores write one cache line. So
//! each thread wraps one clone in an `Arc` of its own, and hands out clones of that.

use arrayvec::ArrayVec;
use crossbeam_utils::CachePadded;

use super::ThreadContext;
use crate::raw::Shared;
use crate::sync::{Arc, MODEL};

/// How many references are cloned or dropped together. When one thread makes sleeps and another
/// drops them, the count's cache line then moves once for each batch.
const BATCH: usize = if MODEL { 1 } else { 8 };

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
    returned: ArrayVec<SetRef, 16>,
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
        let original = self.set_refs.original.get_or_insert_with(new);
        (self.set_refs.returned).extend((1..BATCH).map(|_| original.clone()));
        original.clone()
    }

    /// Takes back a reference to this context's set, for the next sleep.
    #[inline]
    pub(crate) fn stash(&mut self, set: SetRef) {
        let returned = &mut self.set_refs.returned;
        if returned.try_push(set).is_err() {
            returned.truncate(returned.len() - BATCH);
        }
    }
}
