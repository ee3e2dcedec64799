//! smol needs nothing: the workers wake its tasks directly.

use std::thread;

use futures::FutureExt;
use futures::future::join_all;
use smol::{Executor, LocalExecutor};

use crate::bounded;
use crate::cases::{TASKS, use_every_future};

fn task(number: u32) -> impl Future<Output = ()> + Send {
    use_every_future(shardwheel::global().clone(), number)
}

#[test]
fn on_a_local_executor() {
    bounded(|| {
        let executor = LocalExecutor::new();
        let tasks = join_all((0..TASKS).map(|number| executor.spawn(task(number))));
        smol::block_on(executor.run(tasks));
    });
}

#[test]
fn on_an_executor_of_three_threads() {
    bounded(|| {
        let executor = Executor::new();
        let tasks = join_all((0..TASKS).map(|number| executor.spawn(task(number)))).shared();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| smol::block_on(executor.run(tasks.clone())));
            }
        });
    });
}
