//! What the tests on the real clock share.
//!
//! Built with `RUSTFLAGS="--cfg tokio_unstable"`, every multi-thread runtime here has tokio's
//! alternative timer, which keeps a wheel for each worker.

use std::future::poll_fn;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

pub const HOUR: Duration = Duration::from_secs(3600);
/// How long a test waits for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The builder of a runtime that has a time driver.
pub fn multi_thread_builder(workers: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(workers).enable_all();
    #[cfg(tokio_unstable)]
    builder.enable_alt_timer();
    builder
}

pub fn multi_thread(workers: usize) -> Runtime {
    multi_thread_builder(workers).build().unwrap()
}

/// A waker that calls `on_wake`.
pub fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Calls<F>(F);

    impl<F: Fn()> Wake for Calls<F> {
        fn wake(self: Arc<Self>) {
            (self.0)();
        }
    }

    Waker::from(Arc::new(Calls(on_wake)))
}

/// Blocks on `future` with no runtime. Unlike that of `futures`, it can be nested.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let this_thread = thread::current();
    let waker = waker(move || this_thread.unpark());
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Awaits `future`, and says how many times it was polled.
pub async fn polls_of(future: impl Future) -> usize {
    let mut future = pin!(future);
    let mut polls = 0;
    poll_fn(|cx| {
        polls += 1;
        future.as_mut().poll(cx).map(drop)
    })
    .await;
    polls
}

/// Waits for a condition that nothing signals.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(ms(1));
    }
}

/// As [`eventually`], while `runtime` runs. Each round spawns a task, as traffic would, which sends
/// an idle worker to tokio's driver. tokio's own timers need that too if another worker is blocked.
#[track_caller]
pub fn run_until(runtime: &Runtime, what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || {
        runtime.spawn(async {});
        runtime.block_on(tokio::task::yield_now());
        holds()
    });
}

/// Runs `test` on a thread of its own, and fails if it hangs.
pub fn bounded<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test()
    });
    let waited = ended.recv_timeout(PATIENCE + PATIENCE / 2);
    assert_eq!(waited, Err(RecvTimeoutError::Disconnected), "it hangs");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs `test` as a task of a current-thread runtime, and then of one with two workers.
pub fn on_both_runtimes<F>(test: impl Fn() -> F + Send + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    bounded(move || {
        for runtime in [current_thread(), multi_thread(2)] {
            runtime.block_on(runtime.spawn(test())).unwrap();
        }
    });
}

/// A loopback connection: one end on the current runtime, and a blocking peer.
pub fn connection() -> (tokio::net::TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    ours.set_nonblocking(true).unwrap();
    (ours.try_into().unwrap(), listener.accept().unwrap().0)
}
