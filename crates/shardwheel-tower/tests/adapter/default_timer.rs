//! With no timer given, the layers use the runtime that they are called in.

use std::future::pending;
use std::io::Write;
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{net, thread};

use shardwheel_tower::Timeout;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::time::{self, Instant};
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceExt, service_fn};

const HOUR: Duration = Duration::from_secs(3600);

async fn after_an_hour<T>(future: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let output = time::timeout(2 * HOUR, future).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), HOUR.as_secs());
    output
}

#[tokio::test]
async fn a_layer_that_was_built_before_a_pause_follows_it() {
    let hung = service_fn(|()| pending::<Result<(), BoxError>>());
    let service = Timeout::new(hung, HOUR);
    time::pause();
    let outcome = after_an_hour(service.oneshot(())).await;
    assert!(outcome.unwrap_err().is::<Elapsed>());
}

#[cfg(feature = "http")]
#[tokio::test]
async fn the_http_layers_do_too() {
    use axum::body::{Body, to_bytes};
    use axum::routing::{Router, get};
    use http::{Request, StatusCode};
    use shardwheel_tower::http::*;

    let silent = || Body::from_stream(futures::stream::pending::<Result<String, BoxError>>());
    let status = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, HOUR);
    let (upload, download) = (get(async |text: String| text), get(async move || silent()));
    let app = Router::new()
        .route("/hung", get(pending::<()>).layer(status))
        .route("/up", upload.layer(RequestBodyTimeoutLayer::new(HOUR)))
        .route("/down", download.layer(ResponseBodyTimeoutLayer::new(HOUR)));
    time::pause();

    let call = async |path| {
        let request = Request::get(path).body(silent()).unwrap();
        app.clone().oneshot(request).await.unwrap()
    };
    assert_eq!(after_an_hour(call("/hung")).await.status(), 504);
    assert_eq!(after_an_hour(call("/up")).await.status(), 400);
    let body = call("/down").await.into_body();
    assert!(after_an_hour(to_bytes(body, 1)).await.is_err());
}

#[test]
fn a_reply_wins_although_the_workers_that_would_see_it_are_blocked() {
    let limit = Duration::from_millis(10);
    let mut runtime = Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    let all_blocked = Arc::new(Barrier::new(3));
    for _ in 0..2 {
        let all_blocked = Arc::clone(&all_blocked);
        runtime.spawn(async move {
            all_blocked.wait();
            thread::sleep(20 * limit);
        });
    }
    all_blocked.wait();

    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    listener.accept().unwrap().0.write_all(&[7]).unwrap();
    socket.set_nonblocking(true).unwrap();
    let read = service_fn(async |socket| TcpStream::from_std(socket)?.read_u8().await);
    let reply = runtime.block_on(Timeout::new(read, limit).oneshot(socket));
    assert_eq!(reply.unwrap(), 7);
}

#[tokio::test]
async fn an_entered_timer_comes_before_the_runtimes() {
    let mut engine = shardwheel::Engine::builder().build_manual().unwrap();
    let _entered = engine.timer().enter();
    let hung = service_fn(|()| pending::<Result<(), BoxError>>());
    let mut response = std::pin::pin!(Timeout::new(hung, HOUR).oneshot(()));
    assert!(futures::poll!(&mut response).is_pending());
    engine.advance(HOUR);
    assert!(futures::poll!(response).is_ready());
}
