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
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use shardwheel_hyper::HyperTimer;
use shardwheel_tower::http::{TimeoutError, TimeoutLayer};
use tokio::net::TcpListener;

/// hyper also closes a keep-alive connection that sends no request for this long.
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
    shardwheel::sleep(Duration::from_millis(millis)).await;
    format!("slept {millis} ms\n")
}

async fn stats() -> String {
    let shards = shardwheel::global().stats().shards;
    format!(
        "header_timeouts {}\nrequest_timeouts {}\nshards {}\nwheel_entries {}\nworker_wakeups {}\n",
        HEADER_TIMEOUTS.load(Relaxed),
        REQUEST_TIMEOUTS.load(Relaxed),
        shards.len(),
        shards.iter().map(|shard| shard.linked).sum::<usize>(),
        shards.iter().map(|shard| shard.wakeups).sum::<u64>(),
    )
}

async fn count_timeouts(response: Response) -> Response {
    if response.extensions().get::<TimeoutError>().is_some() {
        REQUEST_TIMEOUTS.fetch_add(1, Relaxed);
    }
    response
}

/// The accept loop that stands in for `axum::serve`, which takes no timer.
async fn serve(listener: TcpListener, app: Router) {
    let mut http = http1::Builder::new();
    http.timer(HyperTimer::default())
        .header_read_timeout(HEADER_TIMEOUT);
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Most likely out of files. Timeouts will free some.
                eprintln!("could not accept a connection: {error}");
                shardwheel::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let service = TowerToHyperService::new(app.clone());
        let connection = http.serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            if connection.await.is_err_and(|error| error.is_timeout()) {
                HEADER_TIMEOUTS.fetch_add(1, Relaxed);
            }
        });
    }
}

fn run(port: u16, seconds: u64) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        println!("listening on http://{}", listener.local_addr()?);
        tokio::spawn(serve(listener, app()));
        shardwheel::sleep(Duration::from_secs(seconds)).await;
        Ok(())
    })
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
