//! References to an entry, as types that its transitions consume.
//!
//! A `Ref<K>` owns something that keeps an entry alive, usually one of its flags, and `K` says what.
//! It cannot be copied, since a copy would be a second owner. A transition that gives the flag up
//! takes the `Ref` by value, and returns whatever the caller has in its place: another `Ref`, the
//! payload, or nothing. So the compiler rejects any use of an entry after its reference has gone.
//!
//! A `Ref` has no destructor, because giving one up may leave work to do that needs the engine.
//! Dropping one leaks the entry.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::Waker;

use super::payload::{KEYS_PER_SPARE, Payload};
use super::state::{self, Source, State};
use super::word::{BUSY, Kind};
use super::{Closure, Entry, EntryKey, Header, Home, Pack, Page, Repeater, Word};
use crate::clock::Tick;
use crate::os;
use crate::raw::Shared;
use crate::sync::Arc;

/// Owns `HELD`, for a task's handle.
pub(in crate::raw) enum Task {}
/// Owns `HELD`, for a sleep.
pub(in crate::raw) enum Sleep {}
/// Is alone in reaching the payload, and so may arm the entry. It owns `HELD`, unless the entry is
/// straight from the slab. The entry may still be in a wheel or an inbox.
pub(in crate::raw) enum Spare {}
/// Owns `QUEUED`, and with it the link to the next entry.
pub(in crate::raw) enum Queued {}
/// Owns `LINKED`, and with it the place in the wheel.
pub(in crate::raw) enum Linked {}
/// Owns `JOB`.
pub(in crate::raw) enum Job {}
/// Owns `JOB` and `BUSY`, on a repeat.
pub(in crate::raw) enum Running {}
/// Owns `BUSY`, on a sleep that has expired.
pub(in crate::raw) enum Waking {}
/// Owns `BUSY`, and the closure of a task that shutdown has cancelled.
pub(in crate::raw) enum SweptTask {}
/// Owns `BUSY`, and the waker of a sleep that shutdown has ended.
pub(in crate::raw) enum SweptSleep {}
/// Is counted as a visitor in the id word.
pub(in crate::raw) enum Visit {}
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

/// The holder's reference to a timer that has just been armed with a `P`.
type Armed<P> = (Ref<<P as Pack>::Holder>, Notify);

/// What the driver must be told of a new deadline, by `ThreadContext::notify`.
#[must_use]
pub(in crate::raw) enum Notify {
    Nothing,
    Alert,
    Push(Ref<Queued>),
}

/// What is left after giving up a reference, for `Shared::dispose`.
#[must_use]
pub(in crate::raw) enum Released {
    /// Someone else still refers to the entry.
    Referenced,
    /// Only the wheel does, so the driver must be asked to unlink it.
    Unlink(Ref<Queued>),
    Free(Ref<Free>),
}

/// What is left after a handle, a sleep or a cancel by id has finished with an entry.
#[must_use]
pub(in crate::raw) enum Ended {
    /// This thread can reuse it.
    Spare(Ref<Spare>),
    Released(Released),
}

/// What a driver must do with an entry that it has reviewed.
#[must_use]
pub(in crate::raw) enum Action {
    File(Ref<Linked>, Tick),
    Dispatch(Ref<Job>),
    Wake(Ref<Waking>),
    Leave(Released),
}

/// The outcome of trying to start a task.
#[must_use]
pub(in crate::raw) enum Claim {
    /// It was reset or cancelled first.
    Stale(Released),
    Once(Closure, Released),
    /// The repeat, and the tick that this run was due on.
    Repeat(Ref<Running>, Tick),
}

/// What follows one run of a repeat.
#[must_use]
pub(in crate::raw) enum Finish {
    Again(Ref<Job>, Notify),
    Ended {
        closure: Closure,
        cancelled: bool,
        released: Released,
    },
}

/// What shutdown found in an entry.
#[must_use]
pub(in crate::raw) enum Swept {
    Nothing,
    /// A task that is left pending.
    Kept,
    /// A repeat in mid-run. It is now cancelled, and its runner drops it.
    Running,
    /// A sleep that was reset during its wake. It has now ended, and its driver drops the waker.
    Waking,
    Task(Ref<SweptTask>),
    Sleep(Ref<SweptSleep>),
}

/// What any reference allows.
impl<K> Ref<K> {
    /// # Safety
    /// `entry` is in a live page, and the caller owns what `K` stands for, and hands it over.
    #[inline]
    pub(in crate::raw) unsafe fn from_raw(entry: NonNull<Entry>) -> Self {
        Self(entry, PhantomData)
    }

