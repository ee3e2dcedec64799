//! axum on a loopback socket, with tokio's time driver off.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::http::StatusCode;
use axum::routing::get;
use shardwheel_tower::TimeoutLayer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower::{BoxError, ServiceBuilder};

/// A handler as it would be written for tower's own timeout.
async fn status_of(error: BoxError) -> StatusCode {
    if error.is::<tower::timeout::error::Elapsed>() {
        StatusCode::REQUEST_TIMEOUT
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    }
}

async fn status_line(server: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(server).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response.lines().next().unwrap().to_owned()
}

#[test]
fn a_slow_handler_gets_the_timeout_and_a_quick_one_does_not() {
    let timeout = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(status_of))
        .layer(TimeoutLayer::new(Duration::from_millis(20)).timer(shardwheel::global().clone()));
    let app = Router::new()
        .route("/quick", get(|| async { "hello" }))
        .route("/slow", get(std::future::pending::<()>))
        .layer(timeout);

    let test = async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        assert_eq!(
            status_line(server, "/slow").await,
            "HTTP/1.1 408 Request Timeout"
        );
        assert_eq!(status_line(server, "/quick").await, "HTTP/1.1 200 OK");
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .unwrap();
    runtime
        .block_on(shardwheel::timeout(Duration::from_secs(60), test))
        .unwrap();
}
