//! hyper's end of a request's body, and finding out that all of an unread one has come.
//!
//! An upload keeps its connection in flight, but an app may keep a body long after its last byte came.
//! On HTTP/2 the wire sees the stream end. On HTTP/1 hyper holds one frame for the app, and reads no
//! more of the body until that is taken. So if it waits for the peer while a frame or the end is ready,
//! it is waiting for the next request.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

use super::wire::{Wire, remember};
use crate::state::Guard;

type Next = hyper::Result<Frame<Bytes>>;

pub(super) struct Source(Mutex<Shared>);

struct Shared {
    body: Incoming,
    /// Keeps an HTTP/1 upload in flight until all of it has come.
    guard: Option<Guard>,
    /// What the connection's task took from `body`, which the app gets first.
    peeked: Option<Next>,
    /// The app's task, which a peek must leave registered.
    reader: Option<Waker>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Source {
    pub(super) fn new(body: Incoming, guard: Option<Guard>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Shared {
            body,
            guard,
            peeked: None,
            reader: None,
        })))
    }

    pub(super) fn poll_frame(&self, cx: &mut Context<'_>) -> Poll<Option<Next>> {
        let mut shared = lock(&self.0);
        if let Some(next) = shared.peeked.take() {
            return Poll::Ready(Some(next));
        }
        let next = Pin::new(&mut shared.body).poll_frame(cx);
        if next.is_pending() {
            remember(&mut shared.reader, cx.waker());
        }
        next
    }

    pub(super) fn is_end_stream(&self) -> bool {
        let shared = lock(&self.0);
        shared.peeked.is_none() && shared.body.is_end_stream()
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let shared = lock(&self.0);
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
        if let Some(guard) = &lock(&self.0).guard {
            guard.note(|requests| requests.has_unread_body = true);
        }
    }

    /// Whether a frame or the end is ready for the app.
    fn peek(&self) -> bool {
        let shared = &mut *lock(&self.0);
        let mut cx = Context::from_waker(shared.reader.as_ref().unwrap_or(Waker::noop()));
        let Poll::Ready(next) = Pin::new(&mut shared.body).poll_frame(&mut cx) else {
            return false;
        };
        shared.peeked = next;
        true
    }
}

/// A connection's latest HTTP/1 body, until all of it is known to have come.
#[derive(Default)]
pub(super) struct Arriving(Mutex<Weak<Source>>);

impl Arriving {
    /// A request follows the whole of the one before, so that one has arrived.
    pub(super) fn replace(&self, next: Weak<Source>) {
        let arrived = std::mem::replace(&mut *lock(&self.0), next);
        if let Some(source) = arrived.upgrade() {
            lock(&source.0).guard = None;
        }
    }

    /// The connection's task calls this after each poll of hyper.
    #[inline]
    pub(super) fn check(&self, wire: &Wire) {
        let Some(source) = lock(&self.0).upgrade() else {
            return;
        };
        if wire.is_drained() && source.peek() {
            self.replace(Weak::new());
        }
    }
}
