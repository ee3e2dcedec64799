//! A repeat's jitter.

use std::time::{Duration, Instant};

use shardwheel::MissedTickBehavior::{Burst, Delay, Skip};
use shardwheel::Repeat;

use crate::support::*;

/// When each run of `plan` starts, on a new engine.
fn runs(plan: Repeat, times: u64) -> Vec<Duration> {
    let mut sim = Sim::new();
    sim.mark_every(plan.times(times));
    while sim.engine.advance_to_next() {}
    let runs = sim.marks();
    assert_eq!(runs.len() as u64, times);
    runs
}

/// Asserts that about a tenth of the draws fall in each tenth of a second, and none outside it.
#[track_caller]
fn assert_uniform_over_a_second(draws: impl IntoIterator<Item = Duration>) {
    let mut tenths = [0; 10];
    for draw in draws {
        assert!(draw <= secs(1), "{draw:?}");
        tenths[(draw.as_millis() as usize / 100).min(9)] += 1;
    }
    let mean = tenths.iter().sum::<u32>() / 10;
    let is_fair = |count: &u32| count.abs_diff(mean) < mean / 4;
    assert!(tenths.iter().all(is_fair), "{tenths:?}");
}

#[test]
fn a_fixed_rate_is_put_off_from_a_grid_that_does_not_drift() {
    for missed in [Burst, Delay, Skip] {
        let plan = Repeat::fixed_rate(secs(2)).jitter(secs(1)).missed(missed);
        let grid = (1..).map(|count| secs(2 * count));
        assert_uniform_over_a_second(grid.zip(runs(plan, 3000)).map(|(due, at)| at - due));
    }
}

#[test]
fn a_fixed_delay_is_put_off_from_the_end_of_the_last_run() {
    let runs = runs(Repeat::fixed_delay(secs(2)).jitter(secs(1)), 3000);
    assert_uniform_over_a_second(runs.windows(2).map(|pair| pair[1] - pair[0] - secs(2)));
}

#[test]
fn jitter_longer_than_the_period_loses_no_run_and_moves_no_grid() {
    for missed in [Burst, Delay, Skip] {
        let plan = Repeat::fixed_rate(ms(100)).jitter(secs(1)).missed(missed);
        for (count, at) in (1..).zip(runs(plan, 1000)) {
            let due = ms(100 * count);
            assert!((due..=due + secs(1)).contains(&at), "{missed:?}: {at:?}");
        }
    }
}

#[test]
fn repeats_that_start_together_are_spread_from_their_first_run() {
    let mut sim = Sim::new();
    for _ in 0..3000 {
        sim.mark_every(Repeat::fixed_rate(HOUR).first_after(ZERO).jitter(secs(1)));
    }
    let first_runs = sim.run(secs(1));
    assert_eq!(first_runs.len(), 3000);
    assert_uniform_over_a_second(first_runs);
}

#[test]
fn under_manual_time_the_draws_are_the_same_on_every_engine() {
    let plan = Repeat::fixed_rate(secs(2)).jitter(secs(1));
    assert_eq!(runs(plan, 50), on_thread(move || runs(plan, 50)));
}

#[test]
fn a_reset_is_not_put_off_and_starts_a_new_grid() {
    let mut sim = Sim::new();
    let handle = sim.mark_every(Repeat::fixed_rate(HOUR).jitter(secs(1)));
    assert!(handle.reset(ms(7)));
    assert_eq!(sim.run(HOUR + ms(7) - NANO), [ms(7)]);
    assert_eq!(sim.run(secs(1) + NANO).len(), 1);
}

#[test]
fn any_jitter_is_safe_and_none_changes_nothing() {
    let plan = Repeat::fixed_rate(secs(1));
    assert_eq!(runs(plan.jitter(ZERO), 3), [1, 2, 3].map(secs));
    let mut sim = Sim::new();
    let plans = [plan, Repeat::fixed_delay(Duration::MAX).first_after(ZERO)];
    for plan in plans.repeat(50) {
        sim.mark_every(plan.jitter(Duration::MAX).missed(Delay).times(3));
    }
    assert!((50..200).contains(&sim.run(CENTURY).len()));
}

#[test]
fn runs_are_put_off_on_the_real_clock_too() {
    let engine = serial().build().unwrap();
    let (runs, start) = (Log::new(), Instant::now());
    // The chance that no draw is over 150 ms is one in 10²⁵.
    let plan = Repeat::fixed_rate(ms(1)).jitter(ms(200)).times(1);
    let repeat = |_| {
        let task = forever(runs.record(Instant::now));
        engine.timer().repeat(plan, task).unwrap()
    };
    (0..200).map(repeat).for_each(drop);
    runs.wait_for(200);
    assert!(runs.take().into_iter().max().unwrap() >= start + ms(150));
}