    /// The reference that a transition has just granted. Each call in this file is beside the
    /// transition's outcome, which is what makes the types true.
    #[inline]
    fn granted<New>(&self) -> Ref<New> {
        Ref(self.0, PhantomData)
    }

    /// A transition that may give up this reference must be called on the state alone, and the
    /// entry not used after it: another thread may free the page at once.
    #[inline]
    fn entry(&self) -> &Entry {
        // SAFETY: rule 1.
        let entry = unsafe { self.0.as_ref() };
        entry.canary.touch();
        entry
    }

    #[inline]
    fn state(&self) -> &State {
        &self.entry().state
    }

    #[inline]
    fn notify(&self, notify: state::Notify) -> Notify {
        match notify {
            state::Notify::Nothing => Notify::Nothing,
            state::Notify::Alert => Notify::Alert,
            state::Notify::Push => Notify::Push(self.granted()),
        }
    }

    #[inline]
    fn released(self, released: state::Released) -> Released {
        match released {
            state::Released::Referenced => Released::Referenced,
            state::Released::Unlink => Released::Unlink(self.granted()),
            state::Released::Free if self.entry().id.revoke() => Released::Free(self.granted()),
            // The last visitor frees it.
            state::Released::Free => Released::Referenced,
        }
    }

    /// Gives up `HELD`.
    #[inline]
    fn release_hold(self) -> Released {
        let released = self.state().release_hold();
        self.released(released)
    }

    /// Turns `HELD` into a spare, if `word` shows that nobody else can reach the payload.
    #[inline(always)]
    fn ended(self, word: Word) -> Ended {
        if !word.is_reusable() {
            Ended::Released(self.release_hold())
        } else if self.entry().id.revoke() {
            Ended::Spare(self.granted())
        } else {
            // The last visitor inherits `HELD`.
            Ended::Released(Released::Referenced)
        }
    }

