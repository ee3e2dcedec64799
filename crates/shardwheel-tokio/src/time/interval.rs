//! Ticks at a fixed rate.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Duration, FAR_FUTURE, Instant, MissedTickBehavior, Sleep, after, sleep_until};

/// A tick that is later than this counts as missed, as it does in tokio.
const MISSED_AFTER: Duration = Duration::from_millis(5);

/// Ticks now, and then every `period`.
///
/// # Panics
/// If `period` is zero, outside a tokio runtime, or in one that has no time driver.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    interval_at(Instant::now(), period)
}

/// Ticks at `start`, and then every `period`.
///
/// # Panics
/// If `period` is zero, outside a tokio runtime, or in one that has no time driver.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    assert!(!period.is_zero(), "`period` must be non-zero.");
    Interval {
        sleep: sleep_until(start),
        next: None,
        period: period.min(FAR_FUTURE),
        missed: MissedTickBehavior::default(),
    }
}

/// Ticks one period apart, from [`interval`] or [`interval_at`].
///
/// ```
/// use shardwheel_tokio::time::{Duration, interval};
///
/// # #[tokio::main] async fn main() {
/// let mut heartbeat = interval(Duration::from_millis(5));
/// let first = heartbeat.tick().await;
/// assert_eq!(heartbeat.tick().await, first + Duration::from_millis(5));
/// # }
/// ```
#[derive(Debug)]
pub struct Interval {
    sleep: Sleep,
    /// The next tick's deadline, from when a tick is returned until the next poll moves `sleep`
    /// there. As in tokio, a task that is not waiting for a tick must not be woken by one.
    next: Option<Instant>,
    period: Duration,
    missed: MissedTickBehavior,
}

impl Interval {
    /// Waits for the next tick, and returns the instant that it was scheduled for.
    ///
    /// It is cancel-safe: dropping this future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// Polls for the next tick, as [`Self::tick`] awaits it.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        if let Some(next) = self.next {
            self.reset_at(next);
        }
        ready!(Pin::new(&mut self.sleep).poll(cx));
        let due = self.sleep.deadline();
        self.next = Some(due + self.stride(due.elapsed()));
        Poll::Ready(due)
    }

    /// The time from one tick's deadline to the next, if that tick was taken `late`.
    fn stride(&self, late: Duration) -> Duration {
        if late <= MISSED_AFTER {
            return self.period;
        }
        match self.missed {
            MissedTickBehavior::Burst => self.period,
            MissedTickBehavior::Delay => late + self.period,
            MissedTickBehavior::Skip => {
                // Go to the next whole number of periods after the deadline. The remainder is less
                // than the period, which is at most 30 years, so it fits in a `u64`.
                let past_grid = (late.as_nanos() % self.period.as_nanos()) as u64;
                late + self.period - Duration::from_nanos(past_grid)
            }
        }
    }

    /// Makes the next tick one period from now.
    pub fn reset(&mut self) {
        self.reset_after(self.period);
    }

    /// Makes the next tick come now.
    pub fn reset_immediately(&mut self) {
        self.reset_at(Instant::now());
    }

    /// Makes the next tick come `delay` from now.
    pub fn reset_after(&mut self, delay: Duration) {
        self.reset_at(after(delay));
    }

    /// Makes the next tick come at `deadline`. Later ones follow a period apart.
    pub fn reset_at(&mut self, deadline: Instant) {
        self.next = None;
        Pin::new(&mut self.sleep).reset(deadline);
    }

    /// When the next tick is due.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.next.unwrap_or_else(|| self.sleep.deadline())
    }

    /// The time between ticks. More than 30 years counts as 30.
    #[must_use]
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What the interval does after falling behind.
    #[must_use]
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.missed
    }

    /// Sets what the interval does after falling behind. The default is `Burst`.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.missed = behavior;
    }
}
