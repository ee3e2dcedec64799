//! The wheel against a sorted map, with its invariants checked after every step.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::wheel::nodes::{NONE, Node};
use crate::wheel::rings::Contents;
use crate::wheel::steps::{Step, step};

/// It keeps room for few values, so that shrinking is tried too.
fn wheel_of<T>(size: usize, tick_nanos: u64) -> Wheel<T> {
    let mut wheel = Wheel::shrinking(Instant::now(), Duration::from_nanos(tick_nanos), 16);
    wheel.rings = Rings::new(size, tick_nanos);
    wheel
}

fn insert<T>(wheel: &mut Wheel<T>, value: T, tick: u64) -> Key {
    wheel.insert_at(value, wheel.ticks.instant_of_tick(Tick(tick)))
}

/// The sum of the values' levels. Each move down takes one off it.
fn height<T>(wheel: &Wheel<T>, keys: &[Key]) -> usize {
    let level = |key: &Key| match wheel.nodes.get(*key)?.place {
        Place::Slot(id, _) => Some(id.level()),
        Place::Heap(_) => None,
    };
    keys.iter().filter_map(level).sum()
}

fn check<T>(wheel: &Wheel<T>) {
    let ticks_in = |slot, list: &List| {
        let (mut prev, mut ticks) = (NONE, Vec::new());
        for index in list.iter(&wheel.nodes) {
            let node = &wheel.nodes[index];
            assert!(matches!(node.place, Place::Slot(id, _) if id == slot));
            assert_eq!(node.links.prev, prev);
            ticks.push(node.deadline().tick(&wheel.ticks).0);
            prev = index;
        }
        assert_eq!((list.tail, list.len() as usize), (prev, ticks.len()));
        assert!(list.search_len() > 1 || ticks.is_sorted());
        ticks
    };
    let in_slots = wheel.rings.check(ticks_in);
    assert_eq!(in_slots + wheel.heap.check(&wheel.nodes), wheel.len());
    wheel.nodes.check();
}

#[derive(Clone, Debug)]
enum Extra {
    Nothing,
    /// Gives a new value the tick of an old one, wherever that has got to.
    Tie(usize),
    InsertNever,
    RemoveAllBut(usize),
    PopOne,
    /// Looks for an expired value, which may leave a slot partly moved down.
    PeekExpired(u64),
    Peek,
    ShrinkToFit,
    Clear,
}

fn extra() -> impl Strategy<Value = Extra> {
    prop_oneof![
        30 => Just(Extra::Nothing),
        50 => any::<usize>().prop_map(Extra::Tie),
        3 => Just(Extra::InsertNever),
        4 => (2..40usize).prop_map(Extra::RemoveAllBut),
        8 => Just(Extra::PopOne),
        12 => (0..600u64).prop_map(Extra::PeekExpired),
        4 => Just(Extra::Peek),
        4 => Just(Extra::ShrinkToFit),
        1 => Just(Extra::Clear),
    ]
}

/// A wheel with ticks of 1 ns, whose values are numbered, and what it should hold.
struct Model {
    wheel: Wheel<usize>,
    keys: Vec<Key>,
    /// Each live value's tick and time of filing, which is the order that they must come out in.
    live: BTreeMap<usize, (u64, u64)>,
    filings: u64,
}

impl Model {
    fn instant(&self, tick: u64) -> Instant {
        self.wheel.ticks.instant(Nanos(tick))
    }

    fn note(&mut self, id: usize, tick: u64) {
        self.filings += 1;
        self.live.insert(id, (tick, self.filings));
    }

    fn insert(&mut self, tick: u64) {
        let id = self.keys.len();
        self.keys.push(self.wheel.insert_at(id, self.instant(tick)));
        self.note(id, tick);
    }

    fn remove(&mut self, id: usize) {
        let expected = self.live.remove(&id).map(|_| id);
        assert_eq!(self.wheel.remove(self.keys[id]), expected);
    }

    fn first(&self) -> Option<(usize, u64)> {
        let first = self.live.iter().min_by_key(|(_, order)| **order);
        first.map(|(&id, &(tick, _))| (id, tick))
    }

    fn pop(&mut self, now: u64) -> bool {
        let due = self
            .first()
            .filter(|&(_, tick)| tick <= now)
            .map(|(id, _)| id);
        assert_eq!(self.wheel.pop_expired(self.instant(now)), due);
        due.is_some_and(|id| self.live.remove(&id).is_some())
    }

    fn check(&mut self, forgets_peek: bool) {
        let Self { wheel, live, .. } = &*self;
        check(wheel);
        assert_eq!(
            (wheel.len(), wheel.is_empty()),
            (live.len(), live.is_empty())
        );
        assert_eq!(wheel.peek(), self.first().map(|(id, _)| self.keys[id]));
        let earliest = self.first().filter(|&(_, tick)| tick != NEVER);
        assert_eq!(wheel.next_wakeup().is_some(), earliest.is_some());
        assert!(wheel.next_wakeup() <= earliest.map(|(_, tick)| self.instant(tick)));
        // A peek at every step would keep the cursor ahead, and most values out of the slots.
        if forgets_peek {
            self.wheel.peeked = Gauge::new(0);
        }
    }
}

