//! The measured process of a Rust subject.
//!
//! Outside compio's workloads every subject is called from tasks of a tokio runtime, so all pay the
//! same for yielding and for cloning a waker.

mod cost;
mod crew;
mod programs;
mod replay;
mod ring;

use std::task::Waker;
use std::time::Duration;
use std::{panic, process};

use anyhow::{Result, bail};
use shardwheel::Engine;
use tokio::runtime::{Builder, Runtime};

use crate::catalog::{Kind, Subject, Workload};
use crate::job::{Job, Reply};
use crate::timers::{self, Closures, IdleTimeouts, NoTimer, Sleeper, Sleeps, Timeouts, Timers};
use crew::Crew;
use programs::{heartbeats, on_compio, paced, requests, rpc, server};

/// Does the job and exits, without the cost of dropping its timers.
pub fn run(job: &Job) -> Result<()> {
    exit_on_panic();
    if job.workload == Workload::SparseFine && job.subject.is_ours() {
        shardwheel::set_global(Engine::builder().tick(Duration::from_micros(10)).build()?)?;
    }
    let reply = if job.workload.is_on_compio() {
        on_compio::run(job)?
    } else {
        measure(job, tokio_runtime(job)?)?
    };
    println!("{}", serde_json::to_string(&reply)?);
    process::exit(0)
}

fn tokio_runtime(job: &Job) -> Result<&'static Runtime> {
    let workers = match job.workload.kind() {
        Kind::Server | Kind::Program | Kind::Loop => job.threads,
        _ if job.workload.is_heartbeats() => job.threads,
        // One task arms the timers, and every core may fire them.
        _ => crate::cores(),
    };
    // A server's runtime waits in the I/O driver, which changes what waking it costs.
    let runtime = Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()?;
    Ok(Box::leak(Box::new(runtime)))
}

fn measure(job: &Job, runtime: &Runtime) -> Result<Reply> {
    let global = || shardwheel::global().clone();
    match (job.subject, job.workload) {
        (Subject::NoTimer, Workload::Paced) => on_timers(job, runtime, |_| NoTimer),
        (Subject::NoTimer, _) => on_futures(job, runtime, NoTimer),
        (Subject::Closures, workload) if workload.is_heartbeats() => {
            heartbeats::of_closures(job, runtime)
        }
        (Subject::Closures, _) => on_timers(job, runtime, move |_| Closures(global())),
        (Subject::Sleep, Workload::Touch) => {
            on_sleeps(job, runtime, move || IdleTimeouts(global()))
        }
        (Subject::Sleep, _) => on_futures(job, runtime, global()),
        (Subject::ShardwheelTokio, _) => on_futures(job, runtime, timers::ShardwheelTokio),
        (Subject::Tokio, _) => on_futures(job, runtime, timers::Tokio),
        (Subject::DelayQueue, _) => on_timers(job, runtime, |_| timers::Queue::default()),
        (Subject::Pingora, _) => on_sleeps(job, runtime, timers::pingora),
        (Subject::AsyncIo, _) => on_sleeps(job, runtime, || timers::AsyncIo),
        (other, _) => bail!("{other} does not run on tokio"),
    }
}

fn on_futures(job: &Job, runtime: &Runtime, subject: impl Sleeper + Timeouts) -> Result<Reply> {
    match job.workload {
        Workload::Server => server::run(job, runtime, &subject, 1),
        Workload::Pipelined => server::run(job, runtime, &subject, 64),
        Workload::Rpc => rpc::run(job, runtime, &subject),
        Workload::Requests => requests::run(job, runtime, &subject),
        workload if workload.is_heartbeats() => heartbeats::of_tasks(job, runtime, &subject),
        _ => on_sleeps(job, runtime, move || subject.clone()),
    }
}

fn on_sleeps<S: Sleeper>(
    job: &Job,
    runtime: &Runtime,
    sleeper: impl Fn() -> S + Send + Sync + 'static,
) -> Result<Reply> {
    on_timers(job, runtime, move |waker| Sleeps::new(sleeper(), waker))
}

fn on_timers<T: Timers>(
    job: &Job,
    runtime: &Runtime,
    connect: impl Fn(Waker) -> T + Send + Sync + 'static,
) -> Result<Reply> {
    let crew = Crew::new(runtime.handle(), job.threads, connect);
    match job.workload {
        Workload::Paced => paced::run(job, &crew),
        Workload::Handoff => cost::handoff(job, &crew),
        Workload::Fill => cost::fill(job, &crew),
        workload if workload.kind() == Kind::Loop => cost::steady(job, &crew),
        _ => replay::run(job, &crew),
    }
}

/// The runtime and the engine contain panics, which here would leave the other threads waiting.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(101);
    }));
}
