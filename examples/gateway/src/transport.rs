//! The HTTP client that talks to the upstreams.

use axum::body::{Body, Bytes};
use axum::http::Request;
use axum::response::Response;
use http_body_util::Full;
use hyper_util::client::legacy::{Client, Error, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use shardwheel_hyper::HyperTimer;
use shardwheel_tower::TimeoutLayer;
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};

use crate::config::Limits;
use crate::upstreams::Failure;

/// Sends one request, once. Tests put their own in its place.
pub type Transport = BoxCloneSyncService<Request<Full<Bytes>>, Response, Failure>;

pub fn http(limits: &Limits) -> Transport {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    // The connector's own timeout would be on tokio's timer.
    let timeout = TimeoutLayer::new(limits.connect);
    let client = Client::builder(TokioExecutor::new())
        .pool_timer(HyperTimer::default())
        .pool_idle_timeout(limits.idle)
        .build(timeout.layer(connector));
    let failure = |error: Error| match error.is_connect() {
        true => Failure::NotSent(error.into()),
        false => Failure::NoResponse(error.into()),
    };
    Transport::new(
        client
            .map_response(|response| response.map(Body::new))
            .map_err(failure),
    )
}
