//! Following `start_paused`, `pause`, `advance`, `resume` and auto-advance.

use std::future::pending;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use futures::future::join_all;
use futures::{FutureExt, StreamExt, poll};
use shardwheel::Repeat;
use shardwheel_tokio::io::TimeoutStream;
use shardwheel_tokio::time::{self, DelayQueue, Duration, Instant};
use shardwheel_tokio::timer;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, split};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::yield_now;

use crate::secs;

#[tokio::test(start_paused = true)]
async fn the_timer_follows_auto_advance() {
    let (start, (beat, beats)) = (Instant::now(), mpsc::channel());
    let heartbeat = move || {
        beat.send(start.elapsed().as_secs()).unwrap();
        ControlFlow::Continue(())
    };
    let plan = Repeat::fixed_rate(secs(600));
    timer().repeat(plan, heartbeat).unwrap();

    assert!(timer().timeout(secs(2000), pending::<()>()).await.is_err());
    assert_eq!(start.elapsed(), secs(2000));
    assert_eq!(timer().now(), Instant::now().into_std());
    assert_eq!(Vec::from_iter(beats.try_iter()), [600, 1200, 1800]);
}

#[tokio::test(start_paused = true)]
async fn a_task_runs_when_advance_reaches_it() {
    let task = timer().schedule(secs(60), || ()).unwrap();
    time::advance(secs(60) - Duration::from_nanos(1)).await;
    assert!(task.is_pending());
    time::advance(Duration::from_nanos(1)).await;
    // It runs in a task, which gets its turn as any that `advance` has woken does.
    tokio::task::yield_now().await;
    assert!(task.is_expired());
}

#[tokio::test(start_paused = true)]
async fn a_task_for_right_now_moves_no_clock() {
    let (start, (run, ran)) = (Instant::now(), oneshot::channel());
    let task = timer().schedule(Duration::ZERO, || _ = run.send(()));
    assert!(task.unwrap().is_pending());
    ran.await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn another_thread_schedules_on_the_paused_clock() {
    time::advance(secs(1000)).await;
    let (start, timer, (run, ran)) = (Instant::now(), timer(), oneshot::channel());
    let schedule = move || timer.schedule(secs(60), || _ = run.send(())).is_ok();
    assert!(thread::spawn(schedule).join().unwrap());
    ran.await.unwrap();
    assert_eq!(start.elapsed(), secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_has_ended_does_not_move_the_clock() {
    let start = Instant::now();
    assert!(time::timeout(secs(3600), yield_now()).await.is_ok());
    // The runtime is idle while it waits for the thread, so it would jump to any deadline it had.
    let (send, sent) = oneshot::channel();
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(20));
        send.send(())
    });
    sent.await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test]
async fn tasks_that_were_waiting_before_the_pause_follow_it() {
    let start = Instant::now();
    let (stream, _peer) = duplex(1);
    let mut stream = TimeoutStream::new(stream).idle(secs(5000));
    let mut interval = time::interval_at(start + secs(3000), secs(1));
    let mut queue = DelayQueue::new();
    queue.insert((), secs(4000));
    let waits = [
        time::sleep(secs(1000)).boxed(),
        time::timeout(secs(2000), pending::<()>()).map(drop).boxed(),
        async move { _ = interval.tick().await }.boxed(),
        async move { _ = queue.next().await }.boxed(),
        async move { _ = stream.read_u8().await }.boxed(),
    ];
    let tasks = waits.map(|wait| tokio::spawn(wait.map(|()| Instant::now())));
    yield_now().await;

    time::pause();
    let paused = Instant::now();
    for (ended, delay) in join_all(tasks).await.into_iter().zip(1..) {
        let (ended, delay) = (ended.unwrap(), secs(1000 * delay));
        assert!(start + delay <= ended && ended <= paused + delay + Duration::from_millis(3));
    }
}

#[tokio::test]
async fn a_sleep_from_before_the_pause_follows_a_reset_and_an_advance() {
    let mut sleep = Box::pin(time::sleep(secs(1000)));
    assert!(poll!(&mut sleep).is_pending());
    time::pause();
    sleep.as_mut().reset(Instant::now() + secs(500));
    time::advance(secs(499)).await;
    assert!(!sleep.is_elapsed());
    time::advance(secs(2)).await;
    assert!(sleep.is_elapsed());
    assert!(poll!(&mut sleep).is_ready());
}

