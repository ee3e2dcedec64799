//! Records when a timer fires, at the same cost for a task as for a waker: a clock reading and a
//! store, with no shared counter and no reference count.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::thread;
use std::time::{Duration, Instant};

use crate::plan::NOT_FIRED;

/// When the clock reads zero.
static ZERO: OnceLock<Instant> = OnceLock::new();

/// The clock of this process's plan.
pub struct PlanClock;

impl PlanClock {
    pub fn start(lead: Duration) {
        ZERO.set(Instant::now() + lead)
            .expect("a process has one plan");
    }

    #[inline]
    pub fn instant(at: i64) -> Instant {
        *ZERO.get().expect("the clock has started") + Duration::from_nanos(at as u64)
    }

    /// The plan's time, or -1 at any time before its zero.
    #[inline]
    pub fn now() -> i64 {
        let zero = *ZERO.get().expect("the clock has started");
        let since = Instant::now().checked_duration_since(zero);
        since.map_or(-1, |since| since.as_nanos() as i64)
    }
}

#[derive(Debug)]
pub struct Probe {
    fired: AtomicI64,
    block_ns: i64,
}

impl Probe {
    pub fn new(block_ns: i64) -> Probe {
        Probe {
            fired: NOT_FIRED.into(),
            block_ns,
        }
    }

    pub fn fired(&self) -> i64 {
        self.fired.load(Relaxed)
    }

    #[inline]
    pub fn run(&self) {
        self.fired.store(PlanClock::now(), Relaxed);
        if self.block_ns != 0 {
            thread::sleep(Duration::from_nanos(self.block_ns as u64));
        }
    }

    pub fn waker(&'static self) -> Waker {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|probe| RawWaker::new(probe, &VTABLE), wake, wake, |_| {});

        unsafe fn wake(probe: *const ()) {
            // SAFETY: this table is only paired with a pointer made from a `&'static Probe`.
            unsafe { &*probe.cast::<Probe>() }.run();
        }

        // SAFETY: a `&'static Probe` may be copied, used from any thread and forgotten, which is
        // all that the table does.
        unsafe { Waker::new(std::ptr::from_ref(self).cast(), &VTABLE) }
    }
}
