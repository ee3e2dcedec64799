//! The entries whose keys hash to one lock.
//!
//! Every entry is in the wheel, filed for its deadline or earlier. A renewal to a later time only
//! stores that time, and the entry is filed again when the wheel reaches it.
//!
//! An entry is also in the index, unless it was past its deadline when its key was inserted again.
//! It then stays in the wheel, where it is due, until the sweep takes it.

use std::borrow::Borrow;
use std::iter;

use shardwheel::{Key, Wheel};

use crate::clock::{Clock, Time};
use crate::index::Index;

/// The wheel keeps room for this many entries, so that small bursts allocate nothing.
const KEEP: usize = 64;

/// It keeps room for fewer if they would take more than this. Every shard of an empty map pays it.
const KEEP_BYTES: usize = 16 * 1024;

/// The most renewed entries that are filed again under one hold of the lock.
const MAX_REFILED: usize = 64;

pub(crate) struct Entry<K, V> {
    pub(crate) key: K,
    pub(crate) value: V,
    pub(crate) deadline: Time,
    hash: u32,
}

/// When an entry is to expire.
#[derive(Clone, Copy)]
pub(crate) struct Expiry {
    /// From this time it is absent.
    pub(crate) deadline: Time,
    /// From this time a sweep may take it.
    pub(crate) sweep_at: Time,
}

/// An entry that is not past its deadline.
pub(crate) struct Live<'a, K, V> {
    pub(crate) place: Key,
    pub(crate) entry: &'a mut Entry<K, V>,
}

pub(crate) struct Shard<K, V> {
    wheel: Wheel<Entry<K, V>>,
    index: Index,
    /// The time by which the alarm is known to have a sweep visit this shard.
    pub(crate) visit_by: Time,
    /// The wheel may need a visit before `visit_by`.
    may_need_visit: bool,
    /// Counts filings, and wraps.
    filings: u8,
}

impl<K, V> Shard<K, V> {
    pub(crate) fn new(clock: &Clock) -> Self {
        let keep = (KEEP_BYTES / size_of::<Entry<K, V>>()).clamp(1, KEEP);
        Self {
            wheel: Wheel::for_timer(&clock.timer, keep),
            index: Index::new(),
            visit_by: Time::NEVER,
            may_need_visit: false,
            filings: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.wheel.len()
    }

    /// The entry of `key`, unless it is past its deadline.
    #[inline]
    pub(crate) fn get<Q>(&mut self, hash: u32, key: &Q, now: Time) -> Option<Live<'_, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let found = self.index.find(hash, holds(&self.wheel, key))?;
        let place = self.wheel.key_at(found)?;
        let entry = self.wheel.get_mut(place)?;
        (now < entry.deadline).then_some(Live { place, entry })
    }

    /// As [`Self::get`], but an entry past its deadline gives up its key, which can then be added.
    #[inline]
    pub(crate) fn get_or_vacate(&mut self, hash: u32, key: &K, now: Time) -> Option<Live<'_, K, V>>
    where
        K: Eq,
    {
        let found = self.index.find(hash, holds(&self.wheel, key))?;
        let place = self.wheel.key_at(found)?;
        let entry = self.wheel.get_mut(place)?;
        if now < entry.deadline {
            return Some(Live { place, entry });
        }
        self.index.remove(hash, |other| other == found);
        None
    }

    /// Adds an entry for a key that the index does not have.
    #[inline]
    pub(crate) fn add(&mut self, clock: &Clock, hash: u32, key: K, value: V, expiry: Expiry) {
        let entry = Entry {
            key,
            value,
            deadline: expiry.deadline,
            hash,
        };
        let place = self.wheel.insert_at(entry, clock.instant(expiry.sweep_at));
        self.index.insert(hash, place.index());
        self.note_filing(expiry.sweep_at);
    }

