//! The driver's part in giving memory back, during maintenance every 100 ms.
//!
//! Maintenance frees the spares in the shard's cache, and *ages* the pages: it marks an empty page
//! idle, and retires a page that is still idle from last time. A retired page waits out a grace
//! period, and is then freed. The work is done in batches, so that no tick waits for all of it.

use std::mem;

use super::Shard;
use crate::raw::alloc::grace::Grace;
use crate::raw::alloc::slab::RetiredPage;
use crate::raw::entry::{FreedPages, Ref, Spare};
use crate::raw::{Shared, ThreadContext};
use crate::sync::{Arc, IS_LOOM};

/// The most magazines taken in one batch: about a thousand entries, as in a batch of expiries.
const MAGAZINE_BATCH: u32 = 64;
/// The most pages freed in one batch: as many as a block has, so one system call can discard them.
const PAGE_BATCH: u32 = if IS_LOOM { 1 } else { 32 };

/// One shard's pages on their way to being freed.
pub(super) struct Reclaimer {
    shared: Arc<Shared>,
    shard: usize,
    /// Pages whose grace period has yet to begin.
    retired: Vec<RetiredPage>,
    in_grace: Option<InGrace>,
    /// Pages whose grace period is over.
    reclaimable: Vec<RetiredPage>,
    /// A page may be empty, or the shard's cache may not be.
    is_requested: bool,
    /// How many more magazines the present maintenance may take. It needs a limit, since callers
    /// may add magazines as fast as the driver takes them.
    magazines_left: u32,
}

/// Retired pages that are waiting out one grace period.
struct InGrace {
    pages: Vec<RetiredPage>,
    grace: Grace,
}

impl Reclaimer {
    pub(super) fn new(shared: &Arc<Shared>, shard: usize) -> Self {
        Self {
            shared: Arc::clone(shared),
            shard,
            retired: Vec::new(),
            in_grace: None,
            reclaimable: Vec::new(),
            is_requested: false,
            magazines_left: 0,
        }
    }

    fn shard(&self) -> &Shard {
        &self.shared.shards[self.shard]
    }

    /// Takes note of any request for maintenance.
    pub(super) fn take_request(&mut self) {
        self.is_requested |= self.shard().wakeup.take_maintenance_request();
    }

    /// Whether more maintenance would have anything to do.
    pub(super) fn wants_maintenance(&self) -> bool {
        self.is_requested || !self.retired.is_empty() || self.in_grace.is_some()
    }

    /// Ages the pages, and moves retired pages on towards being freed. [`Self::free_batch`] does
    /// the rest.
    pub(super) fn begin_maintenance(&mut self) {
        let shard = &self.shared.shards[self.shard];
        if self.is_requested {
            self.is_requested = shard.slab.age(&mut self.retired);
            self.magazines_left = shard.cache.max_held() + 1;
        }
        if self.retired.is_empty() && self.in_grace.is_none() {
            return;
        }
        let mut context = ThreadContext::enter(&self.shared);
        if self.in_grace.is_none() {
            self.in_grace = Some(InGrace {
                pages: mem::take(&mut self.retired),
                grace: Grace::start(context.epoch()),
            });
        }
        let is_over = |waiting: &mut InGrace| waiting.grace.is_over(context.epoch());
        if let Some(InGrace { pages, .. }) = self.in_grace.take_if(is_over) {
            self.reclaimable.extend(pages);
        }
    }

    /// Frees one batch of pages, and moves one batch of the cache's spares to `spares`, for the
    /// driver to release. True if the present maintenance has more to do.
    pub(super) fn free_batch(&mut self, spares: &mut Vec<Ref<Spare>>) -> bool {
        let shard = &self.shared.shards[self.shard];
        for _ in 0..self.magazines_left.min(MAGAZINE_BATCH) {
            self.magazines_left -= 1;
            if !shard.cache.take(&shard.slab, spares) {
                self.magazines_left = 0;
                break;
            }
            // At the limit the cache may still have spares. Callers ask for maintenance only when
            // they find it empty, so the driver must ask for itself.
            if self.magazines_left == 0 {
                self.is_requested = true;
            }
        }
        let mut freed = FreedPages::default();
        for _ in 0..PAGE_BATCH {
            let Some(page) = self.reclaimable.pop() else {
                break;
            };
            // SAFETY: this slab retired it, and it became reclaimable after a grace period.
            unsafe { shard.slab.vacate(page, &mut freed) };
            if self.reclaimable.is_empty() {
                self.reclaimable.shrink_to_fit();
            }
        }
        !self.reclaimable.is_empty() || self.magazines_left != 0
    }
}
