//! The stream that carries HTTP, shared between its user and the connection's task.
//!
//! hyper, and after an upgrade the app, holds only a [`WireHandle`]. So the task can see what passes,
//! can close the stream under an app that is not polling it, and gets it back to linger on.
//! To *linger* is to discard what the peer still sends, since a close with bytes unread resets the
//! connection, and the peer could lose the last response.

mod boundary;
mod frames;
mod handle;
mod shared;
mod streams;
mod traffic;

use std::io::{self, Cursor};
use std::mem::MaybeUninit;
use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use hyper::body::{Body, Bytes, Frame, Incoming};
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::close::CloseReason;
use boundary::Boundary;
use handle::WireHandle;
use shared::{Closed, Protocol, Shared};
pub(super) use streams::Uploads;
pub(super) use traffic::{Failure, Release, Traffic};

/// A client that pipelines without a pause must not put a close off for good.
const MAX_PIPELINE: usize = 1024;

/// As much as hyper's own first read takes.
const READ_AHEAD: usize = 8 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The versions of HTTP that the server speaks.
#[derive(Clone, Copy)]
pub(super) struct Versions {
    pub(super) http1: bool,
    pub(super) http2: bool,
}

/// Only an upgrade lets two tasks take the lock, or a request's body that another task reads.
pub(super) struct Wire(Mutex<Shared>);

// A read or write is noted only after it has returned, so a stream that panics leaves the counts whole.
impl RefUnwindSafe for Wire {}

