//! Repeating tasks.

use std::ops::ControlFlow;
use std::time::Instant;

use shardwheel::{Engine, MissedTickBehavior, Repeat, ScheduleErrorKind, TimerHandle};

use crate::support::*;

const BOTH: [Repeat; 2] = [Repeat::fixed_delay(ms(10)), Repeat::fixed_rate(ms(10))];

/// Starts a repeat that marks each run, and in its third gives its own handle to `act`.
fn on_third_run(sim: &Sim, plan: Repeat, act: impl Fn(TimerHandle) + Send + 'static) {
    let (own, mark, mut runs) = (Log::new(), sim.mark(), 0);
    let inside = own.clone();
    let task = forever(move || {
        mark();
        runs += 1;
        if runs == 3 {
            act(inside.next());
        }
    });
    own.push(sim.timer.repeat(plan, task).unwrap());
}

#[test]
fn the_first_run_is_after_one_period_unless_told_otherwise() {
    for plan in BOTH {
        for (plan, first) in [
            (plan, 10),
            (plan.first_after(ZERO), 0),
            (plan.first_after(ms(3)), 3),
        ] {
            let mut sim = Sim::new();
            sim.mark_every(plan.times(3));
            assert_eq!(sim.run(HOUR), [0, 10, 20].map(|at| ms(first + at)));
        }
    }
}

#[test]
fn a_repeat_expires_and_is_dropped_when_its_times_are_used_up() {
    let (mut sim, drops) = (Sim::new(), Counter::new());
    let task = forever(holding(drops.token(), || ()));
    let handle = sim.timer.repeat(BOTH[0].times(2), task).unwrap();
    sim.advance(ms(19));
    assert_eq!((state(&handle), drops.count()), (State::Pending, 0));
    assert_eq!(handle.deadline(), sim.start + ms(20));
    sim.advance(ms(1));
    assert_eq!((state(&handle), drops.count()), (State::Expired, 1));
    assert!(!handle.cancel() && !handle.reset(ZERO));
}

#[test]
fn a_repeat_expires_when_it_breaks() {
    let mut sim = Sim::new();
    let mut flows = vec![ControlFlow::Break(()), ControlFlow::Continue(())];
    let handle = sim.timer.repeat(BOTH[1], move || flows.pop().unwrap());
    sim.advance(HOUR);
    assert_eq!(state(&handle.unwrap()), State::Expired);
    assert_eq!((counts(&sim.timer), sim.timer.pending()), ([1, 2, 0], 0));
}

#[test]
fn a_zero_period_or_zero_times_is_refused_and_the_task_comes_back() {
    let sim = Sim::with(Engine::builder().max_pending(1));
    for (plan, fault) in [
        (Repeat::fixed_delay(ZERO), "period is 0"),
        (Repeat::fixed_rate(ZERO).first_after(HOUR), "period is 0"),
        (BOTH[0].times(0), "`times` is 0"),
    ] {
        let error = sim.timer.repeat(plan, forever(sim.mark())).unwrap_err();
        assert_eq!(error.kind(), ScheduleErrorKind::InvalidRepeat);
        assert_mentions(&error, &[fault]);
        assert!(error.into_task()().is_continue());
        assert_eq!(sim.marks(), [ZERO]);
    }
    fill(&sim.timer, 1);
}

#[test]
fn a_fixed_rate_does_not_drift_when_its_period_is_not_whole_ticks() {
    use MissedTickBehavior::{Burst, Delay, Skip};
    // Rounding to this tick makes every other run 50 ms late, which is not a miss.
    for missed in [Burst, Delay, Skip] {
        let mut sim = Sim::with_tick(ms(100));
        sim.mark_every(Repeat::fixed_rate(ms(250)).missed(missed));
        let grid = (1..=1000_u64).map(|run| ms((run * 250).next_multiple_of(100)));
        assert_eq!(sim.run(ms(100) * 2500), Vec::from_iter(grid));
    }
}

#[test]
fn a_period_shorter_than_a_tick_keeps_its_rate_but_a_delay_waits_each_time() {
    for (plan, runs) in BOTH.into_iter().zip([10, 100]) {
        let mut sim = Sim::with_tick(ms(100));
        sim.mark_every(plan);
        assert_eq!(sim.run(secs(1)).len(), runs);
    }
}

#[test]
fn a_repeat_that_cancels_itself_does_not_come_back() {
    for plan in BOTH {
        let mut sim = Sim::new();
        on_third_run(&sim, plan, |own| assert!(own.cancel() && !own.reset(ZERO)));
        assert_eq!(sim.run(ms(1030)), [10, 20, 30].map(ms));
        assert_eq!((counts(&sim.timer), sim.timer.pending()), ([1, 3, 1], 0));
    }
}

#[test]
fn a_cancel_during_a_run_lets_it_finish_and_then_drops_the_closure() {
    let (engine, gate, drops) = (serial().build().unwrap(), Gate::new(), Counter::new());
    let (timer, runs, inside) = (engine.timer(), Counter::new(), gate.clone());
    let third_blocks = move || {
        runs.push(());
        if runs.count() == 3 {
            inside.enter();
        }
    };
    let task = forever(holding(drops.token(), third_blocks));
    let handle = timer.repeat(Repeat::fixed_rate(ms(1)), task).unwrap();
    gate.entered.wait_for(1);
    assert!(handle.cancel() && !handle.cancel());
    assert_eq!((state(&handle), drops.count()), (State::Cancelled, 0));
    gate.open();
    drops.wait_for(1);
    pass(Instant::now() + ms(100));
    round_trip(timer);
    assert_eq!((counts(timer), timer.pending()), ([2, 3 + 1, 1], 0));
    assert_eq!((gate.left.count(), drops.count()), (1, 1));
}

