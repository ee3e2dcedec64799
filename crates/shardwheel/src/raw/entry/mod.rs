//! One timer, in one cache line.
//!
//! The fields are private to this module. The rest of `raw` reaches an entry only through a
//! [`Ref`], whose methods keep the access rules at the top of `raw`.

mod id_word;
mod page;
mod payload;
mod refs;
mod state;
mod tag;
mod word;

pub(super) use page::{BlockCursor, FreedPages, Header, Page};
pub(crate) use payload::Closure;
pub(super) use payload::{KEYS_PER_SPARE, Once, Pack, Repeater};
pub(super) use refs::{
    Free, Job, Linked, Queued, Ref, Running, Sleep, Spare, SweptSleep, SweptTask, Task, Visit,
    Waking,
};
pub(super) use state::{Action, Claim, Disarmed, Ended, Finish, Notify, Released, Source, Swept};
pub(crate) use tag::MAX_SHARDS;
pub(super) use tag::{EntryKey, Home, MAX_OFFSET, Tag};
pub(super) use word::{Kind, Word};

use crate::sync::{Canary, Plain, RaceCell};

#[repr(C, align(64))]
pub(super) struct Entry {
    state: state::State,
    /// The closure or the waker. `state` says which, and who may touch it.
    payload: RaceCell<payload::Payload>,
    id: id_word::IdWord,
    /// The next entry in an inbox, by its key, or in a page's free list, by its offset.
    next: Plain,
    /// Where the entry's key is in its shard's wheel. Only the driver uses it.
    place: Plain,
    tag: Tag,
    canary: Canary,
}

// No user code runs while the payload is half-written, so a panic cannot leave it inconsistent.
impl std::panic::RefUnwindSafe for Entry {}

#[cfg(not(shardwheel_loom))]
const _: () = assert!(size_of::<Entry>() == 64);

impl Entry {
    /// A free entry.
    #[inline]
    pub(super) fn new(tag: Tag) -> Self {
        Self {
            state: state::State::new(),
            payload: RaceCell::new(payload::Payload::EMPTY),
            id: id_word::IdWord::default(),
            next: Plain::new(0),
            place: Plain::new(0),
            tag,
            canary: Canary::new(),
        }
    }

    /// Tells loom that the entry's page is being freed, so that it reports any later use.
    #[inline]
    pub(super) fn mark_freed(&self) {
        self.canary.kill();
    }
}
