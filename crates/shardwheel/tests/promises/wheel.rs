//! The wheel on its own, as an event loop uses it.

use std::collections::BTreeMap;
use std::time::Instant;

use shardwheel::Wheel;

use crate::support::*;

fn wheel<T>() -> (Wheel<T>, Instant) {
    let start = Instant::now();
    (Wheel::new(start, ms(10)), start)
}

fn drain<T>(wheel: &mut Wheel<T>, now: Instant) -> Vec<T> {
    std::iter::from_fn(|| wheel.pop_expired(now)).collect()
}

#[test]
fn values_come_out_in_tick_order_rounded_up() {
    let (mut wheel, start) = wheel();
    for at in [21, 0, 20, 90_000] {
        wheel.insert_at(at, start + ms(at));
    }
    assert_eq!(drain(&mut wheel, start + ms(30) - NANO), [0, 20]);
    assert_eq!(wheel.len(), 2);
    wheel.insert_at(5, start + ms(5));
    assert_eq!(drain(&mut wheel, start + HOUR), [5, 21, 90_000]);
    assert_eq!((wheel.is_empty(), wheel.next_wakeup()), (true, None));
}

#[test]
fn a_stale_key_matches_nothing() {
    let (mut wheel, start) = wheel();
    let (removed, expired) = (wheel.insert_at(1, start), wheel.insert_at(2, start));
    assert_eq!(wheel.remove(removed), Some(1));
    assert_eq!(wheel.pop_expired(start), Some(2));
    for value in 3..100 {
        wheel.insert_at(value, start + HOUR);
    }
    for key in [removed, expired] {
        assert!(wheel.remove(key).is_none() && !wheel.reset_at(key, start));
    }
    assert_eq!((wheel.len(), wheel.pop_expired(start)), (97, None));
}

#[test]
fn a_value_that_is_changed_in_place_keeps_its_deadline_and_its_turn() {
    let (mut wheel, start) = wheel();
    let first = wheel.insert_at(1, start + HOUR);
    wheel.insert_at(2, start + HOUR);
    *wheel.get_mut(first).unwrap() = 10;
    assert_eq!(wheel.deadline(first), Some(start + HOUR));
    assert_eq!(drain(&mut wheel, start + HOUR), [10, 2]);
    wheel.insert_at(3, start);
    wheel.insert_at(4, start);
    assert_eq!(wheel.get_mut(first), None);
}

#[test]
fn a_wheel_for_a_timer_has_that_timers_ticks() {
    let mut engine = shardwheel::Engine::builder()
        .tick(ms(10))
        .build_manual()
        .unwrap();
    let timer = engine.timer();
    let start = timer.now();
    engine.advance(HOUR + ms(3));
    let mut wheel = Wheel::for_timer(&timer, 0);
    wheel.insert_at((), timer.now() + ms(1));
    assert_eq!(wheel.next_wakeup(), Some(start + HOUR + ms(10)));
}

#[test]
fn an_index_names_whichever_value_has_it_now() {
    let (mut wheel, start) = wheel();
    let first = wheel.insert_at(1, start);
    assert_eq!(wheel.key_at(first.index()), Some(first));
    wheel.remove(first);
    assert_eq!(
        (wheel.key_at(first.index()), wheel.key_at(u32::MAX)),
        (None, None)
    );
    let second = wheel.insert_at(2, start);
    assert_eq!(wheel.key_at(first.index()), Some(second));
}

#[test]
fn a_zero_tick_panics() {
    let message = panic_of(|| Wheel::<()>::new(Instant::now(), ZERO));
    assert_mentions(message, &["tick", "zero"]);
}

