//! Choosing an upstream, retrying, and checking health.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::uri::{Authority, PathAndQuery, Scheme};
use axum::http::{Request, Uri};
use axum::response::Response;
use backon::{ExponentialBuilder, Retryable};
use http_body_util::Full;
use shardwheel::{Repeat, TimerGuard};
use shardwheel_tokio::{time, timer};
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceExt};
use tracing::{Instrument, debug, info_span, warn};

use crate::causes::find;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::transport::Transport;

/// Why a request got no response.
#[derive(Debug)]
pub enum Failure {
    NoneHealthy,
    /// There was no connection, so the upstream cannot have acted on the request.
    NotSent(BoxError),
    /// The upstream may have acted on it.
    NoResponse(BoxError),
}

#[derive(Debug)]
struct Upstream {
    address: Authority,
    is_healthy: AtomicBool,
}

#[derive(Debug)]
pub struct Upstreams {
    all: Vec<Upstream>,
    turn: AtomicUsize,
    transport: Transport,
    backoff: ExponentialBuilder,
    health_path: PathAndQuery,
    health_interval: Duration,
    metrics: Arc<Metrics>,
}

impl Upstreams {
    /// Each counts as healthy until a check fails.
    pub fn new(config: &Config, transport: Transport, metrics: Arc<Metrics>) -> Arc<Self> {
        let upstream = |address: &Authority| {
            metrics.set_healthy(address.as_str(), true);
            Upstream {
                address: address.clone(),
                is_healthy: AtomicBool::new(true),
            }
        };
        Arc::new(Self {
            all: config.upstreams.iter().map(upstream).collect(),
            turn: AtomicUsize::new(0),
            transport,
            backoff: ExponentialBuilder::new()
                .with_min_delay(config.backoff)
                .with_max_times(config.retries)
                .with_jitter(),
            health_path: config.health_path.clone(),
            health_interval: config.health_interval,
            metrics,
        })
    }

    /// Sends a request to the next healthy upstream, and to those after it while that is safe.
    pub async fn send(&self, head: &Parts, body: &Bytes) -> Result<Response, Failure> {
        // Retries step on from this request's own turn, so that concurrent requests cannot send it
        // back to the upstream that has just failed.
        let mut turn = self.turn.fetch_add(1, Relaxed);
        let attempt = || {
            turn = turn.wrapping_add(1);
            self.send_once(turn, Request::from_parts(head.clone(), body.clone().into()))
        };
        let can_retry = |failure: &Failure| match failure {
            Failure::NoneHealthy => false,
            Failure::NotSent(_) => true,
            Failure::NoResponse(_) => head.method.is_idempotent(),
        };
        let count = |failure: &Failure, delay| {
            debug!(?failure, ?delay, "retrying");
            self.metrics.retries.inc();
        };
        let retrying = attempt.retry(self.backoff).sleep(time::sleep);
        retrying.when(can_retry).notify(count).await
    }

    async fn send_once(
        &self,
        turn: usize,
        request: Request<Full<Bytes>>,
    ) -> Result<Response, Failure> {
        let healthy = self
            .all
            .iter()
            .filter(|upstream| upstream.is_healthy.load(Relaxed));
        let healthy: Vec<_> = healthy.collect();
        let index = turn
            .checked_rem(healthy.len())
            .ok_or(Failure::NoneHealthy)?;
        self.send_to(healthy[index], request).await
    }

    async fn send_to(
        &self,
        upstream: &Upstream,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response, Failure> {
        let mut uri = request.uri().clone().into_parts();
        (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(upstream.address.clone()));
        *request.uri_mut() =
            Uri::from_parts(uri).map_err(|error| Failure::NotSent(error.into()))?;
        let outcome = self.transport.clone().oneshot(request).await;
        if matches!(&outcome, Err(Failure::NotSent(error)) if find::<Elapsed>(&**error).is_some()) {
            self.metrics.timed_out("connect");
        }
        outcome
    }

    /// Checks each upstream once per interval, until the guards are dropped.
    ///
    /// Jitter keeps gateways that started together from checking together. It and the check's
    /// timeout each take up to half of the interval, so an upstream's checks do not overlap.
    pub fn check_health(self: &Arc<Self>) -> io::Result<Vec<TimerGuard>> {
        let plan = Repeat::fixed_rate(self.health_interval).jitter(self.health_interval / 2);
        let start = |index: usize| {
            let this = Arc::clone(self);
            let checks = timer().repeat(plan, move || {
                let span = info_span!("health", upstream = %this.all[index].address);
                tokio::spawn(Arc::clone(&this).check(index).instrument(span));
                ControlFlow::Continue(())
            })?;
            Ok(checks.cancel_on_drop())
        };
        (0..self.all.len()).map(start).collect()
    }

    async fn check(self: Arc<Self>, index: usize) {
        let (upstream, mut request) = (&self.all[index], Request::default());
        *request.uri_mut() = self.health_path.clone().into();
        let answer = time::timeout(self.health_interval / 2, self.send_to(upstream, request)).await;
        if answer.is_err() {
            self.metrics.timed_out("health");
        }
        let is_healthy = matches!(answer, Ok(Ok(response)) if response.status().is_success());
        if upstream.is_healthy.swap(is_healthy, Relaxed) != is_healthy {
            warn!(is_healthy, "changed");
            self.metrics
                .set_healthy(upstream.address.as_str(), is_healthy);
        }
    }
}
