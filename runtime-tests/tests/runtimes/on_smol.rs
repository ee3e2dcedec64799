//! smol needs nothing: the workers wake its tasks directly. It can run a port too.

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

#[cfg(unix)]
#[test]
fn a_port_runs_on_a_local_executor() {
    use std::os::unix::net::UnixStream;
    use std::rc::Rc;
    use std::time::Instant;

    use smol::io::AsyncReadExt;

    struct Smol(Rc<LocalExecutor<'static>>);

    impl crate::port::Runtime for Smol {
        fn detach(&self, task: impl Future<Output = ()> + 'static) {
            self.0.spawn(task).detach();
        }

        async fn sleep_until(deadline: Instant) {
            smol::Timer::at(deadline).await;
        }

        async fn read_byte(socket: UnixStream) {
            let mut socket = smol::Async::new(socket).unwrap();
            socket.read_exact(&mut [0]).await.unwrap();
        }
    }

    bounded(|| {
        let executor = Rc::new(LocalExecutor::new());
        smol::block_on(executor.run(crate::port::check(Smol(Rc::clone(&executor)))));
    });
}
