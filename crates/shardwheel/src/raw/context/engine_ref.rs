//! Keeping an engine alive from a sleep that has no entry yet, without touching a shared count.
//!
//! Cloning the engine's own `Arc` for every sleep would have all cores write one cache line. So
//! each thread wraps one clone in an `Arc` of its own, and hands out clones of that.

use crossbeam_utils::CachePadded;

use super::ThreadContext;
use crate::raw::Shared;
use crate::sync::Arc;

/// A reference to an engine, counted on a cache line of the thread that made it.
#[derive(Clone)]
pub(crate) struct EngineRef(Arc<CachePadded<Arc<Shared>>>);

impl EngineRef {
    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct Stash {
    /// One that a sleep has finished with. Passing it on needs no atomic operation at all.
    returned: Option<EngineRef>,
    original: Option<EngineRef>,
}

impl ThreadContext {
    #[inline]
    pub(crate) fn engine_ref(&mut self) -> EngineRef {
        let returned = self.engine_refs.returned.take();
        returned.unwrap_or_else(|| self.new_engine_ref())
    }

    #[inline(never)]
    fn new_engine_ref(&mut self) -> EngineRef {
        let new = || EngineRef(Arc::new(CachePadded::new(Arc::clone(&self.shared))));
        self.engine_refs.original.get_or_insert_with(new).clone()
    }

    /// Takes back a reference to this context's engine, for the next sleep.
    #[inline]
    pub(crate) fn stash(&mut self, engine: EngineRef) {
        self.engine_refs.returned = Some(engine);
    }
}