/// A clock that was paused between two milliseconds stays there in tokio 1.49, whose own sleeps
/// then take one more.
fn end_of_tokios_sleep(delay: Duration) -> tokio::task::JoinHandle<Instant> {
    let sleep = tokio::time::sleep(delay);
    tokio::spawn(async { (sleep.await, Instant::now()).1 })
}

#[tokio::test]
async fn a_stream_from_before_the_pause_counts_activity_after_it() {
    let (stream, _peer) = duplex(8);
    let (mut reader, mut writer) = split(TimeoutStream::new(stream).idle(secs(1000)));
    let read = tokio::spawn(async move { reader.read_u8().await });
    yield_now().await;

    time::pause();
    time::sleep(secs(600)).await;
    writer.write_u8(1).await.unwrap();
    let expected = end_of_tokios_sleep(secs(1000));
    assert!(read.await.unwrap().is_err());
    assert_eq!(Instant::now(), expected.await.unwrap());
}

#[tokio::test]
async fn a_timer_from_before_the_pause_follows_it() {
    let (timer, (run, ran)) = (timer(), oneshot::channel());
    time::pause();
    time::sleep(secs(1)).await;
    let expected = end_of_tokios_sleep(secs(3600));
    let task = || _ = run.send(Handle::current().id());
    timer.schedule(secs(3600), task).unwrap();
    assert_eq!(ran.await, Ok(Handle::current().id()));
    assert_eq!(Instant::now(), expected.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn after_resume_time_runs_on_from_where_it_was() {
    let start = Instant::now();
    let mut sleep = time::sleep(secs(3600) + Duration::from_millis(20));
    assert!(poll!(&mut sleep).is_pending());
    time::advance(secs(3600)).await;

    let real = std::time::Instant::now();
    time::resume();
    sleep.await;
    time::sleep(Duration::from_millis(20)).await;
    assert!(real.elapsed() >= Duration::from_millis(40));

    time::pause();
    time::sleep(secs(3600)).await;
    assert!(start.elapsed() >= secs(7200));
}

#[test]
fn runtimes_on_one_thread_each_keep_their_own_clock() {
    let runtime = |paused| {
        let mut builder = Builder::new_current_thread();
        builder.enable_time().start_paused(paused).build().unwrap()
    };
    let sleep = |runtime: &Runtime, delay| {
        runtime.block_on(async {
            time::sleep(delay).await;
            Instant::now()
        })
    };
    let (first, second, real) = (runtime(true), runtime(true), runtime(false));
    let starts = [&first, &second].map(|runtime| sleep(runtime, Duration::ZERO));
    for round in 1..=3 {
        assert_eq!(sleep(&first, secs(1000)), starts[0] + secs(round * 1000));
        assert_eq!(sleep(&second, secs(7)), starts[1] + secs(round * 7));
        let start = std::time::Instant::now();
        sleep(&real, Duration::from_millis(5));
        assert!(start.elapsed() >= Duration::from_millis(5));
    }
}

#[test]
fn a_sleep_keeps_its_clock_when_a_task_of_another_runtime_polls_it() {
    let runtime = |paused| {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(paused).build().unwrap();
        runtime.block_on(async { drop(timer()) });
        runtime
    };
    for (is_maker_paused, delay) in [(true, secs(3600)), (false, Duration::from_millis(50))] {
        let (maker, poller) = (runtime(is_maker_paused), runtime(!is_maker_paused));
        let start = maker.block_on(async { Instant::now() });
        let sleep = {
            let _entered = maker.enter();
            time::sleep(delay)
        };
        let (done, finished) = oneshot::channel();
        thread::spawn(move || done.send(poller.block_on(poller.spawn(sleep))));
        let end = maker.block_on(async {
            finished.await.unwrap().unwrap();
            Instant::now()
        });
        assert!(end >= start + delay);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_has_ended_does_not_move_the_clock() {
    let start = Instant::now();
    let (stream, mut peer) = duplex(1);
    let mut stream = TimeoutStream::new(stream).read_timeout(secs(60));
    assert!(poll!(Box::pin(stream.read_u8())).is_pending());
    peer.write_u8(1).await.unwrap();
    stream.read_u8().await.unwrap();
    let (send, sent) = oneshot::channel();
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(20));
        send.send(())
    });
    sent.await.unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}
