//! Every transition of an entry's state word.
//!
//! A transition is one successful compare-and-swap (here, a *swap*). It returns what its caller
//! must do next, with the references and the payload that the swap has granted. A *holder* is the
//! owner of `HELD`: a task's handle, or a sleep. A *message* is a push to the driver's inbox.
//!
//! # Why a reset may be lazy
//!
//! An entry in a wheel has a second atomic, `filed`: the tick by which its driver will *review* it.
//! In a review the driver reads the deadline from the word, and fires the timer only if that has
//! come. Otherwise it files the entry again. So moving the deadline to any tick from `filed` on
//! needs no message, and that is nearly every reset in a server. Only a deadline before `filed`
//! needs one.
//!
//! # A reset against an expiry
//!
//! Both are a compare-and-swap of the same word, so one comes first.
//!
//! - **The reset is first.** The driver's swap fails. It reads the new deadline, and files the
//!   entry for that.
//! - **The expiry is first.** It takes the entry out of the wheel and sets `FIRED`. A task is then
//!   still `ARMED`, so the reset succeeds: it clears `FIRED`, and pushes the entry to the inbox.
//!   The job in the executor's queue is now stale, which its claim finds out, unless the task
//!   has come due again by then. So a reset wins until a one-shot's claim clears `ARMED`. A sleep
//!   loses `ARMED` as it expires. Until its wake ends, a reset sets `ARMED` again, and the wake is
//!   then a spurious one.
//!
//! # A sleep's reset against the end of its wake
//!
//! The end of a wake usually clears `WAKER` and drops the waker (`raw::sleep` says why and when).
//! That is a swap too, so again one comes first.
//!
//! - **The reset is first.** The driver finds `ARMED`, and leaves the waker in the entry.
//! - **The end of the wake is first.** If it took the waker, the reset finds no `WAKER`, and fails.
//!   The sleep is then armed afresh, with the waker of its next poll.
//!
//! # A reset against a re-filing
//!
//! The driver stores a later `filed` and *then* swaps the word, even if no bit of it changes. A
//! holder swaps the word and *then* loads `filed`. If the holder's swap is first, the driver's
//! fails, and it tries again with the new deadline. If it is second, it acquires the new `filed`,
//! and the holder sends a message if its deadline is before that.

use std::convert::identity;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::Waker;

use super::payload::Payload;
use super::refs::{
    Job, Last, Linked, Queued, Ref, Running, Sleep, Spare, SweptSleep, SweptTask, Task, Visit,
    Waking,
};
use super::word::{ARMED, BUSY, DEAD, FIRED, HELD, JOB, Kind, LINKED, QUEUED, REPEAT, WAKER, Word};
use super::{Closure, Entry, EntryKey, Pack, Repeater};
use crate::clock::Tick;
use crate::os;
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed};

/// The holder's reference to a timer that has just been armed with a `P`.
type Armed<P> = (Ref<<P as Pack>::Holder>, Notify);

/// What the driver must be told of a new deadline, by `Shared::notify`.
#[must_use]
pub(in crate::raw) enum Notify {
    /// The driver will review the entry in time anyway.
    Nothing,
    /// The entry is in the inbox already, but the runner may have to take that sooner.
    Alert,
    /// The caller must push the entry to the inbox.
    Push(Ref<Queued>),
}

/// What is left after giving up a reference, for `Shared::dispose`.
#[must_use]
pub(in crate::raw) enum Released {
    /// Someone else still refers to the entry.
    Referenced,
    /// Only the wheel refers to the entry, so the driver must be asked to unlink it.
    Unlink(Ref<Queued>),
    /// Nobody refers to the entry, so the caller must free it.
    Free(Ref<Last>),
}

/// What is left after a handle, a sleep or a cancel by id has finished with an entry.
#[must_use]
pub(in crate::raw) enum Ended {
    /// This thread can reuse it.
    Spare(Ref<Spare>),
    Released(Released),
}

