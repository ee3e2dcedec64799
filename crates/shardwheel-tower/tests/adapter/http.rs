//! The HTTP layers. All but the last three tests use a manual clock, and no runtime.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::time::Duration;

use axum::Router;
use axum::body::{Body as AxumBody, Bytes};
use axum::routing::{get, post};
use futures::channel::mpsc::{self, UnboundedSender};
use futures::executor::block_on;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use shardwheel::{Engine, ManualEngine, ShutDown};
use shardwheel_tower::http::*;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::service::{TICK, wait_on};

const FRAME: Duration = Duration::from_secs(10);
const TOTAL: Duration = Duration::from_secs(35);

type Limited = TimeoutBody<AxumBody>;

fn manual() -> ManualEngine {
    let mut engine = Engine::builder().build_manual().unwrap();
    // Far from the system's clock, so that mixing the two shows.
    engine.advance(Duration::from_secs(3600));
    engine
}

fn channel() -> (UnboundedSender<&'static str>, AxumBody) {
    let (sender, frames) = mpsc::unbounded();
    (sender, AxumBody::from_stream(frames.map(Ok::<_, BoxError>)))
}

/// `body` as a service behind `layer` gets it.
fn as_request(layer: RequestBodyTimeoutLayer, body: AxumBody) -> Limited {
    let take =
        service_fn(|request: Request<Limited>| ready(Ok::<_, Infallible>(request.into_body())));
    block_on(layer.layer(take).oneshot(Request::new(body))).unwrap()
}

/// Runs `test` on a request's body and on a response's, with these limits.
fn on_both(
    frame: Duration,
    total: Duration,
    test: impl Fn(ManualEngine, UnboundedSender<&'static str>, Limited),
) {
    let (engine, (sender, body)) = (manual(), channel());
    let layer = RequestBodyTimeoutLayer::new(frame).total(total);
    let body = as_request(layer.timer(engine.timer()), body);
    test(engine, sender, body);

    let (mut engine, (sender, body)) = (manual(), channel());
    let layer = ResponseBodyTimeoutLayer::new(frame).total(total);
    let echo = service_fn(|body| ready(Ok::<_, Infallible>(Response::new(body))));
    let response = layer.timer(engine.timer()).layer(echo).call(body);
    // The wait for the head does not count.
    engine.advance(2 * TOTAL);
    test(engine, sender, block_on(response).unwrap().into_body());
}

fn next(body: &mut Limited) -> Result<Bytes, BoxError> {
    let frame = body.frame().now_or_never().expect("still pending");
    Ok(frame.expect("ended")?.into_data().unwrap())
}

fn timeout_of(body: &mut Limited) -> String {
    let error = next(body).unwrap_err();
    error.downcast::<TimeoutError>().unwrap().to_string()
}

#[test]
fn a_body_that_stops_fails_one_limit_after_the_reader_began_to_wait() {
    on_both(FRAME, Duration::MAX, |mut engine, sender, mut body| {
        for _ in 0..20 {
            wait_on(&mut body.frame());
            engine.advance(FRAME - TICK);
            wait_on(&mut body.frame());
            sender.unbounded_send("x").unwrap();
            assert_eq!(next(&mut body).unwrap(), "x");
            // A slow reader is not the sender's fault.
            engine.advance(3 * FRAME);
        }
        wait_on(&mut body.frame());
        engine.advance(FRAME - TICK);
        let woken = wait_on(&mut body.frame());
        engine.advance(TICK);
        assert!(woken.is_set());
        let message = "the body's next frame did not come within 10s";
        assert_eq!(timeout_of(&mut body), message);
    });
}

#[test]
fn a_trickle_fails_at_the_total() {
    on_both(FRAME, TOTAL, |mut engine, sender, mut body| {
        for _ in 0..6 {
            wait_on(&mut body.frame());
            engine.advance(FRAME / 2);
            sender.unbounded_send("x").unwrap();
            next(&mut body).unwrap();
        }
        engine.advance(FRAME / 2 - TICK);
        let woken = wait_on(&mut body.frame());
        engine.advance(TICK);
        assert!(woken.is_set());
        assert_eq!(timeout_of(&mut body), "the body did not end within 35s");
    });
}

#[test]
fn the_total_counts_from_the_first_poll_whether_or_not_a_frame_is_ready_then() {
    for is_ready in [false, true] {
        on_both(Duration::MAX, TOTAL, |mut engine, sender, mut body| {
            engine.advance(2 * TOTAL);
            if is_ready {
                sender.unbounded_send("x").unwrap();
            }
            assert_eq!(
                body.frame()
                    .now_or_never()
                    .is_some_and(|frame| frame.unwrap().is_ok()),
                is_ready
            );
            engine.advance(TOTAL - TICK);
            wait_on(&mut body.frame());
            engine.advance(TICK);
            assert_eq!(timeout_of(&mut body), "the body did not end within 35s");
        });
    }
}

#[test]
fn a_frame_or_the_end_that_is_ready_wins_after_the_deadline() {
    on_both(FRAME, TOTAL, |mut engine, sender, mut body| {
        wait_on(&mut body.frame());
        sender.unbounded_send("x").unwrap();
        engine.advance(2 * FRAME);
        assert_eq!(next(&mut body).unwrap(), "x");
        drop(sender);
        engine.advance(TOTAL);
        assert!(body.frame().now_or_never().unwrap().is_none());
    });
}

#[test]
fn the_longest_limits_mean_never() {
    on_both(
        Duration::MAX,
        Duration::MAX,
        |mut engine, _open, mut body| {
            wait_on(&mut body.frame());
            assert!(!engine.advance_to_next());
        },
    );
}

#[test]
fn shutdown_fails_a_waiting_body_without_a_false_timeout() {
    on_both(FRAME, TOTAL, |engine, _open, mut body| {
        let woken = wait_on(&mut body.frame());
        drop(engine);
        assert!(woken.is_set());
        assert!(next(&mut body).unwrap_err().is::<ShutDown>());
    });
}

#[test]
fn a_bodys_length_and_errors_pass_through_and_a_ready_one_arms_no_timer() {
    let mut engine = manual();
    let layer = RequestBodyTimeoutLayer::new(FRAME).total(TOTAL);
    let limited = |body| as_request(layer.clone().timer(engine.timer()), body);
    assert!(limited(AxumBody::empty()).is_end_stream());
    let mut whole = limited("hello".into());
    assert_eq!(whole.size_hint().exact(), Some(5));
    assert_eq!(next(&mut whole).unwrap(), "hello");

    let mut broken = limited(AxumBody::from_stream(stream::iter([Ok("x"), Err("torn")])));
    next(&mut broken).unwrap();
    assert_eq!(next(&mut broken).unwrap_err().to_string(), "torn");
    assert!(!engine.advance_to_next());
}

#[test]
fn a_slow_service_is_answered_for_with_the_status_and_after_shutdown_with_503() {
    let mut engine = manual();
    let hung = service_fn(|_| pending::<Result<Response<String>, Infallible>>());
    let layer = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, FRAME);
    let mut service = layer.timer(engine.timer()).layer(hung);

    let mut response = service.call(Request::new(()));
    engine.advance(FRAME - TICK);
    let woken = wait_on(&mut response);
    engine.advance(TICK);
    assert!(woken.is_set());
    let response = response.now_or_never().unwrap().unwrap();
    assert_eq!(response.status(), StatusCode::GATEWAY_TIMEOUT);
    let cause = response.extensions().get::<TimeoutError>().unwrap();
    assert_eq!(cause.to_string(), "no response came within 10s");

    let response = service.call(Request::new(()));
    drop(engine);
    let response = response.now_or_never().unwrap().unwrap();
    assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert!(response.extensions().get::<ShutDown>().is_some());
}

