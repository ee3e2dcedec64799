//! The user's end of a [`Wire`].

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Release, Wire};

/// Copying this much costs less than the kernel's extra work for a vectored write.
const MAX_JOINED: usize = 1024;

/// The stream as hyper and the app see it.
pub(in crate::serve) struct WireHandle {
    pub(super) wire: Arc<Wire>,
    pub(super) is_write_vectored: bool,
}

impl Drop for WireHandle {
    fn drop(&mut self) {
        let mut shared = self.wire.lock();
        shared.traffic.release = Some(if std::thread::panicking() {
            Release::Panicked
        } else {
            Release::Dropped
        });
        shared.wake_watcher();
    }
}

impl AsyncRead for WireHandle {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.wire.lock().poll_deliver(cx, buf)
    }
}

impl AsyncWrite for WireHandle {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.wire.lock();
        ready!(shared.poll_go_away(cx))?;
        shared.poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.wire.lock();
        ready!(shared.poll_go_away(cx))?;
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= MAX_JOINED {
            let mut space = [MaybeUninit::uninit(); MAX_JOINED];
            let mut joined = ReadBuf::uninit(&mut space);
            for buf in bufs {
                joined.put_slice(buf);
            }
            return shared.poll_write(cx, joined.filled());
        }
        let write = shared.stream()?.poll_write_vectored(cx, bufs);
        shared.note_write(cx, &write, bufs);
        write
    }

    fn is_write_vectored(&self) -> bool {
        self.is_write_vectored
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.wire.lock();
        ready!(shared.poll_go_away(cx))?;
        let flush = shared.stream()?.poll_flush(cx);
        shared.note_flush(cx, &flush);
        if let Poll::Ready(Err(error)) = &flush {
            shared.note_failure(error);
        }
        flush
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.wire.lock().poll_shutdown(cx)
    }
}
