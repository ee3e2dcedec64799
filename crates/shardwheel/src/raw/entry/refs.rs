//! References to an entry, as types that its transitions consume.
//!
//! A `Ref<K>` owns something that keeps an entry alive, usually one of its flags, and `K` says
//! what. It cannot be copied, since a copy would be a second owner. A transition that gives the
//! flag up takes the `Ref` by value, and returns whatever the caller has in its place: another
//! `Ref`, the payload, or nothing. So the compiler rejects any use of an entry after its reference
//! has gone.
//!
//! A `Ref` has no destructor, because giving one up may leave work to do that needs the engine.
//! Dropping one leaks the entry.

use std::marker::PhantomData;
use std::ptr::NonNull;

use super::payload::{KEYS_PER_SPARE, Payload};
use super::{Entry, EntryKey, Header, Home, Page, Word};
use crate::os;
use crate::raw::Shared;
use crate::sync::Arc;

/// Owns `HELD`, for a task's handle.
pub(in crate::raw) enum Task {}
/// Owns `HELD`, for a sleep.
pub(in crate::raw) enum Sleep {}
/// The only reference that can reach the payload, so its owner may arm the entry. It owns `HELD`,
/// unless the entry is straight from the slab. The entry may still be in a wheel or an inbox.
pub(in crate::raw) enum Spare {}
/// Owns `QUEUED`, and with it the link to the next entry.
pub(in crate::raw) enum Queued {}
/// Owns `LINKED`, and with it the place in the wheel.
pub(in crate::raw) enum Linked {}
/// Owns `JOB`.
pub(in crate::raw) enum Job {}
/// Owns `JOB` and `BUSY`, on a repeat.
pub(in crate::raw) enum Running {}
/// Owns `BUSY`, on a sleep that has expired and whose waker is about to be woken.
pub(in crate::raw) enum Waking {}
/// Owns `BUSY`, and the closure of a task that shutdown has cancelled.
pub(in crate::raw) enum SweptTask {}
/// Owns `BUSY`, and the waker of a sleep that shutdown has ended.
pub(in crate::raw) enum SweptSleep {}
/// A cancel by id, which is counted as a visitor in the id word. It owns no flag.
pub(in crate::raw) enum Visit {}
/// Owns an entry whose last reference flag has gone. Its id is still valid, so it may have
/// visitors.
pub(in crate::raw) enum Last {}
/// Owns an entry that has no flag and no id.
pub(in crate::raw) enum Free {}

/// The references that arming can give.
pub(in crate::raw) trait Holder {}
impl Holder for Task {}
impl Holder for Sleep {}

#[must_use = "dropping a reference leaks its entry"]
pub(in crate::raw) struct Ref<K>(NonNull<Entry>, PhantomData<K>);

// SAFETY: an entry and its page's header are `Sync`, and a payload is `Send`.
unsafe impl<K> Send for Ref<K> {}
// SAFETY: as above. A method that takes `&self` gets a payload only from a transition.
unsafe impl<K> Sync for Ref<K> {}

/// What any reference allows.
impl<K> Ref<K> {
    /// # Safety
    /// `entry` is in a live page, and the caller owns what `K` stands for, and hands it over.
    #[inline]
    pub(in crate::raw) unsafe fn from_raw(entry: NonNull<Entry>) -> Self {
        Self(entry, PhantomData)
    }

    /// The reference that a transition grants. A transition makes it together with the new state
    /// word, and must return it only if the compare-and-swap of that word succeeds.
    #[inline]
    pub(super) fn granted<New>(&self) -> Ref<New> {
        Ref(self.0, PhantomData)
    }

    /// The entry. The borrow must not be used after a transition that gives up this reference,
    /// since another thread may free the page at once.
    #[inline]
    pub(super) fn entry(&self) -> &Entry {
        // SAFETY: rule 1.
        let entry = unsafe { self.0.as_ref() };
        entry.canary.touch();
        entry
    }

    #[inline]
    pub(in crate::raw) fn word(&self) -> Word {
        self.entry().state.load()
    }

