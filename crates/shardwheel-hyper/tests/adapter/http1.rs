//! The header timeout.

use std::time::{Duration, Instant};

use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use shardwheel_hyper::HyperTimer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::support::{SECOND, connect, hello, manual, run, settle};

pub const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: test\r\n\r\n";

async fn serve(timer: HyperTimer, limit: Duration) -> (TcpStream, JoinHandle<hyper::Result<()>>) {
    let (client, socket) = connect().await;
    let mut http = Builder::new();
    http.timer(timer).header_read_timeout(limit);
    let server = tokio::spawn(http.serve_connection(socket, service_fn(hello)));
    settle().await;
    (client, server)
}

async fn assert_timed_out(mut client: TcpStream, server: JoinHandle<hyper::Result<()>>) {
    assert!(server.await.unwrap().unwrap_err().is_timeout());
    assert!(client.read_u8().await.is_err());
}

#[test]
fn a_client_that_trickles_its_headers_is_dropped_on_time() {
    run(async {
        let (mut engine, timer) = manual();
        let (mut client, server) = serve(timer, 20 * SECOND).await;
        for &byte in &REQUEST[..20] {
            client.write_u8(byte).await.unwrap();
            settle().await;
            assert!(!server.is_finished());
            engine.advance(SECOND);
        }
        assert_timed_out(client, server).await;
    });
}

#[test]
fn a_busy_keep_alive_client_is_kept_until_it_stops() {
    run(async {
        let (mut engine, timer) = manual();
        let (mut client, server) = serve(timer, 10 * SECOND).await;
        for _ in 0..50 {
            client.write_all(REQUEST).await.unwrap();
            let mut response = Vec::new();
            while !response.ends_with(b"hello") {
                response.push(client.read_u8().await.unwrap());
            }
            assert!(response.starts_with(b"HTTP/1.1 200 OK"));
            settle().await;
            engine.advance(9 * SECOND);
            settle().await;
        }
        assert!(!server.is_finished());
        engine.advance(SECOND);
        assert_timed_out(client, server).await;
    });
}

#[test]
fn the_global_engine_drops_a_silent_client_in_real_time() {
    run(async {
        let (start, limit) = (Instant::now(), SECOND / 20);
        let (client, server) = serve(HyperTimer::new(shardwheel::global().clone()), limit).await;
        assert_timed_out(client, server).await;
        assert!(start.elapsed() >= limit);
    });
}

#[tokio::test]
async fn the_default_timer_follows_a_clock_that_is_paused_after_it_was_made() {
    let (timer, limit) = (HyperTimer::default(), 3600 * SECOND);
    tokio::time::pause();
    // Far from the system's clock, so that mixing the two shows.
    tokio::time::advance(limit).await;
    let start = tokio::time::Instant::now();
    let (_client, server) = serve(timer, limit).await;
    let outcome = tokio::time::timeout(2 * limit, server).await.unwrap();
    assert!(outcome.unwrap().unwrap_err().is_timeout());
    assert_eq!(start.elapsed().as_secs(), limit.as_secs());
}

#[tokio::test]
async fn the_default_timer_prefers_an_entered_one_to_the_runtimes() {
    use hyper::rt::Timer;

    let (mut engine, _) = manual();
    let _entered = engine.timer().enter();
    let mut sleep = HyperTimer::default().sleep(3600 * SECOND);
    assert!(futures::poll!(&mut sleep).is_pending());
    engine.advance(3600 * SECOND);
    assert!(futures::poll!(sleep).is_ready());
}

#[test]
fn shutdown_ends_a_waiting_connection_with_a_panic_that_names_it() {
    run(async {
        let (engine, timer) = manual();
        let (mut client, server) = serve(timer, 10 * SECOND).await;
        drop(engine);
        let panic = server.await.unwrap_err().into_panic();
        assert!(panic.downcast::<String>().unwrap().contains("shutdown"));
        assert!(client.read_u8().await.is_err());
    });
}
