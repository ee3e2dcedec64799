//! Ports: timers that the workers keep, and that fire on an event loop's own thread.
//!
//! A port is a second kind of *keeper*, with an inbox, a wake-up word and a small wheel, just as a
//! worker has. A timer that is `FOR_PORT` waits in its worker's wheel until it is *near*, some
//! tens of milliseconds from its deadline. The worker then forwards it to the port, together with
//! all else that is due in the same stretch. So a worker and an owner exchange one wake-up for a
//! batch, and the owner's own timed wait does the rest. A timer that is near from the start goes
//! straight to the port. One that is reset with no message is forwarded on the tick that it was
//! filed for, which may be as late as its deadline.
//!
//! Resets and cancels work as they do at a worker, through the entry's word. The `AT_PORT` flag
//! says which keeper has the entry, and so which inbox a message must go to.
//!
//! **Dropping a port.** The owner sends back everything in its wheel, closes its inboxes, and sends
//! back what was in them. Each loses `FOR_PORT` on the way. Timers still at a worker name the port
//! until they are near. The push then fails, and they lose the flag too.

pub(super) mod keeper;

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::Shared;
use super::alloc::stack::IndexStack;
use super::entry::{Queued, Ref, Word};
use super::shard::Shard;
use super::shard::inbox::Inbox;
use super::shard::wakeup::{Urgency, Wakeup};
use crate::clock::{Nanos, Tick, Ticks};
use crate::sync::{AtomicU32, Directory, Relaxed, RwLock};

const SLOT_BITS: u32 = 16;
/// The last generation. No slot has this index, which leaves an inbox one value to mean closed.
const LAST: u32 = (1 << SLOT_BITS) - 1;

/// Names a port within its engine: a slot, and how many ports that slot has had. Timers may name a
/// port long after it was dropped, so no id is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PortId(NonZeroU32);

impl PortId {
    fn new(slot: u32, generation: u32) -> Option<Self> {
        Self::from_bits(generation << SLOT_BITS | slot)
    }

    #[inline]
    pub(super) fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }

    #[inline]
    pub(super) fn bits(self) -> u32 {
        self.0.get()
    }

    fn slot(self) -> u32 {
        self.bits() & LAST
    }
}

/// How long before its deadline a timer goes to its port.
#[derive(Clone, Copy)]
pub(crate) struct Lead {
    /// The least number of ticks.
    ahead: u64,
    /// Rounds down to the start of a batch.
    mask: u64,
}

impl Lead {
    /// On its very tick. A manual clock jumps from one deadline to the next, and so needs the
    /// worker to know them all.
    pub(crate) const NONE: Self = Self { ahead: 0, mask: !0 };

    /// At once, so that the port knows every deadline.
    pub(crate) const ALL: Self = Self { ahead: 0, mask: 0 };

    /// In batches of a power of two of ticks, each one whole batch before it starts.
    pub(crate) const fn batches_of(ticks: u64) -> Self {
        match ticks.checked_ilog2() {
            None => Self::NONE,
            Some(bits) => Self {
                ahead: 1 << bits,
                mask: !0 << bits,
            },
        }
    }

    /// For a real clock. A batch of 32 ms costs a worker thirty wake-ups a second, and leaves it
    /// that long to be late in. A longer one would hand over more timers that are then cancelled.
    pub(crate) fn for_tick(length: Nanos) -> Self {
        Self::batches_of(32_000_000 / length.0)
    }

    /// The tick on which a timer for `tick` becomes near.
    #[inline]
    pub(super) fn near_from(self, tick: Tick) -> Tick {
        tick.finite().map_or(tick, |Tick(tick)| {
            Tick(tick.saturating_sub(self.ahead) & self.mask)
        })
    }

    /// The tick on which the worker must act on a timer: to fire it, or to forward it.
    #[inline]
    pub(super) fn worker_tick(self, word: Word) -> Tick {
        if word.is_for_port() {
            self.near_from(word.tick())
        } else {
            word.tick()
        }
    }
}

/// The part of a port that any thread may touch. It serves one port after another.
struct Endpoint {
    /// One for each shard, so that shards share no cache line, and keys are enough to link with.
    inboxes: Box<[CachePadded<Inbox>]>,
    wakeup: CachePadded<Wakeup>,
    /// Nobody ever waits for this lock: both sides only try it. Producers that fail need not wake
    /// the owner, who is awake if it is writing. An owner that fails comes back in a moment.
    waker: RwLock<Option<Waker>>,
}

