//! Starting each request's clock.

use std::fmt;
use std::task::{Context, Poll};
use std::time::Duration;

use tower::{BoxError, Service};

use crate::ResponseFuture;
use crate::timer::TimerChoice;

/// A service whose responses have a time limit, from [`Timeout::new`] or a
/// [`TimeoutLayer`](crate::TimeoutLayer).
///
/// The time counts from `call`, so waiting in `poll_ready` is not limited. A response that is ready
/// wins even after its deadline, and one that is ready at once arms no timer. As with
/// [`shardwheel::Timeout`], a request that is polled late after a stall waits a moment more for it.
///
/// ```
/// use std::time::Duration;
/// use shardwheel_tower::Timeout;
/// use tower::{BoxError, ServiceExt, service_fn};
///
/// let double = service_fn(|n: u32| async move { Ok::<_, BoxError>(2 * n) });
/// let service = Timeout::new(double, Duration::from_secs(30));
/// assert_eq!(futures::executor::block_on(service.oneshot(21))?, 42);
/// # Ok::<(), BoxError>(())
/// ```
///
/// # Errors
/// A request fails with one of these, boxed:
///
/// - The inner service's error.
/// - tower's [`Elapsed`](tower::timeout::error::Elapsed), if its time ran out.
/// - [`ShutDown`](shardwheel::ShutDown), if it has a limit and has to wait after the engine has shut
///   down. Requests that are waiting at the shutdown fail at once.
///
/// # Panics
/// `call` panics if it uses the [default timer](crate#the-default-timer) in a tokio runtime that
/// has no time driver.
#[derive(Clone)]
pub struct Timeout<S, T = Duration> {
    inner: S,
    timeout: T,
    timer: TimerChoice,
}

impl<S> Timeout<S> {
    /// Gives every request to `inner` `timeout` to finish, on the default timer.
    pub const fn new(inner: S, timeout: Duration) -> Self {
        Self::from_parts(inner, timeout, TimerChoice::DEFAULT)
    }
}

impl<S, T> Timeout<S, T> {
    pub(crate) const fn from_parts(inner: S, timeout: T, timer: TimerChoice) -> Self {
        Self {
            inner,
            timeout,
            timer,
        }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Drops the timeout, and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }

    fn start<R>(&mut self, request: R, limit: Option<Duration>) -> ResponseFuture<S::Future>
    where
        S: Service<R>,
    {
        let sleep = limit.map(|limit| self.timer.sleep(limit));
        ResponseFuture::new(self.inner.call(request), sleep)
    }
}

impl<S, Request> Service<Request> for Timeout<S>
where
    S: Service<Request, Error: Into<BoxError>>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.start(request, Some(self.timeout))
    }
}

impl<S, T, Request> Service<Request> for Timeout<S, T>
where
    S: Service<Request, Error: Into<BoxError>>,
    T: Fn(&Request) -> Option<Duration>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let limit = (self.timeout)(&request);
        self.start(request, limit)
    }
}

impl<S: fmt::Debug, T> fmt::Debug for Timeout<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeout")
            .field("inner", &self.inner)
            .field("timer", &self.timer)
            .finish_non_exhaustive()
    }
}
