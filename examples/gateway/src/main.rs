//! A reverse proxy on tokio and hyper, whose timeouts all run on shardwheel.
//!
//! ```text
//! cargo run -p gateway --bin demo-upstream -- 3000 &
//! cargo run -p gateway -- --upstream 127.0.0.1:3000 --request-timeout 2s &
//!
//! curl -i http://127.0.0.1:8080/hang    # 504 after two seconds
//! curl http://127.0.0.1:8081/metrics
//! ```
//!
//! | when | the client gets | `limit` in `gateway_timeouts_total` |
//! |---|---|---|
//! | its head is slow, or never comes | a close | `header` |
//! | it has no request in flight | a graceful close | `idle` |
//! | its body stops or trickles | 408 | `request_body` |
//! | it stops reading | a close | `write` |
//! | its host has vanished | a close | `keep_alive` |
//! | it is still busy at the end of a shutdown | a close | `drain` |
//! | the upstream does not answer | 504 | `request` |
//! | the upstream stops in the body | a response cut short | `response_body` |
//! | every try fails | 502 | `connect`, for each that timed out |
//! | no upstream passes its health check | 503 | `health`, for each that timed out |
//!
//! A request is sent again if no connection was made, or if its method is idempotent and no response
//! came. For that its body is kept in memory, up to 1 MiB.
//!
//! `server` has the limits on connections, and `proxy` those on requests. `upstreams` retries and
//! checks health, and `transport` is the HTTP client under it.

mod causes;
mod config;
mod metrics;
mod proxy;
mod server;
#[cfg(test)]
mod tests;
mod transport;
mod upstreams;

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tokio::net::TcpListener;
use tower::BoxError;
use tracing::{error, info};

use config::Config;
use metrics::Metrics;
use upstreams::Upstreams;

#[tokio::main]
async fn main() -> ExitCode {
    let config = Config::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    match run(config).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(config: Config) -> Result<(), BoxError> {
    let limits = config.limits;
    let metrics = Arc::new(Metrics::new());
    let stop = stop_signal()?;
    let public = bind(config.listen).await?;
    let admin = bind(config.admin).await?;
    println!("proxy on http://{}", public.local_addr()?);
    println!("metrics on http://{}/metrics", admin.local_addr()?);

    let transport = transport::http(&limits);
    let upstreams = Upstreams::new(&config, transport, Arc::clone(&metrics));
    let _health_checks = upstreams.check_health()?;
    let proxy = proxy::router(upstreams, &limits, Arc::clone(&metrics));
    let public = server::serve(public, proxy, &limits, Arc::clone(&metrics));
    let admin = server::serve(admin, Arc::clone(&metrics).router(), &limits, metrics);
    let stop = async {
        stop.await;
        info!("stopping");
    };
    // The metrics are served until the proxy has drained.
    tokio::select! {
        outcome = public.with_graceful_shutdown(stop) => Ok(outcome?),
        outcome = admin => Ok(outcome?),
    }
}

async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| format!("could not listen on {address}: {error}"))
}

/// Completes on SIGTERM or SIGINT. They are caught from this call on, not from the first poll.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