    #[inline]
    pub(in crate::raw) fn word(&self) -> Word {
        self.state().load()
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

    #[inline]
    pub(in crate::raw) fn is_of_set(&self, set: u64) -> bool {
        self.entry().tag.names(set) || self.shared().number == set
    }

    /// Checks that the entry's key may be stored in something of `home`'s.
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
    /// Arms a timer. After shutdown, `value` comes back.
    #[inline(always)]
    pub(in crate::raw) fn arm<P: Pack>(
        self,
        value: P,
        tick: Tick,
    ) -> Result<Armed<P>, (P, Released)> {
        let (entry, payload) = (self.entry(), value.pack());
        // SAFETY: rule 2.
        unsafe { entry.payload.set(payload) };
        match entry.state.arm(P::KIND, tick) {
            Some(notify) => Ok((self.granted(), self.notify(notify))),
            // SAFETY: the entry was not armed, so the payload is still ours.
            None => Err((unsafe { P::unpack(payload) }, self.release())),
        }
    }

    pub(in crate::raw) fn release(self) -> Released {
        self.release_hold()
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
        // SAFETY: rule 2 rules out another writer, and the caller vouches for the type.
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

impl<K> Ref<K> {
    /// The closure, if the cancel that replaced `before` made it ours. A repeat in mid-run is its
    /// runner's to drop. This reference keeps the payload from being overwritten.
    #[inline(always)]
    fn cancelled_closure(&self, before: Word) -> Option<Closure> {
        // SAFETY: rule 3. Clearing `ARMED` of a task that is not `BUSY` grants its payload.
        (!before.any(BUSY))
            .then(|| unsafe { self.entry().payload.get().into_closure(before.kind()) })
    }
}

impl Ref<Task> {
    /// Moves the deadline. `None` if the task has started or ended.
    #[inline(always)]
    pub(in crate::raw) fn reset(&self, tick: Tick) -> Option<Notify> {
        self.state().reset(tick).map(|notify| self.notify(notify))
    }

    /// Cancels the task, calls `on_cancel`, and then drops the closure. False if the task has
    /// started or ended.
    #[inline(always)]
    pub(in crate::raw) fn cancel(&self, on_cancel: impl FnOnce()) -> bool {
        let Some(before) = self.state().cancel() else {
            return false;
        };
        on_cancel();
        drop(self.cancelled_closure(before));
        true
    }

    /// Gives up the handle, and leaves a pending timer running.
    #[inline(always)]
    pub(in crate::raw) fn end(self) -> Ended {
        let word = self.word();
        self.ended(word)
    }
}

impl Ref<Sleep> {
    /// Moves the deadline, and says whether the sleep had expired. `None` after shutdown.
    #[inline(always)]
    pub(in crate::raw) fn rearm(&self, tick: Tick) -> Option<(bool, Notify)> {
        let (had_expired, notify) = self.state().rearm(tick)?;
        Some((had_expired, self.notify(notify)))
    }

    /// Ends the sleep. Says whether it was pending, and returns its waker unless that is in use.
    #[inline(always)]
    pub(in crate::raw) fn disarm(self) -> (bool, Option<Waker>, Ended) {
        match self.state().disarm() {
            (before, None) => {
                // SAFETY: rule 3. The transition granted the waker, and left us `HELD`.
                let waker = unsafe { self.entry().payload.get().take() };
                let spare = Ended::Spare(self.granted());
                (before.is_pending(), Some(waker), spare)
            }
            (before, Some(released)) => {
                let ended = Ended::Released(self.released(released));
                (before.is_pending(), None, ended)
            }
        }
    }
}

impl Ref<Visit> {
    /// Visits `entry`, if it has this serial.
    ///
    /// # Safety
    /// `entry` is in a page that is not freed during this call.
    #[inline]
    pub(in crate::raw) unsafe fn visit(entry: NonNull<Entry>, serial: u64) -> Option<Self> {
        let visitor = Self(entry, PhantomData);
        visitor.entry().id.visit(serial).then_some(visitor)
    }

    /// Cancels the task, and gives `on_cancel` its closure.
    #[inline]
    pub(in crate::raw) fn cancel(self, on_cancel: impl FnOnce(Option<Closure>)) -> Ended {
        let Some((before, took_hold)) = self.state().cancel_by_id() else {
            return Ended::Released(self.leave());
        };
        on_cancel(self.cancelled_closure(before));
        if !took_hold {
            Ended::Released(self.leave())
        } else if self.entry().id.leave_and_revoke() {
            // There is no handle, job or run, so the entry is reusable.
            Ended::Spare(self.granted())
        } else {
            // The last visitor inherits `HELD`.
            Ended::Released(Released::Referenced)
        }
    }

    #[inline]
    fn leave(self) -> Released {
        if self.entry().id.leave() {
            self.release_hold()
        } else {
            Released::Referenced
        }
    }
}

impl<K> Ref<K> {
    #[inline(always)]
    fn reviewed(self, source: Source, cursor: Tick) -> Action {
        match self.state().review(source, cursor) {
            state::Action::File(tick) => Action::File(self.granted(), tick),
            state::Action::Dispatch => Action::Dispatch(self.granted()),
            state::Action::Wake => Action::Wake(self.granted()),
            state::Action::Leave(released) => Action::Leave(self.released(released)),
        }
    }
}

impl Ref<Queued> {
    #[inline]
    pub(in crate::raw) fn next(&self) -> EntryKey {
        EntryKey(self.entry().next.get())
    }

    #[inline]
    pub(in crate::raw) fn set_next(&self, next: EntryKey) {
        self.entry().next.set(next.0);
    }

    /// Reviews an entry from the inbox. If it is in the driver's wheel too, `unlink` is given its
    /// key and its place there, and must take it out. Nothing fires straight from the inbox.
    #[inline(always)]
    pub(in crate::raw) fn review(
        self,
        cursor: Tick,
        unlink: impl FnOnce(EntryKey, u32) -> Ref<Linked>,
    ) -> Action {
        if self.word().is_linked() {
            let linked = unlink(self.key(), self.entry().place.get());
            assert!(linked.0 == self.0, "another entry was in its place");
        }
        self.reviewed(Source::Inbox, cursor)
    }

    /// Gives up an entry that a closed inbox has refused.
    pub(in crate::raw) fn release(self) -> Released {
        let released = self.state().unqueue();
        self.released(released)
    }
}

impl Ref<Linked> {
    #[inline]
    pub(in crate::raw) fn set_place(&self, place: u32) {
        self.entry().place.set(place);
    }

    /// Reviews an entry from the wheel.
    #[inline(always)]
    pub(in crate::raw) fn review(self, source: Source, cursor: Tick) -> Action {
        assert!(source != Source::Inbox);
        self.reviewed(source, cursor)
    }
}

impl Ref<Job> {
    /// Starts the task, unless it has been reset or cancelled since it came due.
    #[inline]
    pub(in crate::raw) fn claim(self) -> Claim {
        // SAFETY: rule 3. It is copied first, since the claim may give up the entry.
        let payload = unsafe { self.entry().payload.get() };
        match self.state().claim() {
            state::Claim::Stale(released) => Claim::Stale(self.released(released)),
            state::Claim::Once(released) => {
                // SAFETY: the claim granted the payload of a one-shot.
                let closure = unsafe { payload.into_closure(Kind::Once) };
                Claim::Once(closure, self.released(released))
            }
            state::Claim::Repeat(tick) => Claim::Repeat(self.granted(), tick),
        }
    }

    /// Keeps the job if its task is due, and otherwise gives it up.
    pub(in crate::raw) fn keep_if_due(self) -> Result<Self, Released> {
        match self.state().drop_stale_job() {
            None => Ok(self),
            Some(released) => Err(self.released(released)),
        }
    }

    /// Gives up the job and leaves the task as it is.
    pub(in crate::raw) fn release(self) -> Released {
        let released = self.state().release_job();
        self.released(released)
    }

    /// Gives up the job, and cancels the task if it is due.
    pub(in crate::raw) fn cancel(self) -> (Option<Closure>, Released) {
        // SAFETY: rule 3. It is copied first, since the transition may give up the entry.
        let payload = unsafe { self.entry().payload.get() };
        let (cancelled, released) = self.state().cancel_job();
        // SAFETY: the transition granted the payload, of this kind.
        let closure = cancelled.map(|kind| unsafe { payload.into_closure(kind) });
        (closure, self.released(released))
    }
}

impl Ref<Running> {
    /// Makes one run. `run` returns the tick of the next, if the plan has one.
    pub(in crate::raw) fn run(self, run: impl FnOnce(&mut Repeater) -> Option<Tick>) -> Finish {
        // SAFETY: rules 3 and 4. The borrow of the repeat ends before `BUSY` does.
        let (payload, next) = unsafe {
            let payload = self.entry().payload.get();
            (payload, run(&mut *payload.take::<*mut Repeater>()))
        };
        match self.state().finish(next) {
            state::Finish::Again(notify) => Finish::Again(self.granted(), self.notify(notify)),
            state::Finish::Ended {
                cancelled,
                released,
            } => Finish::Ended {
                // SAFETY: the transition granted the payload, which is a repeat.
                closure: unsafe { payload.into_closure(Kind::Repeat) },
                cancelled,
                released: self.released(released),
            },
        }
    }
}

impl Ref<Waking> {
    /// Starts loading what the waker points to.
    #[inline]
    pub(in crate::raw) fn prefetch_task(&self) {
        // SAFETY: rules 3 and 4. The copy is only read.
        let waker = ManuallyDrop::new(unsafe { self.entry().payload.get().take::<Waker>() });
        os::prefetch(waker.data());
    }

    /// Lends the waker to `wake`. If the sleep was dropped or swept meanwhile, returns the waker
    /// and whether its task is still waiting, which it is if it reset the sleep before the sweep.
    #[inline]
    pub(in crate::raw) fn wake(
        self,
        wake: impl FnOnce(&Waker),
    ) -> (Option<(Waker, bool)>, Released) {
        // SAFETY: rules 3 and 4. It becomes ours only if the transition below says so.
        let waker = ManuallyDrop::new(unsafe { self.entry().payload.get().take::<Waker>() });
        wake(&waker);
        let (before, released) = self.state().end_wake();
        let owned = before.map(|word| (ManuallyDrop::into_inner(waker), !word.is_expired()));
        (owned, self.released(released))
    }
}

impl Swept {
    /// Cancels whatever timer `entry` holds, and marks it dead, unless its kind is `kept`.
    ///
    /// # Safety
    /// `entry` is in a page that is not freed during this call.
    #[inline]
    pub(in crate::raw) unsafe fn sweep(entry: NonNull<Entry>, kept: &[Kind]) -> Self {
        let any = Ref::<()>(entry, PhantomData);
        match any.state().sweep(kept) {
            state::Swept::Kept => Self::Kept,
            state::Swept::Nothing => Self::Nothing,
            state::Swept::InUse(Kind::Waker) => Self::Waking,
            state::Swept::InUse(_) => Self::Running,
            state::Swept::Taken(Kind::Waker) => Self::Sleep(any.granted()),
            state::Swept::Taken(_) => Self::Task(any.granted()),
        }
    }
}

impl Ref<SweptTask> {
    #[inline]
    pub(in crate::raw) fn take(self) -> (Closure, Released) {
        // SAFETY: rule 3. The sweep granted the payload, and a dead entry's kind never changes.
        let closure = unsafe { self.entry().payload.get().into_closure(self.word().kind()) };
        let released = self.state().end_sweep();
        (closure, self.released(released))
    }
}

impl Ref<SweptSleep> {
    pub(in crate::raw) fn take(self) -> (Waker, Released) {
        // SAFETY: rule 3. The sweep granted the payload, which is a waker.
        let waker = unsafe { self.entry().payload.get().take() };
        let released = self.state().end_sweep();
        (waker, self.released(released))
    }
}
