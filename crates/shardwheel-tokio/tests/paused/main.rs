//! The crate on tokio's paused clock.

mod clock;
mod delay_queue;
mod differential;
mod like_tokio;
mod streams;
mod tls;

use std::time::Duration;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
