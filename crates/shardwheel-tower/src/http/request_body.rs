//! Limiting the bodies of requests.

use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use http_body::Body;
use shardwheel::Timer;
use tower::{Layer, Service};

use super::body::{Limits, TimeoutBody};

/// Makes each request's body a [`TimeoutBody`]. The [module](super) has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct RequestBodyTimeoutLayer(Limits);

impl RequestBodyTimeoutLayer {
    /// Lets the service wait `timeout` for each frame. [`Duration::MAX`] means no limit.
    pub const fn new(timeout: Duration) -> Self {
        Self(Limits::new(timeout))
    }

    /// Also limits the whole body, from its first poll. Without this, a client can trickle forever.
    pub const fn total(mut self, timeout: Duration) -> Self {
        self.0.total = Some(timeout);
        self
    }

    /// Uses `timer`'s engine, and its manual clock if it has one. It does not keep it running.
    pub fn timer(mut self, timer: Timer) -> Self {
        self.0.timer = timer.into();
        self
    }
}

impl<S> Layer<S> for RequestBodyTimeoutLayer {
    type Service = RequestBodyTimeout<S>;

    fn layer(&self, inner: S) -> Self::Service {
        let limits = self.0.clone();
        RequestBodyTimeout { inner, limits }
    }
}

/// A service whose requests' bodies have time limits, from a [`RequestBodyTimeoutLayer`].
#[derive(Clone, Debug)]
pub struct RequestBodyTimeout<S> {
    inner: S,
    limits: Limits,
}

impl<S, B> Service<Request<B>> for RequestBodyTimeout<S>
where
    S: Service<Request<TimeoutBody<B>>>,
    B: Body,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        let request = request.map(|body| TimeoutBody::new(body, || self.limits.deadlines()));
        self.inner.call(request)
    }
}
