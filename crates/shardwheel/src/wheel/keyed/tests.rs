//! The wheel against a sorted map, with its invariants checked after every step.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::wheel::CASCADE_STEP;

#[derive(Clone, Debug)]
enum Step {
    Insert { offset: i64, copies: usize },
    Remove(usize),
    Reset(usize, i64),
    Advance(u64),
    FollowWakeup,
}

/// Distances of every order of magnitude, so that every level is used.
fn distance() -> impl Strategy<Value = u64> {
    let bits = prop_oneof![4 => 0..10u32, 1 => 0..50u32];
    (bits, any::<u64>()).prop_map(|(bits, n)| n % (2 << bits))
}

fn step() -> impl Strategy<Value = Step> {
    let offset = || prop_oneof![9 => distance().prop_map(|it| it as i64), 1 => -100..0i64];
    let copies = prop_oneof![9 => Just(1), 1 => 1..150usize];
    prop_oneof![
        4 => (offset(), copies).prop_map(|(offset, copies)| Step::Insert { offset, copies }),
        2 => any::<usize>().prop_map(Step::Remove),
        2 => (any::<usize>(), offset()).prop_map(|(which, to)| Step::Reset(which, to)),
        1 => distance().prop_map(Step::Advance),
        2 => Just(Step::FollowWakeup),
    ]
}

fn wheel_of<T>(size: usize, tick_nanos: u64) -> Wheel<T> {
    let ticks = Ticks::new(Instant::now(), Duration::from_nanos(tick_nanos));
    Wheel::with_grid(ticks, size)
}

fn check<T>(wheel: &Wheel<T>) {
    wheel.levels.check(|index| {
        let node = &wheel.nodes[index as usize];
        (node.tick, node.place)
    });
}

proptest! {
    #[test]
    fn agrees_with_a_sorted_map(bits in 1..8u32, steps in prop::collection::vec(step(), 1..150)) {
        let mut wheel = wheel_of(1 << bits, 1);
        let mut keys = Vec::new();
        let mut live = BTreeMap::new();
        let mut now = 0u64;
        for step in steps {
            match step {
                Step::Insert { offset, copies } => for copy in 0..copies {
                    let tick = now.saturating_add_signed(offset) + copy as u64 % 7;
                    live.insert(keys.len(), tick);
                    keys.push(wheel.insert_at(keys.len(), wheel.ticks.instant(Nanos(tick))));
                },
                Step::Remove(_) | Step::Reset(..) if keys.is_empty() => {}
                Step::Remove(which) => {
                    let id = which % keys.len();
                    prop_assert_eq!(wheel.remove(keys[id]), live.remove(&id).map(|_| id));
                }
                Step::Reset(which, offset) => {
                    let (id, tick) = (which % keys.len(), now.saturating_add_signed(offset));
                    let was_live = live.get_mut(&id).map(|it| *it = tick).is_some();
                    prop_assert_eq!(wheel.reset_at(keys[id], wheel.ticks.instant(Nanos(tick))), was_live);
                }
                Step::Advance(_) | Step::FollowWakeup => {
                    now = match step {
                        Step::Advance(by) => now + by,
                        _ => now.max(wheel.next_tick().map_or(0, |it| it.0)),
                    };
                    while let Some(id) = wheel.pop_expired(wheel.ticks.instant(Nanos(now))) {
                        let earliest = live.values().min().copied();
                        prop_assert_eq!(live.remove(&id), earliest);
                        prop_assert!(earliest <= Some(now));
                    }
                    prop_assert!(live.values().all(|&tick| tick > now));
                    prop_assert!(wheel.next_tick().is_none_or(|tick| tick.0 > now));
                }
            }
            check(&wheel);
            prop_assert_eq!((wheel.len(), wheel.is_empty()), (live.len(), live.is_empty()));
            let earliest = live.values().min().map(|&tick| wheel.ticks.instant(Nanos(tick)));
            prop_assert_eq!(wheel.next_wakeup().is_some(), earliest.is_some());
            prop_assert!(wheel.next_wakeup() <= earliest);
        }
    }
}

