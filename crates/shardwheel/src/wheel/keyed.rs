//! The public wheel: values of any type, named by keys.
//!
//! Values of one tick come out first in, first out. They may be on several levels at once, but the
//! higher ones are always the older: a new value goes to the back of its slot on the lowest level
//! that reaches it, and the levels reach further as time passes. A cascade keeps this true by moving
//! a slot's *last* value to the *front* of a slot exactly one level down.

use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::deadline::Deadline;
use super::heap::Heap;
use super::hints::{Arrivals, Hint};
use super::list::List;
use super::nodes::{Due, Key, Links, Nodes, Place, UNLINKED};
use super::rings::{CASCADE_BATCH, Rings, Slot, SlotId};
use crate::clock::{Nanos, Tick, Ticks};
use crate::sync::{Gauge, Relaxed};

/// The most values that one search for an expired value moves down: about a millisecond of work.
const MAX_MOVES: u32 = 16 * CASCADE_BATCH;

/// A `peek` that reads no more values than this is cheap enough to repeat.
const SHORT_SEARCH: u32 = if cfg!(test) { 2 } else { 32 };

/// A hierarchical timing wheel for an event loop of your own, with no threads and no clock.
///
/// Insertion, removal and expiry take constant time, at any distance. A value is due on the first
/// tick boundary at or after its deadline, and values that are due on one tick come out in the
/// order in which they were inserted or last reset. A deadline more than 100 years after the origin
/// means never. Like a `Vec`, the wheel keeps its capacity until [`Self::shrink_to_fit`].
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
    nodes: Nodes<T>,
    rings: Rings<List>,
    heap: Heap,
    arrivals: Arrivals,
    /// The tick that `peek` found by a long search, or zero. `peek` cannot change the wheel, so the
    /// next change moves the cursor there, which spares later searches. It is atomic only to keep
    /// the wheel `Sync`.
    peeked: Gauge,
    /// The slot of the cursor's tick, once every value of that tick has come down into it.
    due: Option<SlotId>,
    /// The last tick whose share of cascading has been done.
    cascaded: u64,
    /// The `now` of the last search for an expired value, and its tick. A loop passes the same `now`
    /// for every value, and converting it would cost more than taking the value out.
    last_now: (Instant, Tick),
}

/// An end of a slot's list.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Front,
    Back,
}

impl<T> Wheel<T> {
    /// An empty wheel whose ticks count from `origin`.
    ///
    /// # Panics
    /// If `tick` is zero.
    #[must_use]
    #[track_caller]
    pub fn new(origin: Instant, tick: Duration) -> Self {
        Self::shrinking(origin, tick, usize::MAX)
    }

    /// As [`Self::new`], but the wheel frees memory as it empties, a little with each value that
    /// leaves. It keeps room for `keep` values, so that bursts of that size allocate nothing.
    ///
    /// # Panics
    /// If `tick` is zero.
    #[must_use]
    #[track_caller]
    pub fn shrinking(origin: Instant, tick: Duration, keep: usize) -> Self {
        assert!(!tick.is_zero(), "a wheel's tick must not be zero");
        let ticks = Ticks::new(origin, tick);
        Self {
            ticks,
            nodes: Nodes::new(keep),
            rings: Rings::new(64, ticks.length().0),
            heap: Heap::new(keep),
            arrivals: Arrivals::default(),
            peeked: Gauge::new(0),
            due: None,
            cascaded: Tick::NEVER.0,
            last_now: (origin, Tick(0)),
        }
    }

    /// Adds `value`, to expire at `at`.
    ///
    /// # Panics
    /// If the wheel already holds four billion values.
    #[inline]
    pub fn insert_at(&mut self, value: T, at: Instant) -> Key {
        self.insert_deadline(value, Deadline::at(self.ticks.time_of(at)))
    }

