//! Each transition's outcome, one thread at a time. The races are in `loom-tests`.

use std::ops::ControlFlow;

use super::*;
use crate::clock::Clock;
use crate::raw::entry::{Home, Once, Tag};
use crate::repeat::{Cadence, Repeat};

/// One entry, on which a test plays every party. Outcomes are told as text.
struct Cell(NonNull<Entry>);

fn told(notify: Notify) -> &'static str {
    match notify {
        Notify::Nothing => "nothing",
        Notify::Alert => "alert",
        Notify::Push(_) => "push",
    }
}

fn left(released: Released) -> &'static str {
    match released {
        Released::Referenced => "referenced",
        Released::Unlink(_) => "unlink",
        Released::Free(_) => "free",
    }
}

fn ended(ended: Ended) -> &'static str {
    match ended {
        Ended::Spare(_) => "spare",
        Ended::Released(released) => left(released),
    }
}

impl Cell {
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
                .map_or_else(|_| "refused", |it| told(it.1))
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
        self.get::<Task>().reset(Tick(tick)).map_or("refused", told)
    }

    fn rearm(&self, tick: u64) -> Option<(bool, &'static str)> {
        let Rearmed {
            had_expired,
            notify,
        } = self.get::<Sleep>().rearm(Tick(tick))?;
        Some((had_expired, told(notify)))
    }

    fn cancel(&self) -> bool {
        self.get::<Task>().cancel(|| ())
    }

    /// Whether it granted the closure, and what was left of the entry.
    fn cancel_by_id(&self) -> (bool, &'static str) {
        let (serial, mut granted) = (self.get::<Task>().serial(|| 7), false);
        // SAFETY: as in `get`.
        let visitor = unsafe { Ref::visit(self.0, serial) }.unwrap();
        let outcome = ended(visitor.cancel(8, |closure| granted = closure.is_some()));
        (granted, outcome)
    }

    fn release(&self, flag: u64) -> &'static str {
        left(self.get::<()>().give_up(flag))
    }

    fn review(&self, source: Source, cursor: u64) -> String {
        match self.get::<()>().reviewed(source, Tick(cursor)) {
            Action::File(_, Tick(tick)) => format!("file {tick}"),
            Action::Dispatch(_) => "dispatch".into(),
            Action::Wake(_) => "wake".into(),
            Action::Leave(released) => left(released).into(),
        }
    }

    fn inbox(&self, cursor: u64) -> String {
        self.review(Source::Inbox, cursor)
    }

    fn wheel(&self, cursor: u64) -> String {
        self.review(Source::Due, cursor)
    }

    fn claim(&self) -> String {
        match self.get::<Job>().claim() {
            Claim::Stale(released) => format!("stale, {}", left(released)),
            Claim::Once(_, released) => format!("once, {}", left(released)),
            Claim::Repeat(_, Tick(tick)) => format!("repeat {tick}"),
        }
    }

    fn finish(&self, next: Option<u64>) -> &'static str {
        match self.get::<Running>().run(|_| next.map(Tick)) {
            Finish::Again(_, notify) => told(notify),
            Finish::Ended(_, true, _) => "complete",
            Finish::Ended(_, false, _) => "cancelled",
        }
    }

    /// Whether the waker was left to the driver, and what was left of the entry.
    fn end_wake(&self, keeps_waker: bool) -> (bool, &'static str) {
        let woken = self.get::<Waking>().wake(|_| keeps_waker, |_| ());
        (woken.waker.is_some(), left(woken.entry))
    }

    fn disarm(&self) -> &'static str {
        ended(self.get::<Sleep>().disarm().entry)
    }

    fn sweep(&self, kept: &[Kind]) -> &'static str {
        // SAFETY: as in `get`.
        match unsafe { Swept::sweep(self.0, kept) } {
            Swept::Nothing => "nothing",
            Swept::Kept => "kept",
            Swept::Running | Swept::Waking => "in use",
            Swept::Task(task) => left(task.take().1),
            Swept::Sleep(sleep) => left(sleep.take().1),
        }
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.sweep(&[]);
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// An entry that the driver has filed for tick 10.
fn linked(kind: Kind) -> Cell {
    let it = Cell::new();
    assert_eq!(it.arm(kind, 10), "push");
    assert_eq!(it.inbox(0), "file 10");
    it
}

