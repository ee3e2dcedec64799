//! The driver's part in giving memory back, in rounds of maintenance 100 ms apart.
//!
//! A round frees the spares in the shard's cache, and ages the pages. One round marks an empty page
//! idle, and the next retires it if it is still unused. It then waits out a grace period, and is
//! freed. Each call does a bounded step of that, so that no tick waits for a large round.

use std::mem;

use super::Shard;
use crate::raw::alloc::grace::Grace;
use crate::raw::alloc::slab::RetiredPage;
use crate::raw::entry::{FreedPages, Ref, Spare};
use crate::raw::{Shared, ThreadContext};
use crate::sync::{Arc, MODEL};

/// The most magazines taken in one step: about a thousand entries, as in a step of expiry.
const MAGAZINE_STEP: u32 = 64;
/// The most pages freed in one step: as many as a block has, so that they can be one run.
const PAGE_STEP: u32 = if MODEL { 1 } else { 32 };

/// One shard's pages on their way to being freed.
pub(super) struct Reclaimer {
    shared: Arc<Shared>,
    shard: usize,
    retired: Vec<RetiredPage>,
    in_grace: Option<(Vec<RetiredPage>, Grace)>,
    reclaimable: Vec<RetiredPage>,
    /// A page may be empty, or the shard's cache may not be.
    is_requested: bool,
    /// How many more magazines this round may take. Callers may add them as fast as they go.
    magazines_left: u32,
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

    /// Takes note of any request for a round.
    pub(super) fn take_request(&mut self) {
        self.is_requested |= self.shard().wakeup.take_maintenance_request();
    }

    /// Whether another round would have anything to do.
    pub(super) fn wants_round(&self) -> bool {
        self.is_requested || !self.retired.is_empty() || self.in_grace.is_some()
    }

    pub(super) fn begin_round(&mut self) {
        let shard = &self.shared.shards[self.shard];
        if self.is_requested {
            self.is_requested = shard.slab.age(&mut self.retired);
            self.magazines_left = shard.cache.most_held() + 1;
        }
        if self.retired.is_empty() && self.in_grace.is_none() {
            return;
        }
        let mut context = ThreadContext::enter(&self.shared);
        if self.in_grace.is_none() {
            self.in_grace = Some((mem::take(&mut self.retired), Grace::start(context.epoch())));
        }
        let is_over = |(_, grace): &mut (_, Grace)| grace.is_over(context.epoch());
        if let Some((pages, _)) = self.in_grace.take_if(is_over) {
            self.reclaimable.extend(pages);
        }
    }

    /// Frees some pages, and adds to `spares` some for the caller to release. True if there is more
    /// to do in this round.
    pub(super) fn step(&mut self, spares: &mut Vec<Ref<Spare>>) -> bool {
        let shard = &self.shared.shards[self.shard];
        for _ in 0..self.magazines_left.min(MAGAZINE_STEP) {
            self.magazines_left -= 1;
            if !shard.cache.take(&shard.slab, spares) {
                self.magazines_left = 0;
                break;
            }
            // Callers ask for a round only when they find the cache empty, and it is not yet.
            self.is_requested |= self.magazines_left == 0;
        }
        let mut freed = FreedPages::default();
        for _ in 0..PAGE_STEP {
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
