//! Panics in the user's code.

use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};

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

// The next two tests ask for several keys. If the check were missing, a key on another shard would
// fail the test, where one on the same shard would hang it.

#[test]
fn a_closure_that_uses_its_own_map_through_other_maps_panics() {
    let engine = manual();
    let [outer, middle, inner] = [(); 3].map(|()| map_on(&engine.timer()).0);
    for map in [&outer, &middle, &inner] {
        map.insert(0, (), HOUR);
    }
    for used in [&outer, &middle, &inner] {
        for key in 1..4 {
            let in_middle = |_: &mut ()| inner.update(&0, |()| used.get(&key));
            let nest = || outer.update(&0, |()| middle.update(&0, in_middle));
            assert!(panic_of(nest).contains("its own map"));
        }
    }
    // The panics left no map marked as locked.
    let nested = inner.update(&0, |()| middle.update(&0, |()| outer.get(&0)));
    assert_eq!(nested, Some(Some(Some(()))));
}

#[test]
fn a_clone_or_an_eq_that_uses_its_own_map_panics() {
    type Map = ExpiryMap<Nosy, Nosy>;

    /// Removes `other` from its map, if it has one, when it is cloned or compared.
    #[derive(Default)]
    struct Nosy {
        number: u64,
        map: Weak<Map>,
        other: u64,
    }

    impl Nosy {
        fn plain(number: u64) -> Self {
            Self {
                number,
                ..Self::default()
            }
        }

        fn use_map(&self) {
            if let Some(map) = self.map.upgrade() {
                map.remove(&Self::plain(self.other));
            }
        }
    }

    impl Clone for Nosy {
        fn clone(&self) -> Self {
            self.use_map();
            Self::plain(self.number)
        }
    }

    impl PartialEq for Nosy {
        fn eq(&self, other: &Self) -> bool {
            other.use_map();
            self.number == other.number
        }
    }

    impl Eq for Nosy {}

    impl Hash for Nosy {
        fn hash<H: Hasher>(&self, hasher: &mut H) {
            self.number.hash(hasher);
        }
    }

    let engine = manual();
    let map = Arc::new(Map::new(&engine.timer(), |_, _| ()));
    for other in 1..4 {
        let nosy = || Nosy {
            number: 0,
            map: Arc::downgrade(&map),
            other,
        };
        let key = Nosy::plain(0);
        map.insert(Nosy::plain(0), nosy(), HOUR);
        assert!(panic_of(|| map.get(&key)).contains("its own map"));
        assert!(panic_of(|| map.get_and_renew(&key, HOUR)).contains("its own map"));
        assert!(panic_of(|| map.remove(&nosy())).contains("its own map"));
        assert!(map.remove(&key).is_some());
    }
}

#[test]
fn dropping_the_map_drops_every_key_and_value_however_many_destructors_panic() {
    static DROPPED: AtomicUsize = AtomicUsize::new(0);

    #[derive(PartialEq, Eq, Hash)]
    struct Bomb(u64);

    impl Drop for Bomb {
        fn drop(&mut self) {
            DROPPED.fetch_add(1, Relaxed);
            fail();
        }
    }

    let engine = manual();
    let filled = || {
        let map = ExpiryMap::new(&engine.timer(), |_, _| ());
        for number in 0..100 {
            map.insert(Bomb(number), Bomb(number), HOUR);
        }
        map
    };
    assert_eq!(panic_of(|| drop(filled())), "on purpose");
    assert_eq!(DROPPED.load(Relaxed), 200);

    let drop_while_unwinding = || {
        let _map = filled();
        resume_unwind(Box::new("earlier"));
    };
    assert_eq!(panic_of(drop_while_unwinding), "earlier");
    assert_eq!((DROPPED.load(Relaxed), engine.timer().pending()), (400, 0));
}
