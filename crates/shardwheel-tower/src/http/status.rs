//! A timeout that answers with a status.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use shardwheel::{TimeoutSleep, Timer};
use tower::{Layer, Service};

use super::error::{Limit, TimeoutError};
use crate::timer::TimerChoice;

/// Wraps services in a [`Timeout`]. The [module](super) has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct TimeoutLayer {
    status: StatusCode,
    timeout: Duration,
    timer: TimerChoice,
}

impl TimeoutLayer {
    /// Answers with `status` if the service has not answered within `timeout`.
    pub const fn with_status_code(status: StatusCode, timeout: Duration) -> Self {
        Self {
            status,
            timeout,
            timer: TimerChoice::DEFAULT,
        }
    }

    /// Uses `timer`'s engine, and its manual clock if it has one. It does not keep it running.
    pub fn timer(mut self, timer: Timer) -> Self {
        self.timer = timer.into();
        self
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = Timeout<S>;

    fn layer(&self, inner: S) -> Timeout<S> {
        let settings = self.clone();
        Timeout { inner, settings }
    }
}

/// A service that answers with a status when its inner service is too slow, from a [`TimeoutLayer`].
///
/// The time counts from `call` to the response's head. The answer has an empty body, and a
/// [`TimeoutError`] as an extension. If the engine shuts down, a request that has to wait is
/// answered with `503 Service Unavailable`, and has a [`ShutDown`](shardwheel::ShutDown) instead.
#[derive(Clone, Debug)]
pub struct Timeout<S> {
    inner: S,
    settings: TimeoutLayer,
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for Timeout<S>
where
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
    ResponseBody: Default,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        ResponseFuture {
            sleep: self.settings.timer.sleep(self.settings.timeout),
            status: self.settings.status,
            timeout: self.settings.timeout,
            response: self.inner.call(request),
        }
    }
}

pin_project_lite::pin_project! {
    /// The response of a [`Timeout`]. Dropping it cancels its timer.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless you `.await` or poll them"]
    pub struct ResponseFuture<F> {
        #[pin]
        response: F,
        sleep: TimeoutSleep,
        status: StatusCode,
        timeout: Duration,
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Default,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let outcome = ready!(this.sleep.poll_guarding(cx, |cx| this.response.poll(cx)));
        Poll::Ready(Ok(match outcome {
            Ok(Some(response)) => return Poll::Ready(response),
            Ok(None) => answer(*this.status, TimeoutError(Limit::Response(*this.timeout))),
            Err(shut_down) => answer(StatusCode::SERVICE_UNAVAILABLE, shut_down),
        }))
    }
}

fn answer<B: Default>(
    status: StatusCode,
    cause: impl Clone + Send + Sync + 'static,
) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response.extensions_mut().insert(cause);
    response
}
