//! Limiting the bodies of responses.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Response;
use http_body::Body;
use shardwheel::Timer;
use tower::{Layer, Service};

use super::body::{Deadlines, TimeoutBody};
use super::layers::{Limits, body_layer};

body_layer! {
    /// Makes each response's body a [`TimeoutBody`], in a server or a client. The [module](super) has
    /// an example.
    ResponseBodyTimeoutLayer,
    /// A service whose responses' bodies have time limits, from a [`ResponseBodyTimeoutLayer`].
    ResponseBodyTimeout
}

impl<S, Request, B> Service<Request> for ResponseBodyTimeout<S>
where
    S: Service<Request, Response = Response<B>>,
    B: Body,
{
    type Response = Response<TimeoutBody<B>>;
    type Error = S::Error;
    type Future = ResponseBodyTimeoutFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        ResponseBodyTimeoutFuture {
            response: self.inner.call(request),
            deadlines: Some(Deadlines::new(&self.limits)),
        }
    }
}

pin_project_lite::pin_project! {
    /// The response of a [`ResponseBodyTimeout`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct ResponseBodyTimeoutFuture<F> {
        #[pin]
        response: F,
        deadlines: Option<Deadlines>,
    }
}

impl<F, B, E> Future for ResponseBodyTimeoutFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = Result<Response<TimeoutBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.response.poll(cx).map_ok(|response| {
            let deadlines = this.deadlines.take().expect("polled after it completed");
            response.map(|body| TimeoutBody::new(body, || deadlines))
        })
    }
}