/// The outcome of moving a sleep's deadline.
pub(in crate::raw) struct Rearmed {
    pub(in crate::raw) had_expired: bool,
    pub(in crate::raw) notify: Notify,
}

/// The outcome of ending a sleep.
pub(in crate::raw) struct Disarmed {
    pub(in crate::raw) was_pending: bool,
    /// Absent if the entry had let go of its waker, or if a driver is using the waker and will drop
    /// it.
    pub(in crate::raw) waker: Option<Waker>,
    pub(in crate::raw) entry: Ended,
}

/// The outcome of waking a sleep.
pub(in crate::raw) struct Woken {
    /// Present if the entry has let go of its waker, which the driver must then drop.
    pub(in crate::raw) waker: Option<Waker>,
    /// During the wake the sleep was reset, and then ended by shutdown or dropped.
    pub(in crate::raw) is_still_waiting: bool,
    pub(in crate::raw) entry: Released,
}

/// What a driver must do with an entry that it has reviewed.
#[must_use]
pub(in crate::raw) enum Action {
    /// Put it in the wheel, for this tick.
    File(Ref<Linked>, Tick),
    /// Hand the due task to the executor.
    Dispatch(Ref<Job>),
    /// Wake the expired sleep.
    Wake(Ref<Waking>),
    /// Let go of it, since it has no place in the wheel.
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
    /// The next run is armed.
    Again(Ref<Job>, Notify),
    Ended {
        closure: Closure,
        /// The repeat came to its own end, and was not cancelled.
        is_complete: bool,
        released: Released,
    },
}

/// What shutdown found in an entry.
#[must_use]
pub(in crate::raw) enum Swept {
    /// No pending timer, and no payload to take.
    Nothing,
    /// A task that is left pending.
    Kept,
    /// A repeat in mid-run. It is now cancelled, and the thread that runs it drops it.
    Running,
    /// A sleep that was reset during its wake. It has now ended, and its driver drops the waker.
    Waking,
    Task(Ref<SweptTask>),
    Sleep(Ref<SweptSleep>),
}

/// Where a driver has just taken an entry from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::raw) enum Source {
    /// From the inbox. If the entry was in the wheel too, the driver has taken it out.
    Inbox,
    /// From the wheel, to fire if it is due.
    Due,
    /// From the wheel, only to be filed again or let go of.
    Early,
}

pub(super) struct State {
    word: AtomicU64,
    /// While the entry is linked, its driver will review it by this tick. Only the driver writes
    /// it, and the swaps of `word` order it.
    filed: AtomicU64,
}

/// How a transition is made.
impl State {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            filed: AtomicU64::new(0),
        }
    }

    /// Acquires, because a holder that finds the entry reusable goes on to overwrite a payload
    /// that others have read.
    #[inline]
    pub(super) fn load(&self) -> Word {
        Word(self.word.load(Acquire))
    }

    /// Any transition may be the one that hands over the payload or frees the entry. So each
    /// releases this thread's accesses, and acquires everyone else's.
    #[inline(always)]
    fn compare_and_swap(&self, old: Word, new: Word) -> Result<u64, u64> {
        new.debug_assert_legal();
        self.word
            .compare_exchange_weak(old.0, new.0, AcqRel, Relaxed)
    }

    /// Applies `transition` atomically, unless it returns `None`. It maps the old word to the new
    /// word and an outcome. It is called again whenever the swap fails, and only the last outcome
    /// is kept.
    #[inline(always)]
    fn try_apply<T>(&self, mut transition: impl FnMut(Word) -> Option<(Word, T)>) -> Option<T> {
        let mut old = Word(self.word.load(Relaxed));
        loop {
            let (new, outcome) = transition(old)?;
            match self.compare_and_swap(old, new) {
                Ok(_) => return Some(outcome),
                Err(changed) => old = Word(changed),
            }
        }
    }

    #[inline(always)]
    fn apply<T>(&self, mut transition: impl FnMut(Word) -> (Word, T)) -> T {
        self.try_apply(|old| Some(transition(old)))
            .expect("the transition never declines")
    }

    #[inline(always)]
    fn filed(&self) -> Tick {
        Tick(self.filed.load(Relaxed))
    }
}

