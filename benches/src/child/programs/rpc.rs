//! Pairs of tasks that call each other over channels, with a timeout on both ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::child::mark;
use crate::job::{BEGIN, END, Job, Reply};
use crate::timers::Timeouts;

const PAIRS: usize = 1_000;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn run<T: Timeouts>(job: &Job, runtime: &Runtime, timeouts: &T) -> Result<Reply> {
    let connect = |_| {
        let ((requests, incoming), (outgoing, replies)) = (channel(1), channel(1));
        runtime.spawn(serve(timeouts.clone(), incoming, outgoing));
        Client {
            timeouts: timeouts.clone(),
            requests,
            replies,
            calls: 0,
        }
    };
    let calls = |clients: &[Client<T>]| clients.iter().map(|client| client.calls).sum::<u64>();

    let clients = call_for(job.warm_up_ns, runtime, (0..PAIRS).map(connect).collect())?;
    let warm_up_calls = calls(&clients);
    mark(BEGIN)?;
    let clients = call_for(job.span_ns, runtime, clients)?;
    mark(END)?;
    Ok(Reply {
        ops: calls(&clients) - warm_up_calls,
        ..Reply::default()
    })
}

/// Runs each client as a task for a while, and hands them back.
fn call_for<T: Timeouts>(
    nanoseconds: u64,
    runtime: &Runtime,
    clients: Vec<Client<T>>,
) -> Result<Vec<Client<T>>> {
    let stop = Arc::new(AtomicBool::new(false));
    let start = |client: Client<T>| runtime.spawn(client.call_until(stop.clone()));
    let tasks: Vec<_> = clients.into_iter().map(start).collect();
    thread::sleep(Duration::from_nanos(nanoseconds));
    stop.store(true, Relaxed);
    let clients = tasks.into_iter().map(|task| Ok(runtime.block_on(task)?));
    clients.collect()
}

struct Client<T> {
    timeouts: T,
    requests: Sender<u64>,
    replies: Receiver<u64>,
    calls: u64,
}

impl<T: Timeouts> Client<T> {
    /// Makes at least one call.
    async fn call_until(mut self, stop: Arc<AtomicBool>) -> Self {
        loop {
            let call = async {
                self.requests.send(self.calls).await.ok()?;
                self.replies.recv().await
            };
            let reply = T::in_time(self.timeouts.timeout(CALL_TIMEOUT, call).await);
            assert_eq!(reply.expect("a call timed out"), Some(self.calls));
            self.calls += 1;
            if stop.load(Relaxed) {
                return self;
            }
        }
    }
}

async fn serve<T: Timeouts>(timeouts: T, mut requests: Receiver<u64>, replies: Sender<u64>) {
    while let Some(request) = T::in_time(timeouts.timeout(RECEIVE_TIMEOUT, requests.recv()).await)
        .expect("a receive timed out")
    {
        replies.send(request).await.expect("the client is waiting");
    }
}
