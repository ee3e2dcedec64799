//! A reply that came in time wins, though the runtime stalled past the deadline before it saw it.

use std::io::{self, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll};
use std::thread;

use futures::future::{Either, join_all, select};
use futures::{FutureExt, StreamExt};
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{self, DelayQueue, Duration, Instant};
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::support::{bounded, connection, ms, multi_thread, on_both_runtimes};

/// Every way to put a limit on a read.
#[derive(Clone, Copy, Debug)]
enum Guard {
    Timeout,
    Sleep,
    Interval,
    Queue,
    ReadLimit,
    IdleLimit,
    Closure,
    TimerTimeout,
}

const GUARDS: [Guard; 8] = [
    Guard::Timeout,
    Guard::Sleep,
    Guard::Interval,
    Guard::Queue,
    Guard::ReadLimit,
    Guard::IdleLimit,
    Guard::Closure,
    Guard::TimerTimeout,
];

/// The guards that a reply must beat on this runtime.
///
/// With tokio's per-worker timer, a worker fires timers though another may be half-way through reading
/// the sockets. Only a timeout, by its extension, waits for that.
fn guards_that_wait() -> Vec<Guard> {
    use Guard::{IdleLimit, ReadLimit, Timeout, TimerTimeout};
    if cfg!(tokio_unstable) && workers() > 1 {
        vec![Timeout, ReadLimit, IdleLimit, TimerTimeout]
    } else {
        GUARDS.to_vec()
    }
}

/// Also on a multi-thread runtime with one worker, where every guard waits with either of tokio's timers.
fn on_three_runtimes<F: Future<Output = ()> + Send + 'static>(test: fn() -> F) {
    on_both_runtimes(test);
    bounded(move || {
        let runtime = multi_thread(1);
        runtime.block_on(runtime.spawn(test())).unwrap();
    });
}

/// Whether a byte is read from `stream` before `guard` gives up.
async fn reads_in_time(guard: Guard, limit: Duration, mut stream: impl AsyncRead + Unpin) -> bool {
    async fn beats(mut stream: impl AsyncRead + Unpin, deadline: impl Future) -> bool {
        let first = select(Box::pin(stream.read_u8()), Box::pin(deadline)).await;
        match first {
            Either::Left((read, _)) => read.is_ok(),
            // Another worker may read the sockets and fire the timer between the two polls. Only a
            // timeout polls again by itself, but for any timer the byte must be there by now.
            Either::Right((_, read)) => matches!(read.now_or_never(), Some(Ok(_))),
        }
    }
    match guard {
        Guard::Timeout => time::timeout(limit, stream.read_u8()).await.is_ok(),
        Guard::Sleep => beats(stream, time::sleep(limit)).await,
        Guard::Interval => {
            let mut interval = time::interval_at(Instant::now() + limit, limit);
            beats(stream, interval.tick()).await
        }
        Guard::Queue => {
            let mut queue = DelayQueue::new();
            queue.insert((), limit);
            beats(stream, queue.next()).await
        }
        Guard::ReadLimit => {
            let mut stream = TimeoutStream::new(stream).read_timeout(limit);
            stream.read_u8().await.is_ok()
        }
        Guard::IdleLimit => {
            let mut stream = TimeoutStream::new(stream).idle(limit);
            stream.read_u8().await.is_ok()
        }
        Guard::Closure => {
            let (fire, fired) = oneshot::channel();
            let scheduled = shardwheel_tokio::timer().schedule(limit, || _ = fire.send(()));
            scheduled.unwrap();
            beats(stream, fired).await
        }
        Guard::TimerTimeout => {
            let read = shardwheel_tokio::timer().timeout(limit, stream.read_u8());
            read.await.is_ok()
        }
    }
}

/// Blocks every worker of a runtime at once.
#[derive(Clone)]
struct Stall {
    all_blocked: Arc<Barrier>,
    length: Duration,
}

impl Stall {
    fn new(length: Duration) -> Self {
        let all_blocked = Arc::new(Barrier::new(workers()));
        Self {
            all_blocked,
            length,
        }
    }

    /// Blocks this worker. Once the others are blocked too, `peers` reply. Returns when they had.
    fn block(&self, peers: &[TcpStream]) -> Instant {
        self.all_blocked.wait();
        for mut peer in peers {
            // This fails only if the read has given up already, which the caller finds out.
            _ = peer.write_all(b"!");
        }
        let replied = Instant::now();
        thread::sleep(self.length);
        replied
    }
}

fn workers() -> usize {
    Handle::current().metrics().num_workers()
}

/// Spawns from another thread, so that no task waits in the slot of a worker that is about to block.
fn spawn_apart<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let runtime = Handle::current();
    let spawned = thread::spawn(move || runtime.spawn(task)).join().unwrap();
    spawned.map(Result::unwrap)
}

