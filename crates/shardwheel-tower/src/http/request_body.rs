//! Limiting the bodies of requests.

use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use http_body::Body;
use shardwheel::Timer;
use tower::{Layer, Service};

use super::body::{Deadlines, TimeoutBody};
use super::layers::{Limits, body_layer};

body_layer! {
    /// Makes each request's body a [`TimeoutBody`]. The [module](super) has an example.
    RequestBodyTimeoutLayer,
    /// A service whose requests' bodies have time limits, from a [`RequestBodyTimeoutLayer`].
    RequestBodyTimeout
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
        let request = request.map(|body| TimeoutBody::new(body, || Deadlines::new(&self.limits)));
        self.inner.call(request)
    }
}
