//! An engine's list of its ports, and the running of ports that were dropped with tasks pending.
//!
//! A port is in the [`Registry`] from when it opens until it closes. If its owner drops it while
//! tasks are pending, the owner *offers* it, and the engine's first worker *adopts* it: the worker
//! runs the port beside its own shard until the last task has ended, and then closes the port.
//!
//! # Races
//!
//! One mutex guards the list, so opening, offering, removing and shutting down happen in some
//! order. Timers take it only in a cancel by id, from a thread that has no context for the port.
//!
//! - **Opening against shutdown.** If [`Registry::add`] is first, shutdown finds the port and
//!   sweeps it. Otherwise `add` finds `is_closed`, and the opener closes the port before anybody
//!   else has seen it. Either way no port outlives the shutdown unswept.
//! - **Closing against shutdown.** A port must be closed exactly once, so only the thread that
//!   takes it out of the list may close it. [`Registry::remove`] and [`Registry::close`] cannot
//!   both find it. A worker that still holds a port which shutdown has closed finds the port's
//!   drivers gone, and forgets the port.
//! - **An offer against shutdown.** An offered port is still in the list, so shutdown closes it.
//!   Shutdown also clears the offers and refuses later ones. A port refers to its engine, so an
//!   offer that stayed behind would keep both alive for ever.
//! - **An offer against the worker's parking.** The worker reads `has_offers` without the lock. The
//!   owner sets that flag and then alerts the worker, just as a caller pushes an entry and then
//!   alerts. So by the argument in `shard::wakeup`, some pass sees the flag. The flag is written
//!   only under the lock, so clearing it cannot hide a later offer.
//! - **A cancel by id against closing.** [`Registry::find`] may return a port that then closes, or
//!   a newer port with the same number. An id matches nothing in a swept set, and serials are never
//!   reused, so the cancel just fails.

use std::collections::BTreeMap;
use std::mem;

use super::PortRef;
use crate::clock::Nanos;
use crate::raw::id::MAX_PORT;
use crate::raw::shard::wakeup::{MAINTENANCE_PERIOD, Park};
use crate::raw::{Fired, Panic, Shared};
use crate::sync::{Arc, AtomicBool, Mutex, Relaxed, SeqCst, lock};

/// The ports of one engine.
#[derive(Default)]
pub(in crate::raw) struct Registry {
    locked: Mutex<Ports>,
    /// Whether `offered` may be non-empty. It saves the worker from taking the lock on every pass.
    has_offers: AtomicBool,
}

#[derive(Default)]
struct Ports {
    /// Every port that has not closed. Whoever takes a port out of here must close it.
    by_number: BTreeMap<u32, PortRef>,
    /// The number of the newest port. The search for a free number starts after it.
    last_number: u32,
    /// Dropped, and not yet adopted.
    offered: Vec<PortRef>,
    /// The engine has begun to shut down.
    is_closed: bool,
}

impl Registry {
    /// Picks an unused number, and adds the port that `make` builds with that number.
    ///
    /// After shutdown the port comes back as the error, and the caller must close it.
    pub(super) fn add(&self, make: impl FnOnce(u32) -> PortRef) -> Result<PortRef, PortRef> {
        let mut ports = lock(&self.locked);
        let number = (ports.last_number + 1..=MAX_PORT)
            .chain(1..=ports.last_number)
            .find(|number| !ports.by_number.contains_key(number))
            .expect("an engine has at most four million ports at once");
        let port = make(number);
        if ports.is_closed {
            return Err(port);
        }
        ports.last_number = number;
        ports.by_number.insert(number, port.clone());
        Ok(port)
    }

    pub(in crate::raw) fn find(&self, number: u32) -> Option<PortRef> {
        lock(&self.locked).by_number.get(&number).cloned()
    }

    /// Takes `port` out, for the caller to close. False if shutdown has taken it first.
    pub(super) fn remove(&self, port: &PortRef) -> bool {
        lock(&self.locked)
            .by_number
            .remove(&port.state().number)
            .is_some()
    }

    /// Leaves a dropped port for the first worker to adopt. The caller must then alert that worker.
    pub(super) fn offer(&self, port: &PortRef) {
        let mut ports = lock(&self.locked);
        if !ports.is_closed {
            ports.offered.push(port.clone());
            // Loom cannot see why this is `SeqCst`: see `Wakeup::request_maintenance`.
            self.has_offers.swap(true, SeqCst);
        }
    }

    /// Takes every port, and refuses later ones.
    pub(in crate::raw) fn close(&self) -> Vec<PortRef> {
        let mut ports = lock(&self.locked);
        ports.is_closed = true;
        ports.offered.clear();
        mem::take(&mut ports.by_number).into_values().collect()
    }
}

