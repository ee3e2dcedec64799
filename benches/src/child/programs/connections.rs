//! A task for each connection, which postpones its idle timeout at every message.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::yield_now;

use crate::child::ring::{TIMEOUT, random_index};
use crate::job::{BEGIN, END, Job, Reply, mark};
use crate::timers::Sleeper;

/// The messages that arrive together, as from one look at the sockets.
const BURST: usize = 50;

pub fn run(job: &Job, runtime: &Runtime, sleeper: &(impl Sleeper + Clone)) -> Result<Reply> {
    let connect = |_| {
        let (peer, messages) = channel(8);
        runtime.spawn(serve(sleeper.clone(), messages));
        peer
    };
    let feed = |peers, span| runtime.block_on(runtime.spawn(feed(peers, span)));
    let (peers, _) = feed((0..job.live).map(connect).collect(), job.warm_up)?;
    mark(BEGIN)?;
    let (_peers, ops) = feed(peers, job.span)?;
    mark(END)?;
    Ok(Reply::of(ops))
}

/// Sends to random connections for `span`. Returns the senders, and the number of messages.
async fn feed(peers: Vec<Sender<()>>, span: Duration) -> (Vec<Sender<()>>, u64) {
    let (end, mut rng, mut sent) = (Instant::now() + span, Rng::new(), 0);
    loop {
        for _ in 0..BURST {
            let peer = &peers[random_index(&mut rng, peers.len())];
            sent += u64::from(peer.try_send(()).is_ok());
        }
        yield_now().await;
        if Instant::now() >= end {
            return (peers, sent);
        }
    }
}

async fn serve(sleeper: impl Sleeper, mut messages: Receiver<()>) {
    let mut idle = pin!(sleeper.after(TIMEOUT));
    // What `select!` does, with the messages first.
    poll_fn(move |cx| {
        while let Poll::Ready(message) = messages.poll_recv(cx) {
            if message.is_none() {
                return Poll::Ready(());
            }
            sleeper.reset(idle.as_mut(), TIMEOUT);
        }
        assert!(
            idle.as_mut().poll(cx).is_pending(),
            "a connection timed out"
        );
        Poll::Pending
    })
    .await;
}
