//! Following each request from its head to the end of its response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::body::{Body, Frame, SizeHint};
use hyper::service::Service;
use hyper::{Method, Request, Response};

use super::activity::{Activity, RequestGuard};

/// A service whose requests keep their connection open, from
/// [`IdleShutdown::track`](crate::IdleShutdown::track).
#[derive(Clone, Debug)]
pub struct IdleService<S> {
    inner: S,
    activity: Arc<Activity>,
}

impl<S> IdleService<S> {
    pub(super) fn new(inner: S, activity: Arc<Activity>) -> Self {
        Self { inner, activity }
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for IdleService<S>
where
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
{
    type Response = Response<InFlight<ResponseBody>>;
    type Error = S::Error;
    type Future = InFlight<S::Future>;

    fn call(&self, request: Request<RequestBody>) -> Self::Future {
        let is_connect = request.method() == Method::CONNECT;
        InFlight {
            guard: Some(self.activity.begin_request(is_connect)),
            inner: self.inner.call(request),
        }
    }
}

pin_project_lite::pin_project! {
    /// An [`IdleService`]'s response future, and then that response's body. The request is in
    /// flight until this is dropped.
    #[derive(Debug)]
    #[must_use = "futures and bodies do nothing unless you poll them"]
    pub struct InFlight<T> {
        #[pin]
        inner: T,
        // `None` in a future that has passed it on to the body.
        guard: Option<RequestGuard>,
    }
}

impl<F, B, E> Future for InFlight<F>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<InFlight<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.inner.poll(cx).map_ok(|response| {
            let guard = this.guard.take();
            response.map(|inner| InFlight { inner, guard })
        })
    }
}

impl<B: Body> Body for InFlight<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().inner.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
