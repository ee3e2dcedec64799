//! The server: one thread, one `Poll`, and one `Port`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use shardwheel::{Port, TimerGuard};

const LISTENER: Token = Token(usize::MAX);
const WAKER: Token = Token(usize::MAX - 1);
/// The most timers to run before looking at the sockets again.
const TIMERS_PER_TURN: usize = 256;

#[derive(Default)]
struct State {
    connections: HashMap<Token, Connection>,
    timed_out: usize,
    is_stopping: bool,
}

thread_local! {
    /// A closure must be `Send`, so it cannot hold an `Rc` of this. It finds it here instead, since
    /// it runs on the loop's own thread.
    static STATE: RefCell<State> = RefCell::default();
}

/// Ends the loop. It must be scheduled on the port's timer.
pub fn stop() {
    STATE.with_borrow_mut(|state| state.is_stopping = true);
}

fn time_out(token: Token) {
    STATE.with_borrow_mut(|state| {
        // Closing a connection cancels its timer, and a cancel wins until the task starts.
        let connection = state.connections.remove(&token);
        drop(connection.expect("a closed connection has no timer"));
        state.timed_out += 1;
    });
}

/// Lets the engine's workers interrupt `Poll::poll`.
struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        self.0.wake().expect("the loop can be woken");
    }
}

pub struct Server {
    poll: Poll,
    listener: TcpListener,
    port: Port,
    idle_limit: Duration,
    accepted: usize,
}

impl Server {
    pub fn bind(address: SocketAddr, port: Port, idle_limit: Duration) -> io::Result<Self> {
        let (poll, mut listener) = (Poll::new()?, TcpListener::bind(address)?);
        (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            poll,
            listener,
            port,
            idle_limit,
            accepted: 0,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until [`stop`], and returns how many connections timed out.
    pub fn run(mut self) -> io::Result<usize> {
        let waker = PollWaker(mio::Waker::new(self.poll.registry(), WAKER)?);
        let waker = Waker::from(Arc::new(waker));
        let mut events = Events::with_capacity(1024);
        while !STATE.with_borrow(|state| state.is_stopping) {
            // The port says how long the loop may sleep, and uses the waker if that changes.
            let due = self.port.next_due(&waker);
            let wait = due.map(|due| due.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, wait) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            // Sockets come before timers, so bytes that arrived in time put the timeout off even if
            // the loop woke late.
            for event in &events {
                match event.token() {
                    LISTENER => self.accept()?,
                    WAKER => {}
                    token => self.serve(token),
                }
            }
            self.port.run_due(TIMERS_PER_TURN);
        }
        Ok(STATE.take().timed_out)
    }

    fn accept(&mut self) -> io::Result<()> {
        loop {
            let mut stream = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                accepted => accepted?.0,
            };
            let (token, interest) = (
                Token(self.accepted),
                Interest::READABLE | Interest::WRITABLE,
            );
            self.accepted += 1;
            self.poll
                .registry()
                .register(&mut stream, token, interest)?;
            let idle = (self.port.timer()).schedule(self.idle_limit, move || time_out(token))?;
            let connection = Connection {
                stream,
                unsent: Vec::new(),
                idle: idle.cancel_on_drop(),
            };
            STATE.with_borrow_mut(|state| state.connections.insert(token, connection));
        }
    }

    fn serve(&self, token: Token) {
        STATE.with_borrow_mut(|state| {
            let Some(connection) = state.connections.get_mut(&token) else {
                return;
            };
            match connection.echo(self.idle_limit) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => drop(state.connections.remove(&token)),
            }
        });
    }
}

struct Connection {
    stream: TcpStream,
    unsent: Vec<u8>,
    idle: TimerGuard,
}

impl Connection {
    /// Sends back what it reads, until the peer hangs up or there is an error such as `WouldBlock`.
    fn echo(&mut self, idle_limit: Duration) -> io::Result<()> {
        let mut buffer = [0; 4096];
        loop {
            if self.unsent.is_empty() {
                match self.stream.read(&mut buffer)? {
                    0 => return Ok(()),
                    count => self.unsent.extend(&buffer[..count]),
                }
            } else {
                let count = self.stream.write(&self.unsent)?;
                self.unsent.drain(..count);
            }
            self.idle.reset(idle_limit);
        }
    }
}
