//! `DelayQueue`, under manual time.

use std::collections::BTreeMap;
use std::task::Poll;

use shardwheel::DelayQueue;

use crate::support::*;

struct Consumer {
    sim: Sim,
    queue: DelayQueue<u64>,
    waiter: Waiter,
}

impl Consumer {
    fn new() -> Self {
        let sim = Sim::with_tick(ms(10));
        let (queue, waiter) = (DelayQueue::new(&sim.timer), Waiter::new());
        Self { sim, queue, waiter }
    }

    fn poll(&mut self) -> Poll<Option<u64>> {
        self.queue.poll_expired(&mut self.waiter.context())
    }

    fn drain(&mut self) -> Vec<u64> {
        let mut values = Vec::new();
        loop {
            match self.poll() {
                Poll::Ready(Some(value)) => values.push(value),
                // It has yielded, with more to sort.
                Poll::Pending if !self.waiter.wakes.take().is_empty() => {}
                _ => return values,
            }
        }
    }

    /// Advances by `millis`, and then drains as a real task would: only if it has been woken.
    fn run(&mut self, millis: u64) -> Vec<u64> {
        self.sim.advance(ms(millis));
        if self.waiter.wakes.take().is_empty() {
            return Vec::new();
        }
        self.drain()
    }
}

#[test]
fn values_come_out_in_tick_order_and_never_early() {
    let mut it = Consumer::new();
    for delay in [31, 0, 90_000, 20] {
        it.queue.insert(delay, ms(delay));
    }
    assert_eq!((it.drain(), it.queue.len()), (vec![0], 3));
    assert_eq!(
        [19, 1, 19, 1].map(|step| it.run(step)),
        [vec![], vec![20], vec![], vec![31]]
    );
    assert_eq!(it.run(100_000), [90_000]);
    assert!(it.queue.is_empty());
}

#[test]
fn a_zero_delay_or_a_passed_tick_is_ready_at_once() {
    let mut it = Consumer::new();
    it.sim.advance(ms(55));
    it.queue.insert(2, ZERO);
    it.queue.insert_at(1, it.sim.start);
    assert_eq!(it.drain(), [1, 2]);
}

#[test]
fn an_empty_queue_gives_none_and_the_next_insertion_wakes_its_task() {
    let mut it = Consumer::new();
    for _ in 0..3 {
        assert_eq!(it.poll(), Poll::Ready(None));
        it.queue.insert(1, ms(10));
        assert_eq!((it.run(0), it.run(10)), (vec![], vec![1]));
    }
}

#[test]
fn an_earlier_insertion_or_reset_gets_the_waiting_task_woken_in_time() {
    let mut it = Consumer::new();
    let [first, second] = [1, 2].map(|value| it.queue.insert(value, HOUR));
    assert!(it.poll().is_pending());
    it.queue.insert(3, ms(50));
    assert_eq!(it.run(50), [3]);
    assert!(it.queue.reset(first, ms(50)));
    assert_eq!(it.run(50), [1]);
    assert!(it.queue.reset_at(second, it.sim.start));
    assert_eq!(it.run(0), [2]);
}

#[test]
fn removing_the_last_value_wakes_the_waiting_task_and_leaves_a_stale_key() {
    let mut it = Consumer::new();
    let key = it.queue.insert(1, HOUR);
    assert!(it.poll().is_pending());
    assert_eq!(
        (it.queue.remove(key), it.waiter.wakes.count()),
        (Some(1), 1)
    );
    assert_eq!(it.poll(), Poll::Ready(None));
    it.queue.insert(2, HOUR);
    assert!(!it.queue.reset(key, ZERO) && !it.queue.reset_at(key, it.sim.start));
    assert_eq!((it.queue.remove(key), it.poll()), (None, Poll::Pending));
}

