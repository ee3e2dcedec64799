//! Panics in the user's code.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;

use shardwheel::Engine;
use shardwheel_map::ExpiryMap;

use crate::support::*;

/// Panics without a message in the test's output.
fn fail() {
    resume_unwind(Box::new("on purpose"));
}

fn panic_of<R>(call: impl FnOnce() -> R) -> &'static str {
    let panic = catch_unwind(AssertUnwindSafe(call))
        .err()
        .expect("no panic");
    panic.downcast_ref::<&str>().unwrap()
}

#[test]
fn each_panic_of_on_expire_is_reported_and_loses_no_other_value() {
    let engine = Engine::new().unwrap();
    let (sender, expired) = mpsc::channel();
    let map = ExpiryMap::new(engine.timer(), move |key: u64, ()| {
        sender.send(key).unwrap();
        if key % 2 == 0 {
            fail();
        }
    });
    for key in 0..2_000 {
        map.insert(key, (), ms(5));
    }
    let keys = (0..2_000).map(|_| expired.recv_timeout(PATIENCE).unwrap());
    assert!(sorted(keys).into_iter().eq(0..2_000));
    eventually(|| engine.timer().stats().panicked == 1_000);
    assert!(map.is_empty());
}

#[test]
fn on_a_manual_clock_the_panic_reaches_advance_and_the_rest_leave_on_the_next_tick() {
    let mut engine = manual();
    let map = ExpiryMap::new(&engine.timer(), |_: u64, is_bad| {
        if is_bad {
            fail();
        }
    });
    for key in 0..100 {
        map.insert(key, key == 0, HOUR);
    }
    assert_eq!(panic_of(|| engine.advance(HOUR)), "on purpose");
    engine.advance(ms(1));
    assert!(map.is_empty());
}

#[test]
fn a_panic_in_change_or_make_leaves_the_map_usable() {
    let mut engine = manual();
    let (map, expired) = map_on(&engine.timer());
    map.insert(1, 10, HOUR);
    let change = |value: &mut u32| {
        *value += 1;
        fail();
    };
    assert_eq!(panic_of(|| map.update(&1, change)), "on purpose");
    assert_eq!(
        panic_of(|| map.update_or_insert(1, HOUR, || 0, change)),
        "on purpose"
    );
    assert_eq!(
        panic_of(|| map.update_or_insert(2, HOUR, || 0, change)),
        "on purpose"
    );
    let make = || resume_unwind(Box::new("in make"));
    assert_eq!(
        panic_of(|| map.update_or_insert(3, HOUR, make, |_| ())),
        "in make"
    );
    assert_eq!((map.get(&1), map.len()), (Some(12), 1));
    engine.advance(HOUR);
    assert_eq!(Vec::from_iter(expired.try_iter()), [(1, 12)]);
}

#[test]
fn a_closure_that_uses_its_own_map_panics_whatever_the_key() {
    let engine = manual();
    let (map, _) = map_on(&engine.timer());
    let (other, _) = map_on(&engine.timer());
    map.insert(0, (), HOUR);
    for key in 0..3 {
        assert!(panic_of(|| map.update(&0, |()| map.get(&key))).contains("its own map"));
    }
    let make = || _ = map.len();
    assert!(panic_of(|| map.update_or_insert(1, HOUR, make, |()| ())).contains("its own map"));
    assert_eq!(map.update(&0, |()| other.insert(0, (), HOUR)), Some(None));
}
