//! The stream under the wire's lock, and noting each read and write that passes.

use std::io::{self, Cursor, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use hyper::body::Buf;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::task::coop;

use super::boundary::Boundary;
use super::streams::Http2;
use super::{Failure, Release, Stream, Traffic, Versions, is_line_end, remember};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// More than a socket's buffer holds. Without a bound, a live peer could keep a close reading.
const MAX_UNREAD: u64 = 64 << 20;

pub(super) enum Protocol {
    /// So many bytes have come, and all match HTTP/2's preface.
    Unknown(usize),
    Http1,
    Http2(Box<Http2>),
}

pub(super) struct Shared {
    /// The stream, or else what to tell its user.
    pub(super) stream: Result<Box<dyn Stream>, Closed>,
    pub(super) versions: Versions,
    pub(super) protocol: Protocol,
    pub(super) traffic: Traffic,
    pub(super) is_write_blocked: bool,
    pub(super) is_flush_blocked: bool,
    /// How many reads have had to wait.
    pub(super) waits: u64,
    pub(super) boundary: Boundary,
    is_shut_down: bool,
    /// What has been taken from the stream for the handle: the bytes that ended a rest, or those that
    /// had come when the stream was closed under the app.
    pub(super) unread: Cursor<Vec<u8>>,
    /// The tasks that last had to wait. Closing a socket wakes nobody.
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    /// The connection's task, after an upgrade. A failure, the end of the reads or the handle's drop
    /// wakes it.
    pub(super) watcher: Option<Waker>,
    /// Whether the next write wakes the watcher too.
    pub(super) is_write_watched: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Closed {
    pub(super) kind: io::ErrorKind,
    pub(super) reason: &'static str,
    /// The peer had ended its direction in the ordinary way, so reads end and do not fail.
    pub(super) has_peer_finished: bool,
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

impl Shared {
    pub(super) fn new(versions: Versions) -> Self {
        Self {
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
        }
    }

    #[inline]
    pub(super) fn stream(&mut self) -> io::Result<Pin<&mut dyn Stream>> {
        match &mut self.stream {
            Ok(stream) => Ok(Pin::new(&mut **stream)),
            Err(closed) => Err(closed.error()),
        }
    }

    pub(super) fn wake_watcher(&mut self) {
        if let Some(watcher) = self.watcher.take() {
            watcher.wake();
        }
    }

    #[cold]
    pub(super) fn note_failure(&mut self, error: &io::Error) {
        self.traffic.failure.get_or_insert(Failure::of(error));
        self.wake_watcher();
    }

    /// Takes what is ready to be read. The peer was told that it had arrived, so the app must get it.
    pub(super) fn keep_unread(&mut self) {
        let Ok(stream) = &mut self.stream else {
            return;
        };
        let mut stream = stream.take(MAX_UNREAD);
        _ = coop::unconstrained(stream.read_to_end(self.unread.get_mut())).now_or_never();
    }

    /// Reads for the handle.
    #[inline(always)]
    pub(super) fn poll_deliver(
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
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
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
    pub(super) fn poll_go_away(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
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
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = self.stream()?.poll_write(cx, buf);
        self.note_write(cx, &write, &[IoSlice::new(buf)]);
        write
    }

    /// Notes the outcome of a write from `slices`.
    #[inline(always)]
    pub(super) fn note_write(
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
    pub(super) fn note_flush(&mut self, cx: &Context<'_>, flush: &Poll<io::Result<()>>) {
        self.is_flush_blocked = flush.is_pending();
        if flush.is_pending() {
            remember(&mut self.writer, cx.waker());
            if self.is_write_watched {
                self.wake_watcher();
            }
        }
    }

    pub(super) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_shut_down {
            return Poll::Ready(Ok(()));
        }
        let shutdown = self.stream()?.poll_shutdown(cx);
        self.note_flush(cx, &shutdown);
        self.is_shut_down = matches!(shutdown, Poll::Ready(Ok(())));
        shutdown
    }
}