#[test]
fn a_task_that_polls_only_when_woken_gets_every_value_on_its_tick() {
    let (mut it, mut random, mut model) = (Consumer::new(), Random(13), BTreeMap::new());
    assert_eq!(it.drain(), []);
    let mut now = 0_u64;
    for value in 0..10_000 {
        let bound = 1 << random.below(14);
        let delay = random.below(bound);
        let due = match delay {
            0 => now,
            _ => (now + delay).next_multiple_of(10),
        };
        match (random.below(4), model.pop_last()) {
            (0, Some((old, (key, _)))) => assert_eq!(it.queue.remove(key), Some(old)),
            (1, Some((old, (key, _)))) => {
                assert!(it.queue.reset(key, ms(delay)));
                model.insert(old, (key, due));
            }
            (_, untouched) => {
                model.extend(untouched);
                model.insert(value, (it.queue.insert(value, ms(delay)), due));
            }
        }
        let step = random.below(2) * random.below(bound);
        now += step;
        let mut values = it.run(step);
        values.sort_unstable();
        let expected = model.extract_if(.., |_, (_, due)| *due <= now);
        assert_eq!(values, Vec::from_iter(expected.map(|(value, _)| value)));
    }
}

#[test]
fn many_values_cost_the_engine_one_timer() {
    let mut it = Consumer::new();
    for value in 0..100_000 {
        it.queue.insert(value, secs(1) + ms(value));
    }
    assert!(it.poll().is_pending());
    it.sim.advance(ZERO);
    assert_eq!(
        (
            it.sim.timer.stats().shards[0].linked,
            it.sim.timer.pending()
        ),
        (1, 0)
    );
    assert_eq!(it.run(101_000).len(), 100_000);
}

/// Inserts 100,000 values that are due in no order within one second, an hour from now.
fn insert_leases(it: &mut Consumer) {
    let mut random = Random(3);
    for _ in 0..100_000 {
        let delay = random.below(1000);
        it.queue.insert(delay.div_ceil(10), HOUR + ms(delay));
    }
}

#[test]
fn a_late_poll_sorts_a_few_thousand_values_and_then_yields() {
    let mut it = Consumer::new();
    insert_leases(&mut it);
    it.sim.advance(2 * HOUR);
    let (mut yields, mut out) = (0, Vec::new());
    while !it.queue.is_empty() {
        match it.poll() {
            Poll::Ready(value) => out.extend(value),
            Poll::Pending => yields += it.waiter.wakes.take().len(),
        }
    }
    assert!(out.len() == 100_000 && out.is_sorted());
    assert!(yields >= 100_000 / 8192, "{yields}");
}

#[test]
fn a_punctual_task_has_its_values_sorted_ahead_of_time() {
    let mut it = Consumer::new();
    insert_leases(&mut it);
    assert_eq!((it.drain(), it.run(3_500_000)), (vec![], vec![]));
    for _ in 1..10_000 {
        assert_eq!(it.run(10), []);
    }
    for tick in 0..=100 {
        let values = it.run(10);
        assert!(!values.is_empty() && values.iter().all(|&it| it == tick));
    }
    assert!(it.queue.is_empty());
}

#[test]
fn shutdown_wakes_the_waiting_task_whose_poll_then_panics() {
    let mut it = Consumer::new();
    it.queue.insert(1, HOUR);
    assert!(it.poll().is_pending());
    drop(it.sim);
    assert_eq!(it.waiter.wakes.count(), 1);
    let message = panic_of(|| it.queue.poll_expired(&mut it.waiter.context()));
    assert_mentions(message, &["shutdown"]);
}

#[test]
fn values_with_one_delay_come_out_in_the_order_that_they_went_in() {
    // The delay is long enough, and the values many enough, for a gradual cascade.
    let (mut it, mut keys, mut out) = (Consumer::new(), Vec::new(), Vec::new());
    assert_eq!(it.drain(), []);
    for value in 0..30_000 {
        keys.push(it.queue.insert(value, secs(90)));
        if value % 3 == 2 {
            assert_eq!(it.queue.remove(keys[value as usize - 1]), Some(value - 1));
        }
        if value % 5 == 0 {
            out.extend(it.run(20));
        }
    }
    out.extend(it.run(90_010));
    assert_eq!(out, Vec::from_iter((0..30_000).filter(|it| it % 3 != 1)));
}

#[test]
fn ties_come_out_in_the_order_of_their_last_insertion_or_reset_however_far_off_that_was() {
    let mut it = Consumer::new();
    let (due, mut keys) = (it.sim.start + 16 * HOUR, Vec::new());
    for value in 0..24 {
        // Within the tick, a later value has an earlier deadline.
        keys.push(it.queue.insert_at(value, due - micros(value)));
        it.sim.advance((due - it.sim.timer.now()) / 2);
        assert_eq!((it.drain(), it.queue.peek()), (vec![], Some(keys[0])));
    }
    assert!(it.queue.reset_at(keys[0], due) && it.queue.reset_at(keys[5], due));
    assert_eq!(it.queue.peek(), Some(keys[1]));
    let expected = (1..5).chain(6..24).chain([0, 5]);
    assert_eq!(it.run(10), Vec::from_iter(expected));
}

