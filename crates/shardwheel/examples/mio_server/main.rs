//! A mio echo server whose timeouts run on its own loop, through a `Port`.
//!
//! ```text
//! cargo run --example mio_server
//! ```
//!
//! The engine's workers keep the timers, but each one's closure runs on the loop's thread, between
//! two polls. So the connections need no lock, and a timeout cannot race with a read. The server is
//! in `server.rs`. This file plays its clients, and checks what they see.

mod server;

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use server::Server;

const IDLE_LIMIT: Duration = Duration::from_secs(1);
/// How long a client waits for something that must happen.
const PATIENCE: Duration = Duration::from_secs(30);
/// Of each kind.
const CLIENTS: usize = 10;

fn main() -> io::Result<()> {
    let port = shardwheel::global().port();
    let timer = port.timer().clone();
    let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), port, IDLE_LIMIT)?;
    let address = server.address()?;
    let server = thread::spawn(|| server.run());

    let kinds = [stay_silent, talk_then_stay_silent, talk_then_hang_up];
    let clients = kinds.repeat(CLIENTS).into_iter();
    let clients = Vec::from_iter(clients.map(|client| thread::spawn(move || client(address))));
    for client in clients {
        client.join().expect("a client saw the wrong thing")?;
    }

    // Any thread may schedule on the port's timer, and the task runs on the server's loop.
    timer.schedule(Duration::ZERO, server::stop)?;
    let timed_out = server.join().expect("the server panicked")?;
    println!("{timed_out} of {} connections timed out", 3 * CLIENTS);
    assert_eq!(timed_out, 2 * CLIENTS);
    // A connection that its client closed took its timer with it.
    assert_eq!(timer.pending(), 0);
    println!("ok");
    Ok(())
}

fn stay_silent(address: SocketAddr) -> io::Result<()> {
    let start = Instant::now();
    expect_timeout(connect(address)?, start)
}

fn talk_then_stay_silent(address: SocketAddr) -> io::Result<()> {
    let mut stream = connect(address)?;
    let last_word = talk(&mut stream, 2 * IDLE_LIMIT)?;
    expect_timeout(stream, last_word)
}

fn talk_then_hang_up(address: SocketAddr) -> io::Result<()> {
    talk(&mut connect(address)?, IDLE_LIMIT / 2).map(drop)
}

fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Pings the server for `span`, and returns an instant just before the last ping.
fn talk(stream: &mut TcpStream, span: Duration) -> io::Result<Instant> {
    let end = Instant::now() + span;
    loop {
        let (sent, mut echo) = (Instant::now(), [0; 4]);
        stream.write_all(b"ping")?;
        stream.read_exact(&mut echo)?;
        assert_eq!(&echo, b"ping");
        if sent >= end {
            return Ok(sent);
        }
        thread::sleep(IDLE_LIMIT / 20);
    }
}

fn expect_timeout(mut stream: TcpStream, last_active: Instant) -> io::Result<()> {
    assert_eq!(stream.read(&mut [0])?, 0, "the server closes it");
    assert!(last_active.elapsed() >= IDLE_LIMIT, "it was closed early");
    Ok(())
}
