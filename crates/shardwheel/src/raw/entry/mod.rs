//! One timer, in one cache line.
//!
//! The flags of [`State`] say who still refers to an entry, and whoever clears the last of them
//! frees it. They also say who may touch each other field. Unsafe blocks cite these rules:
//!
//! 1. An entry, and its page, stay valid while any reference flag is set. A thread may also use
//!    an entry that it took from the slab and has not yet armed, or one that it found by id while
//!    it stays pinned.
//! 2. Only an *exclusive* holder writes `payload`: it took the entry from the slab, or it holds
//!    `HELD` and saw [`Word::is_reusable`]. Arming publishes the write.
//! 3. Anyone else covered by rule 1 may copy the bits of `payload` once the entry has been armed.
//!    The copy owns the closure or waker only if a transition says so; exactly one does.
//! 4. A repeat's closure may be called, and a sleep's waker woken, by whoever set `BUSY`.
//! 5. `next` belongs to whoever set `QUEUED` until it pushes the entry, then to the worker. In a
//!    free entry it belongs to the slab.
//! 6. `place` belongs to the shard's worker.

mod payload;
mod state;
mod tag;

pub(crate) use payload::{Payload, Task};
pub(crate) use state::{
    Cancelled, Claim, Finish, Kind, Notify, Released, Source, State, Swept, Word, WorkerAction,
};
pub(crate) use tag::{MAX_SHARDS, Tag};

use crate::sync::{AtomicU64, Canary, Plain, RaceCell};

#[repr(C, align(64))]
pub(crate) struct Entry {
    pub(crate) state: State,
    pub(crate) payload: RaceCell<Payload>,
    /// The serial of the timer's id, or zero if it has none.
    pub(crate) serial: AtomicU64,
    /// The entry's name within its shard. It never changes.
    pub(crate) key: Plain,
    /// The key of the next entry in the inbox or the free list.
    pub(crate) next: Plain,
    /// Where the key is in the wheel.
    pub(crate) place: Plain,
    pub(crate) tag: Tag,
    pub(crate) canary: Canary,
}

// No user code runs while the payload is half-written.
impl std::panic::RefUnwindSafe for Entry {}

#[cfg(not(shardwheel_loom))]
const _: () = assert!(size_of::<Entry>() == 64);

impl Entry {
    /// A free entry.
    #[inline]
    pub(crate) fn new(key: u32, tag: Tag) -> Self {
        Self {
            state: State::new(),
            payload: RaceCell::new(Payload::EMPTY),
            serial: AtomicU64::new(0),
            key: Plain::new(key),
            next: Plain::new(0),
            place: Plain::new(0),
            tag,
            canary: Canary::new(),
        }
    }
}
