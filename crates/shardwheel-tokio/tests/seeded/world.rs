//! The runtimes and threads that one run of a program has.

use std::sync::Arc;
use std::thread;

use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_blocking};

use crate::program::{Destination, Flavor, Place, Program, Start};
use crate::run::{Events, Report, Scope, Tally};
use crate::support::{block_on, current_thread, ms, multi_thread_builder};
use crate::timers::Timers;

pub struct World {
    /// A current-thread runtime that a thread of its own is running.
    current_thread: Handle,
    multi_thread: Handle,
    without_timers: Handle,
    /// It runs no step, so its worker is free to fire the timers that other threads block on.
    pub background: Handle,
}

/// Runs `program`, and shuts all of its runtimes down.
pub fn run<T: Timers>(program: &Program) -> Report {
    let driven = current_thread();
    let multi_thread = build(&mut multi_thread_builder(2));
    let without_timers = build(Builder::new_multi_thread().worker_threads(1));
    let background = build(&mut multi_thread_builder(1));
    let world = World {
        current_thread: driven.handle().clone(),
        multi_thread: multi_thread.handle().clone(),
        without_timers: without_timers.handle().clone(),
        background: background.handle().clone(),
    };
    let (stop, stopped) = oneshot::channel::<()>();
    let driver = spawn_thread(move || _ = driven.block_on(stopped));

    let idle = current_thread();
    if program.follows_idle_runtime {
        let task = idle.spawn(async { T::sleep(ms(1)).await });
        idle.block_on(task).unwrap();
    }
    let runtime = match program.flavor {
        Flavor::CurrentThread => current_thread(),
        Flavor::MultiThread { workers } => build(&mut multi_thread_builder(workers)),
    };
    let tally = Arc::new(Tally::default());
    let scope = Scope {
        world: Arc::new(world),
        tally: Arc::clone(&tally),
        is_alone: program.flavor == Flavor::CurrentThread,
        polls_for_a_wake: 1,
    };
    let body = scope.counted(scope.step::<T>(program.body.clone()));
    let events = match program.start {
        Start::BlockOn => runtime.block_on(body),
        Start::Spawn => runtime.block_on(runtime.spawn(body)).unwrap(),
        Start::LocalSet => in_local_set(&runtime, body),
    };
    drop(stop);
    driver.join().unwrap();
    Report {
        events,
        counts: tally.counts(),
    }
}

impl World {
    /// Runs `work` at `destination`, and waits for it here.
    pub async fn send(&self, destination: Destination, work: BoxFuture<'static, Events>) -> Events {
        let task = match destination {
            Destination::Place(Place::Task) => tokio::spawn(work),
            Destination::Place(Place::CurrentThreadRuntime) => self.current_thread.spawn(work),
            Destination::Place(Place::MultiThreadRuntime) => self.multi_thread.spawn(work),
            Destination::RuntimeWithoutTimers => self.without_timers.spawn(work),
            Destination::Place(Place::BlockingPool) => {
                spawn_blocking(|| Handle::current().block_on(work))
            }
            Destination::Place(Place::LocalSet) => {
                return on_thread(|| in_local_set(&current_thread(), work)).await;
            }
            Destination::PlainThread => return on_thread(|| block_on(work)).await,
        };
        task.await.unwrap()
    }
}

/// Calls `make` in a task of a new runtime, which is then dropped if `drops_runtime`. Otherwise the
/// runtime runs until the sender that is returned is dropped.
pub async fn make_in_passing<R: Send + 'static>(
    drops_runtime: bool,
    make: impl FnOnce() -> R + Send + 'static,
) -> (R, oneshot::Sender<()>) {
    let (give, made) = oneshot::channel();
    let (stop, stopped) = oneshot::channel();
    spawn_thread(move || {
        let runtime = current_thread();
        let value = runtime.block_on(runtime.spawn(async { make() })).unwrap();
        if drops_runtime {
            drop(runtime);
            _ = give.send(value);
        } else {
            _ = give.send(value);
            _ = runtime.block_on(stopped);
        }
    });
    (made.await.unwrap(), stop)
}

fn in_local_set(runtime: &Runtime, work: BoxFuture<'static, Events>) -> Events {
    let tasks = LocalSet::new();
    tasks.block_on(runtime, tasks.spawn_local(work)).unwrap()
}

async fn on_thread(work: impl FnOnce() -> Events + Send + 'static) -> Events {
    let (done, finished) = oneshot::channel();
    spawn_thread(move || _ = done.send(work()));
    finished.await.unwrap()
}

/// Every thread takes its name from the one that starts it, and so is named after the seed.
fn thread_name() -> String {
    thread::current().name().unwrap_or_default().to_owned()
}

fn spawn_thread(work: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    let builder = thread::Builder::new().name(thread_name());
    builder.spawn(work).unwrap()
}

fn build(builder: &mut Builder) -> Runtime {
    builder.thread_name(thread_name()).build().unwrap()
}
