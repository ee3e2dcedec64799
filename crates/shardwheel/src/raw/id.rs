//! Reaching a task through its id, which keeps nothing alive.
//!
//! By the time an id is used, its entry may have been reused, and its page may have been freed.
//! The caller pins the epoch, which keeps any page that it finds from being freed. It then becomes
//! a *visitor* of the entry if the serial still matches, which keeps the entry from being reused.
//! The entry's `id_word` has that half of the protocol.
//!
//! A pin is a locked instruction, and every so often it reads a cache line of each other thread
//! that pins. So a thread keeps an entry that it has cancelled by id as its *anchor*. The anchor's
//! page cannot be freed, so an id in that page needs no pin. Timers that were scheduled together
//! share pages, and tend to be cancelled together too.

use std::fmt;

use super::entry::{Closure, Ended, EntryKey, MAX_SHARDS, Ref, Spare, Visit};
use super::{ContextGuard, Phase, Shared, ThreadContext};
use crate::metrics::Event;
use crate::sync::Arc;

/// Names one task, for [`Timer::cancel`](crate::Timer::cancel).
///
/// It is plain data that keeps nothing alive, and no two tasks of a process have the same one. It
/// is harmless once its task has ended, and in any other engine.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimerId {
    serial: u64,
    key: EntryKey,
    /// The port's number times `MAX_SHARDS`, plus the shard. The engine's own shards count as port
    /// 0.
    place: u32,
}

/// The last number that a port can have. Numbers are used again, which the serial makes harmless.
pub(super) const MAX_PORT: u32 = u32::MAX / MAX_SHARDS as u32;

impl fmt::Debug for TimerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TimerId").field(&self.serial).finish()
    }
}

/// A task that a cancel by id has ended.
struct Cancelled {
    /// Absent for a repeat in mid-run, which is dropped by the thread that runs it.
    closure: Option<Closure>,
}

/// A spare that a thread sets aside, to keep its page from being freed.
pub(super) struct Anchor {
    pub(super) entry: Ref<Spare>,
    /// The id that the entry was found by, which tells its page without a cache miss.
    id: TimerId,
}

impl TimerId {
    #[inline]
    pub(super) fn new<K>(entry: &Ref<K>, serial: u64) -> Self {
        let port = entry.shared().port().map_or(0, |port| port.number);
        Self {
            serial,
            key: entry.key(),
            place: port * MAX_SHARDS as u32 + entry.shard() as u32,
        }
    }

    /// Enters the task's set, if that is `shared`'s engine or one of its ports.
    #[inline]
    fn enter(self, shared: &Arc<Shared>) -> Option<ContextGuard> {
        let engine = Shared::engine(shared);
        match self.place / MAX_SHARDS as u32 {
            0 => Some(ThreadContext::enter(engine)),
            port => ThreadContext::enter_port(engine, port),
        }
    }

    #[inline]
    fn shares_page_with(self, other: Self) -> bool {
        self.place == other.place && self.key.page() == other.key.page()
    }

    /// Visits the task's entry, if that has not been reused. It may be in any page, or in none.
    #[inline]
    fn visit_pinned(self, context: &mut ThreadContext) -> Option<Ref<Visit>> {
        // On a stopped set each call has a new context. To pin it would register with the collector,
        // which leaves garbage for shutdown's grace period to wait behind.
        if context.shared.has_reached(Phase::Swept) {
            return None;
        }
        let _pinned = context.epoch().pin();
        if context.shared.has_reached(Phase::Swept) {
            return None;
        }
        let shard = context
            .shared
            .shards
            .get(self.place as usize % MAX_SHARDS)?;
        // SAFETY: we are pinned, and the check after the pin shows that shutdown's grace period, which
        // follows `Swept`, had not begun by then.
        unsafe { shard.slab.visit(self.key, self.serial) }
    }

    /// Cancels the task. False if it has started or ended, or belongs to another engine.
    #[inline]
    pub(crate) fn cancel(self, shared: &Arc<Shared>) -> bool {
        let Some(Cancelled { closure }) = self.end_task(shared) else {
            return false;
        };
        if let Some(empty) = closure.and_then(Closure::discard) {
            ThreadContext::enter(shared).boxes.keep(empty);
        }
        true
    }

    /// All of a cancel but dropping the closure, whose destructor may want the context.
    #[inline]
    fn end_task(self, shared: &Arc<Shared>) -> Option<Cancelled> {
        let mut context = self.enter(shared)?;
        let anchor = context.anchor.as_ref();
        let anchor = anchor.filter(|anchor| self.shares_page_with(anchor.id));
        let is_anchored = anchor.is_some();
        let visitor = match anchor {
            Some(anchor) => anchor.entry.visit_in_page(self.key.offset(), self.serial)?,
            None => self.visit_pinned(&mut context)?,
        };
        let mut cancelled = None;
        let ended = visitor.cancel(context.next_serial(), |closure| {
            cancelled = Some(Cancelled { closure });
        });
        if cancelled.is_some() {
            context.end_task(Event::Cancelled);
        }
        match ended {
            Ended::Spare(entry) if !is_anchored => {
                context.set_anchor(Some(Anchor { entry, id: self }));
            }
            ended => context.recycle(ended),
        }
        cancelled
    }
}
