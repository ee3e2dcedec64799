//! A mio loop that retries UDP requests with a plain `Wheel`: no engine, and no other thread.
//!
//! ```text
//! cargo run --example event_loop
//! ```
//!
//! The loop also plays the server, which ignores request `n` the first `n` times. So requests 0, 1
//! and 2 are answered, and request 3 runs out of attempts.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Token};
use shardwheel::Wheel;

const ATTEMPTS: u8 = 3;
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// What the wheel holds: a request, and when to send it next.
struct Request {
    id: u8,
    attempts: u8,
    due: Instant,
}

fn main() -> io::Result<()> {
    let mut poll = Poll::new()?;
    let mut events = Events::with_capacity(2);
    let (client, server) = (bind(&poll, Token(0))?, bind(&poll, Token(1))?);
    client.connect(server.local_addr()?)?;
    server.connect(client.local_addr()?)?;

    let start = Instant::now();
    let mut wheel = Wheel::new(start, Duration::from_millis(1));
    let mut keys = HashMap::new();
    for id in 0..=ATTEMPTS {
        let request = Request {
            id,
            attempts: 0,
            due: start,
        };
        keys.insert(id, wheel.insert_at(request, start));
    }

    let (mut answered, mut abandoned) = (Vec::new(), Vec::new());
    while let Some(wakeup) = wheel.next_wakeup() {
        // The wheel says how long the loop may sleep.
        let wait = wakeup.saturating_duration_since(Instant::now());
        match poll.poll(&mut events, Some(wait)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }

        while let Some([id, attempt]) = receive(&server)? {
            if attempt > id {
                server.send(&[id, attempt])?;
            }
        }
        // Answers come before timers, so that a late wake-up causes no needless retry.
        while let Some([id, attempt]) = receive(&client)? {
            // For a repeated answer the key is stale, and removes nothing.
            if wheel.remove(keys[&id]).is_some() {
                println!("request {id}: answered on attempt {attempt}");
                answered.push(id);
            }
        }

        let now = Instant::now();
        while let Some(mut request) = wheel.pop_expired(now) {
            let id = request.id;
            assert!(now >= request.due, "request {id} expired early");
            if request.attempts == ATTEMPTS {
                println!("request {id}: no answer to {ATTEMPTS} attempts");
                abandoned.push(id);
                continue;
            }
            request.attempts += 1;
            client.send(&[id, request.attempts])?;
            let due = now + RETRY_AFTER;
            keys.insert(id, wheel.insert_at(Request { due, ..request }, due));
        }
    }

    answered.sort_unstable();
    assert_eq!((answered, abandoned), (vec![0, 1, 2], vec![3]));
    println!("ok");
    Ok(())
}

fn bind(poll: &Poll, token: Token) -> io::Result<UdpSocket> {
    let mut socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    poll.registry()
        .register(&mut socket, token, Interest::READABLE)?;
    Ok(socket)
}

/// The next datagram, if one has arrived: a request's id and the number of the attempt.
fn receive(socket: &UdpSocket) -> io::Result<Option<[u8; 2]>> {
    let mut datagram = [0; 2];
    match socket.recv(&mut datagram) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        received => received.map(|_| Some(datagram)),
    }
}
