//! Timers that come due on an event loop of the user's.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::Timer;
use crate::clock::Tick;
use crate::raw::{Fired, PortRef, Shared, Traits};
use crate::sync::{Gauge, Relaxed};

/// Most timers come from the loop's own thread, so a few shards are enough for the others.
const MOST_SHARDS: usize = 8;

/// How many timers [`Port::run`] fires before it lets other tasks run.
const RUN_STEP: usize = 1024;

/// Makes timers come due on your own event loop, from [`Timer::port`].
///
/// Any thread may use [`Self::timer`]. Its tasks run, and its sleeps complete, only inside
/// [`Self::run_due`], on the thread that calls that. So a loop that looks at its sockets first
/// never times out a reply that came in time. A task must still be `Send`, but it can reach the
/// loop's own state with no lock, through a thread-local.
///
/// A port has shards of its own, which those calls run, so no worker sees its timers. It shares the
/// engine's clock, statistics, limit and shutdown. An owner that stalls delays only its own
/// port, and shutdown wakes the port's sleeps without it. When it is dropped, its timers go on as
/// ordinary ones: each sleep is woken once, so that its next poll arms it on the engine.
///
/// ```
/// use std::sync::{Arc, mpsc};
/// use std::task::{Wake, Waker};
/// use std::thread::{self, Thread};
/// use std::time::{Duration, Instant};
///
/// // An event loop would wake its poller here, as with `mio::Waker`.
/// struct Unpark(Thread);
/// impl Wake for Unpark {
///     fn wake(self: Arc<Self>) {
///         self.0.unpark();
///     }
/// }
/// let waker = Waker::from(Arc::new(Unpark(thread::current())));
///
/// let mut port = shardwheel::global().port();
/// let (sender, ran_on) = mpsc::channel();
/// let task = move || sender.send(thread::current().id()).unwrap();
/// port.timer().schedule(Duration::from_millis(5), task)?;
///
/// while port.run_due(64) == 0 {
///     match port.next_due(&waker) {
///         Some(due) => thread::park_timeout(due.saturating_duration_since(Instant::now())),
///         None => thread::park(),
///     }
/// }
/// assert_eq!(ran_on.try_recv(), Ok(thread::current().id()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the timers of a port that is dropped are ordinary ones"]
pub struct Port {
    timer: Timer,
    port: PortRef,
    fired: Fired,
}

impl Timer {
    /// A new port on this timer's engine. Make one for each event loop.
    pub fn port(&self) -> Port {
        let engine = Shared::engine(&self.shared);
        let shards = engine.shard_count().min(MOST_SHARDS);
        let port = PortRef::open(engine, engine.clock.clone(), shards, Traits::default());
        Port {
            timer: Self::new(port.shared().clone()),
            port,
            fired: Fired::default(),
        }
    }
}

impl Port {
    /// An ordinary timer, whose tasks and sleeps come due on this port. Clone it to share it.
    ///
    /// As on any timer, a sleep whose deadline has come by its first poll is ready at once.
    #[must_use]
    #[inline]
    pub fn timer(&self) -> &Timer {
        &self.timer
    }

    /// When to call [`Self::run_due`] next, unless `waker` is woken first. `None` means only then.
    ///
    /// Call this each time before the loop waits. The instant may have passed, and there may turn
    /// out to be nothing to run. `waker` replaces any earlier one. It is woken from any thread,
    /// and must not block.
    #[must_use = "the loop must not wait past this instant"]
    pub fn next_due(&mut self, waker: &Waker) -> Option<Instant> {
        let (clock, is_registered) = (&self.timer.shared.clock, self.port.register(waker));
        let until = self.port.plan()?.until;
        let retry = (!is_registered).then(|| clock.now() + clock.ticks.length());
        (until.into_iter().chain(retry).min()).map(|at| clock.ticks.instant(at))
    }

    /// Runs the tasks and wakes the sleeps that are due, in tick order, and returns how many.
    ///
    /// A deadline that was past when it was given counts as the tick at that time.
    ///
    /// It stops after `most`, and [`Self::next_due`] then says that more are due. A task can still
    /// cancel or reset a later one, and what it schedules for right now waits for the next call.
    ///
    /// This does not unwind: a panic goes to [`Builder::on_panic`](crate::Builder::on_panic).
    pub fn run_due(&mut self, most: usize) -> usize {
        let clock = &self.timer.shared.clock;
        self.run_until(clock.ticks.floor(clock.now()), most)
    }

    fn run_until(&mut self, until: Tick, most: usize) -> usize {
        let (shared, mut count) = (&self.timer.shared, 0);
        let report = &mut |panic| shared.report(panic);
        self.port.begin_turn(until);
        while count < most && self.port.step(until, most - count, &mut self.fired) {
            count += self.fired.wake(shared, report);
            for job in self.fired.jobs.drain(..) {
                // Only this port could make a repeat due again, so no job is left.
                count += usize::from(job.run(shared, report).0);
            }
        }
        count
    }

    /// Runs the port for good, as a task of any executor. `sleep_until` is that executor's own timer.
    ///
    /// Timers fire only up to a deadline that the executor's timer has reached, so they come due
    /// where its own would. With [`Timer::enter`], no timer need be passed around.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let executor = smol::LocalExecutor::new();
    /// let port = shardwheel::global().port();
    /// let _entered = port.timer().enter();
    /// executor.spawn(port.run(|at| async move { _ = smol::Timer::at(at).await })).detach();
    ///
    /// smol::block_on(executor.run(shardwheel::sleep(Duration::from_millis(5))));
    /// ```
    pub async fn run<F: Future<Output = ()>>(mut self, mut sleep_until: impl FnMut(Instant) -> F) {
        /// An executor's timer that is ready at once shows nothing about its sockets.
        const AHEAD: Duration = Duration::from_micros(20);

        let mut alarm = pin!(None);
        let mut set: Option<Instant> = None;
        let mut bell = Arc::new(Bell(Waker::noop().clone(), Gauge::new(0)));
        poll_fn(|cx| {
            if !bell.0.will_wake(cx.waker()) {
                bell = Arc::new(Bell(cx.waker().clone(), Gauge::new(1)));
            }
            // Some executors' timers read the clock when polled, and would complete after a stall
            // with the sockets unread. So the alarm is polled only when it has woken the task.
            let waker = Waker::from(Arc::clone(&bell));
            let mut has_rung = bell.1.swap(0, Relaxed) != 0;
            let mut has_run = false;
            loop {
                if let (true, Some(at), Some(sleep)) = (has_rung, set, alarm.as_mut().as_pin_mut())
                {
                    if F::poll(sleep, &mut Context::from_waker(&waker)).is_ready() {
                        let clock = &self.timer.shared.clock;
                        let until = clock.ticks.floor(clock.ticks.time_of(at).min(clock.now()));
                        self.run_until(until, RUN_STEP);
                        set = None;
                        if mem::replace(&mut has_run, true) {
                            cx.waker().wake_by_ref();
                            return Poll::Pending;
                        }
                    }
                }
                let due = self.next_due(cx.waker());
                let at = due.map(|due| due.max(self.timer.now() + AHEAD));
                let Some(at) = at.filter(|&at| set.is_none_or(|before| at < before)) else {
                    return Poll::Pending;
                };
                alarm.set(Some(sleep_until(at)));
                (set, has_rung) = (Some(at), true);
            }
        })
        .await
    }
}

/// A task's waker, and whether it has been woken through this. The executor orders the flag.
struct Bell(Waker, Gauge);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.1.store(1, Relaxed);
        self.0.wake_by_ref();
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.port.abandon(Vec::new());
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port")
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
