//! An axum server whose header and request timeouts run on shardwheel.
//!
//! ```text
//! cargo run -p shardwheel-hyper --example axum_server -- [PORT [SECONDS]]
//!
//! curl http://127.0.0.1:3000/sleep/100        # answers after 100 ms
//! curl -i http://127.0.0.1:3000/sleep/5000    # 408 after a second
//! curl http://127.0.0.1:3000/stats
//! ```
//!
//! The port is 3000 by default, and 0 picks a free one. Given `SECONDS`, it stops after that long.

use std::env;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use shardwheel_hyper::CloseReason;
use shardwheel_tokio::time;
use shardwheel_tower::http::{TimeoutError, TimeoutLayer};
use tokio::net::TcpListener;

const HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

static HEADER_TIMEOUTS: AtomicU64 = AtomicU64::new(0);
static REQUEST_TIMEOUTS: AtomicU64 = AtomicU64::new(0);

fn app() -> Router {
    let timeout = TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, REQUEST_TIMEOUT);
    Router::new()
        .route("/", get(|| async { "hello\n" }))
        .route("/sleep/{millis}", get(sleep))
        .route("/stats", get(stats))
        .layer(timeout)
        .layer(map_response(count_timeouts))
}

async fn sleep(Path(millis): Path<u64>) -> String {
    time::sleep(Duration::from_millis(millis)).await;
    format!("slept {millis} ms\n")
}

async fn stats() -> String {
    format!(
        "header_timeouts {}\nrequest_timeouts {}\nsleeps_pending {}\n",
        HEADER_TIMEOUTS.load(Relaxed),
        REQUEST_TIMEOUTS.load(Relaxed),
        shardwheel::global().stats().sleeps_pending,
    )
}

async fn count_timeouts(response: Response) -> Response {
    if response.extensions().get::<TimeoutError>().is_some() {
        REQUEST_TIMEOUTS.fetch_add(1, Relaxed);
    }
    response
}

#[tokio::main]
async fn run(port: u16, seconds: u64) -> std::io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    shardwheel_hyper::serve(listener, app().into_make_service())
        .header_timeout(HEADER_TIMEOUT)
        .on_close(|_, reason| {
            if let CloseReason::HeaderTimeout = reason {
                HEADER_TIMEOUTS.fetch_add(1, Relaxed);
            }
        })
        .with_graceful_shutdown(time::sleep(Duration::from_secs(seconds)))
        .await
}

fn main() -> ExitCode {
    let mut arguments = env::args().skip(1);
    let port = arguments.next().map_or(Ok(3000), |port| port.parse());
    let seconds = arguments
        .next()
        .map_or(Ok(u64::MAX), |seconds| seconds.parse());
    let (Ok(port), Ok(seconds), None) = (port, seconds, arguments.next()) else {
        eprintln!(
            "usage: axum_server [PORT [SECONDS]], with a port from 0 to 65535 and whole seconds"
        );
        return ExitCode::from(2);
    };
    if let Err(error) = run(port, seconds) {
        eprintln!("could not serve on port {port}: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
