//! What the gateway and its timer engine have counted, for Prometheus.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tracing::info;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The values of `limit` in `gateway_timeouts_total`.
const LIMITS: [&str; 10] = [
    "connect",
    "drain",
    "header",
    "health",
    "idle",
    "keep_alive",
    "request",
    "request_body",
    "response_body",
    "write",
];

/// Metrics that differ in the value of one label.
type ByLabel<Value, Metric> = Family<[(&'static str, Value); 1], Metric>;

#[derive(Debug, Default)]
pub struct Metrics {
    registry: Registry,
    responses: ByLabel<u16, Counter>,
    timeouts: ByLabel<&'static str, Counter>,
    healthy: ByLabel<String, Gauge>,
    pub retries: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let mut this = Self::default();
        this.registry.register_collector(Box::new(EngineStats));
        let own = this.registry.sub_registry_with_prefix("gateway");
        own.register("responses", "Responses begun", this.responses.clone());
        own.register("timeouts", "Limits that ran out", this.timeouts.clone());
        own.register("retries", "Requests sent again", this.retries.clone());
        own.register("upstream_healthy", "1 if in use", this.healthy.clone());
        // Prometheus sees an increase only between two samples, so a counter that began at 1 would
        // hide its first timeout.
        for limit in LIMITS {
            this.timeouts.get_or_create(&[("limit", limit)]).inc_by(0);
        }
        this
    }

    pub fn responded(&self, status: StatusCode) {
        let label = [("status", status.as_u16())];
        self.responses.get_or_create(&label).inc();
    }

    /// Counts and logs that a limit ran out.
    pub fn timed_out(&self, limit: &'static str) {
        debug_assert!(LIMITS.contains(&limit), "{limit} has no counter at zero");
        info!(limit, "timed out");
        self.timeouts.get_or_create(&[("limit", limit)]).inc();
    }

    pub fn set_healthy(&self, upstream: &str, is_healthy: bool) {
        let label = [("upstream", upstream.to_owned())];
        self.healthy.get_or_create(&label).set(is_healthy.into());
    }

    pub fn render(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("a String takes any text");
        page
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new().route("/metrics", get(page)).with_state(self)
    }
}

async fn page(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPENMETRICS)], metrics.render())
}

/// Reads the engine's own counts at each scrape. That takes no lock.
#[derive(Debug)]
struct EngineStats;

impl Collector for EngineStats {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let stats = shardwheel::global().stats();
        let mut add = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        let tasks = ConstGauge::new(shardwheel::global().pending() as i64);
        add("shardwheel_tasks_pending", "Tasks pending.", &tasks)?;
        let sleeps = ConstGauge::new(stats.sleeps_pending as i64);
        add("shardwheel_sleeps_pending", "Sleeps pending.", &sleeps)?;
        let fired = ConstCounter::new(stats.sleeps_fired);
        add("shardwheel_sleeps_fired", "Sleeps woken.", &fired)
    }
}
