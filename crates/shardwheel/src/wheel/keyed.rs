//! The public wheel: values of any type, named by keys.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, Instant};

use super::levels::Levels;
use crate::clock::{Nanos, Tick, Ticks};

/// Names a value in the [`Wheel`] or [`DelayQueue`](crate::DelayQueue) that issued it.
///
/// Once the value has been removed or has expired, the key matches nothing there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    index: u32,
    generation: u32,
}

impl Key {
    /// The part of the key that is enough for an owner who knows that the value is still there.
    #[allow(dead_code, reason = "for ports")]
    pub(crate) fn index(self) -> u32 {
        self.index
    }
}

struct Node<T> {
    value: Option<T>,
    tick: u64,
    /// Its place in the levels, or `UNFILED`.
    place: u32,
    generation: u32,
}

/// No key has place zero, which is a segment's header.
const UNFILED: u32 = 0;

/// A hierarchical timing wheel for an event loop of your own, with no threads and no clock.
///
/// Insertion, removal and expiry take constant time, at any distance. A value is due on the first
/// tick boundary at or after its deadline. A deadline more than 100 years after the origin means
/// never. Like a `Vec`, the wheel keeps its capacity as it empties.
///
/// ```
/// use std::time::{Duration, Instant};
/// use shardwheel::Wheel;
///
/// let start = Instant::now();
/// let mut wheel = Wheel::new(start, Duration::from_millis(10));
/// let key = wheel.insert_at("idle", start + Duration::from_secs(30));
/// wheel.reset_at(key, start + Duration::from_secs(60));
///
/// assert_eq!(wheel.pop_expired(start + Duration::from_secs(59)), None);
/// assert_eq!(wheel.pop_expired(start + Duration::from_secs(60)), Some("idle"));
/// ```
pub struct Wheel<T> {
    ticks: Ticks,
    levels: Levels,
    /// Nodes filed for a tick that the levels had already passed, by tick.
    overdue: BTreeSet<(u64, u32)>,
    nodes: Vec<Node<T>>,
    vacant: Vec<u32>,
    len: usize,
    /// The last tick whose share of cascading has been done.
    cascaded: u64,
}

impl<T> Wheel<T> {
    /// An empty wheel whose ticks count from `origin`.
    ///
    /// # Panics
    /// If `tick` is zero.
    #[must_use]
    #[track_caller]
    pub fn new(origin: Instant, tick: Duration) -> Self {
        assert!(!tick.is_zero(), "a wheel's tick must not be zero");
        Self::with_grid(Ticks::new(origin, tick), 64)
    }

    pub(crate) fn with_grid(ticks: Ticks, size: usize) -> Self {
        Self {
            ticks,
            levels: Levels::new(size, ticks.length().0),
            overdue: BTreeSet::new(),
            nodes: Vec::new(),
            vacant: Vec::new(),
            len: 0,
            cascaded: Tick::NEVER.0,
        }
    }

    /// Adds `value`, to expire at `at`.
    ///
    /// # Panics
    /// If the wheel already holds four billion values.
    pub fn insert_at(&mut self, value: T, at: Instant) -> Key {
        self.insert_tick(value, self.ticks.ceil(self.ticks.time_of(at)))
    }

