//! Following each request from its head to the last byte of its response.

use std::io::IoSlice;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Buf, Frame, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::Service;
use hyper::{Method, Request, Response, StatusCode, Version};

use crate::state::{Activity, Guard};

/// A service whose requests keep their connection open, from
/// [`IdleShutdown::track`](crate::IdleShutdown::track).
#[derive(Clone, Debug)]
pub struct IdleService<S> {
    inner: S,
    activity: Arc<Activity>,
}

impl<S> IdleService<S> {
    pub(crate) fn new(inner: S, activity: Arc<Activity>) -> Self {
        Self { inner, activity }
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for IdleService<S>
where
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
    RequestBody: Body,
{
    type Response = Response<InFlight<ResponseBody>>;
    type Error = S::Error;
    type Future = InFlight<S::Future>;

    fn call(&self, request: Request<RequestBody>) -> Self::Future {
        let has_body = !request.body().is_end_stream();
        InFlight {
            guard: Some(self.activity.begin_request(request.version(), has_body)),
            is_connect: request.method() == Method::CONNECT,
            inner: self.inner.call(request),
        }
    }
}

pin_project_lite::pin_project! {
    /// An [`IdleService`]'s response future, then that response's body, and each chunk of the body.
    /// The request is in flight until hyper has dropped them all.
    #[derive(Debug)]
    #[must_use = "futures and bodies do nothing unless you poll them"]
    pub struct InFlight<T> {
        #[pin]
        inner: T,
        // `None` once a future has passed it on to the body, or a body to its last chunk.
        guard: Option<Guard>,
        is_connect: bool,
    }
}

impl<T> InFlight<T> {
    fn new(inner: T, guard: Option<Guard>) -> Self {
        Self {
            inner,
            guard,
            is_connect: false,
        }
    }
}

impl<F, B, E> Future for InFlight<F>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<InFlight<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let watch = PanicWatch(this.guard);
        let outcome = ready!(this.inner.poll(cx));
        drop(watch);
        let mut guard = this.guard.take().expect("polled after it completed");
        let mut response = outcome.inspect_err(|_| note_failure(&guard, "the service failed"))?;
        let status = response.status();
        let is_upgrade =
            status == StatusCode::SWITCHING_PROTOCOLS || (*this.is_connect && status.is_success());
        if guard.respond(is_upgrade) {
            // For an HTTP/1.0 peer, hyper adds `keep-alive` to any response of a later version.
            if guard.version() == Some(Version::HTTP_10) {
                *response.version_mut() = Version::HTTP_10;
            }
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        Poll::Ready(Ok(response.map(|body| InFlight::new(body, Some(guard)))))
    }
}

fn note_failure(guard: &Guard, failure: &'static str) {
    guard.note(|requests| _ = requests.failure.get_or_insert(failure));
}

/// Notes a panic that unwinds past it. An HTTP/2 request runs in a task of its own, whose panic the
/// connection would otherwise never hear of.
struct PanicWatch<'a>(&'a Option<Guard>);

impl Drop for PanicWatch<'_> {
    #[inline]
    fn drop(&mut self) {
        match self.0 {
            Some(guard) if std::thread::panicking() => note_failure(guard, "the service panicked"),
            _ => {}
        }
    }
}

impl<B: Body> Body for InFlight<B> {
    type Data = InFlight<B::Data>;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, B::Error>>> {
        let mut this = self.project();
        let watch = PanicWatch(this.guard);
        let frame = ready!(this.inner.as_mut().poll_frame(cx));
        let has_ended = this.inner.is_end_stream();
        drop(watch);
        if let (Some(Err(_)), Some(guard)) = (&frame, &*this.guard) {
            note_failure(guard, "a response's body failed");
        }
        let track = |chunk: B::Data| {
            // The last chunk outlives the body, so it takes the body's own guard.
            let mut guard = if has_ended {
                this.guard.take()
            } else {
                this.guard.as_ref().map(Guard::for_chunk)
            };
            if let Some(guard) = &mut guard {
                guard.size = chunk.remaining();
            }
            InFlight::new(chunk, guard)
        };
        Poll::Ready(frame).map_ok(|frame| frame.map_data(track))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// hyper drops a body as soon as it has the last chunk, however large. It drops that chunk only
/// once it has written it.
impl<D: Buf> Buf for InFlight<D> {
    fn remaining(&self) -> usize {
        self.inner.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.inner.chunk()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        self.inner.chunks_vectored(slices)
    }

    fn advance(&mut self, count: usize) {
        self.inner.advance(count);
    }
}