/// The parts that several transitions share.
impl<K> Ref<K> {
    #[inline]
    fn state(&self) -> &State {
        &self.entry().state
    }

    /// A copy of the payload's bits, which owns nothing. A transition that both grants the payload
    /// and gives up the entry must take this copy beforehand, since the entry may be reused at
    /// once.
    #[inline(always)]
    fn payload(&self) -> Payload {
        // SAFETY: rules 2 and 3. Only a spare's owner writes the payload, and this reference keeps
        // the entry from being someone else's spare.
        unsafe { self.entry().payload.get() }
    }

    /// Finishes a transition that has removed a reference from `word`. Returns the word to swap in,
    /// and `outcome` of what is then left to do.
    #[inline(always)]
    fn released<T>(&self, word: Word, outcome: impl FnOnce(Released) -> T) -> (Word, T) {
        // A dead entry is not queued for unlinking, since its driver will purge the whole wheel.
        if word.any(ARMED | QUEUED | HELD | JOB | BUSY) || word.all(LINKED | DEAD) {
            (word, outcome(Released::Referenced))
        } else if word.any(LINKED) {
            (word.with(QUEUED), outcome(Released::Unlink(self.granted())))
        } else {
            (word, outcome(Released::Free(self.granted())))
        }
    }

    /// Gives up `flag`. An entry that had no reference at all is simply free.
    #[inline]
    fn give_up(self, flag: u64) -> Released {
        self.state()
            .apply(|old| self.released(old.without(flag), identity))
    }

    /// The word to swap in, and what to do next, so that the driver reviews the entry from its
    /// inbox.
    #[inline]
    fn queued(&self, word: Word) -> (Word, Notify) {
        if word.any(QUEUED) {
            (word, Notify::Alert)
        } else {
            (word.with(QUEUED), Notify::Push(self.granted()))
        }
    }

    /// Applies a `transition` that sets a deadline. Returns the word from before, and what the
    /// driver must be told.
    #[inline(always)]
    fn retime(&self, transition: impl Fn(Word) -> Option<Word>) -> Option<(Word, Notify)> {
        let state = self.state();
        let needs_message = |word: Word| {
            let is_filed_in_time = word.any(LINKED) && word.is_at_least(state.filed());
            !is_filed_in_time && word.is_waiting()
        };
        let (old, new, notify) = state.try_apply(|old| {
            let new = transition(old)?;
            // Before the swap, `filed` may be stale. Acting on it anyway usually saves a second
            // transition to set `QUEUED`.
            let (new, notify) = if needs_message(new) {
                self.queued(new)
            } else {
                (new, Notify::Nothing)
            };
            Some((new, (old, new, notify)))
        })?;
        // This is the load of `filed` that counts: see "A reset against a re-filing".
        let was_missed = matches!(notify, Notify::Nothing) && needs_message(new);
        let notify = if was_missed { self.queue() } else { notify };
        Some((old, notify))
    }

    #[cold]
    fn queue(&self) -> Notify {
        self.state().apply(|old| self.queued(old))
    }

    /// The closure, if the cancel that replaced the word `before` was granted it. A repeat in
    /// mid-run is dropped by the thread that runs it. This reference keeps the payload from being
    /// overwritten.
    #[inline(always)]
    fn cancelled_closure(&self, before: Word) -> Option<Closure> {
        if before.any(BUSY) {
            return None;
        }
        // SAFETY: rule 3. Clearing `ARMED` of a task that is not `BUSY` grants its payload.
        Some(unsafe { self.payload().into_closure(before.kind()) })
    }

    /// Turns this reference into a spare, if the entry `was_unvisited` when its id was revoked.
    /// Otherwise the last visitor inherits `HELD`.
    #[inline(always)]
    fn spare_if(self, was_unvisited: bool) -> Ended {
        if was_unvisited {
            Ended::Spare(self.granted())
        } else {
            Ended::Released(Released::Referenced)
        }
    }

