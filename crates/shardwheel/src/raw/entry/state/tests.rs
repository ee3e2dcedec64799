//! Each transition's outcome, one thread at a time. The races are in `loom-tests`.

use super::*;

fn inbox(cursor: u64) -> (Source, u64) {
    (Source::Inbox, cursor)
}

fn wheel(cursor: u64) -> (Source, u64) {
    (Source::Due, cursor)
}

fn review(state: &State, (source, cursor): (Source, u64)) -> Action {
    state.review(source, Tick(cursor))
}

/// An entry that the driver has filed for tick 10.
fn linked(kind: Kind) -> State {
    let state = State::new();
    assert_eq!(state.arm(kind, Tick(10)), Some(Notify::Push));
    assert_eq!(review(&state, inbox(0)), Action::File(Tick(10)));
    state
}

fn dispatched(kind: Kind) -> State {
    let state = linked(kind);
    assert_eq!(review(&state, wheel(10)), Action::Dispatch);
    state
}

fn running() -> State {
    let state = dispatched(Kind::Repeat);
    assert_eq!(state.claim(), Claim::Repeat(Tick(10)));
    state
}

fn waking() -> State {
    let state = linked(Kind::Waker);
    assert_eq!(review(&state, wheel(10)), Action::Wake);
    state
}

/// The payload that a cancel granted, given the word from before it.
fn granted(before: Word) -> Option<Kind> {
    (!before.any(BUSY)).then(|| before.kind())
}

/// Cancels by id. Returns the payload that it granted, and whether it took `HELD`.
fn by_id(state: &State) -> Option<(Option<Kind>, bool)> {
    let (before, took_hold) = state.cancel_by_id()?;
    Some((granted(before), took_hold))
}

#[test]
fn only_a_deadline_before_the_filed_tick_needs_a_message() {
    let state = linked(Kind::Once);
    for tick in [50, 11, 10, u64::MAX] {
        assert_eq!(state.reset(Tick(tick)), Some(Notify::Nothing));
        assert_eq!(state.load().tick(), Tick(tick));
    }
    assert_eq!(state.reset(Tick(9)), Some(Notify::Push));
    assert_eq!(state.reset(Tick(8)), Some(Notify::Alert));
    assert_eq!(state.reset(Tick(10)), Some(Notify::Nothing));
    assert_eq!(review(&state, inbox(0)), Action::File(Tick(10)));
    assert_eq!(state.reset(Tick(7)), Some(Notify::Push));
    assert_eq!(review(&state, inbox(0)), Action::File(Tick(7)));
    assert!(state.load().is_linked());
}

#[test]
fn the_driver_refiles_a_moved_deadline_and_drops_a_cancelled_one() {
    let state = linked(Kind::Once);
    assert_eq!(review(&state, wheel(9)), Action::File(Tick(10)));
    assert_eq!(state.reset(Tick(20)), Some(Notify::Nothing));
    assert_eq!(review(&state, wheel(9)), Action::File(Tick(20)));
    assert_eq!(state.reset(Tick(21)), Some(Notify::Nothing));
    assert_eq!(review(&state, wheel(20)), Action::File(Tick(21)));
    assert_eq!(by_id(&state), Some((Some(Kind::Once), false)));
    assert_eq!(
        review(&state, wheel(20)),
        Action::Leave(Released::Referenced)
    );
    assert!(!state.load().is_linked());
    assert_eq!(state.release_hold(), Released::Free);
}

#[test]
fn a_far_deadline_that_moved_earlier_is_filed_well_before() {
    for (tick, filed) in [(227, 227), (228, 116), (900, 200)] {
        let state = State::new();
        assert_eq!(state.arm(Kind::Once, Tick(1_000)), Some(Notify::Push));
        assert_eq!(review(&state, inbox(100)), Action::File(Tick(1_000)));
        assert_eq!(state.reset(Tick(tick)), Some(Notify::Push));
        assert_eq!(review(&state, inbox(100)), Action::File(Tick(filed)));
        assert_eq!(state.reset(Tick(filed)), Some(Notify::Nothing));
    }
}

#[test]
fn a_holder_cancels_once() {
    let state = dispatched(Kind::Once);
    assert_eq!(
        (state.cancel().map(granted), state.cancel().map(granted)),
        (Some(Some(Kind::Once)), None)
    );
    assert_eq!(state.claim(), Claim::Stale(Released::Referenced));
    assert_eq!(running().cancel().map(granted), Some(None));
}

#[test]
fn never_is_not_filed() {
    let state = State::new();
    assert_eq!(state.arm(Kind::Once, Tick(u64::MAX)), Some(Notify::Nothing));
    assert_eq!(state.release_hold(), Released::Referenced);
    assert_eq!(by_id(&state), Some((Some(Kind::Once), true)));
    assert_eq!(state.release_hold(), Released::Free);
}

#[test]
fn a_cancelled_entry_is_rearmed_in_place_or_queued_for_unlinking() {
    let state = linked(Kind::Repeat);
    assert!(!state.load().is_reusable());
    assert_eq!(by_id(&state), Some((Some(Kind::Repeat), false)));
    assert_eq!((state.cancel(), state.reset(Tick(30))), (None, None));
    assert!(state.load().is_reusable() && !state.load().is_expired());
    assert_eq!(state.arm(Kind::Once, Tick(30)), Some(Notify::Nothing));
    assert_eq!(state.release_hold(), Released::Referenced);
    assert_eq!(by_id(&state), Some((Some(Kind::Once), true)));
    assert_eq!(state.release_hold(), Released::Unlink);
    assert_eq!(review(&state, inbox(0)), Action::Leave(Released::Free));
}

