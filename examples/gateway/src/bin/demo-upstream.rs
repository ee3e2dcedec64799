//! A server to try the gateway on, on loopback: `demo-upstream [PORT]`. Port 0 picks a free one.

use std::future::pending;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{get, post};
use clap::Parser;
use futures::{Stream, StreamExt, stream};
use shardwheel_tokio::time::sleep;
use tokio::net::TcpListener;

/// Serves /, /health, /echo, /count (slowly), /endless, /hang and /hang-in-body.
#[derive(Parser)]
struct Options {
    #[arg(default_value_t = 3000)]
    port: u16,
}

fn streaming(frames: impl Stream<Item: Into<Bytes>> + Send + 'static) -> Body {
    Body::from_stream(frames.map(|frame| std::io::Result::Ok(frame.into())))
}

async fn count() -> Body {
    streaming(stream::iter(1..=5).then(async |number| {
        sleep(Duration::from_millis(200)).await;
        format!("{number}\n")
    }))
}

async fn endless() -> Body {
    streaming(stream::repeat(Bytes::from("more\n".repeat(10_000))))
}

async fn hang_in_body() -> Body {
    streaming(stream::iter(["begun\n"]).chain(stream::pending()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let app = Router::new()
        .route("/", get("hello\n"))
        .route("/health", get("ok\n"))
        .route("/echo", post(async |body: Bytes| body))
        .route("/count", get(count))
        .route("/endless", get(endless))
        .route("/hang", get(pending::<()>))
        .route("/hang-in-body", get(hang_in_body));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, Options::parse().port)).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app).await
}
