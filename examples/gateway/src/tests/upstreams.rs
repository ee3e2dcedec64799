//! Retries and health checks.

use std::collections::HashSet;
use std::future::pending;

use axum::http::StatusCode;
use tower::timeout::error::Elapsed;

use super::*;

fn hosts(sent: &[(Duration, Sent)]) -> String {
    sent.iter().filter_map(|(_, it)| it.uri().host()).collect()
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_and_take_turns_and_then_give_502() {
    let gateway = Gateway::new(async |_| Err(Failure::NotSent(Elapsed::new().into())));
    assert_eq!(gateway.call("POST", "order").await.status(), 502);
    let sent = gateway.take_sent();
    assert_eq!(hosts(&sent), "baba");
    for (pair, least) in sent.windows(2).zip([50, 100, 200]) {
        let least = Duration::from_millis(least);
        assert_within(pair[1].0 - pair[0].0, least..=2 * least);
    }
    assert_eq!(gateway.metrics.retries.get(), 3);
    assert_eq!(gateway.timeouts(), ["connect 4"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_been_acted_on_is_sent_again_only_if_it_is_idempotent() {
    for (method, answer, tried) in [
        ("PUT", "order", "ba"),
        ("POST", "the upstream failed\n", "b"),
    ] {
        let gateway = Gateway::new(async |request: Sent| match request.uri().host() {
            Some("b") => Err(Failure::NoResponse("reset".into())),
            _ => Ok(Body::new(request.into_body()).into_response()),
        });
        assert_eq!(text(gateway.call(method, "order").await).await, answer);
        assert_eq!(hosts(&gateway.take_sent()), tried);
    }
}

#[tokio::test(start_paused = true)]
async fn health_checks_keep_their_rate_with_jitter_until_they_are_stopped() {
    let gateway = Gateway::new(hello);
    let checks = gateway.upstreams.check_health().unwrap();
    sleep(seconds(5 * 100 + 4)).await;
    drop(checks);
    sleep(seconds(100)).await;

    let sent = gateway.take_sent();
    let mut offsets = HashSet::new();
    for url in ["http://a/health", "http://b/health"] {
        let checks: Vec<_> = sent.iter().filter(|(_, it)| it.uri() == url).collect();
        assert_eq!(checks.len(), 100);
        for (round, (time, _)) in (1..).zip(checks) {
            let offset = *time - seconds(5 * round);
            assert_within(offset, Duration::ZERO..=seconds(5) / 2);
            offsets.insert(offset);
        }
    }
    assert!(offsets.len() > 150, "{offsets:?}");
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_fails_its_check_gets_no_requests_until_it_passes_one() {
    let start = Instant::now();
    let gateway = Gateway::new(move |request: Sent| async move {
        match (request.uri().host(), start.elapsed().as_secs()) {
            (Some("a"), ..20) => pending().await,
            (Some("b"), 15..20) => Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response()),
            _ => hello(request).await,
        }
    });
    let _checks = gateway.upstreams.check_health().unwrap();
    // Each time is between two rounds of checks, and after their jitter.
    for (time, status, tried) in [(14, 200, "bb"), (19, 503, ""), (24, 200, "ba")] {
        tokio::time::sleep_until(start + seconds(time)).await;
        gateway.take_sent();
        for _ in 0..2 {
            assert_eq!(gateway.call("GET", ()).await.status(), status);
        }
        assert_eq!(hosts(&gateway.take_sent()), tried);
    }
    assert_eq!(gateway.timeouts(), ["health 3"]);
}

#[tokio::test]
async fn the_real_transport_knows_that_a_refused_request_was_not_sent() {
    // The port is ours, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let request = Request::get(format!("http://{}/", socket.local_addr().unwrap()));
    let transport = crate::transport::http(&Gateway::new(hello).config.limits);
    let outcome = transport.oneshot(request.body(Full::default()).unwrap());
    assert!(matches!(outcome.await, Err(Failure::NotSent(_))));
}
