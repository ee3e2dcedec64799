//! The limits on clients' connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use shardwheel_hyper::{CloseReason, Serve};
use tokio::net::TcpListener;
use tracing::{debug, info_span, warn};

use crate::config::Limits;
use crate::metrics::Metrics;

/// A server for `app` that counts the connections that time out.
pub fn serve(
    listener: TcpListener,
    app: Router,
    limits: &Limits,
    metrics: Arc<Metrics>,
) -> Serve<IntoMakeServiceWithConnectInfo<Router, SocketAddr>> {
    shardwheel_hyper::serve(listener, app.into_make_service_with_connect_info())
        .header_timeout(limits.header)
        // `proxy` limits bodies itself, in total too, and answers 408.
        .body_timeout(Duration::MAX)
        .idle_timeout(limits.idle)
        .write_timeout(limits.write)
        .max_age(limits.age.unwrap_or(Duration::MAX))
        .max_connections(limits.connections.get())
        .drain_timeout(limits.drain)
        .on_close(move |peer, reason| {
            let _span = info_span!("connection", %peer).entered();
            match reason {
                CloseReason::HeaderTimeout => metrics.timed_out("header"),
                CloseReason::IdleTimeout => metrics.timed_out("idle"),
                CloseReason::WriteTimeout => metrics.timed_out("write"),
                CloseReason::PeerLost => metrics.timed_out("keep_alive"),
                CloseReason::DrainTimeout => {
                    warn!("cutting off");
                    metrics.timed_out("drain");
                }
                CloseReason::Error(error) => debug!(error, "a connection failed"),
                _ => {}
            }
        })
}
