//! What the crate costs the engine and the allocator. The engine's counts cover the whole process,
//! so the test that reads them is the only one here to arm a timer.

#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

use std::pin::Pin;
use std::task::{Context, Waker};

use futures::poll;
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{DelayQueue, interval_at, sleep, timeout};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, join, repeat, sink};

use support::{HOUR, current_thread, multi_thread};

#[test]
fn unless_the_clock_is_paused_the_timers_are_the_global_engines() {
    let armed = || shardwheel::global().stats().sleeps_pending;
    for runtime in [current_thread(), multi_thread(2)] {
        runtime.block_on(async {
            let mut sleep = sleep(HOUR);
            let mut timeout = timeout(HOUR, std::future::pending::<()>());
            let mut interval = interval_at(sleep.deadline(), HOUR);
            let mut queue = DelayQueue::new();
            queue.insert((), HOUR);
            assert_eq!(armed(), 0);

            let mut cx = Context::from_waker(Waker::noop());
            assert!(poll!(&mut sleep).is_pending() && poll!(&mut timeout).is_pending());
            assert!(interval.poll_tick(&mut cx).is_pending());
            assert!(queue.poll_expired(&mut cx).is_pending());
            assert_eq!(armed(), 4);
        });
        drop(runtime);
        assert_eq!(armed(), 0);
    }
}

#[test]
fn a_stream_that_makes_progress_does_not_allocate() {
    let runtime = current_thread();
    let _entered = runtime.enter();
    let stream = TimeoutStream::new(join(repeat(7), sink()));
    let mut stream = stream.idle(HOUR).read_timeout(HOUR).write_timeout(HOUR);

    let mut cx = Context::from_waker(Waker::noop());
    let allocations = allocation_counter::measure(|| {
        for _ in 0..1000 {
            let (mut stream, mut bytes) = (Pin::new(&mut stream), [0; 8]);
            let buf = &mut ReadBuf::new(&mut bytes);
            assert!(stream.as_mut().poll_read(&mut cx, buf).is_ready());
            assert!(stream.as_mut().poll_write(&mut cx, &bytes).is_ready());
            assert!(stream.poll_flush(&mut cx).is_ready());
        }
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_queue_gives_its_memory_back_after_a_spike() {
    let mut queue = DelayQueue::new();
    let spike = allocation_counter::measure(|| {
        let keys = Vec::from_iter((0..200_000).map(|value| queue.insert(value, HOUR)));
        keys.iter().for_each(|key| _ = queue.remove(key));
    });
    let (kept, peak) = (spike.bytes_current, spike.bytes_max as i64);
    assert!(kept < peak / 20, "{kept} of {peak} bytes");
}
