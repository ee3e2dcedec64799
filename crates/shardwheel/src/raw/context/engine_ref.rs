//! Keeping an engine alive from a sleep that has no entry yet, without touching a shared count.

use crossbeam_utils::CachePadded;

use super::ThreadContext;
use crate::raw::Shared;
use crate::sync::Arc;

/// A reference to a shared, counted on a cache line of the thread that made it.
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
    original: Option<EngineRef>,
    /// An anchor that a sleep has finished with. Passing it on needs no atomic operation at all.
    spare: Option<EngineRef>,
}

impl ThreadContext {
    #[inline]
    pub(crate) fn anchor(&mut self) -> EngineRef {
        self.anchors
            .spare
            .take()
            .unwrap_or_else(|| self.new_anchor())
    }

    #[inline(never)]
    fn new_anchor(&mut self) -> EngineRef {
        let new = || EngineRef(Arc::new(CachePadded::new(Arc::clone(&self.shared))));
        self.anchors.original.get_or_insert_with(new).clone()
    }

    /// Takes back an anchor of this thread's engine.
    #[inline]
    pub(crate) fn stash(&mut self, anchor: EngineRef) {
        self.anchors.spare = Some(anchor);
    }
}