    /// Decides what becomes of an entry, in a wheel that has got to tick `cursor`.
    #[inline(always)]
    fn reviewed(self, source: Source, cursor: Tick) -> Action {
        let state = self.state();
        let filed = state.filed();
        // An entry that comes out of the wheel before its tick is only cascading to a lower level.
        // If it is still wanted on that tick then `filed` stays true, and no holder needs to hear
        // of the move, so the swap can be saved.
        if source != Source::Inbox && cursor < filed {
            let word = Word(state.word.load(Relaxed));
            if word.is_waiting() && word.tick() == filed {
                return Action::File(self.granted(), filed);
            }
        }
        state.apply(|old| {
            let drivers_flag = if source == Source::Inbox {
                QUEUED
            } else {
                LINKED
            };
            let word = old.without(drivers_flag);
            let fired = word.with(FIRED);
            if !word.is_waiting() {
                self.released(word.without(LINKED), Action::Leave)
            } else if source != Source::Due || word.tick() > cursor {
                // An attempt that fails leaves `filed` wrong only until the next attempt, which
                // reads the deadline that any holder has set meanwhile.
                let tick = where_to_file(word, filed, cursor);
                state.filed.store(tick.0, Relaxed);
                (word.with(LINKED), Action::File(self.granted(), tick))
            } else if word.any(WAKER) {
                // A second grant of `BUSY` would give the waker two owners.
                assert!(!word.any(BUSY), "a wake must end before the next pass");
                (
                    fired.without(ARMED).with(BUSY),
                    Action::Wake(self.granted()),
                )
            } else if word.any(JOB) {
                // The job from before a reset is still in the executor's queue, and can run the
                // task.
                (fired, Action::Leave(Released::Referenced))
            } else {
                (fired.with(JOB), Action::Dispatch(self.granted()))
            }
        })
    }
}

/// Where the driver files an entry, so as to see it again by its deadline.
#[inline(always)]
fn where_to_file(word: Word, filed: Tick, cursor: Tick) -> Tick {
    /// Nearer than this many ticks, a second review would cost about as much as it could save.
    const MIN_DISTANCE_TO_FILE_EARLY: u64 = 128;
    let wanted = word.tick();
    let distance = wanted.0.saturating_sub(cursor.0);
    if !word.any(LINKED) {
        wanted
    } else if filed <= wanted {
        // The old tick is early enough, and keeping it keeps resets to that tick free of messages.
        filed
    } else if distance < MIN_DISTANCE_TO_FILE_EARLY {
        wanted
    } else {
        // The deadline has moved earlier, and may well do so again. Each such move costs a
        // message, whereas filing the entry early costs one more review.
        Tick(cursor.0 + distance / 8)
    }
}

impl Ref<Spare> {
    /// The tick that it was filed for a moment ago, if it was in a wheel.
    #[inline(always)]
    pub(in crate::raw) fn filed_for(&self) -> Option<Tick> {
        if self.word().is_linked() {
            Some(self.state().filed())
        } else {
            None
        }
    }

    /// Arms a timer. After shutdown, `value` comes back.
    #[inline(always)]
    pub(in crate::raw) fn arm<P: Pack>(
        self,
        value: P,
        tick: Tick,
    ) -> Result<Armed<P>, (P, Released)> {
        let payload = value.pack();
        // SAFETY: rule 2.
        unsafe { self.entry().payload.set(payload) };
        let transition = move |old: Word| {
            debug_assert!(old.any(DEAD) || old.is_reusable());
            if old.any(DEAD) {
                return None;
            }
            // Of the last timer's flags, only the driver's references remain.
            let kept = old.without(!(QUEUED | LINKED));
            Some(kept.with(ARMED | HELD | P::KIND as u64).at(tick))
        };
        match self.retime(transition) {
            Some((_, notify)) => Ok((self.granted(), notify)),
            // SAFETY: the entry was not armed, so the payload is still ours.
            None => Err((unsafe { P::unpack(payload) }, self.release())),
        }
    }

