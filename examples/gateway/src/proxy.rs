//! One request's way through the gateway.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::http::header::{self, HeaderMap};
use axum::http::request::Parts;
use axum::http::{StatusCode, Version};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError};
use shardwheel_tower::http::{
    RequestBodyTimeoutLayer, ResponseBodyTimeoutLayer, TimeoutError, TimeoutLayer,
};
use tower::ServiceBuilder;
use tracing::{Instrument, field, info_span, warn};

use crate::causes::find;
use crate::config::Limits;
use crate::metrics::Metrics;
use crate::upstreams::{Failure, Upstreams};

/// A request's body is kept in memory, so that it can be sent again.
pub const LARGEST_BODY: usize = 1 << 20;

/// Headers that are about one connection, and so are not forwarded.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub fn router(upstreams: Arc<Upstreams>, limits: &Limits, metrics: Arc<Metrics>) -> Router {
    let request_body = RequestBodyTimeoutLayer::new(limits.frame).total(limits.body);
    let request = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, limits.request);
    // No total, so that an upstream can stream for as long as it has something to send.
    let response_body = ResponseBodyTimeoutLayer::new(limits.frame);
    // From the outside in. The request timeout starts once the body is in, so that a slow client
    // is never reported as a slow upstream.
    let layers = ServiceBuilder::new()
        .layer(from_fn_with_state(Arc::clone(&metrics), observe))
        .layer(request_body)
        .map_request(|request: Request<_>| request.map(Body::new))
        .layer(from_fn_with_state(metrics, read_body))
        .layer(request)
        .layer(response_body)
        .layer(DefaultBodyLimit::disable());
    Router::new()
        .fallback(forward)
        .layer(layers)
        .with_state(upstreams)
}

/// Gives the request a span, and counts how it ends.
async fn observe(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let peer = peer.map(|peer| field::display(peer.0));
    let span = info_span!("request", peer, method = %request.method(), path = request.uri().path());
    let response = next.run(request).instrument(span.clone()).await;
    metrics.responded(response.status());
    if response.extensions().get::<TimeoutError>().is_some() {
        span.in_scope(|| metrics.timed_out("request"));
    }
    let count = move |error: axum::Error| {
        if find::<TimeoutError>(&error).is_some() {
            span.in_scope(|| metrics.timed_out("response_body"));
        }
        error
    };
    response.map(|body| Body::new(body.map_err(count)))
}

/// Reads the whole body before any upstream is kept waiting for it.
async fn read_body(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let error = match to_bytes(body, LARGEST_BODY).await {
        Ok(body) => return next.run(Request::from_parts(head, body.into())).await,
        Err(error) => error,
    };
    let status = if find::<TimeoutError>(&error).is_some() {
        metrics.timed_out("request_body");
        StatusCode::REQUEST_TIMEOUT
    } else if find::<LengthLimitError>(&error).is_some() {
        StatusCode::PAYLOAD_TOO_LARGE
    } else {
        StatusCode::BAD_REQUEST
    };
    (status, format!("{error}\n")).into_response()
}

async fn forward(
    State(upstreams): State<Arc<Upstreams>>,
    mut head: Parts,
    body: Bytes,
) -> Response {
    if !head.uri.path().starts_with('/') {
        return (StatusCode::BAD_REQUEST, "only a path can be forwarded\n").into_response();
    }
    // HTTP/2 has the host in the URI, and the upstreams speak HTTP/1.1.
    if let Some(Ok(host)) = head.uri.authority().map(|host| host.as_str().parse()) {
        head.headers.insert(header::HOST, host);
    }
    head.version = Version::HTTP_11;
    remove_hop_by_hop(&mut head.headers);

    match upstreams.send(&head, &body).await {
        Ok(mut response) => {
            *response.version_mut() = Version::HTTP_11;
            remove_hop_by_hop(response.headers_mut());
            response
        }
        Err(Failure::NoneHealthy) => {
            (StatusCode::SERVICE_UNAVAILABLE, "no upstream is healthy\n").into_response()
        }
        Err(Failure::NotSent(error) | Failure::NoResponse(error)) => {
            warn!(error, "giving up");
            (StatusCode::BAD_GATEWAY, "the upstream failed\n").into_response()
        }
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    // `Connection` can name more of them.
    let lists: Vec<_> = headers
        .get_all(header::CONNECTION)
        .iter()
        .cloned()
        .collect();
    let lists = lists.iter().filter_map(|list| list.to_str().ok());
    for name in lists.flat_map(|list| list.split(',')).chain(HOP_BY_HOP) {
        headers.remove(name.trim());
    }
}
