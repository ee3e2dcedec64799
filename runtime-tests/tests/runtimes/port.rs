//! `Port::run` and `Timer::enter`, on any runtime that keeps its tasks on one thread.

use std::future::{pending, poll_fn};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{RemoteHandle, join_all};
use shardwheel::Timer;

use crate::cases::{TASKS, use_every_future};

/// More than any of these runtimes polls between two looks at its timers.
const SOCKETS: usize = 80;

/// What the checks need of a runtime.
pub trait Runtime: 'static {
    fn detach(&self, task: impl Future<Output = ()> + 'static);

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()>;

    /// Completes once a byte has been read from `socket`.
    fn read_byte(socket: UnixStream) -> impl Future<Output = ()>;

    fn spawn<T>(&self, task: impl Future<Output = T> + 'static) -> RemoteHandle<T> {
        let (task, output) = task.remote_handle();
        self.detach(task);
        output
    }
}

/// Sets a port up as a user would, and runs every check on it.
pub async fn check<R: Runtime>(runtime: R) {
    let port = shardwheel::global().port();
    let _entered = port.timer().enter();
    runtime.detach(port.run(R::sleep_until));

    a_free_sleep_is_woken_on_this_thread().await;
    let task = |number| runtime.spawn(use_every_future(Timer::with_current(Timer::clone), number));
    join_all((0..TASKS).map(task)).await;
    for stall in [Stall::AtOnce, Stall::AfterWaiting, Stall::AsTheAlarmRings] {
        // The replies must be sent before the deadline, and a busy machine can make that fail.
        let mut limit = Duration::from_millis(50);
        while !replies_win(&runtime, stall, limit).await {
            limit *= 2;
        }
    }
}

async fn a_free_sleep_is_woken_on_this_thread() {
    struct Witness(Waker, Arc<OnceLock<ThreadId>>);

    impl Wake for Witness {
        fn wake(self: Arc<Self>) {
            self.1.get_or_init(|| thread::current().id());
            self.0.wake_by_ref();
        }
    }

    let woken_on = Arc::new(OnceLock::new());
    // A sleep whose deadline passes before its first poll is never woken.
    while woken_on.get().is_none() {
        let mut sleep = shardwheel::sleep(Duration::from_millis(20));
        poll_fn(|cx| {
            let waker = Waker::from(Arc::new(Witness(cx.waker().clone(), Arc::clone(&woken_on))));
            Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker))
        })
        .await;
    }
    assert_eq!(woken_on.get(), Some(&thread::current().id()));
}

/// When the thread blocks.
#[derive(Clone, Copy, Debug)]
enum Stall {
    /// Before the runtime has had a turn to watch the sockets or to run the port.
    AtOnce,
    /// After the runtime has waited on both.
    AfterWaiting,
    /// When one of the port's timers has just fired, and the next is about to.
    AsTheAlarmRings,
}

/// Blocks the thread past the deadline of many reads. Their replies come meanwhile, and must win.
/// A wait that gets no reply must still time out. False if the replies could not be sent in time.
async fn replies_win<R: Runtime>(runtime: &R, stall: Stall, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    let (mut peers, mut reads, mut begun) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..SOCKETS {
        let ((socket, peer), (begin, has_begun)) =
            (UnixStream::pair().unwrap(), oneshot::channel());
        socket.set_nonblocking(true).unwrap();
        reads.push(runtime.spawn(async move {
            begin.send(()).unwrap();
            shardwheel::timeout_at(deadline, R::read_byte(socket)).await
        }));
        peers.push(peer);
        begun.push(has_begun);
    }
    let silent = runtime.spawn(shardwheel::timeout_at(deadline, pending::<()>()));
    join_all(begun).await;

    let mut next = shardwheel::sleep(limit / 10 + Duration::from_millis(1));
    match stall {
        Stall::AtOnce => {}
        Stall::AfterWaiting => R::sleep_until(Instant::now() + limit / 10).await,
        Stall::AsTheAlarmRings => {
            _ = futures::poll!(&mut next);
            shardwheel::sleep(limit / 10).await;
        }
    }
    // A write fails only if its read has timed out already.
    peers.iter_mut().for_each(|peer| _ = peer.write(&[1]));
    let were_in_time = Instant::now() < deadline;
    thread::sleep(2 * limit);

    let lost = join_all(reads)
        .await
        .iter()
        .filter(|it| it.is_err())
        .count();
    assert!(silent.await.is_err());
    assert!(
        lost == 0 || !were_in_time,
        "{stall:?}: {lost} false timeouts"
    );
    were_in_time
}
