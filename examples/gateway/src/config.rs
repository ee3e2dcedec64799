//! The command line.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use axum::http::uri::{Authority, PathAndQuery};
use clap::{Args, Parser};

/// A reverse proxy whose timeouts all run on shardwheel. Times are written as `500ms` or `2min`.
#[derive(Debug, Parser)]
pub struct Config {
    /// A server to forward to, as HOST:PORT. Repeat it for each one.
    #[arg(long = "upstream", value_name = "HOST:PORT", required = true)]
    pub upstreams: Vec<Authority>,
    /// Where clients connect, with HTTP/1 or HTTP/2. Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// Where /metrics is served.
    #[arg(long, default_value = "127.0.0.1:8081")]
    pub admin: SocketAddr,
    /// How many times a failed request is sent again.
    #[arg(long, default_value_t = 3)]
    pub retries: usize,
    /// The wait before the first retry. It doubles each time, and jitter adds up to as much again.
    #[arg(long, default_value = "50ms", value_parser = time)]
    pub backoff: Duration,
    /// What a health check asks each upstream for.
    #[arg(long, default_value = "/health")]
    pub health_path: PathAndQuery,
    /// How often each upstream is checked. It has half of this to answer.
    #[arg(long, default_value = "5s", value_parser = time)]
    pub health_interval: Duration,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Limits {
    /// For an HTTP/1 request's head.
    #[arg(long = "header-timeout", default_value = "10s", value_parser = time)]
    pub header: Duration,
    /// For each part of a request's or a response's body.
    #[arg(long = "frame-timeout", default_value = "10s", value_parser = time)]
    pub frame: Duration,
    /// For the whole of a request's body.
    #[arg(long = "body-timeout", default_value = "1min", value_parser = time)]
    pub body: Duration,
    /// For the head of an upstream's response, retries included.
    #[arg(long = "request-timeout", default_value = "30s", value_parser = time)]
    pub request: Duration,
    /// For a connection to an upstream.
    #[arg(long = "connect-timeout", default_value = "2s", value_parser = time)]
    pub connect: Duration,
    /// For a client to take more of a response.
    #[arg(long = "write-timeout", default_value = "30s", value_parser = time)]
    pub write: Duration,
    /// For a connection with no request in flight.
    #[arg(long = "idle-timeout", default_value = "1min", value_parser = time)]
    pub idle: Duration,
    /// For the requests in flight to finish, after SIGTERM.
    #[arg(long = "drain-timeout", default_value = "20s", value_parser = time)]
    pub drain: Duration,
    /// For a connection's whole life, so that clients spread to new gateways. Its requests still finish.
    #[arg(long = "max-age", value_parser = time)]
    pub age: Option<Duration>,
    /// How many clients are served at once. More wait to be accepted. Each needs a descriptor, and
    /// another for its upstream.
    #[arg(long = "max-connections", default_value = "10000")]
    pub connections: NonZeroUsize,
}

/// hyper adds some of these to an `Instant`, which a huge one would overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

fn time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if !time.is_zero() && time <= LONGEST => Ok(time),
        Ok(_) => Err("it must be more than zero, and at most 365 days".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}
