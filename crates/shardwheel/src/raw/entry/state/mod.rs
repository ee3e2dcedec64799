//! Every transition of an entry's state word.
//!
//! A transition is one successful compare-and-swap (here, a *swap*). It returns what its caller must do
//! next, with the references and the payload that the swap has granted.
//!
//! # Why a reset may be lazy
//!
//! An entry in a wheel has a second atomic, `filed`: the tick by which its driver will look at it
//! again. When the driver looks, it reads the deadline from the word, and fires the timer only if
//! that has come. Otherwise it files the entry again. So moving the deadline to any tick from
//! `filed` on needs no message, and that is nearly every reset in a server. Only a deadline
//! before `filed` needs the entry pushed to the driver's inbox.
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
//!   loses `ARMED` as it expires, but a reset sets it again, and the wake is then a spurious one.
//!
//! # A reset against a re-filing
//!
//! The driver stores a later `filed` and *then* swaps the word, even if no bit of it changes. A
//! holder swaps the word and *then* loads `filed`. If the holder's swap is first, the driver's
//! fails, and it tries again with the new deadline. If it is second, it acquires the new `filed`,
//! and the holder sends a message if its deadline is before that.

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
    /// Absent if the entry had let go of it, or if a driver is using it and will drop it.
    pub(in crate::raw) waker: Option<Waker>,
    pub(in crate::raw) entry: Ended,
}

/// The outcome of waking a sleep.
pub(in crate::raw) struct Woken {
    /// Present if the entry has let go of it.
    pub(in crate::raw) waker: Option<Waker>,
    /// During the wake the sleep was reset, and then ended by shutdown or dropped.
    pub(in crate::raw) is_still_waiting: bool,
    pub(in crate::raw) entry: Released,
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
    /// It has ended, by itself if the flag is true, and otherwise by a cancel.
    Ended(Closure, bool, Released),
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

/// Where a driver has just taken an entry from. One from the inbox is out of the wheel as well.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::raw) enum Source {
    Inbox,
    /// From the wheel, to fire if it is due.
    Due,
    /// From the wheel, only to be filed again or let go of.
    Early,
}

pub(super) struct State {
    word: AtomicU64,
    /// While the entry is linked, its driver will look at it by this tick. Only the driver writes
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

    /// Applies `step` atomically, unless it declines.
    #[inline(always)]
    fn try_apply<T>(&self, mut step: impl FnMut(Word) -> Option<(Word, T)>) -> Option<T> {
        let mut old = Word(self.word.load(Relaxed));
        loop {
            let (new, outcome) = step(old)?;
            match self.compare_and_swap(old, new) {
                Ok(_) => return Some(outcome),
                Err(changed) => old = Word(changed),
            }
        }
    }

    #[inline(always)]
    fn apply<T>(&self, mut step: impl FnMut(Word) -> (Word, T)) -> T {
        self.try_apply(|old| Some(step(old)))
            .expect("the step never declines")
    }

    #[inline(always)]
    fn filed(&self) -> Tick {
        Tick(self.filed.load(Relaxed))
    }
}

/// The steps that several transitions share.
impl<K> Ref<K> {
    #[inline]
    fn state(&self) -> &State {
        &self.entry().state
    }

    /// A copy of the payload's bits, which owns nothing. A transition that both grants the payload
    /// and gives up the entry needs one from before it.
    #[inline(always)]
    fn payload(&self) -> Payload {
        // SAFETY: rules 2 and 3. Only a spare's owner writes it, and this is not someone else's spare.
        unsafe { self.entry().payload.get() }
    }

    /// Completes a word from which a reference has just been removed, with what is left to do.
    #[inline(always)]
    fn released<T>(&self, word: Word, outcome: impl FnOnce(Released) -> T) -> (Word, T) {
        // A driver that is closing looks at all that it has.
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
            .apply(|old| self.released(old.without(flag), |it| it))
    }

    #[inline]
    fn queued(&self, word: Word) -> (Word, Notify) {
        match word.any(QUEUED) {
            true => (word, Notify::Alert),
            false => (word.with(QUEUED), Notify::Push(self.granted())),
        }
    }

    /// Applies a `step` that sets a deadline. Returns the word from before, and whether the driver
    /// must be told.
    #[inline(always)]
    fn retime(&self, step: impl Fn(Word) -> Option<Word>) -> Option<(Word, Notify)> {
        let state = self.state();
        let is_unseen = |word: Word| {
            let is_filed_by = word.any(LINKED) && word.is_at_least(state.filed());
            !is_filed_by && word.is_waiting()
        };
        let (old, new, notify) = state.try_apply(|old| {
            let new = step(old)?;
            // Before the swap, `filed` is only a guess. It usually saves a second transition.
            let (new, notify) = match is_unseen(new) {
                true => self.queued(new),
                false => (new, Notify::Nothing),
            };
            Some((new, (old, new, notify)))
        })?;
        // This is the load of `filed` that counts: see "A reset against a re-filing".
        let was_missed = matches!(notify, Notify::Nothing) && is_unseen(new);
        Some((old, if was_missed { self.queue() } else { notify }))
    }

