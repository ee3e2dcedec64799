//! The only test in its process, since it counts the process's descriptors and uses them all up.
#![cfg(target_os = "linux")]

use std::convert::Infallible;
use std::fs::{self, File};
use std::future::{pending, poll_fn, ready};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hyper::{Request, Response};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::advance;
use tower::service_fn;

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn use_up_descriptors() -> Vec<File> {
    let limit = libc::rlimit {
        rlim_cur: 256,
        rlim_max: 256,
    };
    // SAFETY: `limit` is valid for the read.
    let result = unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) };
    assert_eq!(result, 0);
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

/// Moves the clock once the tasks have done what they can. Yielding keeps it from jumping.
async fn pass(time: Duration) {
    for step in [time, Duration::ZERO] {
        for _ in 0..200 {
            yield_now().await;
        }
        advance(step).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_runs_out_of_descriptors_waits_recovers_and_leaves_none_open() {
    static POLLS: AtomicUsize = AtomicUsize::new(0);
    shardwheel_tokio::time::sleep(Duration::ZERO).await;
    let before = descriptors();

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let requests: [&[u8]; 4] = [
        b"GET / HTTP/1.1\r\nhost: test\r\n\r\n",
        b"GET /hang HTTP/1.1\r\nhost: test\r\n\r\n",
        b"GET / HT",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ];
    let mut clients = requests.map(|request| {
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(request).unwrap();
        client.set_nonblocking(true).unwrap();
        client
    });
    let service = service_fn(async |request: Request<_>| match request.uri().path() {
        "/hang" => pending().await,
        _ => Ok::<_, Infallible>(Response::new(String::new())),
    });
    let (stop, stopped) = oneshot::channel::<()>();
    let make_service = service_fn(move |_| ready(Ok::<_, Infallible>(service)));
    let mut server = shardwheel_hyper::serve(listener, make_service)
        .with_graceful_shutdown(async { _ = stopped.await })
        .into_future();

    let files = use_up_descriptors();
    let server = tokio::spawn(poll_fn(move |cx| {
        POLLS.fetch_add(1, Relaxed);
        server.as_mut().poll(cx)
    }));
    for _ in 0..10 {
        pass(Duration::from_millis(100)).await;
    }
    let (polls, mut status) = (POLLS.load(Relaxed), [0; 12]);
    assert!((10..30).contains(&polls), "{polls} polls in 10 pauses");
    assert!(clients[0].read(&mut status).is_err());

    drop(files);
    pass(Duration::from_millis(100)).await;
    clients[0].read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");

    drop(stop);
    pass(Duration::from_millis(1)).await;
    pass(Duration::from_secs(30)).await;
    assert!(server.is_finished());
    server.await.unwrap().unwrap();
    assert_eq!(descriptors(), before + clients.len());
}
