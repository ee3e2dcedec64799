//! Each transition's outcome, one thread at a time. The races are in `loom-tests`.

use super::*;

fn review(state: &State, source: Source) -> WorkerAction {
    state.review(source, || {})
}

/// An entry that the worker has filed for tick 10.
fn linked(kind: Kind) -> State {
    let state = State::new();
    assert_eq!(state.arm(kind, 10), Some(Notify::Push));
    assert_eq!(review(&state, Source::Inbox(0)), WorkerAction::File(10));
    state
}

fn dispatched(kind: Kind) -> State {
    let state = linked(kind);
    assert_eq!(review(&state, Source::Wheel(10)), WorkerAction::Dispatch);
    state
}

fn running() -> State {
    let state = dispatched(Kind::Repeat);
    assert_eq!(state.claim(), Claim::Repeat(10));
    state
}

fn waking() -> State {
    let state = linked(Kind::Waker);
    assert_eq!(review(&state, Source::Wheel(10)), WorkerAction::Wake);
    state
}

fn cancelled(payload: Option<Kind>, rest: Released) -> Option<Cancelled> {
    Some(Cancelled { payload, rest })
}

#[test]
fn only_a_deadline_before_the_filed_tick_needs_a_message() {
    let state = linked(Kind::Once);
    for tick in [50, 11, 10, NEVER] {
        assert_eq!(state.reset(tick), Some(Notify::Nothing));
        assert_eq!(state.load().tick(), tick);
    }
    assert_eq!(state.reset(9), Some(Notify::Push));
    assert_eq!(state.reset(8), Some(Notify::Alert));
    assert_eq!(state.reset(10), Some(Notify::Nothing));
    assert_eq!(review(&state, Source::Inbox(0)), WorkerAction::Stay);
    assert_eq!(state.reset(7), Some(Notify::Push));
    assert_eq!(review(&state, Source::Inbox(0)), WorkerAction::File(7));
    assert!(state.load().is_linked());
}

#[test]
fn the_worker_refiles_a_moved_deadline_and_drops_a_cancelled_one() {
    let state = linked(Kind::Once);
    assert_eq!(review(&state, Source::Wheel(9)), WorkerAction::File(10));
    assert_eq!(state.reset(20), Some(Notify::Nothing));
    assert_eq!(review(&state, Source::Wheel(9)), WorkerAction::File(20));
    assert_eq!(state.reset(21), Some(Notify::Nothing));
    assert_eq!(review(&state, Source::Wheel(20)), WorkerAction::File(21));
    assert_eq!(
        state.cancel(),
        cancelled(Some(Kind::Once), Released::Shared)
    );
    assert_eq!(
        review(&state, Source::Wheel(20)),
        WorkerAction::Leave(Released::Shared)
    );
    assert!(!state.load().is_linked());
    assert_eq!(state.let_go(), Released::Free);
}

#[test]
fn a_far_deadline_that_moved_earlier_is_filed_well_before() {
    for (tick, filed) in [(227, 227), (228, 116), (900, 200)] {
        let state = State::new();
        assert_eq!(state.arm(Kind::Once, 1_000), Some(Notify::Push));
        assert_eq!(
            review(&state, Source::Inbox(100)),
            WorkerAction::File(1_000)
        );
        assert_eq!(state.reset(tick), Some(Notify::Push));
        assert_eq!(
            review(&state, Source::Inbox(100)),
            WorkerAction::File(filed)
        );
        assert_eq!(state.reset(filed), Some(Notify::Nothing));
    }
}

#[test]
fn a_holder_cancels_once() {
    let state = dispatched(Kind::Once);
    assert_eq!(
        (state.cancel_held(), state.cancel_held()),
        (Some(Some(Kind::Once)), None)
    );
    assert_eq!(state.claim(), Claim::Stale(Released::Shared));
    assert_eq!(running().cancel_held(), Some(None));
}

#[test]
fn never_is_not_filed() {
    let state = State::new();
    assert_eq!(state.arm(Kind::Once, NEVER), Some(Notify::Nothing));
    assert_eq!(state.let_go(), Released::Shared);
    assert_eq!(state.cancel(), cancelled(Some(Kind::Once), Released::Free));
}

#[test]
fn a_cancelled_entry_is_rearmed_in_place_or_queued_for_unlinking() {
    let state = linked(Kind::Repeat);
    assert!(!state.load().is_reusable());
    assert_eq!(
        state.cancel(),
        cancelled(Some(Kind::Repeat), Released::Shared)
    );
    assert_eq!((state.cancel(), state.reset(30)), (None, None));
    assert!(state.load().is_reusable() && !state.load().is_expired());
    assert_eq!(state.arm(Kind::Once, 30), Some(Notify::Nothing));
    assert_eq!(state.let_go(), Released::Shared);
    assert_eq!(
        state.cancel(),
        cancelled(Some(Kind::Once), Released::Enqueue)
    );
    assert_eq!(
        review(&state, Source::Inbox(0)),
        WorkerAction::Leave(Released::Free)
    );
}

