//! What each call does, on a manual clock.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use shardwheel_map::ExpiryMap;

use crate::support::*;

#[test]
fn a_handle_is_clone_send_sync_and_debug_even_if_its_values_are_only_send() {
    fn check<T: Clone + Send + Sync + std::fmt::Debug>(map: &T) -> String {
        format!("{:?}", map.clone())
    }
    struct Opaque(#[expect(dead_code)] std::cell::Cell<u8>);
    let engine = manual();
    let (map, _) = map_on(&engine.timer());
    map.insert(1, Opaque(0.into()), HOUR);
    assert_eq!(check(&map), "ExpiryMap { len: 1, .. }");
}

#[test]
fn a_key_past_its_deadline_is_absent_while_the_timer_is_behind() {
    let mut engine = manual();
    let mut port = engine.timer().port();
    let (map, expired) = map_on(port.timer());
    for key in 1..=3 {
        map.insert(key, "old", ms(100));
    }
    engine.advance(ms(100) - NANO);
    assert_eq!(map.get(&1), Some("old"));
    engine.advance(NANO);
    assert_eq!(map.get(&1), None);
    assert!(!map.renew(&1, HOUR));
    assert_eq!(map.insert(2, "new", HOUR), None);
    assert_eq!(map.remove(&3), Some("old"));

    port.run_due(usize::MAX);
    assert_eq!(sorted(expired.try_iter()), [(1, "old"), (2, "old")]);
    assert_eq!(map.drain(), [(2, "new")]);
}

#[test]
fn remove_wins_a_value_of_the_same_tick_until_on_expire_has_it() {
    let mut engine = manual();
    let (sender, removed) = mpsc::channel();
    let map = Arc::new_cyclic(|map: &Weak<ExpiryMap<u64, ()>>| {
        let map = map.clone();
        ExpiryMap::new(&engine.timer(), move |_, ()| {
            let map = map.upgrade().unwrap();
            let won = (0..500).filter_map(|key| map.remove(&key)).count();
            sender.send(won).unwrap();
        })
    });
    for key in 0..500 {
        map.insert(key, (), HOUR);
    }
    engine.advance(HOUR);
    assert_eq!(Vec::from_iter(removed.try_iter()), [499]);
}

#[test]
fn on_expire_that_always_inserts_for_right_now_runs_once_a_tick() {
    let mut engine = manual();
    let map = Arc::new_cyclic(|map: &Weak<ExpiryMap<u64, u64>>| {
        let map = map.clone();
        ExpiryMap::new(&engine.timer(), move |key, runs| {
            assert!(runs < 100, "the sweep does not end");
            map.upgrade().unwrap().insert(key, runs + 1, Duration::ZERO);
        })
    });
    map.insert(1, 0, ms(1));
    engine.advance(ms(10));
    assert_eq!(map.drain(), [(1, 10)]);
}

#[test]
fn the_longest_ttl_means_never_and_needs_no_task() {
    let mut engine = manual();
    let timer = engine.timer();
    let (map, expired) = map_on(&timer);
    map.insert(1, (), Duration::MAX);
    assert_eq!(timer.pending(), 0);
    map.insert(2, (), HOUR);
    assert!(map.renew(&2, Duration::MAX));
    engine.advance(Duration::MAX);
    assert!(map.deadline(&1).unwrap() > timer.now());
    assert_eq!((map.get(&2), timer.pending()), (Some(()), 0));
    assert!(expired.try_recv().is_err());
}

#[test]
fn a_million_keys_that_are_due_on_one_tick_leave_on_that_tick() {
    const KEYS: u64 = 1_000_000;
    let mut engine = manual();
    let timer = engine.timer();
    let (map, expired) = map_on(&timer);
    for key in 0..KEYS {
        map.insert(key, (), HOUR);
    }
    assert_eq!(timer.pending(), 1);
    engine.advance(HOUR - NANO);
    assert!(expired.try_recv().is_err());
    engine.advance(NANO);
    let mut has_left = vec![false; KEYS as usize];
    for (key, ()) in expired.try_iter() {
        assert!(!std::mem::replace(&mut has_left[key as usize], true));
    }
    assert!(!has_left.contains(&false));
    assert_eq!((map.len(), timer.pending()), (0, 0));
}

#[test]
fn dropping_the_last_handle_drops_the_values_and_the_callback_and_leaves_no_task() {
    let engine = manual();
    let (map, expired) = map_on(&engine.timer());
    let value = Arc::new(());
    for key in 0..100 {
        map.insert(key, Arc::clone(&value), HOUR);
    }
    let clone = map.clone();
    drop(map);
    assert_eq!(clone.len(), 100);
    drop(clone);
    assert_eq!(
        (Arc::strong_count(&value), engine.timer().pending()),
        (1, 0)
    );
    assert_eq!(expired.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn dropping_the_last_handle_inside_on_expire_ends_the_sweep() {
    let mut engine = manual();
    let calls = Arc::new(AtomicUsize::new(0));
    let (sender, last_handle) = mpsc::channel::<ExpiryMap<u64, ()>>();
    let last_handle = std::sync::Mutex::new(last_handle);
    let map = ExpiryMap::new(&engine.timer(), {
        let calls = Arc::clone(&calls);
        move |_, ()| {
            calls.fetch_add(1, Relaxed);
            drop(last_handle.lock().unwrap().try_recv());
        }
    });
    for key in 0..100 {
        map.insert(key, (), ms(1 + key % 2));
    }
    sender.send(map).unwrap();
    engine.advance(ms(1));
    assert_eq!((calls.load(Relaxed), engine.timer().pending()), (1, 0));
}

/// A key or value whose destructor takes every lock of its map.
struct Nosy(u64, Weak<ExpiryMap<Nosy, Nosy>>);

impl Drop for Nosy {
    fn drop(&mut self) {
        if let Some(map) = self.1.upgrade() {
            assert!(map.len() < 10);
        }
    }
}

impl std::hash::Hash for Nosy {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl PartialEq for Nosy {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Nosy {}

#[test]
fn keys_and_values_are_dropped_with_no_lock_held() {
    let (done, finished) = mpsc::channel();
    std::thread::spawn(move || {
        let mut engine = manual();
        let map = Arc::new(ExpiryMap::new(&engine.timer(), |_, _| ()));
        let nosy = |number| Nosy(number, Arc::downgrade(&map));
        map.insert(nosy(1), nosy(0), HOUR);
        map.insert(nosy(1), nosy(0), HOUR);
        let unused = nosy(0);
        map.update_or_insert(nosy(1), HOUR, move || unused, |_| ());
        let unused = nosy(0);
        map.update(&nosy(5), move |_| drop(unused));
        map.remove(&nosy(1));
        let failed = std::panic::catch_unwind(|| {
            map.update_or_insert(nosy(2), HOUR, || nosy(0), |_| panic!("in change"));
        });
        assert!(failed.is_err());
        map.insert(nosy(3), nosy(0), HOUR);
        engine.advance(HOUR);
        done.send(map.len()).unwrap();
    });
    assert_eq!(finished.recv_timeout(PATIENCE), Ok(0));
}

#[test]
fn drain_finds_the_few_keys_that_outlast_a_spike() {
    let mut engine = manual();
    let (map, _) = map_on(&engine.timer());
    for key in 0..20_000 {
        map.insert(key, (), if key % 100 == 0 { HOUR } else { ms(1) });
    }
    engine.advance(ms(1));
    let survivors = (0..20_000).step_by(100).map(|key| (key, ()));
    assert_eq!(sorted(map.drain()), Vec::from_iter(survivors));
}