impl Shared {
    /// Every port that has not closed. A manual engine has no worker to adopt dropped ports, and
    /// finds them here instead, so this also clears the offers.
    pub(crate) fn all_ports(&self) -> Vec<PortRef> {
        let mut ports = lock(&self.services().ports.locked);
        ports.offered.clear();
        ports.by_number.values().cloned().collect()
    }
}

/// The dropped ports that a worker runs.
#[derive(Default)]
pub(crate) struct AdoptedPorts(Vec<DroppedPort>);

struct DroppedPort {
    port: PortRef,
    /// Absent while the port has work to do at once.
    wait: Option<Wait>,
    /// When to try closing the port again, on the engine's clock.
    ///
    /// A task that is running, or is never due, is in no wheel, and nothing tells the worker of its
    /// end. So the worker polls. Each attempt visits every entry, which is too slow to follow each
    /// run of a repeat.
    next_close_attempt: Nanos,
    /// The time between attempts to close. It doubles after each failure.
    retry_interval: Nanos,
}

/// A dropped port's wait for its next turn.
#[derive(Clone, Copy)]
struct Wait {
    /// The port's promise. A caller that needs a turn sooner unparks it.
    park: Park,
    /// When the wait ends, on the engine's clock. `park` has the time on the port's own clock.
    until: Option<Nanos>,
}

impl AdoptedPorts {
    /// Adopts any ports on offer, and gives a turn to each port that has work. Their due tasks are
    /// added to `fired`. True if another pass should follow at once.
    pub(crate) fn pass(
        &mut self,
        engine: &Arc<Shared>,
        fired: &mut Fired,
        report: &mut impl FnMut(Panic),
    ) -> bool {
        let registry = &engine.services().ports;
        if registry.has_offers.load(Relaxed) {
            let mut ports = lock(&registry.locked);
            registry.has_offers.store(false, Relaxed);
            let offered = mem::take(&mut ports.offered);
            self.0.extend(offered.into_iter().map(|port| DroppedPort {
                port,
                wait: None,
                next_close_attempt: Nanos::ZERO,
                retry_interval: MAINTENANCE_PERIOD,
            }));
        }
        if !self.0.is_empty() {
            let now = engine.clock.now();
            self.0.retain_mut(|dropped| {
                if dropped.is_waiting(now) {
                    return true;
                }
                dropped.turn(now, fired, report) == AfterTurn::Open
            });
            if self.0.len() < self.0.capacity() / 4 {
                self.0.shrink_to_fit();
            }
        }
        self.0.iter().any(|dropped| dropped.wait.is_none())
    }

    /// When the next pass must be, on the engine's clock.
    pub(crate) fn next_pass(&self) -> Option<Nanos> {
        self.0
            .iter()
            .filter_map(|dropped| dropped.wait?.until)
            .min()
    }
}

/// Whether a dropped port still needs its worker.
#[derive(PartialEq)]
enum AfterTurn {
    Open,
    Closed,
}

impl DroppedPort {
    /// Whether the port needs no turn at time `now`.
    fn is_waiting(&self, now: Nanos) -> bool {
        let Some(Wait { park, until }) = self.wait else {
            return false;
        };
        !park.is_unparked(self.port.shared()) && until.is_none_or(|until| now < until)
    }

    /// Fires one batch of timers. If none is due, it closes the port or plans the next turn.
    fn turn(&mut self, now: Nanos, fired: &mut Fired, report: &mut impl FnMut(Panic)) -> AfterTurn {
        let port = &self.port;
        let shared = port.shared();
        let port_now = shared.clock.now();
        let tick = shared.clock.ticks.floor(port_now);
        self.wait = None;
        port.begin_turn(tick);
        if port.fire_batch(tick, usize::MAX, fired) {
            fired.wake(shared, report);
            return AfterTurn::Open;
        }
        if self.next_close_attempt <= now && port.is_empty() {
            if port.try_close(report) {
                return AfterTurn::Closed;
            }
            self.next_close_attempt = now + self.retry_interval;
            self.retry_interval = Nanos::HORIZON.min(self.retry_interval + self.retry_interval);
        }
        let Some(park) = port.plan() else {
            return AfterTurn::Closed;
        };
        let next_timer = park.until.map(|until| now + until.since(port_now));
        let close_attempt = if port.is_empty() {
            Some(self.next_close_attempt)
        } else {
            None
        };
        let until = next_timer.into_iter().chain(close_attempt).min();
        self.wait = Some(Wait { park, until });
        AfterTurn::Open
    }
}
