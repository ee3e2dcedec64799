//! The stream that users see.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::limits::{Limits, Operation};

pin_project_lite::pin_project! {
    /// A stream whose reads and writes fail when it has been idle or stuck for too long.
    ///
    /// The error's kind is [`TimedOut`](io::ErrorKind::TimedOut), and its message says which limit
    /// it was. Only an operation that would have to wait fails, so nothing is lost, and the stream
    /// can be used again: the next operation has that whole limit. A read or write that makes
    /// progress only notes the time. Each limit allows for a stall as a
    /// [`Timeout`](crate::time::Timeout) does.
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
    ///     .write_timeout(Duration::from_secs(10));
    ///
    /// let error = socket.read_u8().await.unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::TimedOut);
    /// assert_eq!(error.to_string(), "idle timeout: no byte has moved for 5ms");
    /// # }
    /// ```
    #[derive(Debug)]
    pub struct TimeoutStream<S> {
        #[pin]
        stream: S,
        limits: Limits,
    }
}

impl<S> TimeoutStream<S> {
    /// Wraps `stream`, with no limit yet.
    #[must_use]
    pub fn new(stream: S) -> Self {
        let limits = Limits::default();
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
        self.set_idle(Some(limit));
        self
    }

    /// Fails a read that has waited for `limit`. Time between reads does not count.
    ///
    /// A stream is not told when a read is dropped, as by `select!`, so a read that follows within
    /// the limit carries on the dropped read's wait. If the limit passes with no read waiting, the
    /// next read starts afresh. That happens at most once between two bytes read, so a loop that
    /// keeps dropping reads still notices a dead peer. Under an HTTP client, which always has a read
    /// waiting, use [`Self::idle`].
    ///
    /// # Panics
    /// Outside a tokio runtime, or in one that has no time driver.
    #[must_use]
    #[track_caller]
    pub fn read_timeout(mut self, limit: Duration) -> Self {
        self.set_read_timeout(Some(limit));
        self
    }

    /// Fails a write, flush or shutdown that has waited for `limit`. Time between them does not
    /// count. One that is dropped is treated as a [dropped read](Self::read_timeout) is.
    ///
    /// # Panics
    /// Outside a tokio runtime, or in one that has no time driver.
    #[must_use]
    #[track_caller]
    pub fn write_timeout(mut self, limit: Duration) -> Self {
        self.set_write_timeout(Some(limit));
        self
    }

    /// Changes or removes the limit of [`Self::idle`], as after a handshake. It counts from now.
    ///
    /// # Panics
    /// As [`Self::idle`] does.
    #[track_caller]
    pub fn set_idle(&mut self, limit: Option<Duration>) {
        self.limits.set_idle(limit);
    }

    /// Changes or removes the limit of [`Self::read_timeout`]. A wait in progress counts from now.
    ///
    /// # Panics
    /// As [`Self::read_timeout`] does.
    #[track_caller]
    pub fn set_read_timeout(&mut self, limit: Option<Duration>) {
        self.limits.set_wait(Operation::Read, limit);
    }

    /// Changes or removes the limit of [`Self::write_timeout`]. A wait in progress counts from now.
    ///
    /// # Panics
    /// As [`Self::write_timeout`] does.
    #[track_caller]
    pub fn set_write_timeout(&mut self, limit: Option<Duration>) {
        self.limits.set_wait(Operation::Write, limit);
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
        let had_budget = coop::has_budget_remaining();
        let Poll::Ready(written) = write(this.stream, cx) else {
            return this.limits.poll(cx, Operation::Write, had_budget).map(Err);
        };
        this.limits.write_ended(matches!(written, Ok(1..)));
        Poll::Ready(written)
    }

    #[inline]
    fn poll_flush_with(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        flush: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<()>> {
        let this = self.project();
        let had_budget = coop::has_budget_remaining();
        let Poll::Ready(flushed) = flush(this.stream, cx) else {
            return this.limits.poll(cx, Operation::Flush, had_budget).map(Err);
        };
        this.limits.flush_ended(flushed.is_ok());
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
        let had_budget = coop::has_budget_remaining();
        let filled = buf.filled().len();
        let Poll::Ready(read) = this.stream.poll_read(cx, buf) else {
            return this.limits.poll(cx, Operation::Read, had_budget).map(Err);
        };
        this.limits.read_ended(buf.filled().len() > filled);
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