/// Follows the wake-ups to the end. Returns each one's tick and how many nodes it re-filed.
fn follow(wheel: &mut Wheel<()>) -> Vec<(u64, usize)> {
    let places = |wheel: &Wheel<()>| wheel.nodes.iter().map(|it| it.place).collect::<Vec<_>>();
    let mut log = Vec::new();
    while let Some(Tick(tick)) = wheel.next_tick() {
        let before = places(wheel);
        while wheel.pop_tick(Tick(tick)).is_some() {}
        let moved = before.iter().zip(places(wheel)).filter(|(a, b)| *a != b);
        log.push((tick, moved.count()));
    }
    log
}

#[test]
fn a_lone_timer_costs_one_wakeup() {
    let mut wheel = wheel_of(2, 1_000);
    wheel.insert_tick((), Tick(350_000));
    assert_eq!(follow(&mut wheel), [(350_000, 0)]);
}

#[test]
fn a_long_slot_moves_down_just_in_time_a_step_at_a_time() {
    // A tick of 1 µs is paced at two keys, so twenty keys need ten ticks.
    let mut wheel = wheel_of(64, 1_000);
    for _ in 0..20 {
        wheel.insert_tick((), Tick(650));
    }
    let step = CASCADE_STEP as usize;
    let expected = [630, 632, 634, 636, 650].map(|tick| (tick, step));
    assert_eq!(follow(&mut wheel), expected);
}

#[test]
fn a_slot_too_long_for_the_pace_is_spread_over_the_slot_before() {
    let mut wheel = wheel_of(8, 1_000);
    for _ in 0..80 {
        wheel.insert_tick((), Tick(40));
    }
    let log = follow(&mut wheel);
    assert_eq!(
        log[..7],
        [32, 33, 34, 35, 36, 37, 38].map(|tick| (tick, 10))
    );
}

#[test]
fn a_long_slot_starts_moving_though_a_short_one_is_ahead_of_it() {
    let mut wheel = wheel_of(8, 1_000);
    wheel.insert_tick((), Tick(39));
    for _ in 0..80 {
        wheel.insert_tick((), Tick(40));
    }
    assert_eq!(follow(&mut wheel)[0].0, 32);
}

#[test]
fn keys_are_popped_in_groups_and_empty_blocks_are_trimmed() {
    let mut levels = Levels::new(8, 1);
    (0..20_000).for_each(|key| _ = levels.insert(key, 3));
    assert!(levels.len() == 20_000 && !levels.has_slack());
    let (slot, mut keys) = (levels.advance(9).unwrap(), vec![0; 19_998]);
    assert!(
        levels
            .pop_many(slot, &mut keys)
            .iter()
            .copied()
            .eq(0..19_998)
    );
    assert_eq!(levels.pop_many(slot, &mut keys), [19_998, 19_999]);
    assert!(levels.has_slack() && levels.trim() && !levels.trim());
    levels.rewind(1);
    assert_eq!((levels.cursor(), levels.len()), (1, 0));
}

#[test]
fn a_node_whose_generations_run_out_is_retired() {
    let mut wheel = wheel_of(8, 1);
    let first = wheel.insert_tick('a', Tick(5));
    wheel.remove(first);
    wheel.nodes[0].generation = u32::MAX;
    let last = wheel.insert_tick('b', Tick(5));
    assert_eq!(wheel.remove(last), Some('b'));
    wheel.insert_tick('c', Tick(5));
    assert_eq!((wheel.remove(first), wheel.remove(last)), (None, None));
    assert_eq!(wheel.len(), 1);
}

#[test]
fn an_earlier_now_expires_nothing_early() {
    let mut wheel = wheel_of(8, 1);
    assert_eq!(wheel.pop_tick(Tick(100)), None);
    wheel.insert_tick('a', Tick(50));
    wheel.insert_tick('b', Tick(100));
    assert_eq!(wheel.overdue.len(), 1);
    assert_eq!(format!("{wheel:?}"), "Wheel { tick: 1ns, len: 2, .. }");
    assert_eq!(wheel.pop_tick(Tick(49)), None);
    assert_eq!(
        (wheel.pop_tick(Tick(50)), wheel.pop_tick(Tick(99))),
        (Some('a'), None)
    );
    assert_eq!(wheel.pop_tick(Tick(100)), Some('b'));
}
