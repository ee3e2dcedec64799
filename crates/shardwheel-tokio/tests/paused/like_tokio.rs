//! The same programs on tokio's timers and on ours give the same times, to the nanosecond.

use std::time::Duration;

use futures::future::join_all;
use tokio::runtime::Builder;
use tokio::time::{Instant, MissedTickBehavior, advance};

/// A repeatable delay: zero, whole milliseconds, or any number of nanoseconds, near or far.
fn delay(task: u64, step: u64) -> Duration {
    let random = (task * 1000 + step).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 24;
    match random % 5 {
        0 => Duration::ZERO,
        1 => Duration::from_millis(random % 97),
        2 => Duration::from_secs(random % 9973),
        _ => Duration::from_nanos(random % 20_000_003),
    }
}

/// The times at which each step of one task ends, using the timers of the module `$time`.
macro_rules! trace {
    ($time:path) => {
        async |task: u64, start: Instant| {
            use $time as time;
            let mut times = Vec::new();
            let mut reused = Box::pin(time::sleep_until(start));
            let mut interval = time::interval(Duration::from_micros(7500));
            let behaviors = [
                MissedTickBehavior::Burst,
                MissedTickBehavior::Delay,
                MissedTickBehavior::Skip,
            ];
            interval.set_missed_tick_behavior(behaviors[task as usize % 3]);
            for step in (0..100).step_by(4) {
                time::sleep(delay(task, step)).await;
                times.push(start.elapsed());

                let work = time::sleep(delay(task, step + 1));
                _ = time::timeout(delay(task, step + 2), work).await;
                times.push(start.elapsed());

                let deadline = Instant::now() + delay(task, step + 3);
                reused.as_mut().reset(deadline - Duration::from_millis(3));
                reused.as_mut().await;
                times.push(start.elapsed());

                times.push(interval.tick().await - start);
                times.push(start.elapsed());
            }
            times
        }
    };
}

/// Runs `tasks` traces together, after putting the clock `phase` past one of tokio's ticks.
fn run(
    phase: Duration,
    tasks: u64,
    trace: impl AsyncFn(u64, Instant) -> Vec<Duration>,
) -> Vec<Vec<Duration>> {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        advance(phase).await;
        let start = Instant::now();
        join_all((0..tasks).map(|task| trace(task, start))).await
    })
}

#[test]
fn sleeps_timeouts_and_intervals_end_when_tokios_do() {
    // The engine's tick is a microsecond, so a smaller phase than that is the same as none.
    for phase in [0, 1001, 500_123, 86_400_000_999_999].map(Duration::from_nanos) {
        for tasks in [1, 40] {
            let ours = run(phase, tasks, trace!(shardwheel_tokio::time));
            let tokios = run(phase, tasks, trace!(tokio::time));
            for (task, (ours, tokios)) in ours.iter().zip(&tokios).enumerate() {
                assert_eq!(ours, tokios, "task {task} of {tasks}, phase {phase:?}");
            }
        }
    }
}

/// What `is_elapsed` says before and after the deadline: when new, reset, polled, and reused.
macro_rules! elapsed_flags {
    ($time:path) => {{
        use $time as time;
        let (second, mut flags) = (Duration::from_secs(1), Vec::new());
        let mut sleep = Box::pin(time::sleep(second));
        for (resets, polls) in [(false, false), (true, false), (true, true), (true, false)] {
            if resets {
                sleep.as_mut().reset(Instant::now() + second);
            }
            if polls {
                assert!(futures::poll!(&mut sleep).is_pending());
            }
            flags.push(sleep.is_elapsed());
            advance(second).await;
            flags.push(sleep.is_elapsed());
        }
        flags
    }};
}

#[tokio::test(start_paused = true)]
async fn a_sleep_is_elapsed_when_tokios_is() {
    let expected = [false, false, false, true, false, true, false, true];
    assert_eq!(elapsed_flags!(tokio::time), expected);
    assert_eq!(elapsed_flags!(shardwheel_tokio::time), expected);
}
