//! The levels, driven as a worker drives them, with their invariants checked after every step.

use proptest::prelude::*;

use super::*;
use crate::wheel::CASCADE_BATCH;
use crate::wheel::steps::{Step, step};

struct Owner {
    levels: Levels,
    /// By key.
    ticks: Vec<u64>,
    places: Vec<u32>,
    is_live: Vec<bool>,
}

impl Owner {
    fn new(size: usize, tick_nanos: u64) -> Self {
        Self {
            levels: Levels::new(size, tick_nanos),
            ticks: Vec::new(),
            places: Vec::new(),
            is_live: Vec::new(),
        }
    }

    fn insert(&mut self, tick: u64) {
        let key = self.ticks.len() as u32;
        self.ticks.push(tick.max(self.levels.rings().cursor()));
        self.places.push(self.levels.insert(key, tick));
        self.is_live.push(true);
    }

    fn remove(&mut self, key: usize) {
        if std::mem::take(&mut self.is_live[key]) {
            let place = self.places[key];
            if let Some(moved) = self.levels.remove(place) {
                self.places[moved as usize] = place;
            }
        }
    }

    /// Makes one pass at tick `now`, and returns the ticks of the keys that fired.
    fn expire(&mut self, now: u64) -> Vec<u64> {
        let mut fired = Vec::new();
        while let Some(slot) = self.levels.advance(now) {
            self.empty(slot, u32::MAX, &mut fired);
        }
        if let Some((slot, share)) = self.levels.rings().cascade() {
            self.empty(slot, share, &mut fired);
        }
        fired
    }

    fn empty(&mut self, slot: SlotId, most: u32, fired: &mut Vec<u64>) {
        for _ in 0..most {
            let Some(key) = self.levels.pop(slot) else {
                return;
            };
            let tick = self.ticks[key as usize];
            if tick > self.levels.rings().cursor() {
                self.places[key as usize] = self.levels.insert(key, tick);
            } else {
                self.is_live[key as usize] = false;
                fired.push(tick);
            }
        }
    }

    /// Follows the wake-ups to the end. Returns each one's tick and how many keys it re-filed.
    fn follow(&mut self) -> Vec<(u64, usize)> {
        let mut log = Vec::new();
        while let Some(tick) = self.levels.rings().next_wakeup() {
            let before = self.places.clone();
            self.expire(tick);
            let moved = before.iter().zip(&self.places).filter(|(a, b)| a != b);
            log.push((tick, moved.count()));
        }
        log
    }

    fn live_ticks(&self) -> Vec<u64> {
        let live = self
            .ticks
            .iter()
            .zip(&self.is_live)
            .filter(|&(_, &is_live)| is_live);
        let mut ticks = Vec::from_iter(live.map(|(&tick, _)| tick));
        ticks.sort_unstable();
        ticks
    }

    fn check(&self) {
        let len = self.levels.rings.check(|id, queue| {
            let tick_of = |(key, place): (u32, u32)| {
                assert_eq!(self.places[key as usize], place);
                self.ticks[key as usize]
            };
            let keys = self.levels.arena.walk(queue, id.0);
            keys.into_iter().map(tick_of).collect()
        });
        let live = self.live_ticks();
        assert_eq!([len, self.levels.len()], [live.len(); 2]);
        let wakeup = self.levels.rings().next_wakeup();
        assert!(wakeup.is_some() != live.is_empty() && wakeup <= live.first().copied());
    }
}

proptest! {
    #[test]
    fn agrees_with_a_sorted_list(bits in 1..8u32, steps in prop::collection::vec(step(), 1..100)) {
        let (mut owner, mut now) = (Owner::new(1 << bits, 1), 0u64);
        for step in steps {
            match step {
                Step::Insert { offset, copies } => for copy in 0..copies {
                    owner.insert(now.saturating_add_signed(offset) + copy as u64 % 7);
                },
                Step::Remove(_) | Step::Reset(..) if owner.ticks.is_empty() => {}
                Step::Remove(which) => owner.remove(which % owner.ticks.len()),
                Step::Reset(which, offset) => {
                    owner.remove(which % owner.ticks.len());
                    owner.insert(now.saturating_add_signed(offset));
                }
                Step::Advance(_) | Step::FollowWakeup => {
                    now = match step {
                        Step::Advance(by) => now + by,
                        _ => now.max(owner.levels.rings().next_wakeup().unwrap_or(0)),
                    };
                    let mut due = owner.live_ticks();
                    due.retain(|&tick| tick <= now);
                    prop_assert_eq!(owner.expire(now), due);
                    prop_assert!(owner.levels.rings().next_wakeup().is_none_or(|tick| tick > now));
                }
            }
            owner.check();
        }
    }
}

#[test]
fn a_lone_timer_costs_one_wakeup() {
    let mut wheel = Owner::new(2, 1_000);
    wheel.insert(350_000);
    assert_eq!(wheel.follow(), [(350_000, 0)]);
}

#[test]
fn a_long_slot_moves_down_just_in_time_a_step_at_a_time() {
    // A tick of 1 µs is paced at two keys, so twenty keys need ten ticks.
    let mut wheel = Owner::new(64, 1_000);
    for _ in 0..20 {
        wheel.insert(650);
    }
    let step = CASCADE_BATCH as usize;
    let expected = [630, 632, 634, 636, 650].map(|tick| (tick, step));
    assert_eq!(wheel.follow(), expected);
}

#[test]
fn a_slot_too_long_for_the_pace_is_spread_over_the_slot_before() {
    let mut wheel = Owner::new(8, 1_000);
    for _ in 0..80 {
        wheel.insert(40);
    }
    let log = wheel.follow();
    assert_eq!(
        log[..7],
        [32, 33, 34, 35, 36, 37, 38].map(|tick| (tick, 10))
    );
}

#[test]
fn a_long_slot_starts_moving_though_a_short_one_is_ahead_of_it() {
    let mut wheel = Owner::new(8, 1_000);
    wheel.insert(39);
    for _ in 0..80 {
        wheel.insert(40);
    }
    assert_eq!(wheel.follow()[0].0, 32);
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
    assert_eq!((levels.rings().cursor(), levels.len()), (1, 0));
}
