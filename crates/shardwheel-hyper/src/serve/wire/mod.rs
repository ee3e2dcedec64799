//! The stream that carries HTTP, shared between its user and the connection's task.
//!
//! hyper, and after an upgrade the app, holds only a [`WireHandle`]. So the task can see what passes,
//! can close the stream under an app that is not polling it, and gets it back to linger on.
//! To *linger* is to discard what the peer still sends, since a close with bytes unread resets the
//! connection, and the peer could lose the last response.

mod boundary;
mod frames;
mod handle;
mod streams;

use std::io::{self, Cursor, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use hyper::body::{Body, Buf, Bytes, Frame, Incoming};
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::close::CloseReason;
use boundary::Boundary;
use handle::WireHandle;
use streams::Http2;
pub(super) use streams::{StreamCounts, Uploads};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A client that pipelines without a pause must not put a close off for good.
const MAX_PIPELINE: usize = 1024;

/// As much as hyper's own first read takes.
const READ_AHEAD: usize = 8 << 10;

/// More than a socket's buffer holds. Without a bound, a live peer could keep a close reading.
const MAX_UNREAD: u64 = 64 << 20;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// The versions of HTTP that the server speaks.
#[derive(Clone, Copy)]
pub(super) struct Versions {
    pub(super) http1: bool,
    pub(super) http2: bool,
}

/// What the connection's task sees of the wire. The counts only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub(super) bytes_read: u64,
    pub(super) bytes_written: u64,
    /// Grows with each read of more than empty lines, which may come between HTTP/1 requests and
    /// begin none (RFC 9112, 2.2).
    pub(super) text_reads: u64,
    /// Grows with requests' bodies, and on HTTP/1 with any byte read.
    pub(super) received: u64,
    /// Grows with responses, and not with HTTP/2's control frames.
    pub(super) sent: u64,
    /// `None` unless the connection speaks HTTP/2.
    pub(super) streams: Option<StreamCounts>,
    /// The last write or flush had to wait.
    pub(super) is_blocked: bool,
    /// The last read had to wait, so hyper has no whole request buffered.
    pub(super) is_drained: bool,
    /// If hyper has finished an HTTP/1 request, it has no part of the next one either.
    pub(super) is_between_requests: bool,
    /// A read has come to the end of what the peer sends.
    pub(super) has_read_end: bool,
    /// How the socket first failed.
    pub(super) failure: Option<Failure>,
    /// Why the peer's version of HTTP was refused. hyper takes a failed first read for a hang-up.
    pub(super) refusal: Option<&'static str>,
    /// How the last handle was dropped. `None` while there is one.
    pub(super) release: Option<Release>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    /// The kernel has given up on a peer that does not answer.
    Unreachable,
    Other(io::ErrorKind),
}

impl Failure {
    pub(super) fn of(error: &io::Error) -> Self {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};