#[test]
fn a_body_that_is_always_ready_fails_at_the_total_on_the_real_clock() {
    let endless = AxumBody::from_stream(stream::repeat("x").map(Ok::<_, BoxError>));
    let mut body = as_request(RequestBodyTimeoutLayer::new(FRAME).total(5 * TICK), endless);
    let start = std::time::Instant::now();
    while block_on(body.frame()).unwrap().is_ok() {
        assert!(start.elapsed() < 6 * FRAME, "it never failed");
    }
    assert_eq!(timeout_of(&mut body), "the body did not end within 5ms");
}

#[test]
fn a_body_that_is_always_ready_gives_its_port_a_turn_once_the_total_has_passed() {
    let mut port = shardwheel::global().port();
    let endless = AxumBody::from_stream(stream::repeat("x").map(Ok::<_, BoxError>));
    let layer = RequestBodyTimeoutLayer::new(FRAME).total(5 * TICK);
    let mut body = as_request(layer.timer(port.timer().clone()), endless);
    let start = std::time::Instant::now();
    let error = loop {
        assert!(start.elapsed() < FRAME, "it never failed");
        match body.frame().now_or_never() {
            Some(Some(Err(error))) => break error,
            Some(frame) => assert!(frame.is_some()),
            None => _ = port.run_due(usize::MAX),
        }
    };
    assert_eq!(error.to_string(), "the body did not end within 5ms");
}

#[test]
fn axum_takes_all_three_layers_with_no_error_handler() {
    let status = |limit, request: Request<AxumBody>| {
        let app = Router::new()
            .route("/hung", get(pending::<()>))
            .route("/echo", post(async |text: String| text))
            .layer(RequestBodyTimeoutLayer::new(5 * TICK))
            .layer(ResponseBodyTimeoutLayer::new(5 * TICK))
            .layer(TimeoutLayer::with_status_code(
                StatusCode::GATEWAY_TIMEOUT,
                limit,
            ));
        block_on(app.oneshot(request)).unwrap().status().as_u16()
    };
    let (_open, silent) = channel();
    let echo = |body| Request::post("/echo").body(body).unwrap();
    assert_eq!(status(TOTAL, echo("hello".into())), 200);
    assert_eq!(status(TOTAL, echo(silent)), 400);
    let hung = Request::get("/hung").body(AxumBody::empty()).unwrap();
    assert_eq!(status(5 * TICK, hung), 504);
}
