//! The rpc and heartbeats programs on compio, a thread-per-core runtime, with its own timer or with
//! a port. Its futures cannot change threads, so these cannot share the code that runs on tokio.

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use compio::runtime::{Runtime, spawn};
use compio::time;
use tokio::sync::mpsc::channel;

use super::heartbeats::keep_beating;
use super::rpc::{CALL_TIMEOUT, PAIRS, RECEIVE_TIMEOUT};
use crate::catalog::{Subject, Workload};
use crate::child::replay::Replay;
use crate::job::{BEGIN, END, Job, Reply, mark};

pub fn run(job: &Job) -> Result<Reply> {
    let subject = job.subject;
    if job.workload == Workload::CompioHeartbeats {
        let beats = Replay::start(job)?;
        thread::spawn(move || block_on(subject, beat(subject, beats)).expect("compio starts"));
        return beats.measure(job);
    }
    // The futures are written out, since a wrapper would add a cost that no real program has.
    macro_rules! rpc {
        (|$limit:tt, $future:ident| $timed:expr) => {
            block_on(subject, async {
                let calls = Rc::new(Cell::new(0));
                for _ in 0..PAIRS {
                    let ((call, mut called), (reply, mut replies)) = (channel(1), channel(1));
                    let calls = Rc::clone(&calls);
                    let server = async move {
                        loop {
                            let ($limit, $future) = (RECEIVE_TIMEOUT, called.recv());
                            let request = $timed.expect("a receive timed out");
                            reply.send(request).await.expect("the client is waiting");
                        }
                    };
                    let client = async move {
                        loop {
                            call.send(()).await.expect("the server is running");
                            let ($limit, $future) = (CALL_TIMEOUT, replies.recv());
                            $timed.expect("a call timed out");
                            calls.set(calls.get() + 1);
                        }
                    };
                    spawn(server).detach();
                    spawn(client).detach();
                }
                count(job, &calls).await
            })?
        };
    }
    match subject {
        Subject::NoTimer => rpc!(|_, future| future.await),
        Subject::Port => {
            rpc!(|limit, future| shardwheel::timeout(limit, future).await.ok().flatten())
        }
        Subject::Compio => rpc!(|limit, future| time::timeout(limit, future).await.ok().flatten()),
        other => bail!("{other} does not run on compio"),
    }
}

fn block_on<T>(subject: Subject, program: impl Future<Output = T>) -> Result<T> {
    let runtime = Box::leak(Box::new(Runtime::new()?));
    let _entered = (subject == Subject::Port).then(|| {
        let port = shardwheel::global().port();
        let entered = port.timer().enter();
        runtime.spawn(port.run(time::sleep_until)).detach();
        entered
    });
    Ok(runtime.block_on(program))
}

/// Each mark blocks the runtime's one thread, so no call is made outside the span.
async fn count(job: &Job, calls: &Cell<u64>) -> Result<Reply> {
    let call_for = async |span: Duration| {
        calls.set(0);
        while calls.get() == 0 {
            time::sleep(span).await;
        }
    };
    call_for(job.warm_up).await;
    mark(BEGIN)?;
    call_for(job.span).await;
    mark(END)?;
    Ok(Reply::of(calls.get()))
}

async fn beat(subject: Subject, beats: &'static Replay) {
    fn start<F: Future + 'static>(
        beats: &'static Replay,
        until: impl Fn(Instant) -> F + Copy + 'static,
    ) {
        for &first in &beats.plan.armed {
            spawn(keep_beating(beats, first, until)).detach();
        }
    }

    match subject {
        Subject::Port => start(beats, shardwheel::sleep_until),
        _ => start(beats, time::sleep_until),
    }
    pending().await
}