        // A stream from a handshake may time out by itself, which says nothing of the peer's host.
        let is_kernels = error.raw_os_error().is_some();
        match error.kind() {
            HostUnreachable | NetworkUnreachable | TimedOut if is_kernels => Self::Unreachable,
            kind => Self::Other(kind),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Release {
    Dropped,
    Panicked,
}

enum Protocol {
    /// So many bytes have come, and all match HTTP/2's preface.
    Unknown(usize),
    Http1,
    Http2(Box<Http2>),
}

/// Only an upgrade lets two tasks take the lock, or a request's body that another task reads.
pub(super) struct Wire(Mutex<Shared>);

struct Shared {
    /// The stream, or else what to tell its user.
    stream: Result<Box<dyn Stream>, Closed>,
    versions: Versions,
    protocol: Protocol,
    traffic: Traffic,
    is_write_blocked: bool,
    is_flush_blocked: bool,
    /// How many reads have had to wait.
    waits: u64,
    boundary: Boundary,
    is_shut_down: bool,
    /// What has been taken from the stream for the handle: the bytes that ended a rest, or those that
    /// had come when the stream was closed under the app.
    unread: Cursor<Vec<u8>>,
    /// The tasks that last had to wait. Closing a socket wakes nobody.
    reader: Option<Waker>,
    writer: Option<Waker>,
    /// The connection's task, after an upgrade. A failure, the end of the reads or the handle's drop
    /// wakes it.
    watcher: Option<Waker>,
    /// Whether the next write wakes the watcher too.
    is_write_watched: bool,
}

#[derive(Clone, Copy)]
struct Closed {
    kind: io::ErrorKind,
    reason: &'static str,
    /// The peer had ended its direction in the ordinary way, so reads end and do not fail.
    has_peer_finished: bool,
}

impl Closed {
    #[cold]
    fn read(self) -> io::Result<()> {
        if self.has_peer_finished {
            Ok(())
        } else {
            Err(self.error())
        }
    }

    #[cold]
    fn error(self) -> io::Error {
        let reason = self.reason.replace('_', " ");
        io::Error::new(
            self.kind,
            format!("the server closed the connection: {reason}"),
        )
    }
}

impl Wire {
    /// A wire with no stream yet.
    pub(super) fn new(versions: Versions) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Shared {
            stream: Err(Closed {
                kind: io::ErrorKind::NotConnected,
                reason: "unopened",
                has_peer_finished: false,
            }),
            versions,
            protocol: Protocol::Unknown(0),
            traffic: Traffic {
                release: Some(Release::Dropped),
                ..Traffic::default()
            },
            is_write_blocked: false,
            is_flush_blocked: false,
            waits: 0,
            boundary: Boundary::default(),
            is_shut_down: false,
            unread: Cursor::default(),
            reader: None,
            writer: None,
            watcher: None,
            is_write_watched: false,
        })))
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
            traffic.streams = Some(http2.streams.counts());
        } else {
            traffic.received = traffic.bytes_read;
            traffic.sent = traffic.bytes_written;
            traffic.is_between_requests =
                traffic.is_drained && shared.boundary.is_between_requests();
        }
        traffic
    }

    /// Notes that hyper has read the head of an HTTP/1 request with a body.
    pub(super) fn note_upload(&self) {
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
            if ready!(shared.poll_read(cx, &mut ReadBuf::uninit(&mut space))).is_err() {
                return Poll::Ready(());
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

impl Shared {
    #[inline]
    fn stream(&mut self) -> io::Result<Pin<&mut dyn Stream>> {
        match &mut self.stream {
            Ok(stream) => Ok(Pin::new(&mut **stream)),
            Err(closed) => Err(closed.error()),
        }
    }

    fn wake_watcher(&mut self) {
        if let Some(watcher) = self.watcher.take() {
            watcher.wake();
        }
    }

    #[cold]
    fn note_failure(&mut self, error: &io::Error) {
        self.traffic.failure.get_or_insert(Failure::of(error));
        self.wake_watcher();
    }

    /// Takes what is ready to be read. The peer was told that it had arrived, so the app must get it.
    fn keep_unread(&mut self) {
        let Ok(stream) = &mut self.stream else {
            return;
        };
        let mut stream = stream.take(MAX_UNREAD);
        _ = coop::unconstrained(stream.read_to_end(self.unread.get_mut())).now_or_never();
    }

    /// Reads for the handle.
    #[inline(always)]
    fn poll_deliver(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buf.filled().len();
        if self.unread.has_remaining() {
            let count = self.unread.remaining().min(buf.remaining());
            buf.put_slice(&self.unread.chunk()[..count]);
            self.unread.advance(count);
            if !self.unread.has_remaining() {
                self.unread = Cursor::default();
            }
        } else {
            ready!(self.poll_read(cx, buf))?;
        }
        let bytes = &buf.filled()[filled..];
        self.boundary.note_read(bytes);
        match self.protocol {
            Protocol::Http1 => Poll::Ready(Ok(())),
            Protocol::Unknown(_) | Protocol::Http2(_) => Poll::Ready(self.follow_read(bytes)),
        }
    }

    #[inline(always)]
    fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled = buf.filled().len();
        let read = match &mut self.stream {
            Ok(stream) => Pin::new(stream).poll_read(cx, buf),
            Err(closed) => return Poll::Ready(closed.read()),
        };
        self.traffic.is_drained = read.is_pending();
        self.waits += u64::from(self.traffic.is_drained);
        match &read {
            Poll::Pending => remember(&mut self.reader, cx.waker()),
            Poll::Ready(Err(error)) => self.note_failure(error),
            Poll::Ready(Ok(())) => {
                let bytes = &buf.filled()[filled..];
                let has_text = !bytes.iter().all(is_line_end);
                self.traffic.bytes_read += bytes.len() as u64;
                self.traffic.text_reads += u64::from(has_text);
                if bytes.is_empty() && buf.remaining() > 0 {
                    self.traffic.has_read_end = true;
                    self.wake_watcher();
                }
            }
        }
        read
    }

    /// Learns the protocol from the first bytes, and follows HTTP/2's frames after them.
    #[inline(never)]
    fn follow_read(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if let Protocol::Unknown(matched) = &mut self.protocol {
            let count = bytes.len().min(PREFACE.len() - *matched);
            if !PREFACE[*matched..].starts_with(&bytes[..count]) {
                self.protocol = Protocol::Http1;
                return self.require(
                    self.versions.http1,
                    "the client speaks HTTP/1, which is turned off",
                );
            }
            *matched += count;
            if *matched == PREFACE.len() {
                self.require(
                    self.versions.http2,
                    "the client speaks HTTP/2, which is turned off or follows HTTP/1",
                )?;
                self.protocol = Protocol::Http2(Box::new(Http2::new()));
                bytes = &bytes[count..];
            }
        }
        if let Protocol::Http2(http2) = &mut self.protocol {
            http2.note_read(bytes);
        }
        Ok(())
    }

    /// hyper-util ignores `http1_only` and `http2_only` on a connection that allows upgrades.
    fn require(&mut self, is_spoken: bool, refusal: &'static str) -> io::Result<()> {
        if is_spoken {
            return Ok(());
        }
        self.traffic.refusal = Some(refusal);
        Err(io::Error::new(io::ErrorKind::Unsupported, refusal))
    }

    /// Writes what is left of the wire's own `GOAWAY`, which comes before the handle's next bytes.
    #[inline]
    fn poll_go_away(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.protocol {
            Protocol::Http2(_) => self.poll_write_go_away(cx),
            Protocol::Unknown(_) | Protocol::Http1 => Poll::Ready(Ok(())),
        }
    }

    #[inline(never)]
    fn poll_write_go_away(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Protocol::Http2(http2) = &mut self.protocol {
            // Some TLS streams require a write that had to wait to be repeated with the same bytes.
            let may_begin = !self.is_write_blocked && self.traffic.bytes_written > 0;
            let Some(unsent) = http2.unsent_go_away(may_begin) else {
                break;
            };
            if ready!(self.poll_write(cx, unsent))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn poll_write(&mut self, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let write = self.stream()?.poll_write(cx, buf);
        self.note_write(cx, &write, &[IoSlice::new(buf)]);
        write
    }

    /// Notes the outcome of a write from `slices`.
    #[inline(always)]
    fn note_write(
        &mut self,
        cx: &Context<'_>,
        write: &Poll<io::Result<usize>>,
        slices: &[IoSlice],
    ) {
        self.is_write_blocked = write.is_pending();
        match write {
            Poll::Pending => remember(&mut self.writer, cx.waker()),
            Poll::Ready(Err(error)) => self.note_failure(error),
            Poll::Ready(Ok(count)) => {
                self.traffic.bytes_written += *count as u64;
                if let Protocol::Http2(http2) = &mut self.protocol {
                    let mut left = *count;
                    for slice in slices {
                        let written = &slice[..left.min(slice.len())];
                        http2.note_written(written);
                        left -= written.len();
                    }
                }
            }
        }
        if self.is_write_watched {
            self.wake_watcher();
        }
    }

    /// Notes the outcome of a flush or a shutdown. hyper flushes even while a write is stuck, so one
    /// that is ready says nothing of that write.
    fn note_flush(&mut self, cx: &Context<'_>, flush: &Poll<io::Result<()>>) {
        self.is_flush_blocked = flush.is_pending();
        if flush.is_pending() {
            remember(&mut self.writer, cx.waker());
            if self.is_write_watched {
                self.wake_watcher();
            }
        }
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_shut_down {
            return Poll::Ready(Ok(()));
        }
        let shutdown = self.stream()?.poll_shutdown(cx);
        self.note_flush(cx, &shutdown);
        self.is_shut_down = matches!(shutdown, Poll::Ready(Ok(())));
        shutdown
    }
}