fn dispatched(kind: Kind) -> Cell {
    let it = linked(kind);
    assert_eq!(it.wheel(10), "dispatch");
    it
}

fn running() -> Cell {
    let it = dispatched(Kind::Repeat);
    assert_eq!(it.claim(), "repeat 10");
    it
}

fn waking() -> Cell {
    let it = linked(Kind::Waker);
    assert_eq!(it.wheel(10), "wake");
    it
}

#[test]
fn only_a_deadline_before_the_filed_tick_needs_a_message() {
    let it = linked(Kind::Once);
    for tick in [50, 11, 10, u64::MAX] {
        assert_eq!((it.reset(tick), it.word().tick()), ("nothing", Tick(tick)));
    }
    assert_eq!(
        [9, 8, 10].map(|tick| it.reset(tick)),
        ["push", "alert", "nothing"]
    );
    assert_eq!(it.inbox(0), "file 10");
    assert_eq!(it.reset(7), "push");
    assert_eq!(it.inbox(0), "file 7");
    assert!(it.word().is_linked());
}

#[test]
fn the_driver_refiles_a_moved_deadline_and_drops_a_cancelled_one() {
    let it = linked(Kind::Once);
    assert_eq!(it.wheel(9), "file 10");
    assert_eq!((it.reset(20), &*it.wheel(9)), ("nothing", "file 20"));
    assert_eq!((it.reset(21), &*it.wheel(20)), ("nothing", "file 21"));
    assert_eq!(it.cancel_by_id(), (true, "referenced"));
    assert_eq!(it.wheel(20), "referenced");
    assert!(!it.word().is_linked());
    assert_eq!(it.release(HELD), "free");
}

#[test]
fn a_far_deadline_that_moved_earlier_is_filed_well_before() {
    for (tick, filed) in [(227, 227), (228, 116), (900, 200)] {
        let it = Cell::new();
        assert_eq!(
            (it.arm(Kind::Once, 1_000), &*it.inbox(100)),
            ("push", "file 1000")
        );
        assert_eq!(
            (it.reset(tick), it.inbox(100)),
            ("push", format!("file {filed}"))
        );
        assert_eq!(it.reset(filed), "nothing");
    }
}

#[test]
fn a_holder_cancels_once() {
    let it = dispatched(Kind::Once);
    assert_eq!([it.cancel(), it.cancel()], [true, false]);
    assert_eq!(it.claim(), "stale, referenced");
}

#[test]
fn never_is_not_filed() {
    let it = Cell::new();
    assert_eq!(it.arm(Kind::Once, u64::MAX), "nothing");
    assert_eq!(it.release(HELD), "referenced");
    assert_eq!(it.cancel_by_id(), (true, "spare"));
    assert_eq!(it.release(HELD), "free");
}

#[test]
fn a_cancelled_entry_is_rearmed_in_place_or_queued_for_unlinking() {
    let it = linked(Kind::Repeat);
    assert!(!it.word().is_reusable());
    assert_eq!(it.cancel_by_id(), (true, "referenced"));
    assert_eq!((it.cancel(), it.reset(30)), (false, "refused"));
    assert!(!it.word().is_expired());
    assert_eq!(ended(it.get::<Task>().end()), "spare");
    assert_eq!(it.arm(Kind::Once, 30), "nothing");
    assert_eq!(ended(it.get::<Task>().end()), "referenced");
    assert_eq!(it.cancel_by_id(), (true, "spare"));
    assert_eq!((it.release(HELD), &*it.inbox(0)), ("unlink", "free"));
}

#[test]
fn a_one_shot_starts_once() {
    let it = dispatched(Kind::Once);
    assert!(it.word().is_pending() && it.get::<Job>().keep_if_due().is_ok());
    assert_eq!(it.claim(), "once, referenced");
    assert!(it.word().is_expired() && it.word().is_reusable());
    assert_eq!((it.cancel(), it.reset(30)), (false, "refused"));
    assert_eq!(it.release(HELD), "free");
}

