//! Threads against expiry, on the real clock.

use std::sync::mpsc;
use std::sync::{Barrier, Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::{Engine, Timer};
use shardwheel_map::ExpiryMap;

use crate::support::*;

const THREADS: u64 = 4;

#[derive(Clone)]
struct Value {
    id: u64,
    /// Every ttl is at least [`SHORTEST`], so no renewal can make it due before this.
    not_before: Instant,
}

const SHORTEST: Duration = Duration::from_micros(50);

/// The ids of the values that one thread put in, and of those that its calls took out.
#[derive(Default)]
struct Ledger {
    entered: Vec<u64>,
    left: Vec<u64>,
}

fn make_calls(map: &ExpiryMap<u64, Value>, thread: u64) -> Ledger {
    let mut random = fastrand::Rng::with_seed(thread);
    let mut ledger = Ledger::default();
    for id in (0..50_000).map(|call| call * THREADS + thread) {
        let key = random.u64(..2_000);
        let ttl = SHORTEST * random.u32(1..40);
        let not_before = Instant::now() + SHORTEST;
        let value = Value { id, not_before };
        match random.u32(..10_000) {
            0 => ledger
                .left
                .extend(map.drain().iter().map(|(_, value)| value.id)),
            1..3_000 => {
                ledger.entered.push(id);
                ledger
                    .left
                    .extend(map.insert(key, value, ttl).map(|value| value.id));
            }
            3_000..4_000 => {
                let make = || {
                    ledger.entered.push(id);
                    value
                };
                map.update_or_insert(key, ttl, make, |_| ());
            }
            4_000..5_500 => ledger.left.extend(map.remove(&key).map(|value| value.id)),
            5_500..7_000 => _ = map.renew(&key, ttl),
            7_000..8_000 => _ = map.get_and_renew(&key, ttl),
            8_000..9_000 => _ = map.update(&key, |_| ()),
            9_000..9_500 => _ = map.get(&key),
            _ => _ = map.deadline(&key),
        }
    }
    ledger
}

fn race_every_call_against_expiry(timer: &Timer) {
    let (sender, expired) = mpsc::channel();
    let map = ExpiryMap::new(timer, move |_, value: Value| {
        _ = sender.send((value.id, Instant::now() >= value.not_before));
    });
    let mut all = Ledger::default();
    thread::scope(|scope| {
        let map = &map;
        let spawn = |thread| scope.spawn(move || make_calls(map, thread));
        for thread in Vec::from_iter((0..THREADS).map(spawn)) {
            let ledger = thread.join().unwrap();
            all.entered.extend(ledger.entered);
            all.left.extend(ledger.left);
        }
    });
    while all.left.len() < all.entered.len() {
        let (id, was_due) = expired.recv_timeout(PATIENCE).expect("a value was lost");
        assert!(was_due, "value {id} left early");
        all.left.push(id);
    }
    assert!(
        sorted(all.left) == sorted(all.entered),
        "a value left twice"
    );
    assert!(map.is_empty());
    drop(map);
    let end = expired.recv_timeout(PATIENCE);
    assert_eq!(end, Err(mpsc::RecvTimeoutError::Disconnected));
    assert_eq!(timer.pending(), 0);
}

#[test]
fn each_value_leaves_exactly_once() {
    for tick in [Duration::from_micros(100), ms(1)] {
        let engine = Engine::builder().tick(tick).build().unwrap();
        race_every_call_against_expiry(engine.timer());
    }
}

#[test]
fn each_value_leaves_exactly_once_on_a_timer_with_one_permit() {
    let engine = Engine::builder().max_pending(1).build().unwrap();
    race_every_call_against_expiry(engine.timer());
}

/// Nothing follows each round's insertions, so a lost change of the alarm is never covered up.
#[test]
fn threads_that_move_the_alarm_together_leave_it_set() {
    let engine = Engine::builder()
        .tick(Duration::from_micros(100))
        .build()
        .unwrap();
    let (map, expired) = map_on(engine.timer());
    let expired = Mutex::new(expired);
    let barrier = Barrier::new(THREADS as usize);
    let lost = Mutex::new(0);
    thread::scope(|scope| {
        for key in 0..THREADS {
            let (map, expired, barrier, lost) = (&map, &expired, &barrier, &lost);
            scope.spawn(move || {
                for round in 0..200 {
                    barrier.wait();
                    map.insert(key, (), HOUR);
                    map.renew(&key, SHORTEST * ((round + key as u32) % 5));
                    if expired.lock().unwrap().recv_timeout(PATIENCE).is_err() {
                        *lost.lock().unwrap() += 1;
                    }
                    barrier.wait();
                    assert_eq!(*lost.lock().unwrap(), 0);
                }
            });
        }
    });
}

#[test]
fn a_renewal_that_waited_for_the_lock_past_the_deadline_fails() {
    let mut engine = manual();
    let port = engine.timer().port();
    let (map, _) = map_on(port.timer());
    map.insert(1, (), ms(100));
    thread::scope(|scope| {
        let renewal = map.update(&1, |()| {
            let (sender, has_started) = mpsc::channel();
            let map = &map;
            let renewal = scope.spawn(move || {
                sender.send(()).unwrap();
                map.renew(&1, HOUR)
            });
            has_started.recv().unwrap();
            // The result must be the same whether or not the renewal gets to the lock in this time.
            thread::sleep(ms(20));
            engine.advance(ms(100));
            renewal
        });
        assert!(!renewal.unwrap().join().unwrap());
    });
}

#[test]
fn an_on_expire_that_blocks_holds_up_no_other_key() {
    let engine = Engine::new().unwrap();
    let (sender, expired) = mpsc::channel();
    let map = ExpiryMap::new(
        engine.timer(),
        move |key: u64, gate: Option<mpsc::Receiver<()>>| {
            if let Some(gate) = gate {
                _ = gate.recv();
            }
            sender.send(key).unwrap();
        },
    );
    let (open, gate) = mpsc::channel();
    map.insert(0, Some(gate), ms(20));
    for key in 1..1_000 {
        map.insert(key, None, ms(20 + key % 3));
    }
    let others = (1..1_000).map(|_| expired.recv_timeout(PATIENCE).unwrap());
    assert!(sorted(others).into_iter().eq(1..1_000));
    drop(open);
    assert_eq!(expired.recv_timeout(PATIENCE), Ok(0));
}

#[test]
fn callbacks_that_all_block_take_a_bounded_number_of_threads() {
    static GATE: RwLock<()> = RwLock::new(());
    let closed = GATE.write().unwrap();
    // Every task gets a thread at once.
    let executor = |job: shardwheel::Job| _ = thread::spawn(move || job.run());
    let engine = Engine::builder().executor(executor).build().unwrap();
    let map = ExpiryMap::new(engine.timer(), |_: u64, ()| drop(GATE.read()));
    for key in 0..1_000 {
        map.insert(key, (), ms(1));
    }
    eventually(|| map.len() <= 1_000 - 64 && engine.timer().pending() == 0);
    assert_eq!(map.len(), 1_000 - 64);
    drop(closed);
    eventually(|| map.is_empty());
}
