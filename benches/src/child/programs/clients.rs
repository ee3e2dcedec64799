//! Measures tasks that each make one call after another.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::job::{BEGIN, END, Job, Reply, mark};

pub trait Client: Send + 'static {
    fn call(&mut self) -> impl Future<Output = ()> + Send;
}

pub fn measure(job: &Job, runtime: &Runtime, clients: Vec<impl Client>) -> Result<Reply> {
    let (clients, _) = call_for(job.warm_up, runtime, clients)?;
    mark(BEGIN)?;
    let (_clients, calls) = call_for(job.span, runtime, clients)?;
    mark(END)?;
    Ok(Reply::of(calls))
}

/// Runs each client as a task for a while. Returns them, and the number of their calls.
fn call_for<C: Client>(
    span: Duration,
    runtime: &Runtime,
    clients: Vec<C>,
) -> Result<(Vec<C>, u64)> {
    static STOP: AtomicBool = AtomicBool::new(false);

    STOP.store(false, Relaxed);
    let start = |mut client: C| {
        runtime.spawn(async move {
            let mut calls = 0;
            while calls == 0 || !STOP.load(Relaxed) {
                client.call().await;
                calls += 1;
            }
            (client, calls)
        })
    };
    let tasks: Vec<_> = clients.into_iter().map(start).collect();
    thread::sleep(span);
    STOP.store(true, Relaxed);
    let (mut clients, mut total) = (Vec::new(), 0);
    for task in tasks {
        let (client, calls) = runtime.block_on(task)?;
        clients.push(client);
        total += calls;
    }
    Ok((clients, total))
}
