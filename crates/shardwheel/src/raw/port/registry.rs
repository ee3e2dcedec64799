//! An engine's ports, and running those that were dropped with tasks pending.

use std::collections::BTreeMap;
use std::mem;

use super::PortRef;
use crate::clock::Nanos;
use crate::raw::id::MAX_PORT;
use crate::raw::shard::wakeup::{MAINTENANCE_PERIOD, Park};
use crate::raw::{Fired, Panic, Shared};
use crate::sync::{Arc, AtomicBool, Mutex, Relaxed, SeqCst, lock};

/// The lock is for opening, dropping and shutting down, and for finding the port of an id.
#[derive(Default)]
pub(in crate::raw) struct Registry {
    book: Mutex<Book>,
    /// Whether `offered` may have any. An alert follows setting it, and orders it.
    has_offers: AtomicBool,
}

#[derive(Default)]
struct Book {
    /// Whoever takes a port out of here closes it.
    ports: BTreeMap<u32, PortRef>,
    last_number: u32,
    /// Dropped, and not yet adopted.
    offered: Vec<PortRef>,
    is_closed: bool,
}

impl Registry {
    /// Adds the port that `make` makes from a number. After shutdown it is the caller's to close.
    pub(super) fn add(&self, make: impl FnOnce(u32) -> PortRef) -> Result<PortRef, PortRef> {
        let mut book = lock(&self.book);
        let numbers = (book.last_number + 1..=MAX_PORT).chain(1..=book.last_number);
        let number = { numbers }.find(|it| !book.ports.contains_key(it));
        let number = number.expect("an engine has at most four million ports at once");
        let port = make(number);
        if book.is_closed {
            return Err(port);
        }
        book.last_number = number;
        book.ports.insert(number, port.clone());
        Ok(port)
    }

    pub(in crate::raw) fn find(&self, number: u32) -> Option<PortRef> {
        lock(&self.book).ports.get(&number).cloned()
    }

    /// False if shutdown has taken it.
    pub(super) fn remove(&self, port: &PortRef) -> bool {
        lock(&self.book)
            .ports
            .remove(&port.state().number)
            .is_some()
    }

    pub(super) fn offer(&self, port: &PortRef) {
        let mut book = lock(&self.book);
        if !book.is_closed {
            book.offered.push(port.clone());
            // Loom cannot see why this is `SeqCst`: see `Wakeup::request_maintenance`.
            self.has_offers.swap(true, SeqCst);
        }
    }

    /// Takes every port, and refuses later ones.
    pub(in crate::raw) fn close(&self) -> Vec<PortRef> {
        let mut book = lock(&self.book);
        book.is_closed = true;
        book.offered.clear();
        mem::take(&mut book.ports).into_values().collect()
    }
}

impl Shared {
    /// Every port that has not closed, for an engine that runs the dropped ones with no worker.
    pub(crate) fn all_ports(&self) -> Vec<PortRef> {
        let mut book = lock(&self.services().ports.book);
        book.offered.clear();
        book.ports.values().cloned().collect()
    }
}

/// The dropped ports that a worker runs.
#[derive(Default)]
pub(crate) struct Adopted(Vec<Ward>);

struct Ward {
    port: PortRef,
    /// Its promise, and when that is due on the engine's clock. Absent while it has work.
    wait: Option<(Park, Option<Nanos>)>,
    /// A task that is running, or is never due, is in no wheel, and nothing tells of its end. So
    /// closing is tried again, at ever longer intervals. Each try visits every entry, so one must
    /// not follow each run of a repeat.
    next_try: Nanos,
    patience: Nanos,
}

impl Adopted {
    /// Does a step of the work of each port that has any, and adds its due tasks to `fired`. True
    /// if another pass should follow at once.
    pub(crate) fn pass(
        &mut self,
        engine: &Arc<Shared>,
        fired: &mut Fired,
        report: &mut impl FnMut(Panic),
    ) -> bool {
        if engine.services().ports.has_offers.load(Relaxed) {
            let mut book = lock(&engine.services().ports.book);
            engine.services().ports.has_offers.store(false, Relaxed);
            self.0.extend(book.offered.drain(..).map(|port| Ward {
                port,
                wait: None,
                next_try: Nanos::ZERO,
                patience: MAINTENANCE_PERIOD,
            }));
        }
        if !self.0.is_empty() {
            let now = engine.clock.now();
            self.0
                .retain_mut(|ward| ward.is_waiting(now) || ward.pass(now, fired, report));
        }
        self.0.iter().any(|ward| ward.wait.is_none())
    }

    /// When the next pass must be, on the engine's clock.
    pub(crate) fn next_pass(&self) -> Option<Nanos> {
        self.0.iter().filter_map(|ward| ward.wait?.1).min()
    }
}

impl Ward {
    fn is_waiting(&self, now: Nanos) -> bool {
        self.wait.is_some_and(|(park, until)| {
            !park.is_unparked(self.port.shared()) && until.is_none_or(|until| now < until)
        })
    }

    /// False if the port has closed.
    fn pass(&mut self, now: Nanos, fired: &mut Fired, report: &mut impl FnMut(Panic)) -> bool {
        let (port, shared) = (&self.port, self.port.shared());
        let its_now = shared.clock.now();
        let tick = shared.clock.ticks.floor(its_now);
        self.wait = None;
        port.begin_turn(tick);
        if port.step(tick, usize::MAX, fired) {
            fired.wake(shared, report);
            return true;
        }
        if self.next_try <= now && port.is_empty() {
            if port.try_close(report) {
                return false;
            }
            self.next_try = now + self.patience;
            self.patience = Nanos::HORIZON.min(self.patience + self.patience);
        }
        let Some(park) = port.plan() else {
            return false;
        };
        let until = park.until.map(|until| now + until.since(its_now));
        let next_try = port.is_empty().then_some(self.next_try);
        self.wait = Some((park, until.into_iter().chain(next_try).min()));
        true
    }
}
