//! A TCP echo server that closes idle connections while a million other timers are pending.
//!
//! ```text
//! cargo run --release --example connection_timeouts
//! ```
//!
//! Read `server.rs` first: the other files only drive it and check it. The run takes about ten
//! seconds, and fails if a timer was early or lost, or if the wrong connection was closed.

mod background;
mod clients;
mod file_limit;
mod log;
mod server;
mod verdict;

use std::error::Error;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use mio::net::TcpListener;
use mio::{Poll, Waker};
use shardwheel::Engine;

use crate::log::Log;
use crate::verdict::Verdict;

const MOST_CONNECTIONS: usize = 5_000;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let count = file_limit::connections(MOST_CONNECTIONS)?;
    let engine = Engine::new()?;
    let timer = engine.timer();

    let start = Instant::now();
    background::schedule(timer)?;
    let (pending, took) = (timer.pending(), start.elapsed());
    println!("scheduled {pending} other timers in {took:.0?}");

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.local_addr()?;
    let poll = Poll::new()?;
    let stop = Waker::new(poll.registry(), server::STOP)?;
    let log = Log::default();
    let server = thread::spawn({
        let (timer, log) = (timer.clone(), log.clone());
        move || server::serve(poll, listener, &timer, &log)
    });
    let idle = server::IDLE;
    println!("{count} clients of {address}, idle timeout {idle:?}; half will fall silent\n");

    let clients = clients::run(address, count, |clients| {
        let closed = clients.iter().filter(|client| client.closed).count();
        println!(
            "{:>5.1} s  {:>4} open  {closed:>4} closed  {} timers pending",
            start.elapsed().as_secs_f64(),
            count - closed,
            timer.pending(),
        );
    });
    stop.wake()?;
    server.join().map_err(|_| "the server panicked")??;
    let unfired = engine.shutdown().unfired.len();

    let verdict = Verdict::new(&clients?, &log.records(), unfired);
    println!("\n{verdict}");
    Ok(ExitCode::from(u8::from(!verdict.passed())))
}
