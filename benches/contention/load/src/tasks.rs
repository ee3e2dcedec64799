//! The workloads on a tokio runtime, which has a worker for each core.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::yield_now;
use tokio::time::Instant;

use crate::machine::{op, work};
use crate::threads::Window;

/// `tokio::time`, or its replacement.
pub trait Time: 'static {
    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send + 'static;

    /// Receives a message under a timeout.
    fn receive(messages: &mut Receiver<()>) -> impl Future<Output = ()> + Send;
}

macro_rules! time {
    ($name:ident, $library:ident) => {
        pub struct $name;

        impl Time for $name {
            fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Send + 'static {
                $library::time::sleep_until(deadline)
            }

            async fn receive(messages: &mut Receiver<()>) {
                let message = $library::time::timeout(Duration::from_secs(5), messages.recv());
                message.await.expect("a call timed out");
            }
        }
    };
}

time!(Tokio, tokio);
time!(ShardwheelTokio, shardwheel_tokio);

/// It has no I/O driver, since the machine has no `epoll`.
fn runtime(workers: usize) -> &'static Runtime {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(workers).enable_time().build();
    Box::leak(Box::new(runtime.expect("the runtime starts")))
}

/// Pairs of tasks call each other, with a timeout at each end. An operation is one timeout.
pub fn rpc<T: Time>(workers: usize) {
    let runtime = runtime(workers);
    for _ in 0..32 * workers {
        let ((call, mut calls), (reply, mut replies)) = (channel(1), channel(1));
        runtime.spawn(async move {
            loop {
                T::receive(&mut calls).await;
                reply.send(()).await.expect("the caller never ends");
                op();
            }
        });
        runtime.spawn(async move {
            while call.send(()).await.is_ok() {
                T::receive(&mut replies).await;
                op();
            }
        });
    }
}

/// Each task arms 64 sleeps of 20 ms at once, and then cancels one every microsecond.
pub fn fan_out<T: Time>(workers: usize) {
    let runtime = runtime(workers);
    for _ in 0..2 * workers {
        runtime.spawn(async {
            let mut slots: Vec<_> = (0..64).map(|_| Box::pin(None)).collect();
            loop {
                let deadline = Instant::now() + Duration::from_millis(20);
                for slot in &mut slots {
                    slot.set(Some(T::sleep_until(deadline)));
                    let mut sleep = slot.as_mut().as_pin_mut().expect("it has just been set");
                    _ = poll_fn(|cx| Poll::Ready(sleep.as_mut().poll(cx))).await;
                }
                for slot in &mut slots {
                    work(1_000);
                    slot.set(None);
                    op();
                }
                yield_now().await;
            }
        });
    }
}

/// 20,000 tasks each ask to wake every 2 ms. One that falls behind skips beats.
pub fn heartbeats<T: Time>(workers: usize) {
    const TASKS: u32 = 20_000;
    const PERIOD: Duration = Duration::from_millis(2);
    let runtime = runtime(workers);
    let all_spawned = Instant::now() + Duration::from_millis(20);
    for task in 0..TASKS {
        let mut beat = all_spawned + PERIOD * task / TASKS;
        runtime.spawn(async move {
            loop {
                T::sleep_until(beat).await;
                op();
                beat = (beat + PERIOD).max(Instant::now() + PERIOD / 2);
            }
        });
    }
}

/// Tasks schedule and cancel closures, and ask for the runtime's timer at every call.
pub fn cancel(workers: usize) {
    let runtime = runtime(workers);
    for _ in 0..2 * workers {
        runtime.spawn(async {
            let mut window = Window::default();
            loop {
                for _ in 0..128 {
                    window.slide(&shardwheel_tokio::timer(), |handle| _ = handle.cancel());
                }
                yield_now().await;
            }
        });
    }
}
