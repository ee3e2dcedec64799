//! hyper's end of a request's body, and finding out that all of an unfinished one has come.
//!
//! An upload keeps its connection in flight, but an app may keep a body long after its last byte came.
//! On HTTP/2 the wire sees the stream end. On HTTP/1 hyper holds one frame for the app, and reads no
//! more of the body until that is taken. So if it waits for the peer while a frame or the end is ready,
//! it is waiting for the next request.
//!
//! Trailers that come after the response are the exception. hyper withholds them, and the body's end,
//! until the next request. The wire sees them come, and the connection rests, which drops hyper. That
//! fails the body, but the trailers follow the error and show that the body is whole.

use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use parking_lot::Mutex;

use super::wire::{Wire, remember};
use crate::state::Guard;

type Next = hyper::Result<Frame<Bytes>>;

pub(super) struct Source(Mutex<Shared>);

// Each field stands alone, so a panic leaves none half-changed.
impl RefUnwindSafe for Source {}

struct Shared {
    body: Incoming,
    /// Keeps an HTTP/1 upload in flight until all of it has come.
    guard: Option<Guard>,
    /// An HTTP/1 body with no length, which may have trailers.
    is_chunked: bool,
    /// A chunked body's error, until it is known that no trailers follow it.
    failure: Option<hyper::Error>,
    /// What the connection's task took from `body`, which the app gets first.
    peeked: Option<Next>,
    /// The app's task, which a peek must leave registered.
    reader: Option<Waker>,
}

/// How far an HTTP/1 body has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arrival {
    Unfinished,
    Whole,
    /// It is whole, but the app gets its end only once hyper has been dropped.
    Withheld,
}

impl Shared {
    fn poll_body(&mut self, wire: &Wire, cx: &mut Context<'_>) -> Poll<Option<Next>> {
        loop {
            let body = Pin::new(&mut self.body);
            let next = match self.guard {
                Some(_) => ready!(wire.poll_upload(body, cx)),
                None => ready!(body.poll_frame(cx)),
            };
            match (next, self.failure.take()) {
                (Some(Err(error)), None) if self.is_chunked => self.failure = Some(error),
                (Some(Ok(frame)), _) => return Poll::Ready(Some(Ok(frame))),
                (_, Some(error)) => return Poll::Ready(Some(Err(error))),
                (next, None) => return Poll::Ready(next),
            }
        }
    }
}

impl Source {
    /// Only an HTTP/1 body has a `guard`.
    pub(super) fn new(body: Incoming, guard: Option<Guard>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Shared {
            is_chunked: guard.is_some() && body.size_hint().exact().is_none(),
            body,
            guard,
            failure: None,
            peeked: None,
            reader: None,
        })))
    }

    pub(super) fn poll_frame(&self, wire: &Wire, cx: &mut Context<'_>) -> Poll<Option<Next>> {
        let mut shared = self.0.lock();
        if let Some(next) = shared.peeked.take() {
            return Poll::Ready(Some(next));
        }
        let next = shared.poll_body(wire, cx);
        if next.is_pending() {
            remember(&mut shared.reader, cx.waker());
        }
        next
    }

    pub(super) fn is_end_stream(&self) -> bool {
        let shared = self.0.lock();
        shared.peeked.is_none() && shared.body.is_end_stream()
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let shared = self.0.lock();
        let rest = shared.body.size_hint();
        let peeked = match &shared.peeked {
            Some(Ok(frame)) => frame.data_ref().map_or(0, Bytes::len),
            Some(Err(_)) | None => 0,
        };
        match rest.exact() {
            Some(size) => SizeHint::with_exact(size + peeked as u64),
            None => rest,
        }
    }

    /// Notes that the app has given up on the body, if the peer may still be sending it.
    pub(super) fn abandon(&self) {
        if let Some(guard) = &self.0.lock().guard {
            guard.note(|requests| requests.has_unread_body = true);
        }
    }

    /// hyper must be waiting for the peer.
    fn peek(&self, wire: &Wire) -> Arrival {
        let mut shared = self.0.lock();
        let reader = shared.reader.clone();
        let mut cx = Context::from_waker(reader.as_ref().unwrap_or(Waker::noop()));
        match shared.poll_body(wire, &mut cx) {
            Poll::Ready(next) => {
                shared.peeked = next;
                Arrival::Whole
            }
            Poll::Pending if shared.is_chunked && wire.is_after_last_chunk() => Arrival::Withheld,
            Poll::Pending => Arrival::Unfinished,
        }
    }
}

/// A connection's latest HTTP/1 body, until all of it is known to have come.
#[derive(Default)]
pub(super) struct Arriving(Mutex<Weak<Source>>);

impl Arriving {
    /// A request follows the whole of the one before, so that one has arrived.
    pub(super) fn replace(&self, next: Weak<Source>) {
        let arrived = std::mem::replace(&mut *self.0.lock(), next);
        if let Some(source) = arrived.upgrade() {
            source.0.lock().guard = None;
        }
    }

    /// The connection's task calls this when a poll has left hyper waiting for the peer.
    pub(super) fn check(&self, wire: &Wire) -> Arrival {
        let Some(source) = self.0.lock().upgrade() else {
            return Arrival::Whole;
        };
        let arrival = source.peek(wire);
        if arrival != Arrival::Unfinished {
            self.replace(Weak::new());
        }
        arrival
    }
}
