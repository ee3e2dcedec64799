//! A key-value server on loopback, which speaks Redis's inline form. Each command is read under an
//! idle timeout, and each call to the store has a deadline. The main thread plays all the clients.

use std::io::{Read, Write};
use std::net::{self, Ipv4Addr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::store::{self, KEYS, Store, VALUE};
use crate::job::{BEGIN, END, Job, Reply, mark};
use crate::timers::Timeouts;

const CLIENTS: usize = 32;
const STORES: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Each client keeps `depth` commands in flight.
pub fn run(job: &Job, runtime: &Runtime, timeouts: &impl Timeouts, depth: usize) -> Result<Reply> {
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let stores: Vec<_> = (0..STORES).map(|_| Store::start(runtime)).collect();
    let mut clients = Vec::new();
    for store in stores.iter().cycle().take(CLIENTS) {
        let client = net::TcpStream::connect(listener.local_addr()?)?;
        let (socket, _) = runtime.block_on(listener.accept())?;
        client.set_nodelay(true)?;
        socket.set_nodelay(true)?;
        runtime.spawn(serve(timeouts.clone(), socket, store.clone()));
        clients.push(client);
    }
    let mut rng = Rng::with_seed(0);
    let command = |_| [&b"GET "[..], &store::key(rng.usize(..KEYS)), b"\r\n"].concat();
    let commands: Vec<u8> = (0..depth).flat_map(command).collect();
    let expected = VALUE.repeat(depth);

    ask_for(job.warm_up, &clients, &commands, &expected)?;
    mark(BEGIN)?;
    let batches = ask_for(job.span, &clients, &commands, &expected)?;
    mark(END)?;
    Ok(Reply::of((batches * depth) as u64))
}

/// Sends each client's commands again as soon as it has their replies. Returns the batches answered.
fn ask_for(
    span: Duration,
    clients: &[net::TcpStream],
    commands: &[u8],
    expected: &[u8],
) -> Result<usize> {
    let (end, mut batches) = (Instant::now() + span, 0);
    let mut replies = vec![0; expected.len()];
    clients
        .iter()
        .try_for_each(|mut client| client.write_all(commands))?;
    loop {
        let is_last = Instant::now() >= end;
        for mut client in clients {
            client.read_exact(&mut replies)?;
            ensure!(replies == expected, "the server gave a wrong reply");
            if !is_last {
                client.write_all(commands)?;
            }
        }
        batches += clients.len();
        if is_last {
            return Ok(batches);
        }
    }
}

async fn serve<T: Timeouts>(timeouts: T, socket: TcpStream, store: Store) {
    let (mut socket, mut line, mut replies) = (BufReader::new(socket), Vec::new(), Vec::new());
    loop {
        let read = timeouts.timeout(IDLE_TIMEOUT, socket.read_until(b'\n', &mut line));
        let Ok(1..) = T::in_time(read.await).expect("a client timed out") else {
            return;
        };
        let key = line.trim_ascii_end().strip_prefix(b"GET ");
        let key = key
            .and_then(|key| key.try_into().ok())
            .expect("the command is a GET");
        replies.extend_from_slice(&store.get(&timeouts, key).await);
        line.clear();
        if socket.buffer().is_empty() {
            socket
                .write_all(&replies)
                .await
                .expect("the client is reading");
            replies.clear();
        }
    }
}
