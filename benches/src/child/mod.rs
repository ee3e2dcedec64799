//! The measured process of a Rust subject.
//!
//! Every subject is called from tasks of a tokio runtime, so all pay the same for yielding and for
//! cloning a waker. The runtime has a timer only when that timer is the subject.

mod cost;
mod crew;
mod replay;
#[cfg(feature = "peers")]
mod server;

use std::task::Waker;
use std::time::Duration;
use std::{io, panic, process};

use anyhow::{Result, bail, ensure};
use shardwheel::{Engine, Timer};
use tokio::runtime::{Builder, Runtime};

use crate::catalog::Subject;
use crate::job::{Job, Reply, Routine};
#[cfg(feature = "peers")]
use crate::timers;
use crate::timers::{Closures, Pattern, Sleeps, Timers};
use crew::Crew;

/// Does the job and exits, without the cost of dropping its timers.
pub fn run(job: &Job) -> Result<()> {
    exit_on_panic();
    let runtime = Box::leak(Box::new(runtime(job)?));
    let reply = match job.subject {
        #[cfg(feature = "peers")]
        _ if job.routine == Routine::Serve => server::serve(job, runtime)?,
        Subject::Shardwheel => {
            let timer = start_engine(job)?;
            perform(job, runtime, move |_| Closures(timer.clone()))?
        }
        Subject::ShardwheelSleep => {
            let timer = start_engine(job)?;
            perform(job, runtime, move |waker| Sleeps::new(timer.clone(), waker))?
        }
        #[cfg(feature = "peers")]
        Subject::Tokio | Subject::TokioAlt => {
            perform(job, runtime, |waker| Sleeps::new(timers::Tokio, waker))?
        }
        #[cfg(feature = "peers")]
        Subject::DelayQueue => perform(job, runtime, |_| timers::Queue::default())?,
        #[cfg(feature = "peers")]
        Subject::Pingora => perform(job, runtime, |waker| Sleeps::new(timers::pingora(), waker))?,
        #[cfg(feature = "peers")]
        Subject::AsyncIo => perform(job, runtime, |waker| Sleeps::new(timers::AsyncIo, waker))?,
        other => bail!("{other} is not in this build"),
    };
    println!("{}", serde_json::to_string(&reply)?);
    process::exit(0)
}

fn perform<T: Timers>(
    job: &Job,
    runtime: &Runtime,
    connect: impl Fn(Waker) -> T + Send + Sync + 'static,
) -> Result<Reply> {
    let crew = Crew::new(runtime.handle(), job.threads, connect);
    match job.routine {
        Routine::Churn => cost::steady(job, &crew, Pattern::Churn),
        Routine::Window => cost::steady(job, &crew, Pattern::Window),
        Routine::Reset => cost::steady(job, &crew, Pattern::Reset),
        Routine::Mixed => cost::steady(job, &crew, Pattern::Mixed),
        Routine::Swing => cost::steady(job, &crew, Pattern::Swing),
        Routine::Burst => cost::steady(job, &crew, Pattern::Burst),
        Routine::Handoff => cost::handoff(job, &crew),
        Routine::Fill => cost::fill(job, &crew),
        Routine::Replay => replay::replay(job, &crew),
        Routine::Serve => bail!("the HTTP server needs the `peers` feature"),
    }
}

fn runtime(job: &Job) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(match job.routine {
        Routine::Replay => job.threads.max(crate::cores()),
        _ => job.threads,
    });
    #[cfg(feature = "peers")]
    {
        if job.routine == Routine::Serve {
            builder.enable_io();
        }
        if matches!(job.subject, Subject::Tokio | Subject::DelayQueue) {
            builder.enable_time();
        }
    }
    if job.subject == Subject::TokioAlt {
        ensure!(
            cfg!(tokio_unstable),
            "{} needs --cfg tokio_unstable",
            job.subject
        );
        #[cfg(all(feature = "peers", tokio_unstable))]
        builder.enable_alt_timer();
    }
    Ok(builder.build()?)
}

/// Starts an engine that runs until the process exits.
fn start_engine(job: &Job) -> Result<Timer> {
    let engine = Engine::builder()
        .tick(Duration::from_nanos(job.tick_ns))
        .build()?;
    Ok(Box::leak(Box::new(engine)).timer().clone())
}

/// Tells the runner that `point` is reached, and waits until it has read its meters.
fn mark(point: &str) -> Result<()> {
    println!("{point}");
    ensure!(
        io::stdin().read_line(&mut String::new())? > 0,
        "the runner has gone"
    );
    Ok(())
}

/// The runtime and the engine contain panics, which here would leave the other threads waiting.
fn exit_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(101);
    }));
}