    /// Takes a value out before it expires. `None` if the key is stale.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.advance_to_peeked();
        self.nodes.get(key)?;
        self.remove_index(key.index())
    }

    /// Moves a value's deadline to `at`. False if the key is stale.
    #[inline]
    pub fn reset_at(&mut self, key: Key, at: Instant) -> bool {
        self.prefetch(key);
        self.reset_deadline(key, Deadline::at(self.ticks.time_of(at)))
    }

    /// Takes out a value that is due at `now`, from the earliest tick.
    ///
    /// Call it until it returns `None`. After that, [`Self::next_wakeup`] is later than `now`.
    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<T> {
        let now = self.tick_in_progress(now)?;
        self.pop_tick(now)
    }

    /// The key of the value that [`Self::pop_expired`] would take, after a bounded amount of work.
    ///
    /// A wheel that is polled long after [`Self::next_wakeup`] may have millions of values to sort
    /// before it knows the first. `pop_expired` sorts them all in one call. This sorts a few
    /// thousand and returns `None`, so call it again while `next_wakeup` is not after `now`.
    #[inline]
    pub fn peek_expired(&mut self, now: Instant) -> Option<Key> {
        let now = self.tick_in_progress(now)?;
        self.peek_tick(now)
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

    /// The key of the value that will come out next, due or not. `None` if the wheel is empty.
    ///
    /// It takes constant time if deadlines were given in order, as with one fixed delay. Otherwise
    /// it may search the values that are due at about the same time as the first. The wheel's next
    /// change then sorts those, at about the same cost, so that they are not searched again. From
    /// then on, a value that is due before them takes logarithmic time.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let start = Instant::now();
    /// let mut wheel = shardwheel::Wheel::new(start, Duration::from_millis(10));
    /// wheel.insert_at("later", start + Duration::from_secs(60));
    /// wheel.insert_at("sooner", start + Duration::from_secs(30));
    ///
    /// let next = wheel.peek().unwrap();
    /// assert_eq!(wheel.get(next), Some(&"sooner"));
    /// assert_eq!(wheel.deadline(next), Some(start + Duration::from_secs(30)));
    /// ```
    #[must_use]
    pub fn peek(&self) -> Option<Key> {
        let first = self.overdue().or_else(|| self.first_in_a_slot());
        // All that is left in the heap by then is values that never expire.
        self.nodes.key(first.or(self.heap.first())?.index)
    }

    /// The value that `key` names. `None` if the key is stale.
    #[must_use]
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        Some(&self.nodes.get(key)?.held.as_ref()?.value)
    }

    /// The value that `key` names, to change in place. Its deadline and its turn stay as they are.
    /// `None` if the key is stale.
    #[must_use]
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        Some(&mut self.nodes.get_mut(key)?.held.as_mut()?.value)
    }

    /// The key of whichever value now has this [`Key::index`].
    #[must_use]
    #[inline]
    pub fn key_at(&self, index: u32) -> Option<Key> {
        self.nodes.key(index)
    }

    /// A value's deadline, not rounded to a tick. `None` if the key is stale.
    ///
    /// One before the origin reads as the origin, and one that means never as an instant just over
    /// 100 years after it.
    #[must_use]
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        Some(self.nodes.get(key)?.deadline().instant(&self.ticks))
    }

    /// How many values the wheel holds.
    #[must_use]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether the wheel holds no value.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Drops every value, which makes every key stale.
    pub fn clear(&mut self) {
        self.due = None;
        self.rings.clear();
        self.heap.clear();
        self.peeked = Gauge::new(0);
        self.nodes.clear();
    }

    /// Frees the memory that the present values do not need. Their keys stay good.
    pub fn shrink_to_fit(&mut self) {
        // Rings that are built afresh may give this slot's id to a later tick.
        self.due = None;
        self.rings.shrink_to_fit();
        self.heap.shrink_to_fit();
        self.arrivals = Arrivals::default();
        self.nodes.shrink_to_fit();
    }

    /// Starts loading the node of `key`, so that the miss overlaps with working out a deadline.
    #[inline(always)]
    pub(crate) fn prefetch(&self, key: Key) {
        if self.nodes.is_large() {
            self.nodes.prefetch_node(key.index());
        }
    }

    #[inline]
    pub(crate) fn ticks(&self) -> &Ticks {
        &self.ticks
    }

    #[inline]
    fn tick_in_progress(&mut self, now: Instant) -> Option<Tick> {
        let (last_now, last_tick) = self.last_now;
        if now == last_now {
            return Some(last_tick);
        }
        let time = Nanos::of(now.checked_duration_since(self.ticks.origin())?);
        let tick = self.ticks.floor(time.min(Nanos::HORIZON));
        self.last_now = (now, tick);
        Some(tick)
    }

    #[inline(always)]
    pub(crate) fn insert_deadline(&mut self, value: T, deadline: Deadline) -> Key {
        self.advance_to_peeked();
        let index = self.nodes.reserve();
        let (place, links) = self.file(index, deadline);
        self.nodes.insert(value, deadline, place, links)
    }

    /// Takes out whichever value now has this [`Key::index`].
    #[inline(always)]
    pub(crate) fn remove_index(&mut self, index: u32) -> Option<T> {
        let removed = self.nodes.remove(index)?;
        self.unfile(removed.place, removed.links);
        Some(removed.value)
    }

    #[inline]
    pub(crate) fn reset_deadline(&mut self, key: Key, deadline: Deadline) -> bool {
        self.advance_to_peeked();
        let Some(node) = self.nodes.get(key) else {
            return false;
        };
        self.unfile(node.place, node.links);
        let (place, links) = self.file(key.index(), deadline);
        let node = &mut self.nodes[key.index()];
        node.place = place;
        node.links = links;
        if let Some(held) = &mut node.held {
            held.deadline = deadline;
        }
        true
    }

    #[inline]
    pub(crate) fn pop_tick(&mut self, now: Tick) -> Option<T> {
        let index = self.first_expired(now, u32::MAX)?;
        self.remove_index(index)
    }

    #[inline]
    pub(crate) fn peek_tick(&mut self, now: Tick) -> Option<Key> {
        let index = self.first_expired(now, MAX_MOVES)?;
        self.nodes.key(index)
    }

    pub(crate) fn next_tick(&self) -> Option<Tick> {
        let overdue = self.overdue().map(|first| first.tick);
        overdue.or_else(|| self.rings.next_wakeup()).map(Tick)
    }

    /// The index of the first value, if it is due by `now` and is found within `moves` moves.
    #[inline]
    fn first_expired(&mut self, Tick(now): Tick, moves: u32) -> Option<u32> {
        let first = self.overdue().or_else(|| self.first_due());
        let first = first.or_else(|| self.advance(now, moves))?;
        if first.tick > now {
            return None;
        }
        if self.nodes.is_large() {
            self.nodes.prefetch(self.nodes[first.index].place);
        }
        Some(first.index)
    }

    /// The first value that is behind the cursor, and so before any slot's.
    #[inline]
    fn overdue(&self) -> Option<Due> {
        self.heap
            .first()
            .filter(|first| first.tick != Tick::NEVER.0)
    }

    /// The first value in the slot that is being emptied.
    #[inline]
    fn first_due(&self) -> Option<Due> {
        let slot = self.rings.slot(self.due?)?;
        Some(Due {
            tick: self.rings.cursor(),
            index: slot.contents.head,
        })
    }

    /// Moves the cursor to the first value that is due by `now`, and returns that value. If there
    /// is none, the cursor moves to `now`, and that tick's share of cascading is done. The search
    /// stops short once it has moved `moves` values down.
    #[inline(never)]
    fn advance(&mut self, now: u64, mut moves: u32) -> Option<Due> {
        // If the slot of the cursor's tick has just been emptied, nothing else is due on that tick.
        if self.due.is_none() || now > self.rings.cursor() {
            self.due = None;
            while let Some(slot) = self.rings.advance(now) {
                if slot.level() == 0 {
                    self.due = Some(slot);
                    return self.first_due();
                }
                if moves == 0 {
                    return None;
                }
                moves -= self.move_down(slot, moves);
            }
        }
        let may_have_long_slot = self.len() > CASCADE_BATCH as usize;
        if may_have_long_slot && self.cascaded != self.rings.cursor() {
            let (slot, share) = self.rings.cascade()?;
            self.cascaded = self.rings.cursor();
            self.move_down(slot, share.min(moves));
        }
        None
    }

    /// Moves up to `max` of a slot's values one level down, and returns how many it moved.
    fn move_down(&mut self, from: SlotId, max: u32) -> u32 {
        for moved in 0..max {
            let Some(list) = self.rings.leave(from) else {
                return moved;
            };
            let index = list.tail;
            let node = &self.nodes[index];
            if self.nodes.is_large() {
                self.nodes.prefetch(node.place);
            }
            let Tick(tick) = node.deadline().tick(&self.ticks);
            let old_links = node.links;
            list.remove(&mut self.nodes, old_links);
            let (id, Slot { contents, earliest }) = self.rings.enter_below(from, tick);
            let links = contents.push_front(&mut self.nodes, index, tick, *earliest);
            let hint = self.hint_for(index, id, End::Front);
            let node = &mut self.nodes[index];
            node.place = Place::Slot(id, hint);
            node.links = links;
        }
        max
    }

    /// The hint for the node at `index`, which has just been added at this end of `slot`.
    #[inline(always)]
    fn hint_for(&mut self, index: u32, slot: SlotId, added_at: End) -> Hint {
        if !self.nodes.is_large() {
            return Hint::default();
        }
        let older = self.arrivals.record(slot, index);
        // Values expire from the front of a slot, and move down from its back.
        let emptied_from = if slot.level() == 0 {
            End::Front
        } else {
            End::Back
        };
        if added_at != emptied_from {
            // The older node will leave first, so it is the one that needs a hint.
            self.nodes.set_hint(older, Hint::new(index));
        }
        Hint::new(older)
    }

    /// The first value of all the slots.
    fn first_in_a_slot(&self) -> Option<Due> {
        let mut first = None;
        let mut first_tick = Tick::NEVER.0;
        let mut search_was_long = false;
        for Slot { contents, earliest } in self.rings.first_slots() {
            if *earliest > first_tick {
                continue;
            }
            search_was_long |= contents.search_len() > SHORT_SEARCH;
            let found = contents.earliest(&self.nodes, &self.ticks)?;
            // On a tie the higher level wins, since its values are the older.
            if found.tick <= first_tick {
                first = Some(found);
                first_tick = found.tick;
            }
        }
        if search_was_long {
            self.peeked.store(first_tick, Relaxed);
        }
        first
    }

    #[inline(always)]
    fn advance_to_peeked(&mut self) {
        if *self.peeked.get_mut() != 0 {
            let tick = mem::take(self.peeked.get_mut());
            self.advance(tick, u32::MAX);
        }
    }

    /// Makes a place for the node at `index`, and returns it with the links that the node needs.
    #[inline(always)]
    fn file(&mut self, index: u32, deadline: Deadline) -> (Place, Links) {
        let Tick(tick) = deadline.tick(&self.ticks);
        if tick < self.rings.cursor() || tick == Tick::NEVER.0 {
            return (self.heap.insert(&mut self.nodes, index, tick), UNLINKED);
        }
        let (id, slot) = self.rings.enter(tick);
        let links = slot.contents.push_back(&mut self.nodes, index, tick);
        let hint = self.hint_for(index, id, End::Back);
        (Place::Slot(id, hint), links)
    }

    /// Takes the node that had these links out of its place.
    #[inline(always)]
    fn unfile(&mut self, place: Place, links: Links) {
        match place {
            Place::Heap(position) => self.heap.remove(&mut self.nodes, position),
            Place::Slot(id, _) => {
                let list = self.rings.leave(id).expect("the slot holds this node");
                list.remove(&mut self.nodes, links);
            }
        }
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel")
            .field("tick", &self.ticks.length().duration())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