#[test]
fn a_repeat_is_pending_until_its_last_run_has_returned() {
    let (engine, gate) = (serial().build().unwrap(), Gate::new());
    let timer = engine.timer();
    let handle = timer.repeat(BOTH[0].times(1), forever(gate.task()));
    let handle = handle.unwrap();
    gate.entered.wait_for(1);
    assert_eq!((state(&handle), timer.pending()), (State::Pending, 1));
    gate.open();
    round_trip(timer);
    assert_eq!((state(&handle), timer.pending()), (State::Expired, 0));
}

#[test]
fn a_reset_between_runs_moves_the_next_and_uses_up_no_run() {
    for plan in BOTH {
        let mut sim = Sim::new();
        let handle = sim.mark_every(plan.times(4));
        sim.advance(ms(12));
        assert!(handle.reset(ms(1)));
        sim.advance(ms(2));
        assert!(handle.reset(ms(100)));
        assert_eq!(sim.run(HOUR), [10, 13, 114, 124].map(ms));
    }
}

#[test]
fn a_reset_to_now_leaves_a_whole_period_before_the_following_run() {
    for plan in [Repeat::fixed_rate, Repeat::fixed_delay] {
        let mut sim = Sim::with_tick(ms(100));
        let handle = sim.mark_every(plan(ms(100)).times(3));
        sim.advance(ms(95));
        assert!(handle.reset(ZERO));
        assert_eq!(sim.run(HOUR), [95, 200, 300].map(ms));
    }
}

#[test]
fn a_reset_during_a_run_sets_the_next() {
    for plan in BOTH {
        for (delay, next) in [(0, 31), (3, 33), (500, 530)] {
            let mut sim = Sim::new();
            on_third_run(&sim, plan.times(5), move |own| {
                assert!(own.reset(ms(delay)))
            });
            assert_eq!(sim.run(HOUR), [10, 20, 30, next, next + 10].map(ms));
        }
    }
}

#[test]
fn runs_never_overlap_though_they_outlast_the_period_and_are_reset() {
    let engine = Engine::builder().executor_threads(4..=4).tick(micros(100));
    let (engine, events) = (engine.build().unwrap(), Log::new());
    let inside = events.clone();
    let task = forever(move || {
        inside.push("start");
        pass(Instant::now() + ms(1));
        inside.push("end");
    });
    let plan = Repeat::fixed_rate(micros(100)).times(50);
    let handle = engine.timer().repeat(plan, task).unwrap();
    eventually("the repeat ends", || !handle.reset(ZERO));
    assert_eq!(events.take(), ["start", "end"].repeat(50));
}

/// Stalls the first run of a 100 ms repeat until 550 ms after its deadline. Returns when it
/// resumed and the deadline of each of its seven runs, all in microseconds after the first.
fn deadlines_after_a_stall(plan: Repeat) -> (u128, Vec<u128>) {
    let (engine, runs) = (serial().build().unwrap(), Log::new());
    let (resume, own) = (Counter::new(), Log::<TimerHandle>::new());
    let (log, resumed, inside) = (runs.clone(), resume.clone(), own.clone());
    let task = forever(move || {
        let handle = inside.next();
        assert!(Instant::now() >= handle.deadline());
        log.push(handle.deadline());
        inside.push(handle);
        resumed.wait_for(1);
    });
    own.push(engine.timer().repeat(plan.times(7), task).unwrap());
    let first = runs.next();
    pass(first + ms(550));
    let resumed_at = first.elapsed().as_micros();
    resume.push(());
    let later = (1..7).map(|_| (runs.next() - first).as_micros());
    (resumed_at, [0].into_iter().chain(later).collect())
}

const PERIOD: u128 = 100_000;
const RATE: Repeat = Repeat::fixed_rate(ms(100));

#[test]
fn burst_makes_up_every_missed_run() {
    let (_, deadlines) = deadlines_after_a_stall(RATE);
    assert_eq!(deadlines, [0, 1, 2, 3, 4, 5, 6].map(|run| run * PERIOD));
}

#[test]
fn skip_runs_once_and_returns_to_the_grid() {
    let (resumed, deadlines) = deadlines_after_a_stall(RATE.missed(MissedTickBehavior::Skip));
    assert!(deadlines.iter().all(|it| it % PERIOD == 0), "{deadlines:?}");
    assert!(deadlines[2] >= resumed, "{deadlines:?}");
}

#[test]
fn delay_runs_once_and_starts_a_new_grid() {
    let (resumed, deadlines) = deadlines_after_a_stall(RATE.missed(MissedTickBehavior::Delay));
    assert!(deadlines[2] >= resumed + PERIOD, "{deadlines:?}");
}

#[test]
fn a_fixed_delay_counts_from_the_end_of_the_run() {
    let (resumed, deadlines) = deadlines_after_a_stall(Repeat::fixed_delay(ms(100)));
    assert!(deadlines[1] >= resumed + PERIOD, "{deadlines:?}");
}
