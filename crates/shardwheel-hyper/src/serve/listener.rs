//! Where connections come from.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// A source of connections for [`serve`](super::serve).
///
/// Every limit holds for any listener. If [`Io`](Self::Io) is tokio's `TcpStream`, `serve` also sets
/// its options and asks the kernel whether its peer is alive. So wrap a socket, as for TLS, in
/// [`handshake`](super::Serve::handshake) and not here, where a slow client would hold up the others.
///
/// ```
/// use std::io;
/// use std::net::SocketAddr;
/// use tokio::net::{TcpListener, TcpStream};
///
/// /// Turns away clients on other hosts.
/// struct LocalOnly(TcpListener);
///
/// impl shardwheel_hyper::Listener for LocalOnly {
///     type Io = TcpStream;
///     type Addr = SocketAddr;
///
///     async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
///         loop {
///             let (socket, peer) = self.0.accept().await?;
///             if peer.ip().is_loopback() {
///                 return Ok((socket, peer));
///             }
///         }
///     }
///
///     fn local_addr(&self) -> io::Result<SocketAddr> {
///         self.0.local_addr()
///     }
/// }
/// ```
pub trait Listener: Send + 'static {
    /// A connection.
    type Io: AsyncRead + AsyncWrite + Send + Unpin + 'static;
    /// An address, which `make_service` and `on_close` are given.
    type Addr: Clone + Send + 'static;

    /// The next connection, and its peer's address. Dropping the future must lose no connection.
    ///
    /// # Errors
    /// Any. `serve` logs the error, and tries again after a pause.
    fn accept(&mut self) -> impl Future<Output = io::Result<(Self::Io, Self::Addr)>> + Send;

    /// The address that it listens on.
    ///
    /// # Errors
    /// If the system cannot tell.
    fn local_addr(&self) -> io::Result<Self::Addr>;
}

impl Listener for TcpListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> io::Result<(Self::Io, Self::Addr)> {
        Self::accept(self).await
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        Self::local_addr(self)
    }
}

#[cfg(unix)]
impl Listener for tokio::net::UnixListener {
    type Io = tokio::net::UnixStream;
    type Addr = tokio::net::unix::SocketAddr;

    async fn accept(&mut self) -> io::Result<(Self::Io, Self::Addr)> {
        Self::accept(self).await
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        Self::local_addr(self)
    }
}