#[test]
fn random_deadlines_steps_and_removals_agree_with_a_sorted_map() {
    let ((mut wheel, start), mut random) = (wheel(), Random(11));
    let (mut model, mut now) = (BTreeMap::new(), 0_u64);
    let distance = |random: &mut Random, bits| {
        let bound = 1 << random.below(bits);
        random.below(bound)
    };
    for value in 0..20_000 {
        let at = now + distance(&mut random, 32);
        let key = wheel.insert_at(value, start + ms(at));
        model.insert((at.next_multiple_of(10), value), key);

        let other = now + distance(&mut random, 32);
        if let Some((&(due, value), &key)) = model.range((other, 0)..).next() {
            let action = random.below(4);
            if action == 0 {
                assert_eq!(wheel.remove(key), Some(value));
                model.remove(&(due, value));
            } else if action == 1 {
                assert!(wheel.reset_at(key, start + ms(other)));
                model.remove(&(due, value));
                model.insert((other.next_multiple_of(10), value), key);
            }
        }
        if let Some(&(first, _)) = model.keys().next() {
            assert!(wheel.next_wakeup().unwrap() <= start + ms(first));
        }

        now += distance(&mut random, 22);
        let later = model.split_off(&(now + 1, 0));
        let due = std::mem::replace(&mut model, later).into_keys();
        let mut due: BTreeMap<_, _> = due.map(|(tick, value)| (value, tick)).collect();
        let popped = drain(&mut wheel, start + ms(now));
        assert!(popped.iter().map(|it| due.remove(it).unwrap()).is_sorted());
        assert_eq!((due.len(), wheel.len()), (0, model.len()));
        assert!(wheel.next_wakeup().is_none_or(|it| it > start + ms(now)));
    }
}

#[test]
fn following_next_wakeup_reaches_every_value_on_its_tick() {
    let (mut wheel, start) = wheel();
    for at in (0..38).map(|bit| start + ms(10 << bit)) {
        wheel.insert_at(at, at);
    }
    let mut last = None;
    while let Some(now) = wheel.next_wakeup() {
        assert!(last.replace(now) < Some(now));
        assert!(drain(&mut wheel, now).iter().all(|&at| at == now));
    }
    assert!(wheel.is_empty());
}

#[test]
fn no_key_from_before_a_clear_or_a_shrink_names_another_value() {
    let ((mut wheel, start), mut stale) = (wheel(), Vec::new());
    for round in 0..6 {
        let keys = Vec::from_iter((0..10_000).map(|value| wheel.insert_at(value, start + HOUR)));
        assert!(stale.iter().all(|&key| wheel.get(key).is_none()));
        if round % 2 == 0 {
            wheel.clear();
        } else {
            assert_eq!(drain(&mut wheel, start + HOUR).len(), 10_000);
            wheel.shrink_to_fit();
        }
        assert_eq!((wheel.peek(), wheel.next_wakeup()), (None, None));
        stale.extend(keys);
    }
}

#[test]
fn shrinking_keeps_live_keys_good_and_their_values_in_order() {
    let (mut wheel, start) = wheel();
    let keys = Vec::from_iter((0..10_000).map(|value| wheel.insert_at(value, start + HOUR)));
    for value in (0..10_000).filter(|it| it % 1000 != 999) {
        assert_eq!(wheel.remove(keys[value]), Some(value));
    }
    wheel.shrink_to_fit();
    assert_eq!(wheel.remove(keys[999]), Some(999));
    assert!(wheel.reset_at(keys[1999], start + HOUR));
    for value in 10_000..15_000 {
        wheel.insert_at(value, start + HOUR);
    }
    assert_eq!(wheel.get(keys[2999]), wheel.get(wheel.peek().unwrap()));
    let expected = (2999..10_000).step_by(1000).chain([1999]);
    let expected = Vec::from_iter(expected.chain(10_000..15_000));
    assert_eq!(drain(&mut wheel, start + HOUR), expected);
}

#[test]
fn nothing_comes_out_early_after_a_clear_or_a_shrink_in_the_middle_of_a_tick() {
    for empty in [Wheel::shrink_to_fit, Wheel::clear] {
        for later in (1..2000).map(|ticks| ms(50 + 10 * ticks)) {
            let (mut wheel, start) = wheel();
            wheel.insert_at("first", start + ms(50));
            assert_eq!(wheel.pop_expired(start + ms(50)), Some("first"));
            empty(&mut wheel);
            wheel.insert_at("later", start + later);
            assert_eq!(wheel.pop_expired(start + ms(50)), None, "{later:?}");
            assert_eq!(wheel.pop_expired(start + later), Some("later"));
        }
    }
}

#[test]
fn a_destructor_that_panics_in_clear_leaves_an_empty_wheel() {
    let ((mut wheel, start), drops) = (wheel(), Counter::new());
    let key = wheel.insert_at(on_drop(|| panic!("in drop")), start);
    wheel.insert_at(drops.token(), start + HOUR);
    assert_mentions(panic_of(|| wheel.clear()), &["in drop"]);
    assert_eq!((wheel.len(), wheel.peek(), drops.count()), (0, None, 1));
    wheel.insert_at(drops.token(), start);
    assert!(wheel.remove(key).is_none() && wheel.pop_expired(start).is_some());
}