    #[inline]
    pub(crate) fn renew(&mut self, clock: &Clock, place: Key, expiry: Expiry) {
        let entry = self.wheel.get_mut(place).expect("the entry was just found");
        let is_sooner = expiry.deadline < entry.deadline;
        entry.deadline = expiry.deadline;
        if is_sooner {
            self.wheel.reset_at(place, clock.instant(expiry.sweep_at));
            self.note_filing(expiry.sweep_at);
        }
    }

    /// Takes out the entry of `key`, even if it is past its deadline.
    #[inline]
    pub(crate) fn remove<Q>(&mut self, hash: u32, key: &Q) -> Option<Entry<K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let found = self.index.remove(hash, holds(&self.wheel, key))?;
        self.wheel.remove(self.wheel.key_at(found)?)
    }

    #[inline]
    fn note_filing(&mut self, time: Time) {
        // A wheel that has grown needs visits before its first deadline, to sort a long slot in
        // steps. So it is also asked once in every 256 filings.
        self.filings = self.filings.wrapping_add(1);
        self.may_need_visit |= time < self.visit_by || self.filings == 0;
    }

    /// The time of the next visit, if filings since the last call have made it sooner.
    #[inline]
    pub(crate) fn take_sooner_visit(&mut self, clock: &Clock) -> Option<Time> {
        if !self.may_need_visit {
            return None;
        }
        self.may_need_visit = false;
        let visit = self.next_visit(clock);
        (visit < self.visit_by).then_some(visit)
    }

    /// When the wheel next has work.
    pub(crate) fn next_visit(&self, clock: &Clock) -> Time {
        match self.wheel.next_wakeup() {
            Some(wakeup) => clock.time_of(wakeup),
            None => Time::NEVER,
        }
    }

    /// Takes out an entry that is due by `time`, if a bounded amount of work finds one.
    pub(crate) fn sweep_step(&mut self, clock: &Clock, time: Time) -> Step<K, V> {
        let instant = clock.instant(time);
        let mut expired = None;
        let mut next = self.wheel.peek_expired(instant);
        for _ in 0..MAX_REFILED {
            let Some(place) = next else { break };
            let entry = self.wheel.get(place).expect("the wheel gave this key");
            if entry.deadline <= time {
                self.index.remove_later(entry.hash, place.index());
                expired = self.wheel.remove(place);
            } else {
                self.wheel.reset_at(place, clock.instant(entry.deadline));
            }
            next = self.wheel.peek_expired(instant);
            if expired.is_some() {
                break;
            }
        }
        Step {
            expired,
            has_more: next.is_some(),
        }
    }

    /// Gives up every key and value.
    pub(crate) fn into_pairs(self) -> impl Iterator<Item = (K, V)> {
        let mut wheel = self.wheel;
        // Going by index reads memory in order, which going by deadline does not. After a spike the
        // last few entries may be far apart, so those are left to `peek`.
        let mut indices = (0..u32::MAX).take(4 * wheel.len());
        iter::from_fn(move || {
            let by_index = indices.find_map(|index| wheel.key_at(index));
            let place = by_index.or_else(|| wheel.peek())?;
            let entry = wheel.remove(place).expect("the wheel gave this key");
            Some((entry.key, entry.value))
        })
    }
}

/// The outcome of [`Shard::sweep_step`].
pub(crate) struct Step<K, V> {
    pub(crate) expired: Option<Entry<K, V>>,
    /// The wheel has another entry filed for the same time or earlier.
    pub(crate) has_more: bool,
}

/// Tells whether a place in `wheel` holds the entry of `key`.
#[inline]
fn holds<K, V, Q>(wheel: &Wheel<Entry<K, V>>, key: &Q) -> impl Fn(u32) -> bool
where
    K: Borrow<Q>,
    Q: Eq + ?Sized,
{
    move |found| {
        let entry = wheel.key_at(found).and_then(|place| wheel.get(place));
        entry.is_some_and(|entry| entry.key.borrow() == key)
    }
}
