//! `serve` on real sockets: each protocol, in each phase, with each kind of peer, at each kind of close.
//!
//! In every cell the innocent lose nothing, the guilty are closed within their limit for the right
//! reason, and no task or socket is left. Each cell has a thread and a runtime, and all run at once.
//! This is the only test in its process, since it counts the process's sockets.
#![cfg(target_os = "linux")]

mod app;
mod cell;
mod clients;

use std::time::Duration;
use std::{fs, thread};

use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{Instant, advance, sleep, timeout};

use cell::{Cell, Close, EVENT, LIMIT};

const TICK: Duration = Duration::from_millis(50);

#[test]
fn the_innocent_lose_nothing_and_the_guilty_are_closed_in_time() {
    // The first runtime opens sockets that the process keeps.
    on_lagging_clock(async { shardwheel_tokio::time::sleep(TICK).await });
    let before = open_sockets();

    let mut failed = Vec::new();
    // In parts, to stay under the usual limit of 1,024 descriptors.
    for part in Cell::all().chunks(80) {
        let mut threads = Vec::new();
        for &cell in part {
            let thread = thread::Builder::new().name(format!("{cell:?}"));
            threads.push((
                cell,
                thread.spawn(move || on_lagging_clock(check(cell))).unwrap(),
            ));
        }
        for (cell, thread) in threads {
            if thread.join().is_err() {
                failed.push(cell);
            }
        }
    }
    assert!(
        failed.is_empty(),
        "{} cells failed: {failed:?}",
        failed.len()
    );
    assert_eq!(open_sockets(), before);
}

fn open_sockets() -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    targets
        .filter(|target| target.to_string_lossy().starts_with("socket:"))
        .count()
}

/// Runs `test` on a clock that keeps pace with the real one, but waits whenever this thread does.
///
/// The kernel's retransmissions and probes need real time. On the real clock, though, a loaded machine
/// would make an innocent client look silent.
fn on_lagging_clock(test: impl Future<Output = ()>) {
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (tick, mut ticks) = mpsc::channel(1);
        // While a blocking task runs, a paused clock does not jump by itself.
        spawn_blocking(move || {
            while tick.blocking_send(()).is_ok() {
                thread::sleep(TICK);
            }
        });
        let clock = async {
            while ticks.recv().await.is_some() {
                for _ in 0..10 {
                    yield_now().await;
                }
                advance(TICK).await;
            }
        };
        tokio::select! {
            outcome = timeout(10 * LIMIT, test) => outcome.expect("the cell hung"),
            () = clock => unreachable!("the ticks end only after the test"),
        }
    });
}

async fn check(cell: Cell) {
    shardwheel_tokio::time::sleep(TICK).await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let tasks_before = tasks();

    let start = Instant::now();
    let (closed, mut closes) = mpsc::unbounded_channel();
    let (stop, stopped) = oneshot::channel::<()>();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = shardwheel_hyper::serve(listener, app::router().into_make_service())
        .header_timeout(LIMIT)
        .body_timeout(LIMIT)
        .idle_timeout(LIMIT)
        .write_timeout(LIMIT)
        .max_age(if cell.close == Close::Age {
            EVENT
        } else {
            Duration::MAX
        })
        .on_close(move |_, reason| _ = closed.send((reason, start.elapsed())))
        .with_graceful_shutdown(stopped.map(drop));
    let server = tokio::spawn(server.into_future());

    let watch = async {
        sleep(EVENT).await;
        let _running = (cell.close != Close::Shutdown).then_some(stop);
        closes.recv().await.unwrap()
    };
    // The client gives back its connection, which must stay open until the server has closed it.
    let (connection, (reason, time)) = tokio::join!(clients::run(cell, address), watch);
    drop(connection);

    let expected = cell.expected();
    assert!(
        expected.reasons.contains(&reason.as_str()),
        "{reason:?} is not in {expected:?}"
    );
    assert!(
        expected.time.contains(&time),
        "{reason:?} at {time:?} is not in {expected:?}"
    );
    server.await.unwrap().unwrap();
    assert!(closes.recv().await.is_none(), "a second report");
    while tasks() > tasks_before {
        sleep(TICK).await;
    }
}
