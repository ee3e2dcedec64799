//! The load: every client pings twice a second, and every second client falls silent on the way.
//!
//! Time is counted in rounds of pings, so a machine that stalls gets a longer run and not a
//! false verdict.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

const ROUND: Duration = Duration::from_millis(500);
const ROUNDS: usize = 20;
/// Silent clients send between one and this many pings, which leaves time for their timeouts.
const MOST_PINGS: usize = 14;
/// A silent client that is still open after this many rounds has lost its timer.
const LAST_ROUND: usize = 60;
/// Clients ping in groups that fit the listener's backlog.
const GROUP: usize = 100;
const ECHO_WAIT: Duration = Duration::from_secs(30);

pub struct Client {
    stream: TcpStream,
    pub address: SocketAddr,
    /// `None` for a client that never falls silent.
    quota: Option<usize>,
    pub echoes: usize,
    /// Whether it saw the server close the connection.
    pub closed: bool,
}

impl Client {
    fn connect(server: SocketAddr, index: usize) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&server, ECHO_WAIT)?;
        stream.set_read_timeout(Some(ECHO_WAIT))?;
        Ok(Self {
            address: stream.local_addr()?,
            stream,
            quota: (index % 2 == 0).then_some(1 + index / 2 % MOST_PINGS),
            echoes: 0,
            closed: false,
        })
    }

    pub fn falls_silent(&self) -> bool {
        self.quota.is_some()
    }

    fn is_talking(&self) -> bool {
        self.quota.is_none_or(|quota| self.echoes < quota)
    }

    fn message(&self) -> [u8; 4] {
        (u32::from(self.address.port()) << 16 | self.echoes as u32).to_be_bytes()
    }

    fn ping(&mut self) {
        if !self.closed && self.is_talking() {
            self.closed = self.stream.write_all(&self.message()).is_err();
        }
    }

    /// Waits for the echo of a ping or, once silent, looks whether the server has closed.
    fn listen(&mut self) -> io::Result<()> {
        use ErrorKind::{ConnectionAborted, ConnectionReset, UnexpectedEof, WouldBlock};
        if self.closed {
            return Ok(());
        }
        let talking = self.is_talking();
        self.stream.set_nonblocking(!talking)?;
        let mut echo = [0; 4];
        let outcome = self.stream.read_exact(&mut echo);
        match outcome.map_err(|error| error.kind()) {
            Ok(()) if talking && echo == self.message() => self.echoes += 1,
            Err(WouldBlock) if !talking => {}
            Err(UnexpectedEof | ConnectionReset | ConnectionAborted) => self.closed = true,
            outcome => {
                let fault = format!("{} got a bad echo: {outcome:?}, {echo:?}", self.address);
                return Err(io::Error::other(fault));
            }
        }
        Ok(())
    }
}

/// Runs `count` clients, and calls `progress` about once a second. They come back still connected.
pub fn run(
    server: SocketAddr,
    count: usize,
    mut progress: impl FnMut(&[Client]),
) -> io::Result<Vec<Client>> {
    let mut clients = Vec::with_capacity(count);
    let pace = ROUND / count.div_ceil(GROUP) as u32;
    for round in 1..=LAST_ROUND {
        for first in (0..count).step_by(GROUP) {
            let start = Instant::now();
            let end = count.min(first + GROUP);
            for index in clients.len()..end {
                clients.push(Client::connect(server, index)?);
            }
            let group = &mut clients[first..end];
            group.iter_mut().for_each(Client::ping);
            group.iter_mut().try_for_each(Client::listen)?;
            thread::sleep(pace.saturating_sub(start.elapsed()));
        }
        if round % 2 == 0 {
            progress(&clients);
        }
        let settled = |client: &Client| client.closed || !client.falls_silent();
        if round >= ROUNDS && clients.iter().all(settled) {
            break;
        }
    }
    Ok(clients)
}
