//! Retries with a timeout and backoff, and unit tests of them that take no real time.
//!
//! ```text
//! cargo run -p shardwheel-tokio --example retries
//! cargo test -p shardwheel-tokio --example retries --features test-util
//! ```
//!
//! In your own crate, put `shardwheel-tokio` in `[dev-dependencies]` too, with that feature.

use std::io;

use shardwheel_tokio::time::{Duration, Instant, sleep, timeout};

#[derive(Clone, Copy)]
struct Policy {
    attempts: u32,
    /// How long one attempt may take.
    limit: Duration,
    /// The wait after the first failure. It doubles after each of the others.
    backoff: Duration,
}

/// Calls `attempt` with 1, 2, 3 and so on until it succeeds, or returns its last error.
async fn retry<T>(policy: Policy, attempt: impl AsyncFn(u32) -> io::Result<T>) -> io::Result<T> {
    let mut backoff = policy.backoff;
    for number in 1..policy.attempts {
        if let Ok(Ok(value)) = timeout(policy.limit, attempt(number)).await {
            return Ok(value);
        }
        sleep(backoff).await;
        backoff *= 2;
    }
    timeout(policy.limit, attempt(policy.attempts)).await?
}

/// A server that hangs, then refuses, and then answers.
async fn flaky_server(attempt: u32) -> io::Result<&'static str> {
    match attempt {
        1 => std::future::pending().await,
        2 => Err(io::ErrorKind::ConnectionRefused.into()),
        _ => Ok("pong"),
    }
}

#[tokio::main]
async fn main() -> io::Result<()> {
    let policy = Policy {
        attempts: 4,
        limit: Duration::from_millis(100),
        backoff: Duration::from_millis(20),
    };
    let start = Instant::now();
    let reply = retry(policy, flaky_server).await?;
    println!("{reply} after {:.0?}", start.elapsed());
    Ok(())
}

#[cfg(all(test, feature = "test-util"))]
mod tests {
    use super::*;

    const POLICY: Policy = Policy {
        attempts: 4,
        limit: Duration::from_secs(30),
        backoff: Duration::from_secs(60),
    };

    // Whenever every task is waiting, the paused clock jumps to the next deadline.
    #[tokio::test(start_paused = true)]
    async fn it_backs_off_until_the_server_answers() {
        let start = Instant::now();
        assert_eq!(retry(POLICY, flaky_server).await.unwrap(), "pong");
        assert_eq!(start.elapsed(), Duration::from_secs(30 + 60 + 120));
    }

    #[tokio::test(start_paused = true)]
    async fn it_gives_up_on_a_server_that_always_hangs() {
        let start = Instant::now();
        let error = retry(POLICY, async |_| flaky_server(1).await).await;
        assert_eq!(error.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(start.elapsed().as_secs(), 4 * 30 + 60 + 120 + 240);
    }
}
