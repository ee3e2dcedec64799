//! The measured process of a Rust subject.
//!
//! Every subject is called from tasks of a tokio runtime, so all pay the same for yielding and for
//! cloning a waker. The runtime has a time driver only when the subject needs one.

mod cost;
mod crew;
mod programs;
mod replay;
mod wheel;

use std::task::Waker;
use std::time::Duration;
use std::{io, panic, process};

use anyhow::{Result, bail, ensure};
use shardwheel::{Engine, Timer};
use tokio::runtime::{Builder, Runtime};
use tokio::task::unconstrained;

use crate::catalog::Subject;
use crate::job::{Job, Reply, Routine};
#[cfg(feature = "peers")]
use crate::timers;
use crate::timers::{
    ById, Closures, DropIn, Idle, NoTimer, OwnedWheel, Pattern, Sleeper, Sleeps, Timeouts, Timers,
};
use crew::Crew;
use programs::{connections, heartbeats, paced, rpc};

/// Does the job and exits, without the cost of dropping its timers.
pub fn run(job: &Job) -> Result<()> {
    exit_on_panic();
    let runtime = Box::leak(Box::new(runtime(job)?));
    let reply = match job.routine {
        #[cfg(feature = "peers")]
        Routine::Serve => serve(job, runtime)?,
        _ => measure(job, runtime)?,
    };
    println!("{}", serde_json::to_string(&reply)?);
    process::exit(0)
}

fn measure(job: &Job, runtime: &Runtime) -> Result<Reply> {
    match job.subject {
        Subject::NoTimer if job.routine == Routine::Rpc => rpc::run(job, runtime, &NoTimer),
        Subject::NoTimer if job.routine == Routine::Connections => {
            connections::run(job, runtime, &NoTimer)
        }
        Subject::NoTimer => on_timers(job, runtime, |_| NoTimer),
        Subject::Shardwheel => on_closures(job, runtime, start_engine(job)?),
        Subject::ShardwheelPort => on_closures(job, runtime, port_timer(job, runtime)?),
        Subject::ShardwheelId => {
            let timer = start_engine(job)?;
            on_timers(job, runtime, move |_| ById(timer.clone()))
        }
        Subject::ShardwheelSleep => on_futures(job, runtime, start_engine(job)?),
        Subject::ShardwheelTokio => {
            start_engine(job)?;
            on_futures(job, runtime, DropIn)
        }
        Subject::ShardwheelIdle if job.routine == Routine::Connections => {
            connections::run(job, runtime, &Idle(start_engine(job)?))
        }
        Subject::ShardwheelIdle => {
            let timer = start_engine(job)?;
            on_timers(job, runtime, move |waker| {
                Sleeps::new(Idle(timer.clone()), waker)
            })
        }
        Subject::ShardwheelWheel => on_wheel::<shardwheel::Wheel<u64>>(job, runtime),
        #[cfg(feature = "peers")]
        Subject::Tokio | Subject::TokioAlt => on_futures(job, runtime, tokio_timer(job)),
        #[cfg(feature = "peers")]
        Subject::DelayQueue if job.routine.is_for_wheels() => {
            on_wheel::<tokio_util::time::DelayQueue<u64>>(job, runtime)
        }
        #[cfg(feature = "peers")]
        Subject::DelayQueue => on_timers(job, runtime, |_| timers::Queue::default()),
        #[cfg(feature = "peers")]
        Subject::Nexus => on_wheel::<nexus_timer::Wheel<u64>>(job, runtime),
        #[cfg(feature = "peers")]
        Subject::Pingora => on_timers(job, runtime, |waker| Sleeps::new(timers::pingora(), waker)),
        #[cfg(feature = "peers")]
        Subject::AsyncIo => on_timers(job, runtime, |waker| Sleeps::new(timers::AsyncIo, waker)),
        other => bail!("{other} is not in this build"),
    }
}

