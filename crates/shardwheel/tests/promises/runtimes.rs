//! The futures under real executors, none of which has a timer of its own.

use std::future::{pending, poll_fn};
use std::time::Instant;

use futures::executor::{LocalPool, block_on};
use futures::future::join_all;
use futures::task::SpawnExt;
use shardwheel::{DelayQueue, Engine, Timer};
use tokio::runtime::{Builder, Runtime};

use crate::support::*;

fn current_thread() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

fn multi_thread() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(3).build().unwrap()
}

/// Runs the case under each executor, on a task of its own where there are tasks.
fn everywhere<F: Future<Output = ()> + Send + 'static>(case: fn(Timer) -> F) {
    on_thread(move || {
        let engine = Engine::new().unwrap();
        let real = || case(engine.timer().clone());
        for runtime in [current_thread(), multi_thread()] {
            runtime.block_on(runtime.spawn(real())).unwrap();
        }
        block_on(real());

        let (mut sim, mut pool) = (Sim::new(), LocalPool::new());
        let done = pool.spawner().spawn_with_handle(case(sim.timer.clone()));
        let mut done = done.unwrap();
        pool.run_until_stalled();
        while poll(&mut done).is_pending() {
            assert!(sim.engine.advance_to_next(), "the case is stuck");
            pool.run_until_stalled();
        }
    });
}

#[test]
fn many_sleeps_all_complete_and_none_early() {
    everywhere(|timer| async move {
        let one = async |delay| {
            let start = timer.now();
            timer.sleep(delay).await;
            assert!(timer.now() >= start + delay);
            timer.sleep_until(start + delay * 2).await;
            assert!(timer.now() >= start + delay * 2);
        };
        join_all((0..500).map(|index| one(micros(index * 20)))).await;
    });
}

#[test]
fn a_timeout_gives_the_output_or_elapses() {
    everywhere(|timer| async move {
        assert_eq!(timer.timeout(HOUR, timer.sleep(ms(2))).await, Ok(()));
        let start = timer.now();
        assert!(timer.timeout(ms(5), pending::<()>()).await.is_err());
        assert!(timer.now() >= start + ms(5));
    });
}

#[test]
fn an_interval_ticks_on_its_grid() {
    everywhere(|timer| async move {
        let mut interval = timer.interval(micros(2500));
        let first = interval.tick().await;
        for count in 1..=10 {
            let due = interval.tick().await;
            assert!(due == first + micros(2500) * count && timer.now() >= due);
        }
    });
}

/// A queue of shuffled deadlines, each of which is its own value, and those deadlines in order.
fn shuffled(timer: &Timer) -> (DelayQueue<Instant>, Vec<Instant>) {
    let (mut queue, start) = (DelayQueue::new(timer), timer.now());
    for due in (0..20).map(|index| start + ms(index * 7 % 20)) {
        queue.insert_at(due, due);
    }
    (queue, (0..20).map(|index| start + ms(index)).collect())
}

#[test]
fn a_delay_queue_yields_in_order_and_never_early() {
    everywhere(|timer| async move {
        let (mut queue, deadlines) = shuffled(&timer);
        for due in deadlines {
            assert_eq!(poll_fn(|cx| queue.poll_expired(cx)).await, Some(due));
            assert!(timer.now() >= due);
        }
        assert_eq!(poll_fn(|cx| queue.poll_expired(cx)).await, None);
    });
}

#[cfg(feature = "futures-core")]
#[test]
fn intervals_and_delay_queues_are_streams() {
    use futures::StreamExt;
    everywhere(|timer| async move {
        let (queue, deadlines) = shuffled(&timer);
        let ticks = timer.interval_at(deadlines[0], ms(1)).take(20);
        assert_eq!(ticks.collect::<Vec<_>>().await, deadlines);
        assert_eq!(queue.collect::<Vec<_>>().await, deadlines);
    });
}

#[test]
fn a_sleep_follows_the_task_that_it_is_moved_to() {
    on_thread(|| {
        let (engine, runtime) = (Engine::new().unwrap(), multi_thread());
        let due = Instant::now() + ms(20);
        let sleeps = (0..1000).map(|_| armed(engine.timer(), ms(20), || ()));
        let tasks = join_all(sleeps.map(|sleep| runtime.spawn(sleep)));
        assert!(block_on(tasks).iter().all(Result::is_ok) && Instant::now() >= due);
    });
}

#[test]
fn a_runtime_and_an_engine_can_stop_in_either_order() {
    on_thread(|| {
        let (engine, drops) = (Engine::new().unwrap(), Counter::new());
        let [stopped_first, stopped_last] = [current_thread(), current_thread()];
        let (start, delay) = (Instant::now(), ms(50));
        let [_, survivor] = [&stopped_first, &stopped_last].map(|runtime| {
            let (sleep, token) = (engine.timer().sleep(delay), drops.token());
            let task = runtime.spawn(async move { (sleep.await, token) });
            runtime.block_on(tokio::task::yield_now());
            task
        });
        drop(stopped_first);
        assert_eq!(drops.count(), 1);
        drop(engine);
        assert!(stopped_last.block_on(survivor).is_ok());
        assert!(start.elapsed() >= delay);
    });
}