impl Wire {
    /// A wire with no stream yet.
    pub(super) fn new(versions: Versions) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Shared::new(versions))))
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock()
    }

    pub(super) fn open(&self, stream: Box<dyn Stream>) {
        self.lock().stream = Ok(stream);
    }

    /// Waits for bytes while there is no handle, and keeps them for the next. It gives `false` if the
    /// peer has gone instead.
    pub(super) fn poll_read_ahead(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut shared = self.lock();
        let mut space = [MaybeUninit::uninit(); READ_AHEAD];
        let mut buf = ReadBuf::uninit(&mut space);
        // A failure is noted in the traffic. hyper too takes one between requests for a hang-up.
        _ = ready!(shared.poll_read(cx, &mut buf));
        if buf.filled().is_empty() {
            return Poll::Ready(false);
        }
        // Empty lines begin no request. A fresh hyper would take them for the start of one, and would
        // let them hide HTTP/2's preface from the wire.
        let Some(start) = buf.filled().iter().position(|byte| !is_line_end(byte)) else {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        };
        shared.unread = Cursor::new(buf.filled()[start..].to_vec());
        Poll::Ready(true)
    }

    /// A handle for hyper. Any earlier one has been dropped.
    pub(super) fn lend(self: &Arc<Self>) -> WireHandle {
        let mut shared = self.lock();
        shared.traffic.release = None;
        WireHandle {
            wire: Arc::clone(self),
            is_write_vectored: shared
                .stream()
                .is_ok_and(|stream| stream.is_write_vectored()),
        }
    }

    /// Notes that hyper has been dropped between two HTTP/1 requests.
    pub(super) fn rest(&self) {
        let mut shared = self.lock();
        shared.boundary = Boundary::default();
        // A fresh hyper would accept HTTP/2's preface, which must not follow a request.
        shared.protocol = Protocol::Unknown(0);
        shared.versions.http2 = false;
    }

    #[inline]
    pub(super) fn look(&self) -> Traffic {
        let shared = self.lock();
        let mut traffic = shared.traffic;
        traffic.is_blocked = shared.is_write_blocked || shared.is_flush_blocked;
        if let Protocol::Http2(http2) = &shared.protocol {
            traffic.received = http2.streams.received;
            traffic.sent = http2.streams.sent;
            traffic.unreturned = http2.streams.unreturned;
            traffic.streams = Some(http2.streams.counts());
        } else {
            traffic.received = traffic.bytes_read;
            traffic.sent = traffic.bytes_written;
            // The protocol is unknown while there is no hyper.
            traffic.is_between_requests = matches!(shared.protocol, Protocol::Http1)
                && traffic.is_drained
                && shared.boundary.is_between_requests();
            traffic.has_pipelined_head = shared.boundary.is_in_head();
        }
        traffic
    }

    /// Notes that hyper has read the head of an HTTP/1 request with a body.
    pub(super) fn note_request_body(&self) {
        self.lock().boundary.note_body();
    }

    /// Polls that body. Taking a frame lets hyper read on, so the lock is held until it has been noted.
    pub(super) fn poll_upload(
        &self,
        body: Pin<&mut Incoming>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut shared = self.lock();
        let next = ready!(body.poll_frame(cx));
        if let Some(Ok(frame)) = &next {
            if let Some(data) = frame.data_ref() {
                shared.boundary.note_data(data);
            }
        }
        Poll::Ready(next)
    }

    /// As [`Boundary::is_after_last_chunk`].
    pub(super) fn is_after_last_chunk(&self) -> bool {
        self.lock().boundary.is_after_last_chunk()
    }

    /// Has the next write or flush tell an HTTP/2 peer to open no more streams.
    pub(super) fn go_away(&self) {
        if let Protocol::Http2(http2) = &mut self.lock().protocol {
            http2.go_away();
        }
    }

    pub(super) fn uploads(&self) -> Uploads {
        match &self.lock().protocol {
            Protocol::Http2(http2) => http2.streams.uploads(),
            Protocol::Unknown(_) | Protocol::Http1 => Uploads {
                progress: 0,
                has_window: true,
            },
        }
    }

    /// Says, at each HTTP/1 response, whether that one may end the connection.
    ///
    /// hyper would drop the requests that are pipelined behind it. It reads during a request only if it
    /// has none buffered, so a read that is waiting shows that there are none. hyper has other reasons
    /// not to read, so a wait since a response that was passed over is enough too.
    pub(super) fn end_of_pipeline(self: &Arc<Self>) -> impl FnMut() -> bool + use<> {
        let wire = Arc::clone(self);
        let mut responses = 0;
        let mut waits_at_first = None;
        move || {
            let shared = wire.lock();
            responses += 1;
            let has_waited = *waits_at_first.get_or_insert(shared.waits) != shared.waits;
            shared.traffic.is_drained || has_waited || responses > MAX_PIPELINE
        }
    }

    /// Has `task` woken when the handle fails, reads to the end or is dropped, and if `writes`, at its
    /// next write too.
    pub(super) fn watch(&self, task: &Waker, writes: bool) {
        let mut shared = self.lock();
        remember(&mut shared.watcher, task);
        shared.is_write_watched = writes;
    }

    /// Ends the server's direction, and discards what comes until the peer has ended its own.
    pub(super) fn poll_hang_up(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.lock();
        shared.is_write_blocked = false;
        let shut_down = shared.poll_shutdown(cx);
        if let Poll::Ready(Err(_)) = shut_down {
            return Poll::Ready(());
        }
        let mut space = [MaybeUninit::uninit(); 16 << 10];
        while !shared.traffic.has_read_end {
            // Not every stream spends tokio's budget, and a peer could keep this one ready.
            let budget = ready!(coop::poll_proceed(cx));
            let mut buf = ReadBuf::uninit(&mut space);
            if ready!(shared.poll_read(cx, &mut buf)).is_err() {
                return Poll::Ready(());
            }
            // Its window updates show that the peer is still reading responses.
            if let Protocol::Http2(http2) = &mut shared.protocol {
                http2.note_read(buf.filled());
            }
            budget.made_progress();
        }
        shut_down.map(drop)
    }

    /// Closes the stream. If the app still has the handle, it can read what had come. Its errors
    /// name `reason`.
    pub(super) fn close(&self, reason: &CloseReason, has_peer_finished: bool) {
        let kind = match reason {
            CloseReason::WriteTimeout | CloseReason::PeerLost => io::ErrorKind::TimedOut,
            _ => io::ErrorKind::ConnectionAborted,
        };
        let closed = Closed {
            kind,
            reason: reason.as_str(),
            has_peer_finished,
        };
        let mut shared = self.lock();
        let is_in_use = shared.traffic.release.is_none();
        if is_in_use {
            shared.keep_unread();
        }
        let stream = std::mem::replace(&mut shared.stream, Err(closed));
        let waiting = [shared.reader.take(), shared.writer.take()];
        drop(shared);
        drop(stream);
        if is_in_use {
            waiting.into_iter().flatten().for_each(Waker::wake);
        }
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub(super) fn remember(slot: &mut Option<Waker>, task: &Waker) {
    match slot {
        Some(known) => known.clone_from(task),
        None => *slot = Some(task.clone()),
    }
}
