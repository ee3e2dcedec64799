//! Reaching a task through its id, which keeps nothing alive.
//!
//! By the time an id is used, its entry may have been reused, and its page may have been freed.
//! The caller pins the epoch, which keeps any page that it finds from being freed. It then becomes
//! a *visitor* of the entry if the serial still matches, which keeps the entry from being reused.
//! The entry's `id_word` has that half of the protocol.

use std::fmt;

use super::entry::{Closure, EntryKey, MAX_SHARDS, Ref, Visit};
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

/// A task that a cancel by id has ended. Dropping this drops its closure, unless it is a repeat in
/// mid-run, which is dropped by the thread that runs it.
pub(crate) struct Cancelled {
    _closure: Option<Closure>,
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

    /// Visits the task's entry, if that has not been reused.
    #[inline]
    fn visit(self, context: &mut ThreadContext) -> Option<Ref<Visit>> {
        let _pinned = context.epoch().pin();
        if context.shared.has_reached(Phase::Swept) {
            return None;
        }
        let shard = context
            .shared
            .shards
            .get(self.place as usize % MAX_SHARDS)?;
        // SAFETY: we are pinned, and the check above shows that shutdown's grace period, which
        // follows `Swept`, had not begun by then.
        unsafe { shard.slab.visit(self.key, self.serial) }
    }

    /// Cancels the task. `None` if it has started or ended, or belongs to another engine.
    #[inline]
    pub(crate) fn cancel(self, shared: &Arc<Shared>) -> Option<Cancelled> {
        let mut context = self.enter(shared)?;
        let visitor = self.visit(&mut context)?;
        let mut cancelled = None;
        let ended = visitor.cancel(context.next_serial(), |closure| {
            cancelled = Some(Cancelled { _closure: closure });
        });
        if cancelled.is_some() {
            context.end_task(Event::Cancelled);
        }
        context.recycle(ended);
        cancelled
    }
}