    pub(in crate::raw) fn release(self) -> Released {
        self.give_up(HELD)
    }
}

impl Ref<Task> {
    /// Moves the deadline, which makes any job stale. `None` if the task has started or ended.
    #[inline(always)]
    pub(in crate::raw) fn reset(&self, tick: Tick) -> Option<Notify> {
        let transition = move |old: Word| {
            if !old.any(ARMED) {
                return None;
            }
            Some(old.without(FIRED).at(tick))
        };
        let (_, notify) = self.retime(transition)?;
        Some(notify)
    }

    /// Cancels the task, calls `on_cancel`, and then gives `discard` the closure. False if the task
    /// has started or ended.
    #[inline(always)]
    pub(in crate::raw) fn cancel(
        &self,
        on_cancel: impl FnOnce(),
        discard: impl FnOnce(Closure),
    ) -> bool {
        let transition = |old: Word| {
            if !old.any(ARMED) {
                return None;
            }
            Some((old.without(ARMED | FIRED), old))
        };
        let Some(before) = self.state().try_apply(transition) else {
            return false;
        };
        on_cancel();
        if let Some(closure) = self.cancelled_closure(before) {
            discard(closure);
        }
        true
    }

    /// Gives up the handle, and leaves a pending timer running.
    #[inline(always)]
    pub(in crate::raw) fn end(self) -> Ended {
        if !self.word().is_reusable() {
            return Ended::Released(self.give_up(HELD));
        }
        let was_unvisited = self.entry().id.revoke();
        self.spare_if(was_unvisited)
    }
}

impl Ref<Sleep> {
    /// Moves the deadline. `None` if the entry has let go of its waker, or after shutdown.
    #[inline(always)]
    pub(in crate::raw) fn rearm(&self, tick: Tick) -> Option<Rearmed> {
        let transition = move |old: Word| {
            if old.any(DEAD) || !old.any(WAKER) {
                return None;
            }
            Some(old.without(FIRED).with(ARMED).at(tick))
        };
        let (old, notify) = self.retime(transition)?;
        let had_expired = !old.any(ARMED);
        Some(Rearmed {
            had_expired,
            notify,
        })
    }

