//! A request's body, and the limit on each wait for it.
//!
//! Only the body knows when the app is waiting for it, and only the body should fail: on HTTP/2 its
//! neighbours are innocent. So it times that wait itself, and the connection closes afterwards.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::{Request, Version};
use shardwheel::IdleTimeout;

use super::close::BoxError;
use super::source::{Arriving, Source};
use super::wire::Wire;
use crate::default_timer::with_default_timer;
use crate::state::Activity;

/// The body of a request from [`serve`](super::serve): hyper's `Incoming`, under the
/// [body timeout](super::Serve::body_timeout).
///
/// # Errors
/// It fails with one of these, boxed:
///
/// - [`hyper::Error`], as `Incoming` does.
/// - An [`io::Error`] of the kind [`TimedOut`](io::ErrorKind::TimedOut), at the body timeout.
pub struct RequestBody(Stage);

enum Stage {
    /// Boxed, because each request is copied many times, and most have no body.
    Reading(Box<Upload>),
    Ended,
    TimedOut(Duration),
}

struct Upload {
    body: Arc<Source>,
    activity: Arc<Activity>,
    wire: Arc<Wire>,
    limit: Duration,
    /// Made on the connection's runtime, since the app may read the body on one that has no timer.
    timeout: IdleTimeout,
    /// The wire's progress with HTTP/2 uploads when the present wait began. `None` between waits.
    waiting_from: Option<u64>,
    has_ended: bool,
}

impl RequestBody {
    #[inline]
    pub(super) fn wrap(
        request: Request<Incoming>,
        limit: Duration,
        activity: &Arc<Activity>,
        wire: &Arc<Wire>,
        arriving: &Arriving,
    ) -> Request<Self> {
        let is_http1 = request.version() < Version::HTTP_2;
        request.map(|body| {
            if body.is_end_stream() {
                return Self(Stage::Ended);
            }
            // An HTTP/2 body with no length may be a gRPC stream, which can be quiet for hours.
            let is_limited = is_http1 || body.size_hint().exact().is_some();
            let body = Source::new(body, is_http1.then(|| activity.upload_guard()));
            if is_http1 {
                // The previous body goes first, or its data could be noted as this one's.
                arriving.replace(Arc::downgrade(&body));
                wire.note_request_body();
            }
            Self(Stage::Reading(Box::new(Upload {
                body,
                activity: Arc::clone(activity),
                wire: Arc::clone(wire),
                limit: if is_limited { limit } else { Duration::MAX },
                timeout: with_default_timer(|timer| timer.idle_timeout(limit)),
                waiting_from: None,
                has_ended: false,
            })))
        })
    }
}

impl Upload {
    /// Ready once the app has waited for the limit, and the peer was free to send.
    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.limit == Duration::MAX {
            return Poll::Pending;
        }
        loop {
            let waiting_from = *self.waiting_from.get_or_insert_with(|| {
                self.timeout.touch();
                self.wire.uploads().progress
            });
            ready!(Pin::new(&mut self.timeout).poll(cx));
            // A client may send its HTTP/2 uploads one after another, and a body that the app is not
            // reading may have used up the window that they share.
            let uploads = self.wire.uploads();
            if uploads.progress == waiting_from && uploads.has_window {
                return Poll::Ready(());
            }
            self.waiting_from = None;
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.has_ended {
            self.body.abandon();
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let upload = match &mut self.0 {
            Stage::Reading(upload) => upload,
            Stage::Ended => return Poll::Ready(None),
            Stage::TimedOut(limit) => return Poll::Ready(Some(Err(timed_out(*limit)))),
        };
        let Poll::Ready(frame) = upload.body.poll_frame(&upload.wire, cx) else {
            ready!(upload.poll_timeout(cx));
            let limit = upload.limit;
            let guard = upload.activity.guard();
            guard.note(|requests| requests.has_stalled_body = true);
            // Dropping the `Incoming` tells hyper to stop reading, even if the app keeps this body.
            self.0 = Stage::TimedOut(limit);
            return Poll::Ready(Some(Err(timed_out(limit))));
        };
        upload.waiting_from = None;
        let has_failed = matches!(frame, Some(Err(_)));
        if frame.is_none() || (upload.body.is_end_stream() && !has_failed) {
            upload.has_ended = true;
            self.0 = Stage::Ended;
        }
        Poll::Ready(frame).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Stage::Reading(upload) => upload.body.is_end_stream(),
            Stage::Ended => true,
            Stage::TimedOut(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Stage::Reading(upload) => upload.body.size_hint(),
            Stage::Ended => SizeHint::with_exact(0),
            Stage::TimedOut(_) => SizeHint::new(),
        }
    }
}

fn timed_out(limit: Duration) -> BoxError {
    let message = format!("body timeout: no more of the request's body came within {limit:?}");
    io::Error::new(io::ErrorKind::TimedOut, message).into()
}

/// An empty body, with which a test can call a service directly.
impl Default for RequestBody {
    fn default() -> Self {
        Self(Stage::Ended)
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
