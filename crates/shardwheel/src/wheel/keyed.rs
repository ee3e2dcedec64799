//! The public wheel: values of any type, named by keys.
//!
//! Values of one tick come out first in, first out. They may be on several levels at once, but the
//! higher ones are always the older: a new value goes to the back of its slot on the lowest level
//! that reaches it, and the levels reach further as time passes. A cascade keeps this true by moving
//! a slot's *last* value to the *front* of a slot exactly one level down.

use std::fmt;
use std::time::{Duration, Instant};

use super::deadline::Deadline;
use super::list::List;
use super::nodes::{Key, Links, NONE, Nodes, Place, Taken};
use super::overdue::Overdue;
use super::rings::{Contents, Rings, Slot, SlotId};
use super::searches::Searches;
use crate::clock::{Nanos, Tick, Ticks};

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
    overdue: Overdue,
    never: List,
    searches: Searches,
    /// The slot of the cursor's tick, once every value of that tick has come down into it.
    due: Option<SlotId>,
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
        Self::keeping(Ticks::new(origin, tick), 64, usize::MAX)
    }

    /// The wheel of a delay queue. It gives memory back as it empties, but keeps room for small
    /// bursts, so that they allocate nothing.
    ///
    /// It is public only for this project's adapters, and may change in any release.
    #[doc(hidden)]
    #[must_use]
    pub fn for_queue(origin: Instant, tick: Duration) -> Self {
        Self::keeping(Ticks::new(origin, tick), 64, 1024)
    }

    /// A wheel that gives memory back after a spike. It keeps room for a large batch, so that
    /// filling and emptying it over and over allocates nothing.
    pub(crate) fn with_grid(ticks: Ticks, size: usize) -> Self {
        Self::keeping(ticks, size, 16_384)
    }

    /// A wheel of `size` slots per level, which as it empties frees all but room for `keep` values.
    fn keeping(ticks: Ticks, size: usize, keep: usize) -> Self {
        Self {
            ticks,
            nodes: Nodes::new(keep),
            rings: Rings::new(size, ticks.length().0),
            overdue: Overdue::new(keep),
            never: List::default(),
            searches: Searches::default(),
            due: None,
            cascaded: Tick::NEVER.0,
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
        self.sort_if_wanted();
        let taken = self.nodes.remove(key)?;
        self.unfile(taken.links);
        Some(taken.value)
    }

    /// Moves a value's deadline to `at`. False if the key is stale.
    #[inline]
    pub fn reset_at(&mut self, key: Key, at: Instant) -> bool {
        self.reset_deadline(key, Deadline::at(self.ticks.time_of(at)))
    }

    /// Takes out a value that is due at `now`, from the earliest tick.
    ///
    /// Call it until it returns `None`. After that, [`Self::next_wakeup`] is later than `now`.
    #[inline]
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

    /// The key of the value that will come out next, due or not. `None` if the wheel is empty.
    ///
    /// It takes constant time if deadlines were given in order, as with one fixed delay. Otherwise
    /// it may search the values that are due at about the same time as the first. If that happens
    /// often, the wheel's next change sorts them.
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
        let first = self.overdue.first().or_else(|| self.first_in_a_slot());
        (self.nodes).key(first.map_or(self.never.head, |(_, index)| index))
    }

    /// The value that `key` names. `None` if the key is stale.
    #[must_use]
    pub fn get(&self, key: Key) -> Option<&T> {
        self.nodes.get(key)?.value()
    }

    /// A value's deadline, not rounded to a tick. `None` if the key is stale.
    ///
    /// One before the origin reads as the origin, and one that means never as an instant just over
    /// 100 years after it.
    #[must_use]
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        Some(self.nodes.get(key)?.deadline.instant(&self.ticks))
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
        self.overdue.clear();
        self.never = List::default();
        self.nodes.clear();
    }

    /// Frees the memory that the present values do not need. Their keys stay good.
    pub fn shrink_to_fit(&mut self) {
        // Rings that are built afresh may give this slot's id to a later tick.
        self.due = None;
        self.rings.shrink_to_fit();
        self.overdue.shrink_to_fit();
        self.nodes.shrink_to_fit();
    }

    #[inline]
    pub(crate) fn ticks(&self) -> &Ticks {
        &self.ticks
    }

    #[inline]
    pub(crate) fn insert_tick(&mut self, value: T, tick: Tick) -> Key {
        self.insert(value, Deadline::at(self.ticks.start(tick)), tick)
    }

    #[inline(always)]
    pub(crate) fn insert_deadline(&mut self, value: T, deadline: Deadline) -> Key {
        self.insert(value, deadline, deadline.tick(&self.ticks))
    }

    #[inline(always)]
    fn insert(&mut self, value: T, deadline: Deadline, tick: Tick) -> Key {
        self.sort_if_wanted();
        let index = self.nodes.reserve();
        let links = self.file(index, tick);
        self.nodes.insert(value, deadline, links)
    }

    /// Takes out whichever value now has this [`Key::index`].
    #[inline]
    pub(crate) fn remove_index(&mut self, index: u32) -> Option<T> {
        self.take(index).map(|taken| taken.value)
    }

    #[inline]
    pub(crate) fn reset_deadline(&mut self, key: Key, deadline: Deadline) -> bool {
        self.sort_if_wanted();
        let Some(node) = self.nodes.get(key) else {
            return false;
        };
        self.unfile(node.links);
        let links = self.file(key.index(), deadline.tick(&self.ticks));
        let node = &mut self.nodes[key.index()];
        (node.deadline, node.links) = (deadline, links);
        true
    }

    #[inline]
    pub(crate) fn pop_tick(&mut self, now: Tick) -> Option<T> {
        self.pop_entry(now).map(|(_, _, value)| value)
    }

    /// Takes out the first value, with its key and deadline, if it is due by tick `now`.
    #[inline]
    pub(crate) fn pop_entry(&mut self, Tick(now): Tick) -> Option<(Key, Deadline, T)> {
        let (tick, index) = match self.overdue.first().or_else(|| self.first_due()) {
            Some(first) => first,
            None => self.advance(now)?,
        };
        if tick > now {
            return None;
        }
        let taken = self.take(index)?;
        Some((taken.key, taken.deadline, taken.value))
    }

    pub(crate) fn next_tick(&self) -> Option<Tick> {
        let overdue = self.overdue.first().map(|(tick, _)| tick);
        overdue.or_else(|| self.rings.next_wakeup()).map(Tick)
    }

    /// The tick and index of the first value in the slot that is being emptied.
    #[inline]
    fn first_due(&self) -> Option<(u64, u32)> {
        let slot = self.rings.slot(self.due?)?;
        Some((self.rings.cursor(), slot.contents.head))
    }

    /// Moves the cursor to the first value that is due by `now`, and returns its tick and index.
    /// If there is none, it moves to `now` and does that tick's share of cascading.
    #[inline(never)]
    fn advance(&mut self, now: u64) -> Option<(u64, u32)> {
        self.due = None;
        while let Some(slot) = self.rings.advance(now) {
            if slot.level() == 0 {
                self.due = Some(slot);
                return self.first_due();
            }
            self.move_down(slot, u32::MAX);
        }
        if self.cascaded != self.rings.cursor() {
            let (slot, share) = self.rings.cascade()?;
            self.cascaded = self.rings.cursor();
            self.move_down(slot, share);
        }
        None
    }

    fn move_down(&mut self, from: SlotId, most: u32) {
        for _ in 0..most {
            let Some(list) = self.rings.leave(from) else {
                return;
            };
            let index = list.tail;
            let node = &self.nodes[index];
            let (Tick(tick), links) = (node.deadline.tick(&self.ticks), node.links);
            list.remove(&mut self.nodes, links);
            let (id, Slot { contents, earliest }) = self.rings.enter_below(from, tick);
            let links =
                contents.push_front(&mut self.nodes, index, [tick, *earliest], Place::Slot(id));
            self.nodes[index].links = links;
        }
    }

    /// The tick and index of the first value of all the slots.
    fn first_in_a_slot(&self) -> Option<(u64, u32)> {
        let mut first = (Tick::NEVER.0, NONE);
        for (id, Slot { contents, earliest }) in self.rings.first_slots() {
            if *earliest > first.0 {
                continue;
            }
            self.searches.note(id, contents.unsorted(), contents.len());
            let least = contents.earliest(&self.nodes, &self.ticks);
            // On a tie the higher level wins, since its values are the older.
            first = least.filter(|it| it.0 <= first.0).unwrap_or(first);
        }
        (first.1 != NONE).then_some(first)
    }

    #[inline(always)]
    fn sort_if_wanted(&mut self) {
        if let Some(slot) = self.searches.take_wanted() {
            self.sort(slot);
        }
    }

    #[cold]
    fn sort(&mut self, slot: SlotId) {
        if let Some(list) = self.rings.rearrange(slot) {
            list.sort(&mut self.nodes, &self.ticks);
        }
    }

    #[inline(always)]
    fn take(&mut self, index: u32) -> Option<Taken<T>> {
        let taken = self.nodes.remove_index(index)?;
        self.unfile(taken.links);
        Some(taken)
    }

    /// Makes a place for the node at `index`, and returns the links that it must be given.
    #[inline(always)]
    fn file(&mut self, index: u32, Tick(tick): Tick) -> Links {
        if tick < self.rings.cursor() || tick == Tick::NEVER.0 {
            // An overdue node is in no list, and its neighbours are never read.
            let (prev, next) = (self.never.tail, NONE);
            let place = self.file_without_a_slot(index, tick);
            return Links { place, prev, next };
        }
        let (id, slot) = self.rings.enter_again(tick);
        (slot.contents).push_back(&mut self.nodes, index, tick, Place::Slot(id))
    }

    /// It returns only what fits in registers. Whole links would come back through memory, and
    /// stall the usual path too, where they are written in parts and read as one.
    #[inline(never)]
    fn file_without_a_slot(&mut self, index: u32, tick: u64) -> Place {
        if tick == Tick::NEVER.0 {
            let links = (self.never).push_back(&mut self.nodes, index, tick, Place::Never);
            return links.place;
        }
        self.overdue.insert(&mut self.nodes, index, tick)
    }

    /// Takes the node that had these links out of its place.
    #[inline(always)]
    fn unfile(&mut self, links: Links) {
        let Place::Slot(id) = links.place else {
            return self.unfile_without_a_slot(links.place, links.prev, links.next);
        };
        let list = self.rings.leave(id).expect("the slot holds this node");
        list.remove(&mut self.nodes, links);
    }

    #[inline(never)]
    fn unfile_without_a_slot(&mut self, place: Place, prev: u32, next: u32) {
        match place {
            Place::Overdue(position) => self.overdue.remove(&mut self.nodes, position),
            _ => (self.never).remove(&mut self.nodes, Links { place, prev, next }),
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
