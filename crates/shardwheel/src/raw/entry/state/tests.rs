//! Each transition's outcome, one thread at a time. The races are in `loom-tests`.

use std::ops::ControlFlow;

use super::*;
use crate::clock::Clock;
use crate::raw::entry::{Home, Once, Tag};
use crate::repeat::{Cadence, Repeat};

/// One entry, on which a test plays every party. Outcomes are given as text.
struct TestEntry(NonNull<Entry>);

fn notify_text(notify: Notify) -> &'static str {
    match notify {
        Notify::Nothing => "nothing",
        Notify::Alert => "alert",
        Notify::Push(_) => "push",
    }
}

fn released_text(released: Released) -> &'static str {
    match released {
        Released::Referenced => "referenced",
        Released::Unlink(_) => "unlink",
        Released::Free(_) => "free",
    }
}

fn ended_text(ended: Ended) -> &'static str {
    match ended {
        Ended::Spare(_) => "spare",
        Ended::Released(released) => released_text(released),
    }
}

impl TestEntry {
    fn new() -> Self {
        let entry = Entry::new(Tag::new(Home { set: 1, shard: 0 }, 0));
        Self(NonNull::from(Box::leak(Box::new(entry))))
    }

    fn get<K>(&self) -> Ref<K> {
        // SAFETY: the entry lives as long as `self`, and each test takes only the references that
        // its transitions have granted.
        unsafe { Ref::from_raw(self.0) }
    }

    fn word(&self) -> Word {
        self.get::<()>().word()
    }

    fn arm(&self, kind: Kind, tick: u64) -> &'static str {
        fn arm<P: Pack>(spare: Ref<Spare>, value: P, tick: u64) -> &'static str {
            spare
                .arm(value, Tick(tick))
                .map_or_else(|_| "refused", |(_, notify)| notify_text(notify))
        }
        let period = std::time::Duration::from_secs(1);
        let cadence = Cadence::start(
            &Repeat::fixed_rate(period),
            &Clock::manual(period),
            crate::clock::Nanos::of,
        );
        let task = || ControlFlow::Continue(());
        match kind {
            Kind::Once => arm(self.get(), Once(|| ()), tick),
            Kind::Repeat => arm(self.get(), Box::new(Repeater { cadence, task }), tick),
            Kind::Waker => arm(self.get(), Waker::noop().clone(), tick),
        }
    }

    fn reset(&self, tick: u64) -> &'static str {
        self.get::<Task>()
            .reset(Tick(tick))
            .map_or("refused", notify_text)
    }

    fn rearm(&self, tick: u64) -> Option<(bool, &'static str)> {
        let Rearmed {
            had_expired,
            notify,
        } = self.get::<Sleep>().rearm(Tick(tick))?;
        Some((had_expired, notify_text(notify)))
    }

    fn cancel(&self) -> bool {
        self.get::<Task>().cancel(|| (), drop)
    }

    /// Whether it granted the closure, and what was left of the entry.
    fn cancel_by_id(&self) -> (bool, &'static str) {
        let serial = self.get::<Task>().serial(|| 7);
        let mut granted = false;
        // SAFETY: as in `get`.
        let visitor = unsafe { Ref::visit(self.0, serial) }.unwrap();
        let outcome = ended_text(visitor.cancel(8, |closure| granted = closure.is_some()));
        (granted, outcome)
    }

    fn release(&self, flag: u64) -> &'static str {
        released_text(self.get::<()>().give_up(flag))
    }

    fn review(&self, source: Source, cursor: u64) -> String {
        match self.get::<()>().reviewed(source, Tick(cursor)) {
            Action::File(_, Tick(tick)) => format!("file {tick}"),
            Action::Dispatch(_) => "dispatch".into(),
            Action::Wake(_) => "wake".into(),
            Action::Leave(released) => released_text(released).into(),
        }
    }

    /// The driver's review of the entry, taken from its inbox.
    fn inbox(&self, cursor: u64) -> String {
        self.review(Source::Inbox, cursor)
    }

    /// The driver's review of the entry, taken from a slot that is due.
    fn wheel(&self, cursor: u64) -> String {
        self.review(Source::Due, cursor)
    }

    fn claim(&self) -> String {
        match self.get::<Job>().claim() {
            Claim::Stale(released) => format!("stale, {}", released_text(released)),
            Claim::Once(_, released) => format!("once, {}", released_text(released)),
            Claim::Repeat(_, Tick(tick)) => format!("repeat {tick}"),
        }
    }

    fn finish(&self, next: Option<u64>) -> &'static str {
        match self.get::<Running>().run(|_| next.map(Tick)) {
            Finish::Again(_, notify) => notify_text(notify),
            Finish::Ended {
                is_complete: true, ..
            } => "complete",
            Finish::Ended {
                is_complete: false, ..
            } => "cancelled",
        }
    }

    /// Whether the waker was left to the driver, and what was left of the entry.
    fn end_wake(&self, keeps_waker: bool) -> (bool, &'static str) {
        let woken = self.get::<Waking>().wake(|_| keeps_waker, |_| ());
        (woken.waker.is_some(), released_text(woken.entry))
    }

    fn disarm(&self) -> &'static str {
        ended_text(self.get::<Sleep>().disarm().entry)
    }

    fn sweep(&self, kept: &[Kind]) -> &'static str {
        // SAFETY: as in `get`.
        match unsafe { Swept::sweep(self.0, kept) } {
            Swept::Nothing => "nothing",
            Swept::Kept => "kept",
            Swept::Running | Swept::Waking => "in use",
            Swept::Task(task) => {
                let (_closure, released) = task.take();
                released_text(released)
            }
            Swept::Sleep(sleep) => {
                let (_waker, released) = sleep.take();
                released_text(released)
            }
        }
    }
}

