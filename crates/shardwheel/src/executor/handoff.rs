//! How a worker gives its due tasks to the pool, with no lock.
//!
//! Each shard has a mailbox of its own. Two words, which workers only read, say whom to wake: the
//! *listener* is the idle pool thread that should take the next batch, and the *watch* is what the
//! supervisor is doing. Whoever holds the pool's lock writes them.
//!
//! **The race that matters** is a batch against a change of either word. A worker pushes, fences,
//! and reads the words. The pool writes a word, fences, and empties the mailboxes. If the worker's
//! fence comes first, the pool finds the batch. Otherwise the worker reads the new word, and also
//! sees the `prepare_park` that came before it, so the words need no ordering of their own:
//!
//! - If there is a listener, it wakes that thread, which names the next listener and then empties
//!   the mailboxes. So a batch whose worker woke a listener that was already leaving is found too.
//! - If there is none, it wakes the supervisor, unless that is going to look anyway.
//!
//! A pool thread that leaves tasks waiting calls the supervisor in the same way. So every waiting
//! task has a thread on its way, or a supervisor that will look.

use crossbeam_utils::CachePadded;

use super::policy::PATIENCE;
use super::slot::ThreadSlot;
use crate::clock::Nanos;
use crate::raw::{Batch, Panic};
use crate::sync::{AtomicU32, AtomicUsize, Directory, Gauge, Mailbox, ParkToken, Parker};
use crate::sync::{Relaxed, SeqCst, fence, fence_after_rmw};

const NO_LISTENER: usize = usize::MAX;

/// What one pass of a worker has for the pool.
pub(super) struct Delivery {
    pub(super) batch: Batch,
    /// Caught on the worker, where even dropping one would run user code.
    pub(super) panics: Vec<Panic>,
    pub(super) shard: usize,
    pub(super) sent: Nanos,
}

/// When the supervisor will next look at the pool, if nobody wakes it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Watch {
    Never,
    /// Within a few milliseconds. The pool is in use, and keeping up.
    Occasional,
    /// As soon as a look could tell it anything. Tasks are waiting.
    Close,
}

pub(super) struct Handoff {
    mailboxes: Box<[CachePadded<Mailbox<Delivery>>]>,
    /// The index of a slot.
    listener: AtomicUsize,
    /// When the last listener left.
    unattended_since: Gauge,
    watch: AtomicU32,
    /// A slot outlives its thread, so a worker that read `listener` long ago can still use it.
    slots: Directory<ThreadSlot>,
    pub(super) supervisor: CachePadded<Parker>,
}

impl Handoff {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            mailboxes: (0..shards).map(|_| CachePadded::default()).collect(),
            listener: AtomicUsize::new(NO_LISTENER),
            unattended_since: Gauge::new(0),
            watch: AtomicU32::new(Watch::Close as u32),
            slots: Directory::default(),
            supervisor: CachePadded::default(),
        }
    }

    pub(super) fn slot(&self, index: usize) -> &ThreadSlot {
        self.slots.ensure(index)
    }

    /// Posts `delivery`, and makes sure that somebody will come for it.
    pub(super) fn send(&self, delivery: Delivery) {
        let now = delivery.sent;
        self.mailboxes[delivery.shard].push(delivery);
        fence_after_rmw();
        match self.listener.load(Relaxed) {
            NO_LISTENER => {
                // Shards that fire on the same tick often find the pool busy for a moment.
                let unattended = now.since(Nanos(self.unattended_since.load(Relaxed)));
                self.call_supervisor(unattended.duration() >= PATIENCE);
            }
            listener => self.slot(listener).parker.unpark(),
        }
    }

    /// Makes sure that the supervisor will look: at once if `urgent`, and otherwise soon.
    ///
    /// The caller has fenced, or has held the pool's lock, since the work began to wait.
    pub(super) fn call_supervisor(&self, urgent: bool) {
        let watch = self.watch.load(Relaxed);
        if watch == Watch::Never as u32 || (urgent && watch == Watch::Occasional as u32) {
            self.supervisor.unpark();
        }
    }

    /// Names the listener, which has prepared to park. A call of `collect` must follow.
    pub(super) fn set_listener(&self, listener: Option<usize>, now: impl FnOnce() -> Nanos) {
        if listener.is_none() {
            self.unattended_since.store(now().0, Relaxed);
        }
        let listener = listener.unwrap_or(NO_LISTENER);
        self.listener.store(listener, Relaxed);
    }

    /// Announces the supervisor's next sleep. Unless that is short, a call of `collect` must follow.
    pub(super) fn set_watch(&self, watch: Watch) -> ParkToken {
        let token = self.supervisor.prepare_park();
        self.watch.store(watch as u32, Relaxed);
        token
    }

    /// Empties the mailboxes into `deliveries`, in the order of sending.
    pub(super) fn collect(&self, deliveries: &mut Vec<Delivery>) {
        fence(SeqCst);
        for mailbox in &self.mailboxes {
            mailbox.take_into(deliveries);
        }
        deliveries.sort_by_key(|delivery| delivery.sent);
    }
}