#[test]
fn a_reset_makes_the_job_stale_until_the_task_is_due_again() {
    let it = dispatched(Kind::Once);
    assert_eq!((it.reset(20), it.word().is_due()), ("push", false));
    assert_eq!([it.inbox(0), it.wheel(20)], ["file 20", "referenced"]);
    assert!(it.word().is_due() && it.cancel() && !it.word().is_reusable());
    assert_eq!(
        (it.release(HELD), &*it.claim()),
        ("referenced", "stale, free")
    );
}

#[test]
fn a_job_cancels_its_task_only_while_that_is_due() {
    let it = dispatched(Kind::Once);
    assert!(it.get::<Job>().cancel().0.is_some() && !it.word().is_pending());

    let it = dispatched(Kind::Once);
    assert_eq!(it.reset(20), "push");
    assert!(it.get::<Job>().cancel().0.is_none() && it.word().is_pending());
}

#[test]
fn a_repeat_follows_its_plan_unless_reset_or_cancelled_during_the_run() {
    let it = running();
    assert_eq!((it.finish(Some(20)), it.word().tick()), ("push", Tick(20)));
    assert!(it.get::<Job>().keep_if_due().is_err());

    let it = running();
    assert_eq!(it.reset(15), "nothing");
    assert_eq!((it.finish(Some(20)), it.word().tick()), ("push", Tick(15)));

    let it = running();
    assert_eq!(it.cancel_by_id(), (false, "referenced"));
    assert_eq!(
        (it.finish(Some(20)), it.word().is_expired()),
        ("cancelled", false)
    );

    let it = running();
    assert_eq!(it.finish(None), "complete");
    assert!(it.word().is_expired() && it.word().is_reusable());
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
    let it = waking();
    assert!(it.word().is_expired() && !it.word().is_pending());
    assert_eq!(
        (it.end_wake(true), it.word().is_reusable()),
        ((false, "referenced"), false)
    );
    assert_eq!(
        (it.rearm(20), it.word().is_expired()),
        (Some((true, "push")), false)
    );
    assert_eq!((it.disarm(), it.word().is_reusable()), ("spare", true));

    let it = waking();
    assert_eq!(
        (it.disarm(), it.end_wake(true)),
        ("referenced", (true, "free"))
    );
}

#[test]
fn shutdown_takes_what_nobody_is_using_and_stops_all_arming() {
    for kind in [Kind::Once, Kind::Repeat, Kind::Waker] {
        let it = linked(kind);
        assert_eq!(
            (it.sweep(&[]), it.word().is_reusable()),
            ("referenced", false)
        );
        assert_eq!(
            (it.rearm(5), it.reset(5), it.arm(kind, 5)),
            (None, "refused", "refused")
        );
        assert_eq!(it.wheel(0), "free");
    }
    assert_eq!(Cell::new().sweep(&[]), "nothing");

    let it = running();
    assert_eq!(
        (it.sweep(&[]), it.finish(Some(20))),
        ("in use", "cancelled")
    );

    let it = waking();
    assert_eq!(
        (it.rearm(20), it.sweep(&[])),
        (Some((true, "push")), "in use")
    );
    assert_eq!(it.end_wake(true), (true, "referenced"));
    assert_eq!((it.disarm(), it.release(QUEUED)), ("referenced", "free"));
}

#[test]
fn a_sweep_keeps_only_pending_timers_of_the_given_kinds() {
    let (it, kept) = (dispatched(Kind::Once), &[Kind::Once]);
    assert_eq!((it.sweep(kept), &*it.claim()), ("kept", "once, referenced"));
    assert_eq!(
        (it.sweep(kept), it.arm(Kind::Once, 5)),
        ("nothing", "refused")
    );
    assert_eq!(linked(Kind::Repeat).sweep(kept), "referenced");
}

#[test]
fn an_early_review_fires_nothing() {
    let it = linked(Kind::Once);
    assert_eq!(
        [it.review(Source::Early, 30), it.wheel(30)],
        ["file 10", "dispatch"]
    );
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "dead, yet armed")]
fn an_illegal_word_is_caught() {
    Word(DEAD | ARMED).debug_assert_legal();
}