/// The guards that gave up, or `None` if this machine was too slow to reply within `limit`.
async fn false_timeouts_when_armed(limit: Duration) -> Option<Vec<Guard>> {
    let first_deadline = Instant::now() + limit;
    let (unarmed, mut all_armed) = mpsc::channel::<()>(1);
    let (mut reads, mut peers) = (Vec::new(), Vec::new());
    for guard in guards_that_wait().repeat(5) {
        let ((stream, peer), unarmed) = (connection(), unarmed.clone());
        peers.push(peer);
        reads.push(tokio::spawn(async move {
            let read = reads_in_time(guard, limit, stream);
            let (in_time, ()) = futures::join!(read, async { drop(unarmed) });
            (!in_time).then_some(guard)
        }));
    }
    drop(unarmed);
    all_armed.recv().await;
    // The stall follows straight on another timer's expiry, when the port has only just been run.
    time::sleep(ms(1)).await;

    let (stall, peers) = (Stall::new(2 * limit), Arc::new(peers));
    let stalls = (0..workers()).map(|_| {
        let (stall, peers) = (stall.clone(), Arc::clone(&peers));
        spawn_apart(async move { stall.block(&peers) })
    });
    let replied = join_all(stalls).await;
    let gave_up = join_all(reads).await.into_iter().filter_map(Result::unwrap);
    let was_in_time = replied.iter().all(|&at| at < first_deadline);
    was_in_time.then(|| gave_up.collect())
}

#[test]
fn a_stall_while_the_timer_is_armed_makes_no_false_timeout() {
    on_three_runtimes(|| async {
        let mut limit = ms(100);
        let gave_up = loop {
            match false_timeouts_when_armed(limit).await {
                Some(gave_up) => break gave_up,
                None => limit *= 2,
            }
        };
        assert!(gave_up.is_empty(), "{gave_up:?}");
    });
}

/// A socket whose first read stalls, after the limit has begun and before its timer is armed.
struct StallsFirst {
    stream: tokio::net::TcpStream,
    peer: [TcpStream; 1],
    stall: Option<Stall>,
}

impl AsyncRead for StallsFirst {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(stall) = self.stall.take() {
            stall.block(&self.peer);
        }
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

#[test]
fn a_stall_before_the_first_poll_makes_no_false_timeout() {
    on_three_runtimes(|| async {
        for guard in guards_that_wait() {
            // No limit begins until every worker is held, so none can fire before the replies.
            let (stall, all_held) = (Stall::new(ms(30)), Arc::new(Barrier::new(workers())));
            let reads = (0..workers()).map(|_| {
                let (stall, all_held) = (Some(stall.clone()), Arc::clone(&all_held));
                spawn_apart(async move {
                    all_held.wait();
                    let (stream, peer) = connection();
                    let peer = [peer];
                    let stream = StallsFirst {
                        stream,
                        peer,
                        stall,
                    };
                    reads_in_time(guard, ms(10), stream).await
                })
            });
            let in_time = join_all(reads).await;
            assert!(!in_time.contains(&false), "{guard:?} gave up");
        }
    });
}

/// A timeout of a second or more is armed with no look at the clock.
#[test]
fn a_long_timeout_first_polled_after_its_deadline_is_neither_false_nor_lost() {
    on_both_runtimes(|| async {
        let (mut stream, mut peer) = connection();
        let read = time::timeout(ms(1000), stream.read_u8());
        let never = time::timeout(ms(1000), std::future::pending::<()>());
        peer.write_all(b"x").unwrap();
        thread::sleep(ms(1010));
        assert_eq!(read.await.unwrap().unwrap(), b'x');
        assert!(never.await.is_err());
    });
}

#[test]
fn a_peer_that_never_replies_times_out_and_not_early() {
    on_both_runtimes(|| async {
        for guard in GUARDS {
            let ((stream, _peer), start) = (connection(), Instant::now());
            assert!(!reads_in_time(guard, ms(10), stream).await, "{guard:?}");
            assert!(start.elapsed() >= ms(10), "{guard:?} was early");
        }
    });
}

/// The stall ends at the outer deadline, so the inner timeout is late and the outer one is on time.
#[test]
fn after_a_stall_an_inner_timeout_still_ends_before_the_outer_one() {
    bounded(|| {
        let runtime = crate::support::current_thread();
        for _ in 0..10 {
            let outcome = runtime.block_on(async {
                let stall = async {
                    thread::sleep(ms(20));
                    std::future::pending::<()>().await;
                };
                let inner = time::timeout(ms(10), stall);
                time::timeout(ms(20), inner).await
            });
            assert!(matches!(outcome, Ok(Err(_))));
        }
    });
}

#[test]
fn overdue_timeouts_that_are_awaited_in_turn_share_an_extension() {
    on_both_runtimes(|| async {
        let never = |_| time::timeout(ms(5), std::future::pending::<()>());
        let calls = Vec::from_iter((0..100).map(never));
        time::sleep(ms(30)).await;
        let mut waits = 0;
        for call in calls {
            let mut call = std::pin::pin!(tokio::task::coop::unconstrained(call));
            if futures::poll!(&mut call).is_pending() {
                waits += 1;
                assert!(call.await.is_err());
            }
        }
        assert!(waits <= workers(), "{waits} waited");
    });
}