#[cfg(feature = "peers")]
fn serve(job: &Job, runtime: &Runtime) -> Result<Reply> {
    use hyper_util::rt::TokioTimer;
    use programs::server;
    use shardwheel_hyper::HyperTimer;

    match job.subject {
        Subject::ShardwheelSleep => {
            let timer = start_engine(job)?;
            server::run(job, runtime, &timer, HyperTimer::new(timer.clone()))
        }
        Subject::ShardwheelTokio => server::run(
            job,
            runtime,
            &DropIn,
            HyperTimer::new(port_timer(job, runtime)?),
        ),
        Subject::Tokio | Subject::TokioAlt => {
            server::run(job, runtime, &tokio_timer(job), TokioTimer::new())
        }
        other => bail!("{other} has no timer for hyper"),
    }
}

fn on_closures(job: &Job, runtime: &Runtime, timer: Timer) -> Result<Reply> {
    match job.routine {
        Routine::Heartbeats => heartbeats::of_closures(job, runtime, timer),
        _ => on_timers(job, runtime, move |_| Closures(timer.clone())),
    }
}

fn on_futures(job: &Job, runtime: &Runtime, subject: impl Sleeper + Timeouts) -> Result<Reply> {
    match job.routine {
        Routine::Rpc => rpc::run(job, runtime, &subject),
        Routine::Connections => connections::run(job, runtime, &subject),
        Routine::Heartbeats => heartbeats::of_tasks(job, runtime, &subject),
        _ => on_timers(job, runtime, move |waker| {
            Sleeps::new(subject.clone(), waker)
        }),
    }
}

fn on_wheel<W: OwnedWheel>(job: &Job, runtime: &Runtime) -> Result<Reply> {
    runtime.block_on(unconstrained(wheel::run::<W>(job)))
}

fn on_timers<T: Timers>(
    job: &Job,
    runtime: &Runtime,
    connect: impl Fn(Waker) -> T + Send + Sync + 'static,
) -> Result<Reply> {
    let crew = Crew::new(runtime.handle(), job.threads, connect);
    match job.routine {
        Routine::Paced => paced::run(job, &crew),
        Routine::Churn => cost::steady(job, &crew, Pattern::Churn),
        Routine::Window => cost::steady(job, &crew, Pattern::Window),
        Routine::Reset => cost::steady(job, &crew, Pattern::Reset),
        Routine::Touch => cost::steady(job, &crew, Pattern::Touch),
        Routine::Mixed => cost::steady(job, &crew, Pattern::Mixed),
        Routine::Swing => cost::steady(job, &crew, Pattern::Swing),
        Routine::Burst => cost::steady(job, &crew, Pattern::Burst),
        Routine::Handoff => cost::handoff(job, &crew),
        Routine::Fill => cost::fill(job, &crew),
        Routine::Replay => replay::replay(job, &crew),
        other => bail!("{} has no {other:?} routine in this build", job.subject),
    }
}

fn runtime(job: &Job) -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(match job.routine {
        Routine::Replay => job.threads.max(crate::cores()),
        _ => job.threads,
    });
    if job.routine.is_whole_program() {
        // A server's runtime waits in the I/O driver, which changes what waking it costs.
        builder.enable_io();
    }
    if matches!(
        job.subject,
        Subject::ShardwheelPort | Subject::ShardwheelTokio | Subject::Tokio | Subject::DelayQueue
    ) {
        builder.enable_time();
    }
    if job.subject == Subject::TokioAlt {
        ensure!(
            cfg!(tokio_unstable),
            "{} needs --cfg tokio_unstable",
            job.subject
        );
        #[cfg(tokio_unstable)]
        builder.enable_alt_timer();
    }
    Ok(builder.build()?)
}

#[cfg(feature = "peers")]
fn tokio_timer(job: &Job) -> timers::Tokio {
    timers::Tokio {
        alternative: job.subject == Subject::TokioAlt,
    }
}

/// Starts the global engine, with the job's tick.
fn start_engine(job: &Job) -> Result<Timer> {
    let engine = Engine::builder()
        .tick(Duration::from_nanos(job.tick_ns))
        .build()?;
    shardwheel::set_global(engine)?;
    Ok(shardwheel::global().clone())
}

/// Starts the global engine, and returns its timer that delivers on `runtime`.
fn port_timer(job: &Job, runtime: &Runtime) -> Result<Timer> {
    start_engine(job)?;
    let _context = runtime.enter();
    Ok(shardwheel_tokio::timer())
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
