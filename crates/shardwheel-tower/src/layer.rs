//! Choosing a timeout and a timer.

use std::fmt;
use std::time::Duration;

use shardwheel::Timer;
use tower::Layer;

use crate::Timeout;
use crate::timer::TimerChoice;

/// Wraps services in a [`Timeout`].
///
/// `T` is a [`Duration`], or the function given to [`per_request`](Self::per_request). It uses the
/// [default timer](crate#the-default-timer) unless [`timer`](Self::timer) names another.
#[derive(Clone)]
#[must_use]
pub struct TimeoutLayer<T = Duration> {
    timeout: T,
    timer: TimerChoice,
}

impl TimeoutLayer {
    /// Gives every request `timeout` to finish.
    pub const fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            timer: TimerChoice::DEFAULT,
        }
    }
}

impl<T> TimeoutLayer<T> {
    /// Gives each request the time that `timeout` returns for it, or no limit for `None`.
    ///
    /// Any duration is safe, so it can come straight from a header.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use shardwheel_tower::TimeoutLayer;
    /// use tower::{BoxError, ServiceBuilder, ServiceExt};
    ///
    /// struct Call {
    ///     deadline: Option<Instant>,
    /// }
    ///
    /// let time_left = |call: &Call| Some(call.deadline?.saturating_duration_since(Instant::now()));
    /// let service = ServiceBuilder::new()
    ///     .layer(TimeoutLayer::per_request(time_left))
    ///     .service_fn(|_: Call| std::future::pending::<Result<(), BoxError>>());
    ///
    /// let call = Call { deadline: Some(Instant::now() + Duration::from_millis(5)) };
    /// assert!(futures::executor::block_on(service.oneshot(call)).is_err());
    /// ```
    pub const fn per_request<Request>(timeout: T) -> Self
    where
        T: Fn(&Request) -> Option<Duration>,
    {
        Self {
            timeout,
            timer: TimerChoice::DEFAULT,
        }
    }

    /// Uses `timer`'s engine, and its manual clock if it has one. It does not keep it running.
    ///
    /// ```
    /// use std::time::Duration;
    /// use shardwheel_tower::TimeoutLayer;
    ///
    /// let engine = shardwheel::Engine::builder().tick(Duration::from_micros(100)).build()?;
    /// let layer = TimeoutLayer::new(Duration::from_millis(2)).timer(engine.timer().clone());
    /// # Ok::<(), shardwheel::BuildError>(())
    /// ```
    pub fn timer(mut self, timer: Timer) -> Self {
        self.timer = timer.into();
        self
    }
}

impl<S, T: Clone> Layer<S> for TimeoutLayer<T> {
    type Service = Timeout<S, T>;

    fn layer(&self, inner: S) -> Timeout<S, T> {
        Timeout::from_parts(inner, self.timeout.clone(), self.timer.clone())
    }
}

impl<T> fmt::Debug for TimeoutLayer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimeoutLayer")
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
