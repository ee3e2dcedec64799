//! Timers that come due on an event loop of the user's.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use super::Timer;
use crate::clock::Tick;
use crate::raw::{Fired, PortRef, Shared};
use crate::sync::{Gauge, Relaxed};

/// The most shards in a port. Most of its timers come from the event loop's own thread, so a few
/// shards are enough to keep the other threads apart.
const MAX_SHARDS: usize = 8;

/// How many timers [`Port::run`] fires before it lets other async tasks run.
const RUN_BATCH: usize = 1024;

/// The least time ahead for which [`Port::run`] sets its alarm. Timers must fire after the executor
/// has read its sockets, and an alarm that was ready at once would not have waited for that.
const MIN_ALARM_DELAY: Duration = Duration::from_micros(20);

/// Makes timers come due on your own event loop, from [`Timer::port`].
///
/// Any thread may use [`Self::timer`]. Its tasks run, and its sleeps complete, only inside
/// [`Self::run_due`], on the thread that calls that. So a loop that looks at its sockets first
/// never times out a reply that came in time. A task must still be `Send`, but it can reach the
/// loop's own state with no lock, through a thread-local.
///
/// A port has shards of its own, which `run_due` runs, so no worker sees its timers. It shares the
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
        let shards = engine.shard_count().min(MAX_SHARDS);
        let port = PortRef::open(engine, engine.clock.clone(), shards, None);
        Port {
            timer: Self::new(port.shared()),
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

    /// When to call [`Self::run_due`] next, unless `waker` is woken first. With `None`, wait for
    /// `waker` alone.
    ///
    /// Call this each time before the loop waits. The instant may have passed, and there may turn
    /// out to be nothing to run. `waker` replaces any earlier one. It is woken from any thread,
    /// and must not block.
    #[must_use = "the loop must not wait past this instant"]
    pub fn next_due(&mut self, waker: &Waker) -> Option<Instant> {
        let clock = &self.timer.shared.clock;
        let is_registered = self.port.register(waker);
        let mut due = self.port.plan()?.until;
        if !is_registered {
            // Another thread is still using the old waker, so try the new one again in a tick.
            let retry = clock.now() + clock.ticks.length();
            due = Some(due.map_or(retry, |due| due.min(retry)));
        }
        due.map(|due| clock.ticks.instant(due))
    }

    /// Runs the tasks and wakes the sleeps that are due, in tick order, and returns how many.
    ///
    /// A timer whose deadline had already passed when it was set is ordered by when it was set.
    ///
    /// It stops after `max` timers, and [`Self::next_due`] then says that more are due. A task can
    /// still cancel or reset a later one, and what it schedules for right now waits for the next
    /// call.
    ///
    /// This does not unwind: a panic goes to [`Builder::on_panic`](crate::Builder::on_panic).
    pub fn run_due(&mut self, max: usize) -> usize {
        let clock = &self.timer.shared.clock;
        self.run_until(clock.ticks.floor(clock.now()), max)
    }

    /// One turn: fires up to `max` of the timers that are due by tick `until`, and returns how
    /// many.
    fn run_until(&mut self, until: Tick, max: usize) -> usize {
        let shared = &self.timer.shared;
        let mut count = 0;
        let report = &mut |panic| shared.report(panic);
        self.port.begin_turn(until);
        while count < max && self.port.fire_batch(until, max - count, &mut self.fired) {
            count += self.fired.wake(shared, report);
            for job in self.fired.jobs.drain(..) {
                // A job comes back only if its repeat was fired again during the run. Only this
                // thread fires the port's timers, so that cannot happen here.
                let ran = job.run(shared, report).has_run;
                count += usize::from(ran);
            }
        }
        count
    }

    /// Runs the port for good, as an async task of any executor. `sleep_until` is that executor's
    /// own timer.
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
        let mut alarm = pin!(None);
        let mut alarm_waker = FlagWaker::new(Waker::noop());
        let mut stage = Stage::Idle;
        poll_fn(|cx| {
            if !alarm_waker.task.will_wake(cx.waker()) {
                alarm_waker = FlagWaker::new(cx.waker());
            }
            // Some executors' timers read the clock when polled, and would complete after a stall
            // with the sockets unread. So the alarm is polled only when it has woken the task.
            if let Stage::Waiting(at) = stage {
                if alarm_waker.take_flag() && alarm_waker.poll(alarm.as_mut()).is_ready() {
                    stage = Stage::Firing(at);
                }
            }
            if let Stage::Firing(reached) = stage {
                let clock = &self.timer.shared.clock;
                let until = clock.ticks.time_of(reached).min(clock.now());
                if self.run_until(clock.ticks.floor(until), RUN_BATCH) < RUN_BATCH {
                    stage = Stage::Idle;
                }
            }

            // This is called even while timers are left to fire, because it also publishes how far
            // behind the port is, which slows the callers that flood it.
            let due = self.next_due(cx.waker());
            if let Some(at) = stage.new_alarm(due, self.timer.now()) {
                alarm.set(Some(sleep_until(at)));
                stage = match alarm_waker.poll(alarm.as_mut()) {
                    Poll::Pending => Stage::Waiting(at),
                    Poll::Ready(()) => Stage::Firing(at),
                };
            }
            if let Stage::Firing(_) = stage {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }
}

/// Where [`Port::run`] stands with its alarm, which is a sleep on the executor's own timer.
#[derive(Clone, Copy)]
enum Stage {
    /// No alarm is set.
    Idle,
    /// The alarm is set for this instant.
    Waiting(Instant),
    /// The alarm has rung for this instant, and timers up to it may be left. They fire a batch at a
    /// time, with a yield and no sleep between batches.
    Firing(Instant),
}

impl Stage {
    /// The instant to set a new alarm for, given when the port is next `due`. `None` if no alarm is
    /// needed, or the present one is soon enough.
    fn new_alarm(self, due: Option<Instant>, now: Instant) -> Option<Instant> {
        let wanted = due?.max(now + MIN_ALARM_DELAY);
        match self {
            Self::Idle => Some(wanted),
            Self::Waiting(at) if wanted < at => Some(wanted),
            Self::Waiting(_) | Self::Firing(_) => None,
        }
    }
}

/// The alarm's waker. It raises a flag and wakes the async task, which can thus tell a wake by the
/// alarm from any other.
///
/// The flag can be relaxed, because an executor orders a wake before the poll that follows it.
struct FlagWaker {
    task: Waker,
    flag: Gauge,
}

impl FlagWaker {
    /// The flag starts raised, so that an alarm that holds an older waker is polled with this one.
    fn new(task: &Waker) -> Arc<Self> {
        Arc::new(Self {
            task: task.clone(),
            flag: Gauge::new(1),
        })
    }

    fn take_flag(&self) -> bool {
        self.flag.swap(0, Relaxed) != 0
    }

    /// Polls `alarm` with this waker. The flag then shows only the wakes that follow.
    fn poll<F: Future<Output = ()>>(self: &Arc<Self>, alarm: Pin<&mut Option<F>>) -> Poll<()> {
        self.take_flag();
        let waker = Waker::from(Arc::clone(self));
        match alarm.as_pin_mut() {
            Some(alarm) => alarm.poll(&mut Context::from_waker(&waker)),
            None => Poll::Pending,
        }
    }
}

impl Wake for FlagWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.flag.store(1, Relaxed);
        self.task.wake_by_ref();
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.port.abandon();
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port")
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