const NEVER: u64 = Nanos::HORIZON.0 + 1;

proptest! {
    #[test]
    fn agrees_with_a_sorted_map(
        bits in 1..8u32,
        steps in prop::collection::vec((step(), extra()), 1..150),
    ) {
        let (wheel, mut now) = (wheel_of(1 << bits, 1), 0u64);
        let mut model = Model { wheel, keys: Vec::new(), live: BTreeMap::new(), filings: 0 };
        model.insert(0);
        for (step, extra) in steps {
            match step {
                Step::Insert { offset, copies } => for copy in 0..copies {
                    model.insert(now.saturating_add_signed(offset) + copy as u64 % 7);
                },
                Step::Remove(which) => model.remove(which % model.keys.len()),
                Step::Reset(which, offset) => {
                    let (id, tick) = (which % model.keys.len(), now.saturating_add_signed(offset));
                    let was_live = model.live.contains_key(&id);
                    prop_assert_eq!(model.wheel.reset_at(model.keys[id], model.instant(tick)), was_live);
                    if was_live {
                        model.note(id, tick);
                    }
                }
                Step::Advance(_) | Step::FollowWakeup => {
                    now = match step {
                        Step::Advance(by) => now + by,
                        _ => now.max(model.wheel.next_tick().map_or(0, |tick| tick.0)),
                    };
                    while model.pop(now) {}
                    prop_assert!(model.wheel.next_tick().is_none_or(|tick| tick.0 > now));
                }
            }
            match extra {
                Extra::Nothing | Extra::Peek => {}
                Extra::PeekExpired(later) => {
                    now += later;
                    let due = model.first().filter(|&(_, tick)| tick <= now).map(|(id, _)| model.keys[id]);
                    let found = model.wheel.peek_expired(model.instant(now));
                    let has_more = model.wheel.next_tick().is_some_and(|tick| tick.0 <= now);
                    prop_assert!(found == due || (found.is_none() && has_more));
                }
                Extra::Tie(which) => {
                    let other = model.live.values().nth(which % model.live.len().max(1));
                    model.insert(other.map_or(now, |&(tick, _)| tick));
                }
                Extra::InsertNever => model.insert(NEVER),
                Extra::RemoveAllBut(every) => {
                    let ids = Vec::from_iter(model.live.keys().copied());
                    ids.into_iter().filter(|id| id % every != 0).for_each(|id| model.remove(id));
                }
                Extra::PopOne => {
                    now = now.max(model.first().filter(|&(_, tick)| tick != NEVER).map_or(0, |(_, tick)| tick));
                    model.pop(now);
                }
                Extra::ShrinkToFit => {
                    model.wheel.shrink_to_fit();
                    prop_assert!(model.wheel.nodes.check().0 <= 2 * model.live.len());
                }
                Extra::Clear => {
                    model.wheel.clear();
                    model.live.clear();
                }
            }
            model.check(!matches!(extra, Extra::Peek));
        }
        for (id, &key) in model.keys.iter().enumerate() {
            let deadline = model.live.get(&id).map(|&(tick, _)| model.instant(tick));
            prop_assert_eq!(model.wheel.deadline(key), deadline);
            prop_assert_eq!(model.wheel.get(key), deadline.and(Some(&id)));
        }
    }
}

#[test]
fn a_long_slot_moves_down_a_step_at_a_time_and_later_ties_stay_behind_it() {
    // A tick of 1 µs is paced at two values, so twenty need ten ticks.
    let mut wheel = wheel_of(64, 1_000);
    let keys = Vec::from_iter((0..20).map(|value| insert(&mut wheel, value, 650)));
    for (steps, now) in (1..).zip([630, 632, 634, 636]) {
        assert_eq!(wheel.next_tick(), Some(Tick(now)));
        assert_eq!(wheel.pop_tick(Tick(now)), None);
        let is_down = |key: &&Key| height(&wheel, &[**key]) == 0;
        let down = keys.iter().filter(is_down).count();
        assert_eq!(down, steps * CASCADE_BATCH as usize);
        insert(&mut wheel, 19 + steps, 650);
        assert_eq!(wheel.peek(), Some(keys[0]));
    }
    assert!(std::iter::from_fn(|| wheel.pop_tick(Tick(650))).eq(0..24));
}

#[test]
fn the_array_shrinks_a_step_at_a_time_round_a_survivor_that_keeps_its_index() {
    let mut wheel = wheel_of(8, 1);
    let mut keys = Vec::from_iter((0..2_000).map(|value| insert(&mut wheel, value, 9)));
    let (survivor, mut end) = (keys.pop().unwrap(), 2_000);
    for key in keys {
        wheel.remove_index(key.index()).unwrap();
        let before = std::mem::replace(&mut end, wheel.nodes.check().0);
        assert!(before - end <= 128);
    }
    assert!(matches!(wheel.nodes.check(), (..=32, 1)));
    for value in 0..2_000 {
        assert_ne!(insert(&mut wheel, value, 9).index(), survivor.index());
    }
    assert_eq!(wheel.nodes.check(), (2_001, 0));
    assert_eq!(wheel.peek(), Some(survivor));
    assert_eq!(wheel.remove_index(survivor.index()), Some(1_999));
    assert_eq!(wheel.remove_index(survivor.index()), None);
}

