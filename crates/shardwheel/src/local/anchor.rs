//! Keeping an engine alive from a sleep that has no entry yet, without touching a shared count.

use crossbeam_utils::CachePadded;

use super::Local;
use crate::hub::Hub;
use crate::sync::Arc;

/// A reference to a hub, counted on a cache line of the thread that made it.
#[derive(Clone)]
pub(crate) struct Anchor(Arc<CachePadded<Arc<Hub>>>);

impl Anchor {
    #[inline]
    pub(crate) fn hub(&self) -> &Arc<Hub> {
        &self.0
    }
}

#[derive(Default)]
pub(super) struct Stash {
    original: Option<Anchor>,
    /// An anchor that a sleep has finished with. Passing it on needs no atomic operation at all.
    spare: Option<Anchor>,
}

impl Local {
    #[inline]
    pub(crate) fn anchor(&mut self) -> Anchor {
        self.anchors
            .spare
            .take()
            .unwrap_or_else(|| self.new_anchor())
    }

    #[inline(never)]
    fn new_anchor(&mut self) -> Anchor {
        let new = || Anchor(Arc::new(CachePadded::new(Arc::clone(&self.hub))));
        self.anchors.original.get_or_insert_with(new).clone()
    }

    /// Takes back an anchor of this thread's engine.
    #[inline]
    pub(crate) fn stash(&mut self, anchor: Anchor) {
        self.anchors.spare = Some(anchor);
    }
}
