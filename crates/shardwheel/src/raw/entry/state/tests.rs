//! Each transition's outcome, one thread at a time. The races are in `loom-tests`.

use super::*;

/// Batches of four ticks.
const LEAD: Lead = Lead::batches_of(4);

fn worker(source: Source, cursor: u64) -> (Source, Reviewer) {
    let (cursor, lead) = (Tick(cursor), LEAD);
    (source, Reviewer::Worker { cursor, lead })
}

fn inbox(cursor: u64) -> (Source, Reviewer) {
    worker(Source::Inbox, cursor)
}

fn wheel(cursor: u64) -> (Source, Reviewer) {
    worker(Source::Wheel, cursor)
}

fn port(source: Source, now: u64) -> (Source, Reviewer) {
    let (now, lead) = (Tick(now), LEAD);
    (source, Reviewer::Port { now, lead })
}

fn review(state: &State, (source, reviewer): (Source, Reviewer)) -> Action {
    state.review(source, reviewer, || {})
}

/// An entry that the worker has filed for tick 10.
fn linked(kind: Kind) -> State {
    let state = State::new();
    assert_eq!(state.arm(kind, Tick(10), false), Some(Notify::Push));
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
    let (before, took_hold) = state.cancel_by_id(|_| true)?;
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
fn the_worker_refiles_a_moved_deadline_and_drops_a_cancelled_one() {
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
        assert_eq!(
            state.arm(Kind::Once, Tick(1_000), false),
            Some(Notify::Push)
        );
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
    assert_eq!(
        state.arm(Kind::Once, Tick(u64::MAX), false),
        Some(Notify::Nothing)
    );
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
    assert_eq!(
        state.arm(Kind::Once, Tick(30), false),
        Some(Notify::Nothing)
    );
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
fn a_detached_job_is_adopted_once_and_only_while_due() {
    let state = dispatched(Kind::Once);
    assert!(!state.adopt() && state.cancel_by_id(is_detached).is_none());
    assert_eq!(state.detach(), (true, Released::Referenced));
    assert!(state.adopt() && !state.adopt());
    assert_eq!(state.reset(Tick(20)), Some(Notify::Push));
    assert_eq!(state.detach(), (false, Released::Referenced));
    assert!(!state.adopt() && state.cancel_by_id(is_detached).is_none());

    let state = dispatched(Kind::Once);
    assert!(state.detach().0 && state.cancel_by_id(is_detached).is_some());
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
        assert_eq!(state.sweep(), Swept::Taken(kind));
        assert_eq!(state.end_sweep(), Released::Referenced);
        assert!(!state.load().is_reusable());
        assert_eq!(
            (
                state.arm(kind, Tick(5), false),
                state.rearm(Tick(5)),
                state.reset(Tick(5))
            ),
            (None, None, None)
        );
        assert_eq!(state.release_hold(), Released::Referenced);
        assert_eq!(review(&state, wheel(0)), Action::Leave(Released::Free));
    }
    assert_eq!(State::new().sweep(), Swept::Nothing);
    assert_eq!(running().sweep(), Swept::InUse(Kind::Repeat));

    let state = waking();
    assert_eq!(state.rearm(Tick(20)), Some((true, Notify::Push)));
    assert_eq!(state.sweep(), Swept::InUse(Kind::Waker));
    assert!(matches!(state.end_wake(), (Some(_), Released::Referenced)));
    assert_eq!(
        (state.disarm().1, state.unqueue()),
        (Some(Released::Referenced), Released::Free)
    );
}

/// A port's task for tick 21, which the worker has forwarded and the port has filed.
fn at_port() -> State {
    let state = State::new();
    assert_eq!(state.arm(Kind::Once, Tick(21), true), Some(Notify::Push));
    assert_eq!(review(&state, inbox(0)), Action::File(Tick(16)));
    assert_eq!(review(&state, wheel(16)), Action::Forward);
    assert!(state.load().is_at_port() && !state.load().is_linked());
    let filed = review(&state, port(Source::Inbox, 16));
    assert_eq!(filed, Action::File(Tick(21)));
    state
}

#[test]
fn a_port_fires_a_timer_in_the_order_of_its_latest_tick() {
    let state = at_port();
    assert_eq!(state.reset(Tick(22)), Some(Notify::Nothing));
    let look = |source| review(&state, port(source, 30));
    assert_eq!(look(Source::Wheel), Action::File(Tick(22)));
    assert_eq!(look(Source::WheelEarly), Action::File(Tick(22)));
    assert_eq!(look(Source::Wheel), Action::Dispatch);
    assert!(state.load().is_for_port() && !state.load().is_at_port());
}

#[test]
fn a_timer_that_is_no_longer_near_goes_back_to_its_worker() {
    let state = at_port();
    assert_eq!(state.reset(Tick(90)), Some(Notify::Nothing));
    assert_eq!(review(&state, port(Source::Wheel, 21)), Action::Forward);
    assert!(state.load().is_for_port() && !state.load().is_at_port());
    assert_eq!(review(&state, inbox(21)), Action::File(Tick(84)));
}

#[test]
fn the_keeper_stays_the_same_while_a_push_is_on_its_way() {
    let state = at_port();
    assert_eq!(state.reset(Tick(20)), Some(Notify::Push));
    assert_eq!(state.reset(Tick(90)), Some(Notify::Nothing));
    let stays = review(&state, port(Source::Wheel, 21));
    assert_eq!(stays, Action::File(Tick(22)));
    let dropped = review(&state, (Source::Wheel, Reviewer::DroppedPort));
    assert_eq!(dropped, Action::Leave(Released::Referenced));
    assert!(state.load().is_at_port());
    state.leave_port();
    assert_eq!(review(&state, inbox(21)), Action::File(Tick(90)));
}

#[test]
fn a_dropped_ports_timer_becomes_an_ordinary_one() {
    let state = at_port();
    let dropped = review(&state, (Source::Wheel, Reviewer::DroppedPort));
    assert_eq!(dropped, Action::Forward);
    assert_eq!(review(&state, inbox(16)), Action::File(Tick(21)));
    assert_eq!(review(&state, wheel(21)), Action::Dispatch);
}

#[test]
fn a_port_unlinks_an_ended_timer_unasked() {
    let state = at_port();
    assert!(state.cancel().is_some());
    assert_eq!(state.release_hold(), Released::Referenced);
    let left = review(&state, port(Source::Wheel, 21));
    assert_eq!(left, Action::Leave(Released::Free));
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "at a port that does not have it")]
fn an_illegal_word_is_caught() {
    State::new().enter_port();
}
