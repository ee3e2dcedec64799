//! The wheel and the queues, each with [`RESIDENT`] other values in it.

use std::task::Poll;
use std::time::{Duration, Instant};

use shardwheel::{DelayQueue, Key, Wheel, global};
use shardwheel_tokio::time;

use crate::TIMEOUT;
use crate::calls::Calls;

const RESIDENT: u32 = 10_000;
const TICK: Duration = Duration::from_millis(1);

pub fn wheel(calls: &mut Calls<'_>) {
    let start = Instant::now();
    let wheel = &mut Wheel::new(start, TICK);
    let deadline = start + TIMEOUT;
    for index in 0..RESIDENT {
        wheel.insert_at((), deadline + TICK * index);
    }
    keyed_calls(
        calls,
        ["Wheel::insert_at", "Wheel::reset_at", "Wheel::remove"],
        wheel,
        |wheel| wheel.insert_at((), deadline),
        |wheel, key| assert!(wheel.reset_at(key, deadline + TIMEOUT)),
        |wheel, key| wheel.remove(key).unwrap(),
    );
    let key = wheel.peek().unwrap();
    calls.time(
        "Wheel::get",
        |_| key,
        |key, _| assert!(wheel.get(key).is_some()),
    );
    calls.time("Wheel::next_wakeup", |_| (), |(), _| wheel.next_wakeup());

    // Every value is due a tick after the one before, so the wheel's clock moves with each.
    let mut due = start;
    calls.time_with(
        "Wheel::pop_expired",
        &mut Wheel::new(start, TICK),
        |wheel, _| {
            due += TICK;
            wheel.insert_at((), due);
            due
        },
        |wheel, now, _| wheel.pop_expired(now).unwrap(),
        |_, ()| (),
    );
}

pub fn core_queue(calls: &mut Calls<'_>) {
    let past = Instant::now();
    let queue = &mut DelayQueue::new(global());
    for index in 0..RESIDENT {
        queue.insert((), 10 * TIMEOUT + TICK * index);
    }
    keyed_calls(
        calls,
        [
            "DelayQueue::insert",
            "DelayQueue::reset",
            "DelayQueue::remove",
        ],
        queue,
        |queue| queue.insert((), TIMEOUT),
        |queue, key| assert!(queue.reset(key, 2 * TIMEOUT)),
        |queue, key| queue.remove(key).unwrap(),
    );
    std::thread::sleep(3 * TICK);
    calls.time_with(
        "DelayQueue::poll_expired",
        queue,
        |queue, _| queue.insert_at((), past),
        |queue, _key, cx| {
            // Now and then a poll yields.
            let mut polls = std::iter::repeat_with(|| queue.poll_expired(cx)).take(2);
            assert!(polls.any(|poll| poll == Poll::Ready(Some(()))));
        },
        |_, ()| (),
    );
    calls.time_with(
        "DelayQueue::pop_expired",
        queue,
        |queue, _| queue.insert_at((), past),
        |queue, _key, _| queue.pop_expired().unwrap(),
        |_, ()| (),
    );
}

pub fn tokio_queue(calls: &mut Calls<'_>) {
    let past = time::Instant::now();
    let queue = &mut calls.runtime.block_on(async {
        let mut queue = time::DelayQueue::new();
        for index in 0..RESIDENT {
            queue.insert((), 10 * TIMEOUT + TICK * index);
        }
        time::sleep(3 * TICK).await;
        queue
    });
    keyed_calls(
        calls,
        [
            "time::DelayQueue::insert",
            "time::DelayQueue::reset",
            "time::DelayQueue::remove",
        ],
        queue,
        |queue| queue.insert((), TIMEOUT),
        |queue, key| queue.reset(&key, 2 * TIMEOUT),
        |queue, key| queue.remove(&key).into_inner(),
    );
    calls.time_with(
        "time::DelayQueue::poll_expired",
        queue,
        |queue, _| queue.insert_at((), past),
        |queue, _key, cx| assert!(matches!(queue.poll_expired(cx), Poll::Ready(Some(_)))),
        |_, ()| (),
    );
}

fn keyed_calls<C>(
    calls: &mut Calls<'_>,
    [insert_name, reset_name, remove_name]: [&str; 3],
    collection: &mut C,
    insert: impl Fn(&mut C) -> Key,
    reset: impl Fn(&mut C, Key),
    remove: impl Fn(&mut C, Key),
) {
    calls.time_with(
        insert_name,
        collection,
        |_, _| (),
        |collection, (), _| insert(collection),
        &remove,
    );
    calls.time_with(
        reset_name,
        collection,
        |collection, _| insert(collection),
        |collection, key, _| {
            reset(collection, key);
            key
        },
        &remove,
    );
    calls.time_with(
        remove_name,
        collection,
        |collection, _| insert(collection),
        |collection, key, _| remove(collection, key),
        |_, ()| (),
    );
}