#[test]
fn peeking_at_every_step_does_not_search_a_long_slot_every_time() {
    let (mut wheel, mut random) = (wheel_of(64, 1), fastrand::Rng::with_seed(1));
    let (mut steps, mut out) = (0, Vec::new());
    let mut peek = |wheel: &Wheel<_>| {
        // A slot is searched unless a lower level has a value before its earliest.
        let mut first = u64::MAX;
        for slot in wheel.rings.first_slots() {
            if slot.earliest <= first {
                steps += slot.contents.search_len();
                let found = slot.contents.earliest(&wheel.nodes, &wheel.ticks);
                first = first.min(found.unwrap().tick);
            }
        }
        wheel.peek()
    };
    // All of these ticks are in one slot.
    for number in 0..5_000 {
        let tick = random.u64(8192..12_288);
        insert(&mut wheel, (tick, number), tick);
        peek(&wheel);
    }
    while let Some(key) = peek(&wheel) {
        out.extend(wheel.remove(key));
    }
    assert!(out.len() == 5_000 && out.is_sorted());
    // Searching it all each time would take 25 million.
    assert!(steps < 500_000, "{steps}");
}

#[test]
fn a_late_search_moves_a_bounded_number_of_values_in_each_call() {
    let (mut wheel, mut random) = (wheel_of(64, 1), fastrand::Rng::with_seed(1));
    let keys = Vec::from_iter((0..2_000).map(|_| insert(&mut wheel, (), random.u64(8192..12_288))));
    let (mut before, mut calls) = (height(&wheel, &keys), 0);
    while wheel.peek_tick(Tick(20_000)).is_none() {
        let after = height(&wheel, &keys);
        assert_eq!(before - after, MAX_MOVES as usize);
        (before, calls) = (after, calls + 1);
    }
    assert!(calls >= 2_000 / MAX_MOVES);
}

#[test]
fn a_long_run_of_strays_moves_back_a_step_at_a_time() {
    let mut wheel = wheel_of(8, 1);
    let mut keys = Vec::from_iter((0..8_000).map(|value| insert(&mut wheel, value, 9)));
    keys.drain(..7_550).for_each(|key| _ = wheel.remove(key));
    let (mut end, strays) = wheel.nodes.check();
    assert_eq!(strays, 450);
    for value in 8_000..16_000 {
        insert(&mut wheel, value, 9);
        // Checking is slow, and the array grows by one node at a time until it meets the run.
        if value >= 15_500 {
            let before = mem::replace(&mut end, wheel.nodes.check().0);
            assert!(value == 15_500 || end - before <= 129);
        }
    }
    assert_eq!(wheel.nodes.check(), (8_450, 0));
    assert!(std::iter::from_fn(|| wheel.pop_tick(Tick(9))).eq(7_550..16_000));
}

#[test]
fn a_node_adds_four_words_to_a_value_of_any_alignment() {
    assert_eq!(size_of::<Node<u64>>(), 32 + 8);
    assert_eq!(size_of::<Node<u128>>(), 32 + 16);
}

#[test]
fn a_hint_names_the_value_that_expires_eight_later() {
    // The first is filed on the lowest level, and the others move down to it.
    for tick in [9, 650, 50_000] {
        let mut wheel = wheel_of(64, 1);
        for _ in 0..100 {
            insert(&mut wheel, (), NEVER);
        }
        let keys = Vec::from_iter((0..50).map(|_| insert(&mut wheel, (), tick)));
        assert_eq!(wheel.pop_tick(Tick(tick)), Some(()));
        for (key, later) in keys.iter().zip(&keys[8..]).skip(1) {
            let place = wheel.nodes[key.index()].place;
            assert!(matches!(place, Place::Slot(_, hint) if hint.index() == later.index()));
        }
    }
}

#[test]
fn an_earlier_now_expires_nothing_early() {
    let mut wheel = wheel_of(8, 1);
    assert_eq!(wheel.pop_tick(Tick(100)), None);
    insert(&mut wheel, 'a', 50);
    insert(&mut wheel, 'b', 100);
    assert_eq!(wheel.heap.check(&wheel.nodes), 1);
    assert_eq!(format!("{wheel:?}"), "Wheel { tick: 1ns, len: 2, .. }");
    assert_eq!(wheel.pop_tick(Tick(49)), None);
    assert_eq!(
        (wheel.pop_tick(Tick(50)), wheel.pop_tick(Tick(99))),
        (Some('a'), None)
    );
    assert_eq!(wheel.pop_tick(Tick(100)), Some('b'));
}