#[derive(Default)]
struct PortSlot {
    /// Set by the slot's first port, before any timer can name it.
    endpoint: OnceLock<Box<Endpoint>>,
    /// How many ports it has had. The stack of vacant slots orders this.
    generation: AtomicU32,
    below: AtomicU32,
}

/// An engine's ports.
#[repr(C)]
pub(super) struct Ports {
    pub(super) lead: Lead,
    /// No timer is near for longer than this.
    pub(super) longest_lead: Nanos,
    slots: Directory<PortSlot>,
    made: AtomicU32,
    vacant: IndexStack,
}

impl Ports {
    pub(super) fn new(lead: Lead, ticks: &Ticks) -> Self {
        Self {
            lead,
            longest_lead: ticks.start(Tick(lead.ahead.saturating_add(!lead.mask))),
            slots: Directory::default(),
            made: AtomicU32::new(0),
            vacant: IndexStack::default(),
        }
    }

    #[inline]
    fn slot(&self, index: u32) -> &PortSlot {
        self.slots.ensure(index as usize)
    }

    /// Makes a port, in a vacant slot or a new one.
    fn open(&self, shared: &Shared) -> PortId {
        let another = |made| (made < LAST).then_some(made + 1);
        let index = (self.vacant.pop(|index| &self.slot(index).below))
            .or_else(|| self.made.fetch_update(Relaxed, Relaxed, another).ok())
            .expect("an engine has at most 65,535 ports at once: use one for each event loop");
        let slot = self.slot(index);
        let generation = slot.generation.load(Relaxed) + 1;
        slot.generation.store(generation, Relaxed);
        let port = PortId::new(index, generation).expect("the generation is not zero");
        let endpoint = slot.endpoint.get_or_init(|| {
            let inbox = |shard: &Shard| Inbox::new(shard.slab.home, Some(port)).into();
            Box::new(Endpoint {
                inboxes: shared.shards.iter().map(inbox).collect(),
                wakeup: CachePadded::default(),
                waker: RwLock::new(None),
            })
        });
        endpoint.inboxes.iter().for_each(|inbox| inbox.reopen(port));
        port
    }

    /// Lets a dropped port's slot be used again, unless it has run out of ids.
    fn vacate(&self, port: PortId) {
        let slot = self.slot(port.slot());
        if slot.generation.load(Relaxed) < LAST {
            self.vacant.push(port.slot(), &slot.below);
        }
    }

    /// That of `port`, or of a later one in its slot.
    #[inline]
    fn endpoint(&self, port: PortId) -> &Endpoint {
        let endpoint = self.slot(port.slot()).endpoint.get();
        endpoint.expect("a slot that has had a port has an endpoint")
    }

    /// Pushes an entry to its port. It comes back if that port has been dropped.
    pub(super) fn push(&self, entry: Ref<Queued>) -> Result<PortId, Ref<Queued>> {
        let Some(port) = entry.port() else {
            return Err(entry);
        };
        let inbox = &self.endpoint(port).inboxes[entry.shard()];
        inbox.push(entry, Some(port)).map(|_| port)
    }

    /// Makes a port's owner look at its inboxes in time. This may wake its waker.
    pub(super) fn alert(&self, port: PortId, urgency: Urgency) {
        let endpoint = self.endpoint(port);
        endpoint.wakeup.alert_with(urgency, || {
            let waker = endpoint.waker.try_read();
            waker.is_ok_and(|waker| waker.as_ref().map(Waker::wake_by_ref).is_some())
        });
    }

    /// The latest port of each slot.
    pub(super) fn all(&self) -> impl Iterator<Item = PortId> {
        let opened = (0..).zip(self.slots.iter());
        let opened = opened.filter(|(_, slot)| slot.endpoint.get().is_some());
        opened.filter_map(|(index, slot)| PortId::new(index, slot.generation.load(Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_is_near_from_one_to_two_batches_before_its_deadline() {
        let lead = Lead::for_tick(Nanos(1_000_000));
        let near_from = [0, 63, 64, 95, 96].map(|tick| lead.near_from(Tick(tick)).0);
        assert_eq!(near_from, [0, 0, 32, 32, 64]);
        assert_eq!(
            Lead::for_tick(Nanos(33_000_000)).near_from(Tick(9)),
            Tick(9)
        );
        assert_eq!(Lead::ALL.near_from(Tick(1 << 50)), Tick(0));
        assert_eq!(Lead::ALL.near_from(Tick::NEVER), Tick::NEVER);
    }
}
