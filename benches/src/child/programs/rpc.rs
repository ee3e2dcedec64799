//! Pairs of tasks that call each other over channels, with a timeout on both ends.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::clients::{self, Client};
use crate::job::{Job, Reply};
use crate::timers::Timeouts;

pub const PAIRS: usize = 1_000;
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);
pub const RECEIVE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn run<T: Timeouts>(job: &Job, runtime: &Runtime, timeouts: &T) -> Result<Reply> {
    let connect = |_| {
        let ((requests, incoming), (outgoing, replies)) = (channel(1), channel(1));
        runtime.spawn(serve(timeouts.clone(), incoming, outgoing));
        Caller {
            timeouts: timeouts.clone(),
            requests,
            replies,
            calls: 0,
        }
    };
    clients::measure(job, runtime, (0..PAIRS).map(connect).collect())
}

struct Caller<T> {
    timeouts: T,
    requests: Sender<u64>,
    replies: Receiver<u64>,
    calls: u64,
}

impl<T: Timeouts> Client for Caller<T> {
    async fn call(&mut self) {
        let call = async {
            self.requests.send(self.calls).await.ok()?;
            self.replies.recv().await
        };
        let reply = T::in_time(self.timeouts.timeout(CALL_TIMEOUT, call).await);
        assert_eq!(reply.expect("a call timed out"), Some(self.calls));
        self.calls += 1;
    }
}

async fn serve<T: Timeouts>(timeouts: T, mut requests: Receiver<u64>, replies: Sender<u64>) {
    while let Some(request) = T::in_time(timeouts.timeout(RECEIVE_TIMEOUT, requests.recv()).await)
        .expect("a receive timed out")
    {
        replies.send(request).await.expect("the client is waiting");
    }
}
