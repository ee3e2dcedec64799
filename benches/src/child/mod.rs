//! The measured process of a Rust subject.
//!
//! Outside compio's workloads and the maps', every subject is called from tasks of a tokio runtime, so all pay the
//! same for yielding and for cloning a waker.

mod collections;
mod cost;
mod crew;
mod maps;
mod programs;
mod replay;
mod ring;

use std::task::Waker;
use std::{panic, process};

use anyhow::{Result, bail};
use shardwheel::Engine;
use tokio::runtime::{Builder, Runtime};

use crate::catalog::{Kind, Subject, Workload};
use crate::job::{Job, Reply, USUAL_TICK};
use crate::timers::{
    self, Closures, IdleTimeouts, Ids, NoTimer, Repeats, Sleeper, Sleeps, Timeouts, Timers,
};
use crew::Crew;
use programs::{heartbeats, on_compio, outage, paced, requests, rpc, server};

/// Does the job and exits, without the cost of dropping its timers.
pub fn run(job: &Job) -> Result<()> {
    exit_on_panic();
    if job.tick != USUAL_TICK && job.subject.is_ours() {
        shardwheel::set_global(Engine::builder().tick(job.tick).build()?)?;
    }
    let reply = if job.workload.is_on_compio() {
        on_compio::run(job)?
    } else if job.workload.kind() == Kind::Collection {
        collections::run(job)?
    } else if job.workload.is_on_a_map() {
        maps::run(job, tokio_runtime(job)?)?
    } else if job.workload == Workload::Shutdown {
        cost::shutdown(job)?
    } else {
        measure(job, tokio_runtime(job)?)?
    };
    println!("{}", serde_json::to_string(&reply)?);
    process::exit(0)
}

fn tokio_runtime(job: &Job) -> Result<&'static Runtime> {
    let workers = match job.workload.kind() {
        Kind::Server | Kind::Program | Kind::Loop => job.threads,
        _ if job.workload.has_a_task_for_each_timer() => job.threads,
        // One task arms the timers, and every core may fire them.
        _ => crate::cores(),
    };
    // A server's runtime waits in the I/O driver, which changes what waking it costs.
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(workers).enable_all();
    if job.subject.needs_tokio_unstable() {
        #[cfg(tokio_unstable)]
        builder.enable_alt_timer();
        #[cfg(not(tokio_unstable))]
        bail!("{} needs a build with --cfg tokio_unstable", job.subject);
    }
    Ok(Box::leak(Box::new(builder.build()?)))
}

fn measure(job: &Job, runtime: &Runtime) -> Result<Reply> {
    let global = || shardwheel::global().clone();
    match (job.subject, job.workload) {
        (Subject::NoTimer | Subject::NoTimerAlt, Workload::Paced) => {
            on_timers(job, runtime, |_| NoTimer)
        }
        (Subject::NoTimer | Subject::NoTimerAlt, _) => on_futures(job, runtime, NoTimer),
        (Subject::Closures, workload) if workload.is_heartbeats() => {
            heartbeats::of_closures(job, runtime)
        }
        (Subject::Closures, Workload::Repeat) => {
            on_timers(job, runtime, move |_| Repeats(global()))
        }
        (Subject::Closures, Workload::CancelById) => {
            on_timers(job, runtime, move |_| Ids(global()))
        }
        (Subject::Closures, _) => on_timers(job, runtime, move |_| Closures(global())),
        (Subject::Sleep, Workload::Touch) => {
            on_sleeps(job, runtime, move || IdleTimeouts(global()))
        }
        (Subject::Sleep, _) => on_futures(job, runtime, global()),
        (Subject::ShardwheelTokio, _) => on_futures(job, runtime, timers::ShardwheelTokio),
        (Subject::Tokio | Subject::TokioAlt, _) => on_futures(job, runtime, timers::Tokio),
        (Subject::TokioUtil, _) => on_timers(job, runtime, |_| timers::Queue::default()),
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
        Workload::Outage => outage::run(job, runtime, &subject),
        _ => on_sleeps(job, runtime, move || subject.clone()),
    }
}

fn on_sleeps<S: Sleeper>(
    job: &Job,
    runtime: &Runtime,
    sleeper: impl Fn() -> S + Send + Sync + 'static,
) -> Result<Reply> {
    if job.workload.is_heartbeats() {
        return heartbeats::of_tasks(job, runtime, sleeper);
    }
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
        Workload::Fill | Workload::FillWarm => cost::fill(job, &crew),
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
