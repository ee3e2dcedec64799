//! The gateway with its default settings, under tokio's paused clock. Clients are pipes in memory
//! and upstreams are functions, so minutes of timeouts take no real time.

mod connections;
mod requests;
mod upstreams;

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use axum::response::{IntoResponse, Response};
use clap::Parser;
use futures::{Stream, StreamExt, stream};
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use tower::{ServiceExt, service_fn};

use crate::config::Config;
use crate::metrics::Metrics;
use crate::proxy;
use crate::transport::Transport;
use crate::upstreams::{Failure, Upstreams};

type Sent = Request<Full<Bytes>>;
type Answer = Result<Response, Failure>;

struct Gateway {
    config: Config,
    metrics: Arc<Metrics>,
    upstreams: Arc<Upstreams>,
    app: Router,
    /// Each request that went to an upstream, and how long after the start.
    sent: Arc<Mutex<Vec<(Duration, Sent)>>>,
}

impl Gateway {
    /// A gateway to the upstreams `a` and `b`, which both behave as `upstream` says.
    fn new<F>(upstream: impl Fn(Sent) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let config = Config::parse_from(["gateway", "--upstream=a", "--upstream=b"]);
        let (start, sent) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let log = Arc::clone(&sent);
        let transport = Transport::new(service_fn(move |request: Sent| {
            log.lock().unwrap().push((start.elapsed(), request.clone()));
            upstream(request)
        }));
        let metrics = Arc::new(Metrics::new());
        let upstreams = Upstreams::new(&config, transport, Arc::clone(&metrics));
        let app = proxy::router(Arc::clone(&upstreams), &config.limits, Arc::clone(&metrics));
        Self {
            config,
            metrics,
            upstreams,
            app,
            sent,
        }
    }

    async fn call(&self, method: &str, body: impl Into<Body>) -> Response {
        let request = Request::builder().method(method).body(body.into());
        self.app.clone().oneshot(request.unwrap()).await.unwrap()
    }

    fn take_sent(&self) -> Vec<(Duration, Sent)> {
        std::mem::take(&mut self.sent.lock().unwrap())
    }

    /// The limits that /metrics shows to have run out, each with its count.
    fn timeouts(&self) -> Vec<String> {
        let page = self.metrics.render();
        let value = |line: &str| {
            let rest = line.strip_prefix("gateway_timeouts_total{limit=\"")?;
            Some(rest.replace("\"}", ""))
        };
        let counts: Vec<_> = page.lines().filter_map(value).collect();
        assert_eq!(counts.len(), 10, "every counter is shown from the start");
        counts
            .into_iter()
            .filter(|count| !count.ends_with(" 0"))
            .collect()
    }
}

async fn hello(_: Sent) -> Answer {
    Ok("hello".into_response())
}

async fn text(response: Response) -> Bytes {
    to_bytes(response.into_body(), usize::MAX).await.unwrap()
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// An `x` after each `gap`.
fn trickle(gap: Duration) -> impl Stream<Item = std::io::Result<&'static str>> {
    stream::repeat(()).then(move |()| async move {
        sleep(gap).await;
        Ok("x")
    })
}

/// Awaits `future`, which must take `time` on the paused clock.
async fn taking<F: Future>(time: Duration, future: F) -> F::Output {
    let start = Instant::now();
    let output = tokio::time::timeout(time + seconds(1), future).await;
    assert_within(start.elapsed(), time..=time);
    output.unwrap()
}

/// Allows for deadlines being rounded up to the millisecond.
#[track_caller]
fn assert_within(time: Duration, range: RangeInclusive<Duration>) {
    let rounded = *range.start()..=*range.end() + Duration::from_millis(1);
    assert!(rounded.contains(&time), "{time:?} is not in {range:?}");
}
