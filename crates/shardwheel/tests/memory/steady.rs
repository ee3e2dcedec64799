//! In steady state no call allocates.
//!
//! A real worker may fall behind, and callers then take new pages. So these use a manual engine,
//! which catches up between rounds, and count the callers' allocations alone.

use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use shardwheel::{Engine, Repeat, Timer, TimerHandle};

use crate::counting::allocations;
use crate::support::HOUR;
use crate::{for_an_hour, two_shards};

const TICK: Duration = Duration::from_millis(1);
/// More than a thread's cache holds.
const BATCH: usize = 40;

/// How many times `round` allocates in 2,000 goes, after as many to warm up.
fn in_steady_state(mut round: impl FnMut(&Timer)) -> u64 {
    let mut engine = Engine::builder().max_pending(BATCH).build_manual().unwrap();
    let timer = engine.timer();
    let go = |_| {
        let count = allocations(|| round(&timer));
        engine.advance(TICK);
        count
    };
    Vec::from_iter((0..4_000).map(go))[2_000..].iter().sum()
}

fn batch<T>(mut make: impl FnMut() -> T) -> [T; BATCH] {
    std::array::from_fn(|_| make())
}

#[test]
fn scheduling_resetting_and_cancelling() {
    let count = in_steady_state(|timer| {
        for handle in batch(|| for_an_hour(timer)) {
            assert!(handle.reset(2 * HOUR) && handle.reset_at(timer.now()) && handle.cancel());
        }
    });
    assert_eq!(count, 0);
}

#[test]
fn cancelling_by_id() {
    let count = in_steady_state(|timer| {
        let ids = batch(|| for_an_hour(timer).id());
        assert!(ids.into_iter().all(|id| timer.cancel(id)));
    });
    assert_eq!(count, 0);
}

#[test]
fn repeats_of_two_sizes_cancelled_by_handle_and_by_id() {
    fn holding<const WORDS: usize>(timer: &Timer) -> TimerHandle {
        let words = [7_usize; WORDS];
        let task = move || {
            black_box(words);
            ControlFlow::Continue(())
        };
        timer.repeat(Repeat::fixed_rate(HOUR), task).unwrap()
    }
    let count = in_steady_state(|timer| {
        let small = holding::<2>(timer);
        let large = holding::<9>(timer).id();
        assert!(small.cancel() && timer.cancel(large));
    });
    assert_eq!(count, 0);
}

#[test]
fn closures_of_two_words_and_no_more() {
    fn holding<const WORDS: usize>(timer: &Timer) {
        let words = [7_usize; WORDS];
        timer.schedule(TICK, move || _ = black_box(words)).unwrap();
    }
    assert_eq!(in_steady_state(holding::<2>), 0);
    assert_eq!(in_steady_state(holding::<3>), 2_000);
}

#[test]
fn making_polling_and_resetting_sleeps() {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            black_box(self);
        }
    }
    let wakers = [(); 2].map(|()| Waker::from(Arc::new(Task)));
    let count = in_steady_state(|timer| {
        for mut sleep in batch(|| timer.sleep(HOUR)) {
            for waker in &wakers {
                assert!(
                    sleep
                        .poll_elapsed(&mut Context::from_waker(waker))
                        .is_pending()
                );
                sleep.reset_after(TICK);
            }
        }
    });
    assert_eq!(count, 0);
}

#[test]
fn churn_on_a_real_engine() {
    let engine = two_shards().build().unwrap();
    let churn = || {
        let handle = for_an_hour(engine.timer());
        assert!(handle.reset(TICK + HOUR) && handle.cancel());
    };
    churn();
    assert_eq!(allocations(|| (0..100_000).for_each(|_| churn())), 0);
}
