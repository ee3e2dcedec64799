//! Memory follows live timers, and comes back with no further call.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use shardwheel::{Engine, Timer};

use crate::counting::Baseline;
use crate::support::{Gate, HOUR, Random, eventually, isolated, on_thread};
use crate::{KIB, MIB, burst, for_an_hour, two_shards};

const MANY: usize = 200_000;
/// The wheels' levels, and the pages of one far timer and of a few threads' caches.
const KEPT: usize = MIB;

/// Runs `work`, which must use much memory and leave no timer, beside one an hour away.
fn comes_back_after(work: impl FnOnce(&Timer)) {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let far = for_an_hour(engine.timer());
        let start = Baseline::now();
        work(engine.timer());
        assert!(start.peak() > 10 * KEPT);
        start.returns_to_within(KEPT);
        assert!(far.is_pending());
    });
}

#[test]
fn after_cancels_by_handle() {
    comes_back_after(|timer| burst(timer, MANY, || ()));
}

#[test]
fn after_cancels_by_id() {
    comes_back_after(|timer| {
        let ids = Vec::from_iter((0..MANY).map(|_| for_an_hour(timer).id()));
        assert!(ids.into_iter().all(|id| timer.cancel(id)));
    });
}

#[test]
fn after_tasks_fire() {
    static RAN: AtomicUsize = AtomicUsize::new(0);
    comes_back_after(|timer| {
        let schedule = |_| timer.schedule(HOUR, || _ = RAN.fetch_add(1, Relaxed));
        let handles = Vec::from_iter((0..MANY).map(schedule));
        // Which handles outlast their task is chance, and the thread's cache would keep those pages.
        on_thread(|| {
            for handle in handles {
                assert!(handle.unwrap().reset(Duration::ZERO));
            }
        });
        eventually("all have run", || RAN.load(Relaxed) == MANY);
    });
}

#[test]
fn after_scattered_cancels_only_the_pages_of_one_cache_stay() {
    const CACHED: usize = 23;
    isolated(|| {
        let mut engine = Engine::builder().shards(1).build_manual().unwrap();
        let (timer, mut random) = (engine.timer(), Random(1));
        let mut guards = Vec::from_iter((0..MANY).map(|_| for_an_hour(&timer).cancel_on_drop()));
        assert!(timer.stats().shards[0].pages > 8 * CACHED);
        while !guards.is_empty() {
            drop(guards.swap_remove(random.below(guards.len() as u64) as usize));
        }
        engine.advance(Duration::from_secs(1));
        // One more is the page that the thread is allocating from.
        assert!(timer.stats().shards[0].pages <= CACHED + 1);
    });
}

#[test]
fn after_armed_sleeps_are_dropped() {
    comes_back_after(|timer| {
        let mut cx = Context::from_waker(Waker::noop());
        let mut sleeps = Vec::from_iter((0..MANY).map(|_| timer.sleep(HOUR)));
        assert!(
            sleeps
                .iter_mut()
                .all(|it| it.poll_elapsed(&mut cx).is_pending())
        );
    });
}

#[test]
fn within_a_second_of_manual_time() {
    isolated(|| {
        let mut engine = Engine::builder().build_manual().unwrap();
        let start = Baseline::now();
        burst(&engine.timer(), MANY, || engine.advance(Duration::ZERO));
        assert!(start.growth() > 10 * KEPT);
        engine.advance(Duration::from_secs(1));
        assert!(start.growth() < KEPT, "{} bytes", start.growth());
    });
}

#[test]
fn a_million_cancels_with_a_thousand_live_stay_flat() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let (start, mut live) = (Baseline::now(), VecDeque::new());
        for _ in 0..1_000_000 {
            if live.len() == 1_000 {
                live.pop_front();
            }
            live.push_back(for_an_hour(engine.timer()).cancel_on_drop());
        }
        assert!(start.peak() < KEPT, "{} bytes", start.peak());
        drop(live);
        start.returns_to_within(256 * KIB);
    });
}

#[test]
fn threads_that_exit_leave_nothing_behind() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let start = Baseline::now();
        for _ in 0..2_000 {
            let timer = engine.timer().clone();
            let visit = move || {
                burst(&timer, 3, || ());
                assert!(timer.cancel(for_an_hour(&timer).id()));
            };
            std::thread::spawn(visit).join().unwrap();
        }
        start.returns_to_within(256 * KIB);
    });
}

#[test]
fn a_thread_with_one_timer_takes_a_small_share() {
    const THREADS: usize = 200;
    isolated(|| {
        let (engine, step) = (two_shards().build().unwrap(), Barrier::new(THREADS + 1));
        let steps = || (0..2).for_each(|_| _ = step.wait());
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    steps();
                    let _idle = for_an_hour(engine.timer());
                    steps();
                });
            }
            step.wait();
            let start = Baseline::now();
            steps();
            let each = start.growth() / THREADS;
            step.wait();
            assert!(each < 4 * KIB, "{each} bytes for each thread");
        });
    });
}

#[test]
fn new_threads_use_the_free_pages_before_they_add_any() {
    isolated(|| {
        let mut engine = Engine::builder().build_manual().unwrap();
        let (timer, gate) = (engine.timer(), Gate::new());
        let filler = timer.clone();
        on_thread(move || (0..1_000).for_each(|_| _ = filler.schedule(HOUR, || ())));
        let pages = timer.stats().shards[0].pages;
        // The tasks run, and time stops before any page can be freed.
        assert!(engine.advance_to_next());
        std::thread::scope(|scope| {
            for count in 1..=pages {
                scope.spawn(|| (for_an_hour(&timer), gate.enter()));
                gate.entered.wait_for(count);
            }
            gate.open();
        });
        assert_eq!(timer.stats().shards[0].pages, pages);
    });
}

#[test]
fn a_burst_of_dropped_ports_leaves_no_list_behind() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let burst = |count| {
            let drop_port = |_| for_an_hour(engine.timer().port().timer());
            let handles = Vec::from_iter((0..count).map(drop_port));
            handles.iter().for_each(|handle| assert!(handle.cancel()));
        };
        let start = Baseline::now();
        std::thread::scope(|scope| _ = scope.spawn(|| burst(3000)));
        start.returns_to_within(100 * KIB);
    });
}

#[test]
fn a_dropped_port_keeps_no_large_wheel_for_one_task() {
    const PORTS: usize = 200;
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let start = Baseline::now();
        for _ in 0..PORTS {
            let mut port = engine.timer().port();
            for_an_hour(port.timer());
            let _ = port.next_due(std::task::Waker::noop());
        }
        start.returns_to_within(PORTS * 20 * KIB);
    });
}
