//! The stream that users see.

use std::io::{self, IoSlice};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::direction::Direction;
use super::limit::Limit;

pin_project_lite::pin_project! {
    /// A stream whose reads and writes fail when it has been idle or stuck for too long.
    ///
    /// The error's kind is [`TimedOut`](io::ErrorKind::TimedOut), and its message says which limit
    /// it was. Only an operation that would have to wait fails, so nothing is lost, and the stream
    /// can be used again. A read or write that makes progress only notes the time.
    ///
    /// It can be [split](tokio::io::split) between two tasks. With TLS, put it underneath, so that
    /// it covers the handshake too.
    ///
    /// ```
    /// use std::io::ErrorKind;
    /// use std::time::Duration;
    /// use shardwheel_tokio::io::TimeoutStream;
    /// use tokio::io::AsyncReadExt;
    ///
    /// # #[tokio::main] async fn main() {
    /// let (socket, _silent_peer) = tokio::io::duplex(64);
    /// let mut socket = TimeoutStream::new(socket)
    ///     .idle(Duration::from_millis(5))
    ///     .write(Duration::from_secs(10));
    ///
    /// let error = socket.read_u8().await.unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::TimedOut);
    /// assert_eq!(error.to_string(), "idle timeout: no byte has moved for 5ms");
    /// # }
    /// ```
    ///
    /// [`read`](Self::read) and [`write`](Self::write) set limits, and hide tokio's methods of
    /// those names. To call tokio's, borrow the stream first: `(&mut stream).read(&mut buffer)`.
    /// The others, such as `read_exact` and `write_all`, are called as usual.
    #[derive(Debug)]
    pub struct TimeoutStream<S> {
        #[pin]
        stream: S,
        limits: Limits,
    }
}

#[derive(Debug)]
struct Limits {
    reads: Direction,
    writes: Direction,
    /// A flush or shutdown has said `Pending`, and none has finished since.
    is_flushing: bool,
}

impl Limits {
    #[inline]
    fn touch(&mut self) {
        self.reads.touch();
        self.writes.touch();
    }
}

impl<S> TimeoutStream<S> {
    /// Wraps `stream`, with no limit yet.
    #[must_use]
    pub fn new(stream: S) -> Self {
        let limits = Limits {
            reads: Direction::new("read"),
            writes: Direction::new("write"),
            is_flushing: false,
        };
        Self { stream, limits }
    }

    /// Fails any operation that has to wait, once no byte has moved in either direction for `limit`.
    ///
    /// The limit counts from now.
    ///
    /// # Panics
    /// Outside a tokio runtime, or in one that has no time driver.
    #[must_use]
    #[track_caller]
    pub fn idle(mut self, limit: Duration) -> Self {
        self.limits.reads.idle = Some(Limit::new(limit));
        self.limits.writes.idle = Some(Limit::new(limit));
        self
    }

    /// Fails a read that has waited for `limit`. Time between reads does not count.
    ///
    /// A stream cannot tell when a read is cancelled, as by `select!`, so the next read carries on
    /// that one's wait.
    ///
    /// This hides tokio's `read`, so borrow the stream to call that one:
    ///
    /// ```
    /// use std::time::Duration;
    /// use shardwheel_tokio::io::TimeoutStream;
    /// use tokio::io::AsyncReadExt;
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let mut stream = TimeoutStream::new(&b"hello"[..]).read(Duration::from_secs(10));
    /// let mut buffer = [0; 64];
    /// assert_eq!((&mut stream).read(&mut buffer).await?, 5);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    /// Outside a tokio runtime, or in one that has no time driver.
    #[must_use]
    #[track_caller]
    pub fn read(mut self, limit: Duration) -> Self {
        self.limits.reads.wait = Some(Box::new(Limit::new(limit)));
        self
    }

    /// Fails a write, flush or shutdown that has waited for `limit`, counted as for [`Self::read`].
    ///
    /// This hides tokio's `write`, so call that one as `(&mut stream).write(bytes)`.
    ///
    /// # Panics
    /// Outside a tokio runtime, or in one that has no time driver.
    #[must_use]
    #[track_caller]
    pub fn write(mut self, limit: Duration) -> Self {
        self.limits.writes.wait = Some(Box::new(Limit::new(limit)));
        self
    }

    /// The inner stream.
    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    /// The inner stream. Bytes that are moved through it do not count as activity.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.stream
    }

    /// Drops the limits, and returns the inner stream.
    pub fn into_inner(self) -> S {
        self.stream
    }

    #[inline]
    fn poll_write_with(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        let (limits, had_budget) = (this.limits, coop::has_budget_remaining());
        let Poll::Ready(written) = write(this.stream, cx) else {
            let passed = limits.writes.poll_limits(cx, had_budget, &limits.reads);
            return passed.map(Err);
        };
        limits.writes.end_wait();
        if matches!(written, Ok(1..)) {
            limits.touch();
        }
        Poll::Ready(written)
    }

    #[inline]
    fn poll_flush_with(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        flush: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        let (limits, had_budget) = (this.limits, coop::has_budget_remaining());
        let Poll::Ready(flushed) = flush(this.stream, cx) else {
            limits.is_flushing = true;
            let passed = limits.writes.poll_limits(cx, had_budget, &limits.reads);
            return passed.map(Err);
        };
        // Callers such as hyper flush on every poll, even while a write is stuck. Only a flush that
        // had to wait has moved any bytes.
        if mem::take(&mut limits.is_flushing) {
            limits.writes.end_wait();
            if flushed.is_ok() {
                limits.touch();
            }
        }
        Poll::Ready(flushed)
    }
}

impl<S: AsyncRead> AsyncRead for TimeoutStream<S> {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        let (limits, had_budget) = (this.limits, coop::has_budget_remaining());
        let filled = buf.filled().len();
        let Poll::Ready(read) = this.stream.poll_read(cx, buf) else {
            let passed = limits.reads.poll_limits(cx, had_budget, &limits.writes);
            return passed.map(Err);
        };
        limits.reads.end_wait();
        if buf.filled().len() > filled {
            limits.touch();
        }
        Poll::Ready(read)
    }
}

impl<S: AsyncWrite> AsyncWrite for TimeoutStream<S> {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush_with(cx, S::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush_with(cx, S::poll_shutdown)
    }
}