    #[cold]
    fn queue(&self) -> Notify {
        self.state().apply(|old| self.queued(old))
    }

    /// The closure, if the cancel that replaced `before` made it ours. A repeat in mid-run is its
    /// runner's to drop. This reference keeps the payload from being overwritten.
    #[inline(always)]
    fn cancelled_closure(&self, before: Word) -> Option<Closure> {
        // SAFETY: rule 3. Clearing `ARMED` of a task that is not `BUSY` grants its payload.
        (!before.any(BUSY)).then(|| unsafe { self.payload().into_closure(before.kind()) })
    }

    /// Turns `HELD` into a spare if the id's end `was_unvisited`. Otherwise the last visitor inherits it.
    #[inline(always)]
    fn spare_if(self, was_unvisited: bool) -> Ended {
        match was_unvisited {
            true => Ended::Spare(self.granted()),
            false => Ended::Released(Released::Referenced),
        }
    }

    /// Decides what becomes of an entry, in a wheel that has got to tick `cursor`.
    #[inline(always)]
    fn reviewed(self, source: Source, cursor: Tick) -> Action {
        let (state, filed) = (self.state(), self.state().filed());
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
            let word = old.without(if source == Source::Inbox {
                QUEUED
            } else {
                LINKED
            });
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
                // The job from before a reset is still in the executor's queue, and serves again.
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
    /// Nearer than this many ticks, a second look would cost about as much as it could save.
    const NOT_WORTH_IT: u64 = 128;
    let wanted = word.tick();
    let distance = wanted.0.saturating_sub(cursor.0);
    if !word.any(LINKED) {
        wanted
    } else if filed <= wanted {
        filed
    } else if distance < NOT_WORTH_IT {
        wanted
    } else {
        // The deadline has moved earlier, and may well do so again. Each such move costs a
        // message, whereas filing the entry early costs one more look.
        Tick(cursor.0 + distance / 8)
    }
}

impl Ref<Spare> {
    /// The tick that it was filed for a moment ago, if it was in a wheel.
    #[inline(always)]
    pub(in crate::raw) fn filed_for(&self) -> Option<Tick> {
        self.word().is_linked().then(|| self.state().filed())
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
        let step = move |old: Word| {
            debug_assert!(old.any(DEAD) || old.is_reusable());
            let drivers = old.without(!(QUEUED | LINKED));
            (!old.any(DEAD)).then(|| drivers.with(ARMED | HELD | P::KIND as u64).at(tick))
        };
        match self.retime(step) {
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
        let step = move |old: Word| old.any(ARMED).then(|| old.without(FIRED).at(tick));
        Some(self.retime(step)?.1)
    }

    /// Cancels the task, calls `on_cancel`, and then drops the closure. False if the task has
    /// started or ended.
    #[inline(always)]
    pub(in crate::raw) fn cancel(&self, on_cancel: impl FnOnce()) -> bool {
        let step = |old: Word| old.any(ARMED).then(|| (old.without(ARMED | FIRED), old));
        let Some(before) = self.state().try_apply(step) else {
            return false;
        };
        on_cancel();
        drop(self.cancelled_closure(before));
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
        let step = move |old: Word| {
            if old.any(DEAD) || !old.any(WAKER) {
                return None;
            }
            Some(old.without(FIRED).with(ARMED).at(tick))
        };
        let (old, notify) = self.retime(step)?;
        let had_expired = !old.any(ARMED);
        Some(Rearmed {
            had_expired,
            notify,
        })
    }

    /// Ends the sleep. If a driver is using the waker, giving up `HELD` tells the driver to drop it.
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
        // SAFETY: the caller's promise. It gets out only as a counted visitor.
        let visitor = unsafe { Self::from_raw(entry) };
        visitor.entry().id.visit(serial).then_some(visitor)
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
            let new = old
                .without(ARMED | FIRED)
                .with(if is_alone(old) { HELD } else { 0 });
            old.any(ARMED).then_some((new, old))
        });
        if let Some(before) = before {
            on_cancel(self.cancelled_closure(before));
        }
        if before.is_some_and(is_alone) {
            let was_unvisited = self.entry().id.leave_and_renew(next_serial);
            self.spare_if(was_unvisited)
        } else if self.entry().id.leave() {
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
            // A repeat keeps `FIRED`, so that its runner can tell whether a reset came meanwhile.
            let new = match (old.is_due(), old.any(REPEAT)) {
                (true, true) => old.with(BUSY),
                (true, false) => old.without(ARMED | JOB),
                (false, _) => old.without(JOB),
            };
            self.released(new, |it| (old, it))
        });
        match (before.is_due(), before.any(REPEAT)) {
            (true, true) => Claim::Repeat(self.granted(), before.tick()),
            // SAFETY: rule 3. The claim granted the payload of a one-shot.
            (true, false) => Claim::Once(unsafe { payload.into_closure(Kind::Once) }, released),
            (false, _) => Claim::Stale(released),
        }
    }

    /// Keeps the job if its task is due, and otherwise gives it up.
    pub(in crate::raw) fn keep_if_due(self) -> Result<Self, Released> {
        let step = |old: Word| (!old.is_due()).then(|| self.released(old.without(JOB), |it| it));
        self.state().try_apply(step).map_or(Ok(self), Err)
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
            self.released(old.without(gone | JOB), |it| (old, it))
        });
        // SAFETY: rule 3. The cancel granted the payload, of this kind.
        let closure = || unsafe { payload.into_closure(before.kind()) };
        (before.is_due().then(closure), released)
    }
}

