//! The layer under a manual clock, with no runtime.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{fmt, future};

use futures::FutureExt;
use futures::channel::oneshot;
use shardwheel::{Engine, ManualEngine, ShutDown};
use shardwheel_tower::{Timeout, TimeoutLayer};
use tower::timeout::error::Elapsed;
use tower::{BoxError, Layer, Service, service_fn};

const LIMIT: Duration = Duration::from_secs(10);
pub const TICK: Duration = Duration::from_millis(1);

type Outcome = Result<(), BoxError>;

fn fixed() -> (ManualEngine, TimeoutLayer) {
    let engine = Engine::builder().build_manual().unwrap();
    let layer = TimeoutLayer::new(LIMIT).timer(engine.timer());
    (engine, layer)
}

#[derive(Default)]
pub struct Woken(AtomicBool);

impl Woken {
    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Polls a response that must be pending, and gives the flag that its waker sets.
pub fn wait_on(response: &mut (impl Future + Unpin)) -> Arc<Woken> {
    let woken = Arc::<Woken>::default();
    let waker = Waker::from(Arc::clone(&woken));
    assert!(
        response
            .poll_unpin(&mut Context::from_waker(&waker))
            .is_pending()
    );
    woken
}

fn error_of(response: impl Future<Output = Outcome>) -> BoxError {
    response.now_or_never().expect("still pending").unwrap_err()
}

#[test]
fn a_slow_request_fails_with_towers_elapsed_counting_from_call() {
    let (mut engine, layer) = fixed();
    let mut service = layer.layer(service_fn(|()| pending::<Outcome>()));
    engine.advance(LIMIT);
    let mut response = service.call(());
    engine.advance(LIMIT - TICK);
    let woken = wait_on(&mut response);
    engine.advance(TICK);
    assert!(woken.is_set());
    assert!(error_of(response).is::<Elapsed>());
}

#[test]
fn a_ready_response_wins_after_the_deadline() {
    let (mut engine, layer) = fixed();
    let (sender, receiver) = oneshot::channel();
    let mut response = layer.layer(service_fn(|answer| answer)).call(receiver);
    wait_on(&mut response);
    engine.advance(2 * LIMIT);
    sender.send(7).unwrap();
    assert_eq!(response.now_or_never().unwrap().unwrap(), 7);
}

#[test]
fn each_request_gets_its_own_limit_or_none() {
    let mut engine = Engine::builder().build_manual().unwrap();
    let mut service = TimeoutLayer::per_request(|limit: &Option<Duration>| *limit)
        .timer(engine.timer())
        .layer(service_fn(|_| pending::<Outcome>()));
    assert!(error_of(service.call(Some(Duration::ZERO))).is::<Elapsed>());

    let [mut short, mut long, mut endless, mut unlimited] =
        [Some(LIMIT), Some(2 * LIMIT), Some(Duration::MAX), None].map(|limit| service.call(limit));
    wait_on(&mut short);
    engine.advance(LIMIT);
    assert!(error_of(short).is::<Elapsed>());
    wait_on(&mut long);
    engine.advance(LIMIT);
    assert!(error_of(long).is::<Elapsed>());
    wait_on(&mut endless);
    wait_on(&mut unlimited);
    assert!(!engine.advance_to_next());
}

#[test]
fn shutdown_fails_waiting_requests_without_a_false_timeout() {
    let (engine, layer) = fixed();
    let mut slow = layer.layer(service_fn(|()| pending::<Outcome>()));
    let mut response = slow.call(());
    let woken = wait_on(&mut response);
    drop(engine);
    assert!(woken.is_set());
    assert!(error_of(response).is::<ShutDown>());
    assert!(error_of(slow.call(())).is::<ShutDown>());

    let mut quick = layer.layer(service_fn(|()| ready::<Outcome>(Ok(()))));
    assert!(matches!(quick.call(()).now_or_never(), Some(Ok(()))));
}

#[test]
fn the_inner_services_readiness_and_errors_pass_through() {
    struct Failing(Poll<Result<(), fmt::Error>>);

    impl Service<()> for Failing {
        type Response = ();
        type Error = fmt::Error;
        type Future = future::Ready<Result<(), fmt::Error>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), fmt::Error>> {
            self.0
        }

        fn call(&mut self, (): ()) -> Self::Future {
            ready(Err(fmt::Error))
        }
    }

    let mut service = Timeout::new(Failing(Poll::Ready(Ok(()))), LIMIT);
    assert!(error_of(service.call(())).is::<fmt::Error>());
    service.get_mut().0 = Poll::Pending;
    wait_on(&mut future::poll_fn(|cx| service.poll_ready(cx)));
    service.get_mut().0 = Poll::Ready(Err(fmt::Error));
    assert!(error_of(future::poll_fn(|cx| service.poll_ready(cx))).is::<fmt::Error>());
}

/// Only the runtime's own timer can see the budget, so the calls are made inside it.
#[tokio::test]
async fn responses_that_came_in_time_win_when_their_task_is_out_of_budget() {
    let limit = Duration::from_millis(20);
    let mut service = Timeout::new(service_fn(|reply| reply), limit);
    let call = |number| {
        let (sender, reply) = tokio::sync::oneshot::channel();
        sender.send(number).unwrap();
        service.call(reply)
    };
    let calls = futures::future::try_join_all((0..1000).map(call));
    std::thread::sleep(2 * limit);
    let numbers = calls.await.unwrap();
    assert_eq!(numbers, Vec::from_iter(0..1000));
}
