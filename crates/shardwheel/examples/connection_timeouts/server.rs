//! An echo server that closes idle connections. This is the part to learn from.
//!
//! Each connection has one timer: scheduled on accept, reset on every read, and cancelled by its
//! guard on close. The event loop never computes a timeout of its own.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use shardwheel::{Timer, TimerGuard};

use crate::log::Log;

/// How long a connection may stay silent.
pub const IDLE: Duration = Duration::from_secs(2);

/// An event with this token ends [`serve`].
pub const STOP: Token = Token(0);
const LISTENER: Token = Token(1);

struct Connection {
    stream: Arc<TcpStream>,
    peer: SocketAddr,
    idle: TimerGuard,
}

impl Connection {
    fn open(stream: TcpStream, peer: SocketAddr, timer: &Timer, log: &Log) -> io::Result<Self> {
        let stream = Arc::new(stream);
        let close = {
            let (stream, log) = (Arc::clone(&stream), log.clone());
            // This runs on the engine's pool. The event loop then reads the end of the stream.
            move || {
                let slow = log.timed_out(peer);
                // It fails only if the peer has gone already.
                let _ = stream.shutdown(Shutdown::Both);
                if slow {
                    // As a write to a slow database would. It delays no other timeout.
                    thread::sleep(Duration::from_secs(1));
                }
            }
        };
        log.heard(peer, Instant::now());
        let idle = timer.schedule(IDLE, close).map_err(io::Error::other)?;
        Ok(Self {
            stream,
            peer,
            idle: idle.cancel_on_drop(),
        })
    }

    /// Echoes all that has arrived. False if the connection is over.
    fn echo(&self, log: &Log) -> bool {
        let mut stream = &*self.stream;
        let mut buffer = [0; 1024];
        loop {
            let length = match stream.read(&mut buffer) {
                Ok(0) => return false,
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            };
            let now = Instant::now();
            // A reset wins until the moment the timeout starts, so there is no race to handle.
            if !self.idle.reset(IDLE) {
                return false;
            }
            log.heard(self.peer, now);
            // There is no output queue: a peer that lets its socket fill up is dropped.
            if stream.write_all(&buffer[..length]).is_err() {
                return false;
            }
        }
    }
}

/// Serves `listener` until `poll` reports [`STOP`].
pub fn serve(
    mut poll: Poll,
    mut listener: TcpListener,
    timer: &Timer,
    log: &Log,
) -> io::Result<()> {
    let registry = poll.registry().try_clone()?;
    registry.register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut events = Events::with_capacity(1024);
    let mut connections = HashMap::new();
    let mut token = LISTENER;
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for event in &events {
            match event.token() {
                STOP => return Ok(()),
                LISTENER => loop {
                    let (mut stream, peer) = match listener.accept() {
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        accepted => accepted?,
                    };
                    token.0 += 1;
                    registry.register(&mut stream, token, Interest::READABLE)?;
                    connections.insert(token, Connection::open(stream, peer, timer, log)?);
                },
                ready => {
                    if connections.get(&ready).is_some_and(|open| !open.echo(log)) {
                        connections.remove(&ready);
                    }
                }
            }
        }
    }
}