#[test]
fn a_one_shot_starts_once() {
    let state = dispatched(Kind::Once);
    assert!(state.load().is_due() && state.load().is_pending());
    assert_eq!(state.drop_stale_job(), None);
    assert_eq!(state.claim(), Claim::Once(Released::Referenced));
    assert!(state.load().is_expired() && state.load().is_reusable());
    assert_eq!((state.cancel(), state.reset(Tick(30))), (None, None));
    assert_eq!(state.release_hold(), Released::Free);
}

#[test]
fn a_reset_makes_the_job_stale_until_the_task_is_due_again() {
    let state = dispatched(Kind::Once);
    assert_eq!(state.reset(Tick(20)), Some(Notify::Push));
    assert!(!state.load().is_due());
    assert_eq!(review(&state, inbox(0)), Action::File(Tick(20)));
    assert_eq!(
        review(&state, wheel(20)),
        Action::Leave(Released::Referenced)
    );
    assert!(state.load().is_due());
    assert!(state.cancel().is_some() && !state.load().is_reusable());
    assert_eq!(state.release_hold(), Released::Referenced);
    assert_eq!(state.claim(), Claim::Stale(Released::Free));
}

#[test]
fn cancelling_a_job_cancels_its_task_only_while_that_is_due() {
    let state = dispatched(Kind::Once);
    assert_eq!(state.cancel_job(), (Some(Kind::Once), Released::Referenced));
    assert!(state.cancel().is_none());

    let state = dispatched(Kind::Once);
    assert_eq!(state.reset(Tick(20)), Some(Notify::Push));
    assert_eq!(state.cancel_job(), (None, Released::Referenced));
    assert!(state.cancel().is_some());
}

#[test]
fn a_repeat_follows_its_plan_unless_reset_or_cancelled_during_the_run() {
    let state = running();
    assert_eq!(state.finish(Some(Tick(20))), Finish::Again(Notify::Push));
    assert_eq!(state.load().tick(), Tick(20));
    assert_eq!(state.drop_stale_job(), Some(Released::Referenced));

    let state = running();
    assert_eq!(state.reset(Tick(15)), Some(Notify::Nothing));
    assert_eq!(state.finish(Some(Tick(20))), Finish::Again(Notify::Push));
    assert_eq!(state.load().tick(), Tick(15));

    let ended = |cancelled| Finish::Ended {
        cancelled,
        released: Released::Referenced,
    };
    let state = running();
    assert_eq!(by_id(&state), Some((None, false)));
    assert_eq!(state.finish(Some(Tick(20))), ended(true));
    assert!(!state.load().is_expired());

    let state = running();
    assert_eq!(state.finish(None), ended(false));
    assert!(state.load().is_expired() && state.load().is_reusable());
}

#[test]
fn a_fired_sleep_keeps_its_waker_until_it_is_dropped() {
    let state = waking();
    assert!(state.load().is_expired() && !state.load().is_pending());
    assert_eq!(state.end_wake(), (None, Released::Referenced));
    assert!(!state.load().is_reusable());
    assert_eq!(state.rearm(Tick(20)), Some((true, Notify::Push)));
    assert!(!state.load().is_expired());
    assert!(state.disarm().1.is_none() && state.load().is_reusable());

    let state = waking();
    assert_eq!(state.disarm().1, Some(Released::Referenced));
    assert!(matches!(state.end_wake(), (Some(_), Released::Free)));
}

#[test]
fn shutdown_takes_what_nobody_is_using_and_stops_all_arming() {
    for kind in [Kind::Once, Kind::Repeat, Kind::Waker] {
        let state = linked(kind);
        assert_eq!(state.sweep(&[]), Swept::Taken(kind));
        assert_eq!(state.end_sweep(), Released::Referenced);
        assert!(!state.load().is_reusable());
        assert_eq!(
            (
                state.arm(kind, Tick(5)),
                state.rearm(Tick(5)),
                state.reset(Tick(5))
            ),
            (None, None, None)
        );
        assert_eq!(state.release_hold(), Released::Referenced);
        assert_eq!(review(&state, wheel(0)), Action::Leave(Released::Free));
    }
    assert_eq!(State::new().sweep(&[]), Swept::Nothing);
    assert_eq!(running().sweep(&[]), Swept::InUse(Kind::Repeat));

    let state = waking();
    assert_eq!(state.rearm(Tick(20)), Some((true, Notify::Push)));
    assert_eq!(state.sweep(&[]), Swept::InUse(Kind::Waker));
    assert!(matches!(state.end_wake(), (Some(_), Released::Referenced)));
    assert_eq!(
        (state.disarm().1, state.unqueue()),
        (Some(Released::Referenced), Released::Free)
    );
}

#[test]
fn a_sweep_keeps_only_pending_timers_of_the_given_kinds() {
    let (once, kept) = (dispatched(Kind::Once), &[Kind::Once]);
    assert_eq!(once.sweep(kept), Swept::Kept);
    assert_eq!(once.claim(), Claim::Once(Released::Referenced));
    assert_eq!(once.sweep(kept), Swept::Nothing);
    assert_eq!(once.arm(Kind::Once, Tick(5)), None);
    assert_eq!(linked(Kind::Repeat).sweep(kept), Swept::Taken(Kind::Repeat));
}

#[test]
fn an_early_review_fires_nothing() {
    let state = linked(Kind::Once);
    assert_eq!(review(&state, (Source::Early, 30)), Action::File(Tick(10)));
    assert_eq!(review(&state, wheel(30)), Action::Dispatch);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "dead, yet armed")]
fn an_illegal_word_is_caught() {
    Word(DEAD | ARMED).debug_assert_legal();
}