impl Ref<Running> {
    /// Makes one run. `run` returns the tick of the next, if the plan has one.
    pub(in crate::raw) fn run(self, run: impl FnOnce(&mut Repeater) -> Option<Tick>) -> Finish {
        let payload = self.payload();
        // SAFETY: rule 4. The borrow of the repeat ends before `BUSY` does.
        let next = run(unsafe { &mut *payload.take::<*mut Repeater>() });
        let again = |old: Word| {
            let planned = next.filter(|_| old.any(ARMED))?;
            let tick = if old.any(FIRED) { planned } else { old.tick() };
            Some(old.without(BUSY | FIRED).at(tick))
        };
        if let Some((_, notify)) = self.retime(again) {
            return Finish::Again(self.granted(), notify);
        }
        let (is_complete, released) = self.state().apply(|old| {
            let ended = if old.any(ARMED) { old.with(FIRED) } else { old };
            self.released(ended.without(ARMED | BUSY | JOB), |it| (old.any(ARMED), it))
        });
        // SAFETY: rule 3. The transition granted the payload, which is a repeat.
        let closure = unsafe { payload.into_closure(Kind::Repeat) };
        Finish::Ended(closure, is_complete, released)
    }
}

impl Ref<Waking> {
    #[inline]
    fn waker(&self) -> ManuallyDrop<Waker> {
        // SAFETY: rules 3 and 4. The copy is dropped only if a transition grants it.
        ManuallyDrop::new(unsafe { self.payload().take() })
    }

    /// Starts loading what the waker points to: a task's header, and the start of its future.
    #[inline]
    pub(in crate::raw) fn prefetch_task(&self) {
        const LINES: usize = 4;
        let task = self.waker().data().cast::<u8>();
        (0..LINES).for_each(|line| os::prefetch(task.wrapping_add(64 * line)));
    }

    /// Lends the waker to `wake`, and then takes it out of the entry. It stays only for a sleep that
    /// still exists, and that has been reset meanwhile or `keeps_waker`.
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
        Woken {
            waker: (!stays(before)).then(|| ManuallyDrop::into_inner(waker)),
            is_still_waiting: !before.is_expired(),
            entry,
        }
    }
}

impl Swept {
    /// Cancels whatever timer `entry` holds, and makes sure that it is never armed again, unless it
    /// is pending and of a kind that is to be `kept`.
    ///
    /// # Safety
    /// `entry` is in a page that is not freed during this call.
    #[inline]
    pub(in crate::raw) unsafe fn sweep(entry: NonNull<Entry>, kept: &[Kind]) -> Self {
        // SAFETY: the caller's promise. It stands for no flag.
        let any = unsafe { Ref::<()>::from_raw(entry) };
        any.state().apply(|old| {
            let cancelled = if old.any(ARMED) { ARMED | FIRED } else { 0 };
            let dead = old.without(cancelled).with(DEAD);
            let taken = dead.without(WAKER).with(BUSY);
            match (old.any(ARMED), old.any(BUSY), old.any(WAKER)) {
                (true, ..) if kept.contains(&old.kind()) => (old, Self::Kept),
                (_, false, true) => (taken, Self::Sleep(any.granted())),
                (true, false, false) => (taken, Self::Task(any.granted())),
                (true, true, true) => (dead, Self::Waking),
                (true, true, false) => (dead, Self::Running),
                (false, ..) => (dead, Self::Nothing),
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
        (unsafe { self.payload().take() }, self.give_up(BUSY))
    }
}

#[cfg(test)]
mod tests;