    /// Ends the sleep. If a driver is using the waker, giving up `HELD` tells that driver to drop
    /// it.
    #[inline(always)]
    pub(in crate::raw) fn disarm(self) -> Disarmed {
        let (before, entry) = self.state().apply(|old| {
            let was_swept = old.any(DEAD) && !old.any(WAKER);
            if old.any(BUSY) || was_swept {
                let word = old.without(ARMED | HELD);
                self.released(word, |released| (old, Ended::Released(released)))
            } else {
                let spare = Ended::Spare(self.granted());
                (old.without(ARMED | WAKER), (old, spare))
            }
        });
        let mut waker = None;
        if before.any(WAKER) && !before.any(BUSY) {
            // SAFETY: rule 3. Clearing `WAKER` granted the waker, and the entry is now our spare.
            waker = Some(unsafe { self.payload().take() });
        }
        Disarmed {
            was_pending: before.is_pending(),
            waker,
            entry,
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
        // SAFETY: the caller's promise. The reference is returned only if the visit is counted.
        let visitor = unsafe { Self::from_raw(entry) };
        if visitor.entry().id.visit(serial) {
            Some(visitor)
        } else {
            None
        }
    }

    /// Cancels the task, and gives `on_cancel` its closure. If the entry becomes a spare, its next
    /// timer has `next_serial`.
    #[inline(always)]
    pub(in crate::raw) fn cancel(
        self,
        next_serial: u64,
        on_cancel: impl FnOnce(Option<Closure>),
    ) -> Ended {
        // If nobody else would be left to recycle the entry, the visitor takes `HELD` to do so.
        let is_alone = |word: Word| !word.any(HELD | JOB | BUSY);
        let before = self.state().try_apply(|old| {
            if !old.any(ARMED) {
                return None;
            }
            let taken = if is_alone(old) { HELD } else { 0 };
            Some((old.without(ARMED | FIRED).with(taken), old))
        });
        if let Some(before) = before {
            on_cancel(self.cancelled_closure(before));
        }
        if before.is_some_and(is_alone) {
            let was_unvisited = self.entry().id.leave_and_renew(next_serial);
            self.spare_if(was_unvisited)
        } else if self.entry().id.leave() {
            // The id was revoked during this visit, so this last visitor has inherited the entry.
            Ended::Released(self.give_up(HELD))
        } else {
            Ended::Released(Released::Referenced)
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
            assert!(std::ptr::eq(linked.entry(), self.entry()), "a wrong place");
        }
        self.reviewed(Source::Inbox, cursor)
    }

    /// Gives up an entry that a closed inbox has refused.
    pub(in crate::raw) fn release(self) -> Released {
        self.give_up(QUEUED)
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
        let payload = self.payload();
        let (before, released) = self.state().apply(|old| {
            let new = if !old.is_due() {
                old.without(JOB)
            } else if old.any(REPEAT) {
                // A repeat keeps `FIRED`. A reset clears it, which `Ref::<Running>::run` notices.
                old.with(BUSY)
            } else {
                old.without(ARMED | JOB)
            };
            self.released(new, |released| (old, released))
        });
        if !before.is_due() {
            Claim::Stale(released)
        } else if before.any(REPEAT) {
            Claim::Repeat(self.granted(), before.tick())
        } else {
            // SAFETY: rule 3. The claim granted the payload of a one-shot.
            Claim::Once(unsafe { payload.into_closure(Kind::Once) }, released)
        }
    }

    /// Keeps the job if its task is due, and otherwise gives it up.
    pub(in crate::raw) fn keep_if_due(self) -> Result<Self, Released> {
        let released = self.state().try_apply(|old| {
            if old.is_due() {
                return None;
            }
            Some(self.released(old.without(JOB), identity))
        });
        match released {
            Some(released) => Err(released),
            None => Ok(self),
        }
    }

    /// Gives up the job and leaves the task as it is.
    pub(in crate::raw) fn release(self) -> Released {
        self.give_up(JOB)
    }

    /// Gives up the job, and cancels the task if it is due.
    pub(in crate::raw) fn cancel(self) -> (Option<Closure>, Released) {
        let payload = self.payload();
        let (before, released) = self.state().apply(|old| {
            let gone = if old.is_due() { ARMED | FIRED } else { 0 };
            self.released(old.without(gone | JOB), |released| (old, released))
        });
        if !before.is_due() {
            return (None, released);
        }
        // SAFETY: rule 3. The cancel granted the payload, of this kind.
        let closure = unsafe { payload.into_closure(before.kind()) };
        (Some(closure), released)
    }
}

impl Ref<Running> {
    /// Makes one run. `run` returns the tick of the next, if the plan has one.
    pub(in crate::raw) fn run(self, run: impl FnOnce(&mut Repeater) -> Option<Tick>) -> Finish {
        let payload = self.payload();
        // SAFETY: rule 4. The borrow of the repeat ends before `BUSY` does.
        let next = run(unsafe { &mut *payload.take::<*mut Repeater>() });
        let again = |old: Word| {
            if !old.any(ARMED) {
                return None;
            }
            let planned = next?;
            // A reset during the run has cleared `FIRED`, and its deadline overrides the plan.
            let tick = if old.any(FIRED) { planned } else { old.tick() };
            Some(old.without(BUSY | FIRED).at(tick))
        };
        if let Some((_, notify)) = self.retime(again) {
            return Finish::Again(self.granted(), notify);
        }
        // There is no next run. A repeat that is still armed expires, and one that was cancelled
        // stays so.
        let (is_complete, released) = self.state().apply(|old| {
            let ended = if old.any(ARMED) { old.with(FIRED) } else { old };
            self.released(ended.without(ARMED | BUSY | JOB), |released| {
                (old.any(ARMED), released)
            })
        });
        // SAFETY: rule 3. The transition granted the payload, which is a repeat.
        let closure = unsafe { payload.into_closure(Kind::Repeat) };
        Finish::Ended {
            closure,
            is_complete,
            released,
        }
    }
}

impl Ref<Waking> {
    #[inline]
    fn waker(&self) -> ManuallyDrop<Waker> {
        // SAFETY: rules 3 and 4. The copy is dropped only if a transition grants it.
        ManuallyDrop::new(unsafe { self.payload().take() })
    }

