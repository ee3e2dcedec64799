//! Seeded random scripts, against a plain map.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fastrand::Rng;
use shardwheel::{Engine, ManualEngine, Port, Timer};
use shardwheel_map::ExpiryMap;

use crate::support::*;

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    value: u64,
    deadline: Instant,
}

struct World {
    engine: ManualEngine,
    /// With a port, the timer is behind until the script runs it.
    port: Option<Port>,
    timer: Timer,
    origin: Instant,
    tick: Duration,
    map: ExpiryMap<u64, u64>,
    /// Each key and value that `on_expire` got, and when.
    expired: Receiver<(u64, u64, Instant)>,
    entries: BTreeMap<u64, Entry>,
    /// Entries that were past their deadlines when their keys were inserted again.
    replaced: Vec<Entry>,
    values: u64,
    random: Rng,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let tick = [Duration::from_micros(100), ms(1), ms(7)][random.usize(..3)];
        let mut engine = Engine::builder().tick(tick).build_manual().unwrap();
        let origin = engine.timer().now();
        // The map is made between two ticks.
        engine.advance(Duration::from_nanos(random.u64(..1 << 40)));
        let port = random.bool().then(|| engine.timer().port());
        let timer = port
            .as_ref()
            .map_or(engine.timer(), |port| port.timer().clone());
        let (sender, expired) = mpsc::channel();
        let clock = timer.clone();
        let on_expire = move |key, value| sender.send((key, value, clock.now())).unwrap();
        Self {
            map: ExpiryMap::new(&timer, on_expire),
            engine,
            port,
            timer,
            origin,
            tick,
            expired,
            entries: BTreeMap::new(),
            replaced: Vec::new(),
            values: 0,
            random,
        }
    }

    /// Of every order of magnitude, and often a whole number of ticks.
    fn duration(&mut self) -> Duration {
        match self.random.u8(..10) {
            0 => Duration::ZERO,
            1..5 => self.tick * self.random.u32(..200),
            _ => {
                let bits = self.random.u32(10..44);
                Duration::from_nanos(self.random.u64(..1 << bits))
            }
        }
    }

    fn tick_of(&self, deadline: Instant) -> Instant {
        let nanos = (deadline - self.origin).as_nanos();
        self.origin + Duration::from_nanos(nanos.next_multiple_of(self.tick.as_nanos()) as u64)
    }

    fn live(&mut self, key: u64) -> Option<&mut Entry> {
        let now = self.timer.now();
        self.entries
            .get_mut(&key)
            .filter(|entry| now < entry.deadline)
    }

    fn add(&mut self, entry: Entry) {
        self.replaced.extend(self.entries.insert(entry.key, entry));
    }

    fn call(&mut self, keys: u64) {
        let key = self.random.u64(..keys);
        let ttl = self.duration();
        let deadline = self.timer.now() + ttl;
        self.values += 1;
        let value = self.values;
        let new = Entry {
            key,
            value,
            deadline,
        };
        let old = self.live(key).copied();
        let old_value = old.map(|entry| entry.value);
        match self.random.u8(..10) {
            0..3 => {
                assert_eq!(self.map.insert(key, value, ttl), old_value);
                match self.live(key) {
                    Some(entry) => *entry = new,
                    None => self.add(new),
                }
            }
            3 => {
                assert_eq!(self.map.get(&key), old_value);
                assert_eq!(self.map.deadline(&key), old.map(|entry| entry.deadline));
            }
            choice @ 4..7 => {
                if choice == 4 {
                    assert_eq!(self.map.renew(&key, ttl), old.is_some());
                } else {
                    assert_eq!(self.map.get_and_renew(&key, ttl), old_value);
                }
                if let Some(entry) = self.live(key) {
                    entry.deadline = deadline;
                }
            }
            7 => {
                let change = |held: &mut u64| std::mem::replace(held, value);
                assert_eq!(self.map.update(&key, change), old_value);
                if let Some(entry) = self.live(key) {
                    entry.value = value;
                }
            }
            8 => {
                let change = |held: &mut u64| std::mem::replace(held, value);
                let seen = self.map.update_or_insert(key, ttl, || 0, change);
                assert_eq!(seen, old_value.unwrap_or(0));
                match self.live(key) {
                    Some(entry) => entry.value = value,
                    None => self.add(new),
                }
            }
            _ => {
                let held = self.entries.remove(&key);
                assert_eq!(self.map.remove(&key), held.map(|entry| entry.value));
            }
        }
    }

    fn held(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().chain(&self.replaced)
    }

    fn advance(&mut self, by: Duration, runs_port: bool) {
        self.engine.advance(by);
        if let Some(port) = &mut self.port {
            if !runs_port {
                return;
            }
            while port.run_due(usize::MAX) != 0 {}
        }
        let mut last_tick = self.origin;
        while let Ok((key, value, at)) = self.expired.try_recv() {
            let entry = match self.replaced.iter().position(|entry| entry.value == value) {
                Some(position) => self.replaced.swap_remove(position),
                None => self.entries.remove(&key).expect("it has left already"),
            };
            assert_eq!((entry.key, entry.value), (key, value));
            let tick = self.tick_of(entry.deadline);
            assert!(last_tick <= tick, "out of order");
            last_tick = tick;
            assert!(tick <= at, "early");
            assert!(self.port.is_some() || tick == at, "late");
        }
        let now = self.timer.now();
        assert!(
            self.held().all(|entry| now < self.tick_of(entry.deadline)),
            "overdue"
        );
    }

    fn drain(&mut self) {
        let held = sorted(self.held().map(|entry| (entry.key, entry.value)));
        assert_eq!(sorted(self.map.drain()), held);
        assert_eq!(self.timer.pending(), 0);
        self.entries.clear();
        self.replaced.clear();
    }
}

#[test]
fn random_scripts_agree_with_a_plain_map() {
    for seed in 0..200 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        let keys = [3, 50, 2_000][world.random.usize(..3)];
        for _ in 0..150 {
            for _ in 0..world.random.u64(..=keys.min(100)) {
                world.call(keys);
            }
            let by = world.duration() / world.random.u32(1..4).pow(6);
            let runs_port = world.random.u8(..3) == 0;
            world.advance(by, runs_port);
            if world.random.u8(..100) == 0 {
                world.drain();
            }
            assert_eq!(world.map.len(), world.held().count());
            assert!(world.timer.pending() <= 1);
        }
        world.advance(10 * HOUR, true);
        assert!(world.map.is_empty());
        assert_eq!(world.timer.pending(), 0);
    }
}