impl Drop for TestEntry {
    fn drop(&mut self) {
        self.sweep(&[]);
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// An entry that the driver has filed for tick 10.
fn linked(kind: Kind) -> TestEntry {
    let entry = TestEntry::new();
    assert_eq!(entry.arm(kind, 10), "push");
    assert_eq!(entry.inbox(0), "file 10");
    entry
}

fn dispatched(kind: Kind) -> TestEntry {
    let entry = linked(kind);
    assert_eq!(entry.wheel(10), "dispatch");
    entry
}

fn running() -> TestEntry {
    let entry = dispatched(Kind::Repeat);
    assert_eq!(entry.claim(), "repeat 10");
    entry
}

fn waking() -> TestEntry {
    let entry = linked(Kind::Waker);
    assert_eq!(entry.wheel(10), "wake");
    entry
}

#[test]
fn only_a_deadline_before_the_filed_tick_needs_a_message() {
    let entry = linked(Kind::Once);
    for tick in [50, 11, 10, u64::MAX] {
        assert_eq!(
            (entry.reset(tick), entry.word().tick()),
            ("nothing", Tick(tick))
        );
    }
    assert_eq!(
        [9, 8, 10].map(|tick| entry.reset(tick)),
        ["push", "alert", "nothing"]
    );
    assert_eq!(entry.inbox(0), "file 10");
    assert_eq!(entry.reset(7), "push");
    assert_eq!(entry.inbox(0), "file 7");
    assert!(entry.word().is_linked());
}

#[test]
fn the_driver_refiles_a_moved_deadline_and_drops_a_cancelled_one() {
    let entry = linked(Kind::Once);
    assert_eq!(entry.wheel(9), "file 10");
    assert_eq!((entry.reset(20), &*entry.wheel(9)), ("nothing", "file 20"));
    assert_eq!((entry.reset(21), &*entry.wheel(20)), ("nothing", "file 21"));
    assert_eq!(entry.cancel_by_id(), (true, "referenced"));
    assert_eq!(entry.wheel(20), "referenced");
    assert!(!entry.word().is_linked());
    assert_eq!(entry.release(HELD), "free");
}

#[test]
fn a_far_deadline_that_moved_earlier_is_filed_well_before() {
    for (tick, filed) in [(227, 227), (228, 116), (900, 200)] {
        let entry = TestEntry::new();
        assert_eq!(
            (entry.arm(Kind::Once, 1_000), &*entry.inbox(100)),
            ("push", "file 1000")
        );
        assert_eq!(
            (entry.reset(tick), entry.inbox(100)),
            ("push", format!("file {filed}"))
        );
        assert_eq!(entry.reset(filed), "nothing");
    }
}

#[test]
fn a_holder_cancels_once() {
    let entry = dispatched(Kind::Once);
    assert_eq!([entry.cancel(), entry.cancel()], [true, false]);
    assert_eq!(entry.claim(), "stale, referenced");
}

#[test]
fn never_is_not_filed() {
    let entry = TestEntry::new();
    assert_eq!(entry.arm(Kind::Once, u64::MAX), "nothing");
    assert_eq!(entry.release(HELD), "referenced");
    assert_eq!(entry.cancel_by_id(), (true, "spare"));
    assert_eq!(entry.release(HELD), "free");
}

#[test]
fn a_cancelled_entry_is_rearmed_in_place_or_queued_for_unlinking() {
    let entry = linked(Kind::Repeat);
    assert!(!entry.word().is_reusable());
    assert_eq!(entry.cancel_by_id(), (true, "referenced"));
    assert_eq!((entry.cancel(), entry.reset(30)), (false, "refused"));
    assert!(!entry.word().is_expired());
    assert_eq!(ended_text(entry.get::<Task>().end()), "spare");
    assert_eq!(entry.arm(Kind::Once, 30), "nothing");
    assert_eq!(ended_text(entry.get::<Task>().end()), "referenced");
    assert_eq!(entry.cancel_by_id(), (true, "spare"));
    assert_eq!((entry.release(HELD), &*entry.inbox(0)), ("unlink", "free"));
}

#[test]
fn a_one_shot_starts_once() {
    let entry = dispatched(Kind::Once);
    assert!(entry.word().is_pending() && entry.get::<Job>().keep_if_due().is_ok());
    assert_eq!(entry.claim(), "once, referenced");
    assert!(entry.word().is_expired() && entry.word().is_reusable());
    assert_eq!((entry.cancel(), entry.reset(30)), (false, "refused"));
    assert_eq!(entry.release(HELD), "free");
}

#[test]
fn a_reset_makes_the_job_stale_until_the_task_is_due_again() {
    let entry = dispatched(Kind::Once);
    assert_eq!((entry.reset(20), entry.word().is_due()), ("push", false));
    assert_eq!([entry.inbox(0), entry.wheel(20)], ["file 20", "referenced"]);
    assert!(entry.word().is_due() && entry.cancel() && !entry.word().is_reusable());
    assert_eq!(
        (entry.release(HELD), &*entry.claim()),
        ("referenced", "stale, free")
    );
}

#[test]
fn a_job_cancels_its_task_only_while_that_is_due() {
    let entry = dispatched(Kind::Once);
    let (closure, _) = entry.get::<Job>().cancel();
    assert!(closure.is_some() && !entry.word().is_pending());

    let entry = dispatched(Kind::Once);
    assert_eq!(entry.reset(20), "push");
    let (closure, _) = entry.get::<Job>().cancel();
    assert!(closure.is_none() && entry.word().is_pending());
}

#[test]
fn a_repeat_follows_its_plan_unless_reset_or_cancelled_during_the_run() {
    let entry = running();
    assert_eq!(
        (entry.finish(Some(20)), entry.word().tick()),
        ("push", Tick(20))
    );
    assert!(entry.get::<Job>().keep_if_due().is_err());

    let entry = running();
    assert_eq!(entry.reset(15), "nothing");
    assert_eq!(
        (entry.finish(Some(20)), entry.word().tick()),
        ("push", Tick(15))
    );

    let entry = running();
    assert_eq!(entry.cancel_by_id(), (false, "referenced"));
    assert_eq!(
        (entry.finish(Some(20)), entry.word().is_expired()),
        ("cancelled", false)
    );

    let entry = running();
    assert_eq!(entry.finish(None), "complete");
    assert!(entry.word().is_expired() && entry.word().is_reusable());
}

#[test]
fn a_fired_sleep_lets_go_of_its_waker_unless_it_was_reset_meanwhile() {
    let fired = waking();
    assert_eq!(fired.end_wake(false), (true, "referenced"));
    assert_eq!(fired.rearm(20), None);
    assert_eq!(fired.disarm(), "spare");

    let reset = waking();
    assert_eq!(reset.rearm(20), Some((true, "push")));
    assert_eq!(reset.end_wake(false), (false, "referenced"));
    assert_eq!(reset.disarm(), "spare");
}

#[test]
fn a_fired_sleep_keeps_a_runtime_tasks_waker_until_it_is_dropped() {
    let entry = waking();
    assert!(entry.word().is_expired() && !entry.word().is_pending());
    assert_eq!(
        (entry.end_wake(true), entry.word().is_reusable()),
        ((false, "referenced"), false)
    );
    assert_eq!(
        (entry.rearm(20), entry.word().is_expired()),
        (Some((true, "push")), false)
    );
    assert_eq!(
        (entry.disarm(), entry.word().is_reusable()),
        ("spare", true)
    );

    let entry = waking();
    assert_eq!(
        (entry.disarm(), entry.end_wake(true)),
        ("referenced", (true, "free"))
    );
}

#[test]
fn shutdown_takes_what_nobody_is_using_and_stops_all_arming() {
    for kind in [Kind::Once, Kind::Repeat, Kind::Waker] {
        let entry = linked(kind);
        assert_eq!(
            (entry.sweep(&[]), entry.word().is_reusable()),
            ("referenced", false)
        );
        assert_eq!(
            (entry.rearm(5), entry.reset(5), entry.arm(kind, 5)),
            (None, "refused", "refused")
        );
        assert_eq!(entry.wheel(0), "free");
    }
    assert_eq!(TestEntry::new().sweep(&[]), "nothing");

    let entry = running();
    assert_eq!(
        (entry.sweep(&[]), entry.finish(Some(20))),
        ("in use", "cancelled")
    );

    let entry = waking();
    assert_eq!(
        (entry.rearm(20), entry.sweep(&[])),
        (Some((true, "push")), "in use")
    );
    assert_eq!(entry.end_wake(true), (true, "referenced"));
    assert_eq!(
        (entry.disarm(), entry.release(QUEUED)),
        ("referenced", "free")
    );
}

#[test]
fn a_sweep_keeps_only_pending_timers_of_the_given_kinds() {
    let entry = dispatched(Kind::Once);
    let kept = &[Kind::Once];
    assert_eq!(
        (entry.sweep(kept), &*entry.claim()),
        ("kept", "once, referenced")
    );
    assert_eq!(
        (entry.sweep(kept), entry.arm(Kind::Once, 5)),
        ("nothing", "refused")
    );
    assert_eq!(linked(Kind::Repeat).sweep(kept), "referenced");
}

#[test]
fn an_early_review_fires_nothing() {
    let entry = linked(Kind::Once);
    assert_eq!(
        [entry.review(Source::Early, 30), entry.wheel(30)],
        ["file 10", "dispatch"]
    );
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "dead, yet armed")]
fn an_illegal_word_is_caught() {
    Word(DEAD | ARMED).debug_assert_legal();
}