    /// Takes a value out before it expires. `None` if the key is stale.
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.unfile(key).then(|| self.vacate(key.index))?
    }

    /// Moves a value's deadline to `at`. False if the key is stale.
    pub fn reset_at(&mut self, key: Key, at: Instant) -> bool {
        self.reset_tick(key, self.ticks.ceil(self.ticks.time_of(at)))
    }

    /// Takes out a value that is due at `now`, from the earliest tick.
    ///
    /// Call it until it returns `None`. After that, [`Self::next_wakeup`] is later than `now`.
    pub fn pop_expired(&mut self, now: Instant) -> Option<T> {
        let now = Nanos::of(now.checked_duration_since(self.ticks.origin())?);
        self.pop_tick(self.ticks.floor(now.min(Nanos::HORIZON)))
    }

    /// When to call [`Self::pop_expired`] next, or `None` if nothing will ever expire.
    ///
    /// It is never after the earliest value's tick. It may be before, when the wheel has sorting
    /// to do or the earliest value was removed.
    #[must_use]
    pub fn next_wakeup(&self) -> Option<Instant> {
        let wakeup = self.ticks.start(self.next_tick()?).duration();
        self.ticks.origin().checked_add(wakeup)
    }

    /// How many values the wheel holds.
    #[must_use]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the wheel holds no value.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn insert_tick(&mut self, value: T, Tick(tick): Tick) -> Key {
        let index = self.vacant.pop().unwrap_or_else(|| {
            let index = u32::try_from(self.nodes.len());
            self.nodes.push(Node {
                value: None,
                tick,
                place: UNFILED,
                generation: 0,
            });
            index.expect("a wheel holds at most four billion timers")
        });
        let node = &mut self.nodes[index as usize];
        node.value = Some(value);
        let generation = node.generation;
        self.len += 1;
        self.file(index, tick);
        Key { index, generation }
    }

    /// Takes out whichever value now has this [`Key::index`].
    #[allow(dead_code, reason = "for ports")]
    pub(crate) fn remove_index(&mut self, index: u32) -> Option<T> {
        let generation = self.nodes.get(index as usize)?.generation;
        self.remove(Key { index, generation })
    }

    pub(crate) fn reset_tick(&mut self, key: Key, Tick(tick): Tick) -> bool {
        let found = self.unfile(key);
        if found {
            self.file(key.index, tick);
        }
        found
    }

    pub(crate) fn pop_tick(&mut self, Tick(now): Tick) -> Option<T> {
        if let Some(&(tick, index)) = self.overdue.first() {
            if tick > now {
                return None;
            }
            self.overdue.pop_first();
            return self.vacate(index);
        }
        while let Some(slot) = self.levels.advance(now) {
            while let Some(index) = self.levels.pop(slot) {
                match self.nodes[index as usize].tick {
                    tick if tick > self.levels.cursor() => self.file(index, tick),
                    _ => return self.vacate(index),
                }
            }
        }
        if self.cascaded != self.levels.cursor()
            && let Some((slot, share)) = self.levels.cascade()
        {
            self.cascaded = self.levels.cursor();
            for _ in 0..share {
                let Some(index) = self.levels.pop(slot) else {
                    break;
                };
                self.file(index, self.nodes[index as usize].tick);
            }
        }
        None
    }

    pub(crate) fn next_tick(&self) -> Option<Tick> {
        let overdue = self.overdue.first().map(|&(tick, _)| tick);
        overdue.or_else(|| self.levels.next_wakeup()).map(Tick)
    }

    fn file(&mut self, index: u32, tick: u64) {
        let node = &mut self.nodes[index as usize];
        node.tick = tick;
        node.place = UNFILED;
        if tick < self.levels.cursor() {
            self.overdue.insert((tick, index));
        } else if tick != Tick::NEVER.0 {
            node.place = self.levels.insert(index, tick);
        }
    }

    /// Takes the node that `key` names out of wherever it is filed. False if there is none.
    fn unfile(&mut self, key: Key) -> bool {
        let node = self.nodes.get(key.index as usize);
        let Some(node) = node.filter(|it| it.generation == key.generation && it.value.is_some())
        else {
            return false;
        };
        let place = node.place;
        if place == UNFILED {
            self.overdue.remove(&(node.tick, key.index));
        } else if let Some(moved) = self.levels.remove(place) {
            self.nodes[moved as usize].place = place;
        }
        true
    }

    fn vacate(&mut self, index: u32) -> Option<T> {
        let node = &mut self.nodes[index as usize];
        // A node whose generations have run out is left unused, so no old key can match it.
        if let Some(next) = node.generation.checked_add(1) {
            node.generation = next;
            self.vacant.push(index);
        }
        self.len -= 1;
        node.value.take()
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel")
            .field("tick", &self.ticks.length().duration())
            .field("len", &self.len)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
