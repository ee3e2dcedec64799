//! Runs one timer through each adapter, on a tokio runtime.

use std::future::{Pending, pending, poll_fn};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt::Timer as _;
use quinn::Runtime as _;
use shardwheel_tokio::timer;
use tower::{BoxError, Layer, Service};

const DELAY: Duration = Duration::from_millis(20);

/// A service that never answers.
struct Silent;

impl Service<()> for Silent {
    type Response = ();
    type Error = BoxError;
    type Future = Pending<Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, (): ()) -> Self::Future {
        pending()
    }
}

/// Requires that `wait` ends, and no sooner than [`DELAY`].
async fn check(name: &str, wait: impl Future<Output = ()>) {
    let start = Instant::now();
    let limit = tokio::time::timeout(Duration::from_secs(30), wait);
    limit.await.unwrap_or_else(|_| panic!("{name} never fired"));
    assert!(start.elapsed() >= DELAY, "{name} fired early");
}

async fn check_all() {
    check("tokio", async {
        shardwheel_tokio::time::sleep(DELAY).await
    })
    .await;

    let hyper = shardwheel_hyper::HyperTimer::new(timer());
    check("hyper", async { hyper.sleep(DELAY).await }).await;

    let layer = shardwheel_tower::TimeoutLayer::new(DELAY).timer(timer());
    check("tower", async {
        let error = layer.layer(Silent).call(()).await.unwrap_err();
        assert!(error.is::<tower::timeout::error::Elapsed>());
    })
    .await;

    let quinn = shardwheel_quinn::QuinnRuntime::new(Arc::new(quinn::TokioRuntime), timer());
    check("quinn", async {
        let mut alarm = quinn.new_timer(quinn.now() + DELAY);
        poll_fn(|cx| alarm.as_mut().poll(cx)).await;
    })
    .await;
}

fn main() -> std::io::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build()?.block_on(check_all());
    println!("the adapters' timers ran");
    Ok(())
}