    #[inline]
    pub(in crate::raw) fn page(&self) -> Page {
        Page::of(self.0, self.entry().tag.offset())
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: by rule 1 the page lives as long as this reference, and its header never changes.
        unsafe { self.page().header() }
    }

    /// The entry's set of shards.
    #[inline]
    pub(in crate::raw) fn shared(&self) -> &Arc<Shared> {
        &self.header().shared
    }

    /// Whether the entry belongs to the set with this number. The tag usually tells, which saves
    /// reading the page's header.
    #[inline]
    pub(in crate::raw) fn is_of_set(&self, set: u64) -> bool {
        self.entry().tag.names(set) || self.shared().number == set
    }

    /// Panics unless the entry belongs to `home`. In another shard, its key would name a different
    /// entry.
    #[inline]
    pub(in crate::raw) fn assert_home(&self, home: Home) {
        let is_home = self.shard() == home.shard && self.is_of_set(home.set);
        assert!(is_home, "an entry of another shard");
    }

    #[inline]
    pub(in crate::raw) fn shard(&self) -> usize {
        self.entry().tag.shard()
    }

    #[inline]
    pub(in crate::raw) fn key(&self) -> EntryKey {
        EntryKey::new(self.header().index, self.entry().tag.offset())
    }

    /// Starts loading the entry. It does not touch it, so it is harmless on a bitwise copy.
    #[inline]
    pub(in crate::raw) fn prefetch(&self) {
        os::prefetch(self.0.as_ptr());
    }
}

impl Ref<Last> {
    /// Ends the entry's id. `None` if it has visitors, the last of whom then frees it.
    #[inline]
    pub(in crate::raw) fn revoke(self) -> Option<Ref<Free>> {
        if self.entry().id.revoke() {
            Some(self.granted())
        } else {
            None
        }
    }
}

impl Ref<Free> {
    #[inline]
    pub(in crate::raw) fn into_spare(self) -> Ref<Spare> {
        self.granted()
    }

    /// The offset of the next entry in the page's free list.
    #[inline]
    pub(in crate::raw) fn next_free(&self) -> u32 {
        self.entry().next.get()
    }

    #[inline]
    pub(in crate::raw) fn set_next_free(&self, offset: u32) {
        self.entry().next.set(offset);
    }
}

impl Ref<Spare> {
    /// Visits the entry at `offset` in this entry's page, if there is one and it has this serial.
    #[inline]
    pub(in crate::raw) fn visit_in_page(&self, offset: u32, serial: u64) -> Option<Ref<Visit>> {
        // An id may be from a larger page, that was in the same slot or is in another engine.
        if offset >= self.header().capacity {
            return None;
        }
        // SAFETY: the page has such an entry, and by rule 1 this reference keeps the page.
        unsafe { Ref::visit(self.page().entry(offset), serial) }
    }

    /// Stores keys in the unused payload.
    #[inline]
    pub(in crate::raw) fn stow_keys(&mut self, keys: [EntryKey; KEYS_PER_SPARE]) {
        // SAFETY: rule 2.
        unsafe { self.entry().payload.set(Payload::of_keys(keys)) };
    }

    /// # Safety
    /// [`Self::stow_keys`] was the last to write the payload.
    #[inline]
    pub(in crate::raw) unsafe fn stowed_keys(&self) -> [EntryKey; KEYS_PER_SPARE] {
        // SAFETY: rule 2 rules out another writer, and the caller guarantees the type.
        unsafe { self.entry().payload.get().take() }
    }
}

/// The references that can give a task its id.
macro_rules! has_serial {
    ($($kind:ty),+) => {$(
        impl Ref<$kind> {
            /// The serial of the task's id, which is taken from `fresh` if it has none yet.
            #[inline]
            pub(in crate::raw) fn serial(&self, fresh: impl FnOnce() -> u64) -> u64 {
                self.entry().id.serial(fresh)
            }
        }
    )+};
}
has_serial!(Task, SweptTask);