    /// Prefetches so many cache `lines` of the async task that the waker points to.
    #[inline]
    pub(in crate::raw) fn prefetch_task(&self, lines: usize) {
        let task = self.waker().data().cast::<u8>();
        for line in 0..lines {
            os::prefetch(task.wrapping_add(64 * line));
        }
    }

    /// Lends the waker to `wake`, and then takes it out of the entry.
    ///
    /// The waker stays in the entry only if the sleep still exists, and either the sleep was reset
    /// during the wake or `keeps_waker` says so.
    #[inline]
    pub(in crate::raw) fn wake(
        self,
        keeps_waker: impl FnOnce(&Waker) -> bool,
        wake: impl FnOnce(&Waker),
    ) -> Woken {
        let waker = self.waker();
        let keeps_waker = keeps_waker(&waker);
        wake(&waker);
        let stays = |word: Word| {
            let has_sleep = word.any(HELD) && !word.any(DEAD);
            has_sleep && (keeps_waker || word.any(ARMED))
        };
        let (before, entry) = self.state().apply(|old| {
            let gone = if stays(old) { BUSY } else { BUSY | WAKER };
            self.released(old.without(gone), |released| (old, released))
        });
        let waker = if stays(before) {
            None
        } else {
            Some(ManuallyDrop::into_inner(waker))
        };
        Woken {
            waker,
            is_still_waiting: !before.is_expired(),
            entry,
        }
    }
}

impl Swept {
    /// Cancels whatever timer `entry` holds, and marks the entry dead. A pending timer of one of
    /// the `kept` kinds is left as it is.
    ///
    /// # Safety
    /// `entry` is in a page that is not freed during this call.
    #[inline]
    pub(in crate::raw) unsafe fn sweep(entry: NonNull<Entry>, kept: &[Kind]) -> Self {
        // SAFETY: the caller's promise. This reference owns no flag, and is not returned.
        let any = unsafe { Ref::<()>::from_raw(entry) };
        any.state().apply(|old| {
            let cancelled = if old.any(ARMED) { ARMED | FIRED } else { 0 };
            let dead = old.without(cancelled).with(DEAD);
            let taken = dead.without(WAKER).with(BUSY);
            if old.any(ARMED) && kept.contains(&old.kind()) {
                (old, Self::Kept)
            } else if old.any(BUSY) {
                // Another thread is using the payload, and will drop it.
                if !old.any(ARMED) {
                    (dead, Self::Nothing)
                } else if old.any(WAKER) {
                    (dead, Self::Waking)
                } else {
                    (dead, Self::Running)
                }
            } else if old.any(WAKER) {
                // A sleep that has expired may still have its waker.
                (taken, Self::Sleep(any.granted()))
            } else if old.any(ARMED) {
                (taken, Self::Task(any.granted()))
            } else {
                (dead, Self::Nothing)
            }
        })
    }
}

impl Ref<SweptTask> {
    #[inline]
    pub(in crate::raw) fn take(self) -> (Closure, Released) {
        // SAFETY: rule 3. The sweep granted the payload, and a dead entry's kind never changes.
        let closure = unsafe { self.payload().into_closure(self.word().kind()) };
        (closure, self.give_up(BUSY))
    }
}

impl Ref<SweptSleep> {
    pub(in crate::raw) fn take(self) -> (Waker, Released) {
        // SAFETY: rule 3. The sweep granted the payload, which is a waker.
        let waker = unsafe { self.payload().take() };
        (waker, self.give_up(BUSY))
    }
}

#[cfg(test)]
mod tests;