#[test]
fn an_entry_has_the_key_and_the_deadline_that_the_value_had() {
    let mut it = Consumer::new();
    it.sim.advance(ms(3));
    let keys = [0, 14, 9_001].map(|delay| (delay, it.queue.insert(delay, ms(delay))));
    it.sim.advance(HOUR);
    for (value, key) in keys {
        let deadline = it.sim.start + ms(3 + value);
        assert_eq!(
            (it.queue.peek(), it.queue.get(key)),
            (Some(key), Some(&value))
        );
        assert_eq!(it.queue.deadline(key), Some(deadline));
        let Poll::Ready(Some(entry)) = it.queue.poll_entry(&mut it.waiter.context()) else {
            panic!("{value} is due");
        };
        assert_eq!(
            (entry.key, entry.deadline, entry.value),
            (key, deadline, value)
        );
        assert_eq!((it.queue.get(key), it.queue.deadline(key)), (None, None));
    }
    let last = it.queue.poll_entry(&mut it.waiter.context());
    assert_eq!((last, it.queue.peek()), (Poll::Ready(None), None));
}

#[test]
fn a_value_that_is_never_due_is_peeked_last() {
    let mut it = Consumer::new();
    let never = it.queue.insert(1, std::time::Duration::MAX);
    let far = it.queue.insert(2, CENTURY);
    assert_eq!(
        (it.queue.peek(), it.queue.remove(far)),
        (Some(far), Some(2))
    );
    assert_eq!(it.queue.peek(), Some(never));
    assert_eq!(
        it.queue.deadline(never),
        Some(it.sim.start + CENTURY + NANO)
    );
}

#[test]
fn clearing_wakes_the_waiting_task_and_leaves_a_queue_that_works() {
    let mut it = Consumer::new();
    let old = it.queue.insert(1, ms(10));
    assert!(it.poll().is_pending());
    it.queue.clear();
    assert_eq!(
        (it.waiter.wakes.take().len(), it.poll()),
        (1, Poll::Ready(None))
    );
    it.queue.insert(2, ms(20));
    it.queue.shrink_to_fit();
    assert_eq!(it.queue.remove(old), None);
    assert_eq!((it.run(19), it.run(1)), (vec![], vec![2]));
}

#[test]
fn on_the_real_clock_a_queue_that_always_has_a_value_due_yields_and_loses_none() {
    let (mut queue, waiter) = (DelayQueue::default(), Waiter::new());
    for value in 0..10_000 {
        queue.insert(value, std::time::Duration::ZERO);
    }
    let (mut taken, mut run) = (Vec::new(), 0);
    while !queue.is_empty() {
        match queue.poll_expired(&mut waiter.context()) {
            Poll::Ready(value) => {
                taken.extend(value);
                run += 1;
                assert!(run <= 4096, "it never yields");
            }
            Poll::Pending => {
                assert_eq!((run, waiter.wakes.take().len()), (4096, 1));
                run = 0;
            }
        }
    }
    assert_eq!(taken, Vec::from_iter(0..10_000));
}

#[test]
fn popping_takes_all_that_is_due_at_once_and_leaves_a_waiting_task_its_wakes() {
    let mut it = Consumer::new();
    insert_leases(&mut it);
    it.queue.insert(1000, 3 * HOUR);
    it.queue.insert(1001, 4 * HOUR);
    assert!(it.poll().is_pending() && it.queue.pop_expired().is_none());
    it.sim.advance(2 * HOUR);
    let due = Vec::from_iter(std::iter::from_fn(|| it.queue.pop_expired()));
    assert!(due.len() == 100_000 && due.is_sorted());
    assert_eq!((it.run(3_599_990), it.run(10)), (vec![], vec![1000]));

    it.sim.advance(HOUR - ms(10));
    assert!(it.poll().is_pending() && it.queue.pop_expired().is_none());
    it.sim.advance(ms(10));
    assert_eq!(it.queue.pop_expired(), Some(1001));
    assert!(!it.waiter.wakes.take().is_empty());
    assert_eq!(it.poll(), Poll::Ready(None));
}
