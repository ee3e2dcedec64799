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
use server::Server;
use upstreams::Upstreams;

// All timers are on the global engine, which never stops, so it outlives the runtime's tasks.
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
    let (limits, metrics) = (config.limits, Arc::new(Metrics::new()));
    let stop = stop_signal()?;
    let (public, admin) = (bind(config.listen).await?, bind(config.admin).await?);
    println!("proxy on http://{}", public.local_addr()?);
    println!("metrics on http://{}/metrics", admin.local_addr()?);

    let transport = transport::http(&limits);
    let upstreams = Upstreams::new(&config, transport, Arc::clone(&metrics));
    let _health_checks = upstreams.check_health()?;
    let proxy = proxy::router(upstreams, &limits, Arc::clone(&metrics));
    let server = Server::new(limits, Arc::clone(&metrics));
    tokio::select! {
        never = server.accept(public, proxy) => match never {},
        never = server.accept(admin, metrics.router()) => match never {},
        () = stop => info!("stopping"),
    }
    server.drain().await;
    Ok(())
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
