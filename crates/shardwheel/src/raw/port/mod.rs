//! Ports: timers that the workers keep, and that fire on an event loop's own thread.
//!
//! A port is a second kind of *keeper*, with an inbox, a wake-up word and a small wheel, just as a
//! worker has. A timer that is `FOR_PORT` waits in its worker's wheel until it is *near*, some
//! tens of milliseconds from its deadline. The worker then forwards it to the port, together with
//! all else that is due in the same stretch. So a worker and an owner exchange one wake-up for a
//! batch, and the owner's own timed wait does the rest. A timer that is near from the start goes
//! straight to the port.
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
use super::shard::inbox::Inbox;
use super::shard::wakeup::{Urgency, Wakeup};
use crate::clock::{Nanos, Tick};
use crate::sync::{Acquire, AtomicU32, Directory, Relaxed, Release, RwLock};

const SLOT_BITS: u32 = 16;
const SLOTS: u32 = 1 << SLOT_BITS;

/// Names a port within its engine: a slot, and how many ports that slot has had. Timers may name a
/// port long after it was dropped, so no id is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PortId(NonZeroU32);

impl PortId {
    #[inline]
    pub(super) fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }

    #[inline]
    pub(super) fn bits(self) -> u32 {
        self.0.get()
    }

    fn slot(self) -> u32 {
        self.bits() % SLOTS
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
struct Mailbox {
    /// The bits of the id of the latest.
    id: AtomicU32,
    /// One for each shard, so that shards share no cache line, and keys are enough to link with.
    inboxes: Box<[CachePadded<Inbox>]>,
    wakeup: CachePadded<Wakeup>,
    /// Nobody ever waits for this lock: both sides only try it. Producers that fail need not wake
    /// the owner, who is awake if it is writing. An owner that fails comes back in a moment.
    waker: RwLock<Option<Waker>>,
}

#[derive(Default)]
struct Slot {
    /// Set by the first port, before any timer can name it.
    mailbox: OnceLock<Box<Mailbox>>,
    below: AtomicU32,
}

/// An engine's ports.
pub(super) struct Ports {
    pub(super) lead: Lead,
    slots: Directory<Slot>,
    made: AtomicU32,
    vacant: IndexStack,
}

impl Ports {
    pub(super) fn new(lead: Lead) -> Self {
        Self {
            lead,
            slots: Directory::default(),
            made: AtomicU32::new(0),
            vacant: IndexStack::default(),
        }
    }

    fn slot(&self, index: u32) -> &Slot {
        self.slots.ensure(index as usize)
    }

    /// Makes a port, in a vacant slot or a new one.
    fn open(&self, shared: &Shared) -> PortId {
        let another = |made| (made < SLOTS).then_some(made + 1);
        let index = (self.vacant.pop(|index| &self.slot(index).below))
            .or_else(|| self.made.fetch_update(Relaxed, Relaxed, another).ok())
            .expect("an engine has at most 65,536 ports at once: use one for each event loop");
        let mailbox = self.slot(index).mailbox.get_or_init(|| {
            let inboxes = shared
                .shards
                .iter()
                .map(|it| Inbox::new(it.slab.home).into());
            Box::new(Mailbox {
                id: AtomicU32::new(index),
                inboxes: inboxes.collect(),
                wakeup: CachePadded::default(),
                waker: RwLock::new(None),
            })
        });
        let bits = mailbox.id.load(Relaxed) + SLOTS;
        // Whoever finds the id changed must also find the old port's wheel emptied.
        mailbox.id.store(bits, Release);
        mailbox.inboxes.iter().for_each(|inbox| inbox.reopen());
        PortId::from_bits(bits).expect("the count of ports is not zero")
    }

    /// Lets a dropped port's slot be used again, unless it has run out of ids.
    fn vacate(&self, port: PortId) {
        if port.bits().checked_add(SLOTS).is_some() {
            self.vacant.push(port.slot(), &self.slot(port.slot()).below);
        }
    }

    /// `port`'s mailbox, unless a later port has it.
    #[inline]
    fn mailbox(&self, port: PortId) -> Option<&Mailbox> {
        let mailbox = self.slots.get(port.slot() as usize)?.mailbox.get()?;
        (mailbox.id.load(Acquire) == port.bits()).then_some(mailbox)
    }

    /// Pushes an entry to its port. It comes back if that port has been dropped.
    pub(super) fn push(&self, entry: Ref<Queued>) -> Result<PortId, Ref<Queued>> {
        let Some((port, mailbox)) = entry.port().and_then(|id| Some((id, self.mailbox(id)?)))
        else {
            return Err(entry);
        };
        mailbox.inboxes[entry.shard()].push(entry).map(|_| port)
    }

    /// Makes a port's owner look at its inboxes in time. This may wake its waker.
    pub(super) fn alert(&self, port: PortId, urgency: Urgency) {
        // If the slot has a later port, that one has any entry that was pushed, and must return it.
        if let Some(mailbox) = self.slot(port.slot()).mailbox.get() {
            mailbox.wakeup.alert_with(urgency, || {
                let waker = mailbox.waker.try_read();
                waker.is_ok_and(|waker| waker.as_ref().map(Waker::wake_by_ref).is_some())
            });
        }
    }

    /// The latest port of each slot.
    pub(super) fn all(&self) -> impl Iterator<Item = PortId> {
        let mailboxes = self.slots.iter().filter_map(|slot| slot.mailbox.get());
        mailboxes.filter_map(|mailbox| PortId::from_bits(mailbox.id.load(Relaxed)))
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