#[test]
fn a_one_shot_starts_once() {
    let state = dispatched(Kind::Once);
    assert!(state.load().is_due() && state.load().is_pending());
    assert_eq!(state.drop_stale_job(), None);
    assert_eq!(state.claim(), Claim::Once(Released::Shared));
    assert!(state.load().is_expired() && state.load().is_reusable());
    assert_eq!((state.cancel(), state.reset(30)), (None, None));
    assert_eq!(state.let_go(), Released::Free);
}

#[test]
fn a_reset_makes_the_job_stale_until_the_task_is_due_again() {
    let state = dispatched(Kind::Once);
    assert_eq!(state.reset(20), Some(Notify::Push));
    assert!(!state.load().is_due());
    assert_eq!(review(&state, Source::Inbox(0)), WorkerAction::File(20));
    assert_eq!(
        review(&state, Source::Wheel(20)),
        WorkerAction::Leave(Released::Shared)
    );
    assert!(state.load().is_due());
    assert!(state.cancel().is_some() && !state.load().is_reusable());
    assert_eq!(state.let_go(), Released::Shared);
    assert_eq!(state.claim(), Claim::Stale(Released::Free));
}

#[test]
fn a_named_entry_goes_to_the_worker_before_it_is_free() {
    let state = dispatched(Kind::Once);
    state.name();
    assert_eq!(state.claim(), Claim::Once(Released::Shared));
    assert!(!state.load().is_reusable());
    assert_eq!(state.let_go(), Released::Enqueue);
    assert_eq!(
        review(&state, Source::Inbox(0)),
        WorkerAction::Leave(Released::Enqueue)
    );
    state.unname();
    assert_eq!(state.let_go(), Released::Free);
}

#[test]
fn a_detached_job_is_adopted_once_and_only_while_due() {
    let state = dispatched(Kind::Once);
    assert!(!state.adopt() && state.cancel_detached().is_none());
    assert_eq!(state.detach(), (true, Released::Shared));
    assert!(state.adopt() && !state.adopt());
    assert_eq!(state.reset(20), Some(Notify::Push));
    assert_eq!(state.detach(), (false, Released::Shared));
    assert!(!state.adopt() && state.cancel_detached().is_none());

    let state = dispatched(Kind::Once);
    assert!(state.detach().0 && state.cancel_detached().is_some());
}

#[test]
fn a_repeat_follows_its_plan_unless_reset_or_cancelled_during_the_run() {
    let state = running();
    assert_eq!(state.finish(Some(20)), Finish::Again(Notify::Push));
    assert_eq!(state.load().tick(), 20);
    assert_eq!(state.drop_stale_job(), Some(Released::Shared));

    let state = running();
    assert_eq!(state.reset(15), Some(Notify::Nothing));
    assert_eq!(state.finish(Some(20)), Finish::Again(Notify::Push));
    assert_eq!(state.load().tick(), 15);

    let ended = |cancelled| Finish::Ended {
        cancelled,
        rest: Released::Shared,
    };
    let state = running();
    assert_eq!(state.cancel(), cancelled(None, Released::Shared));
    assert_eq!(state.finish(Some(20)), ended(true));
    assert!(!state.load().is_expired());

    let state = running();
    assert_eq!(state.finish(None), ended(false));
    assert!(state.load().is_expired() && state.load().is_reusable());
}

#[test]
fn a_fired_sleep_keeps_its_waker_until_it_is_dropped() {
    let state = waking();
    assert!(state.load().is_expired() && !state.load().is_pending());
    assert_eq!(state.end_wake(), (None, Released::Shared));
    assert!(!state.load().is_reusable());
    assert_eq!(state.rearm(20), Some(Notify::Push));
    assert!(!state.load().is_expired());
    assert!(state.disarm().is_ok() && state.load().is_reusable());

    let state = waking();
    assert_eq!(state.disarm(), Err(Released::Shared));
    assert!(matches!(state.end_wake(), (Some(_), Released::Free)));
}

#[test]
fn shutdown_takes_what_nobody_is_using_and_stops_all_arming() {
    for kind in [Kind::Once, Kind::Repeat, Kind::Waker] {
        let state = linked(kind);
        let before = state.load();
        assert_eq!(state.sweep(), Swept::Taken(kind, before));
        assert_eq!(state.end_sweep(), Released::Shared);
        assert!(!state.load().is_reusable());
        assert_eq!(
            (state.arm(kind, 5), state.rearm(5), state.reset(5)),
            (None, None, None)
        );
        assert_eq!(state.let_go(), Released::Shared);
        assert_eq!(
            review(&state, Source::Wheel(0)),
            WorkerAction::Leave(Released::Free)
        );
    }
    assert_eq!(State::new().sweep(), Swept::Nothing);
    assert_eq!(running().sweep(), Swept::Running);

    let state = waking();
    assert_eq!(state.rearm(20), Some(Notify::Push));
    assert_eq!(state.sweep(), Swept::Nothing);
    assert!(matches!(state.end_wake(), (Some(_), Released::Shared)));
    assert_eq!(
        (state.disarm(), state.unqueue()),
        (Err(Released::Shared), Released::Free)
    );
}
