//! Records when a timer fires, at the same cost for a task as for a waker: a clock reading and a
//! store, with no shared counter and no reference count.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use crate::plan::{NOT_FIRED, PlannedTimer};

static STAGE: OnceLock<Stage> = OnceLock::new();

/// The plan's clock, and the runtime on which woken futures do their work. One per process.
#[derive(Debug)]
pub struct Stage {
    started: Instant,
    lead_ns: i64,
    runtime: Handle,
}

impl Stage {
    /// Starts the clock, which reads zero `lead_ns` from now.
    pub fn start(lead_ns: u64, runtime: Handle) -> &'static Stage {
        STAGE.get_or_init(|| Stage {
            started: Instant::now(),
            lead_ns: lead_ns as i64,
            runtime,
        })
    }

    fn get() -> &'static Stage {
        STAGE
            .get()
            .expect("the stage is started before any probe is armed")
    }

    #[inline]
    pub fn now(&self) -> i64 {
        self.started.elapsed().as_nanos() as i64 - self.lead_ns
    }

    #[inline]
    pub fn instant(&self, at: i64) -> Instant {
        self.started + Duration::from_nanos((self.lead_ns + at) as u64)
    }

    pub fn sleep_until(&self, at: i64) {
        std::thread::sleep(self.instant(at).saturating_duration_since(Instant::now()));
    }
}

#[derive(Debug)]
pub struct Probe {
    fired: AtomicI64,
    block_ns: u32,
    spin_ns: u32,
}

impl Probe {
    pub fn new(timer: &PlannedTimer) -> Probe {
        let short = |ns: i64| ns.try_into().expect("a task lasts at most a second");
        Probe {
            fired: NOT_FIRED.into(),
            block_ns: short(timer.block),
            spin_ns: short(timer.spin),
        }
    }

    pub fn fired(&self) -> i64 {
        self.fired.load(Relaxed)
    }

    /// Fires as a task does: the work is done on the spot.
    #[inline]
    pub fn run(&self) {
        if self.record() {
            self.work();
        }
    }

    /// Fires as a future does: the work is left to the runtime.
    #[inline]
    pub fn wake(&'static self) {
        if self.record() {
            Stage::get().runtime.spawn(async { self.work() });
        }
    }

    /// Returns whether there is work to do.
    #[inline]
    fn record(&self) -> bool {
        self.fired.store(Stage::get().now(), Relaxed);
        self.block_ns != 0 || self.spin_ns != 0
    }

    fn work(&self) {
        std::thread::sleep(Duration::from_nanos(self.block_ns.into()));
        let until = Instant::now() + Duration::from_nanos(self.spin_ns.into());
        while Instant::now() < until {}
    }

    pub fn waker(&'static self) -> Waker {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|probe| RawWaker::new(probe, &VTABLE), wake, wake, |_| {});

        unsafe fn wake(probe: *const ()) {
            // SAFETY: this table is only paired with a pointer made from a `&'static Probe`.
            unsafe { &*probe.cast::<Probe>() }.wake();
        }

        // SAFETY: a `&'static Probe` may be copied, used from any thread and forgotten, which is
        // all that the table does.
        unsafe { Waker::new(std::ptr::from_ref(self).cast(), &VTABLE) }
    }
}
