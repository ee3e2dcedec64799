//! The limits on one request, and what is forwarded.

use std::future::pending;

use axum::http::{HeaderMap, StatusCode};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_hung_upstream_gives_504_and_an_upstreams_own_504_is_no_timeout() {
    let gateway = Gateway::new(|_| pending());
    let response = taking(seconds(30), gateway.call("GET", ())).await;
    assert_eq!(response.status(), 504);
    assert_eq!(gateway.timeouts(), ["request 1"]);

    let gateway = Gateway::new(async |_| Ok(StatusCode::GATEWAY_TIMEOUT.into_response()));
    assert_eq!(gateway.call("GET", ()).await.status(), 504);
    assert!(gateway.timeouts().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stops_or_trickles_gives_408_and_reaches_no_upstream() {
    let gateway = Gateway::new(hello);
    for (gap, limit) in [(seconds(11), seconds(10)), (seconds(7), seconds(60))] {
        let body = Body::from_stream(trickle(gap));
        let response = taking(limit, gateway.call("POST", body)).await;
        assert_eq!(response.status(), 408);
    }
    assert_eq!(gateway.timeouts(), ["request_body 2"]);
    assert!(gateway.take_sent().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_does_not_use_up_the_upstreams_time() {
    let gateway = Gateway::new(async |request: Sent| {
        sleep(seconds(29)).await;
        Ok(request.map(Body::new).into_body().into_response())
    });
    let body = Body::from_stream(trickle(seconds(9)).take(6));
    let response = taking(seconds(54 + 29), gateway.call("POST", body)).await;
    assert_eq!(text(response).await, "xxxxxx");
}

#[tokio::test(start_paused = true)]
async fn a_response_may_stream_for_hours_but_may_not_stop() {
    let gateway = Gateway::new(async |_| {
        let frames = trickle(seconds(9)).take(1000).chain(stream::pending());
        Ok(Body::from_stream(frames).into_response())
    });
    let body = gateway.call("GET", ()).await.into_body();
    let outcome = taking(seconds(9010), to_bytes(body, usize::MAX)).await;
    assert!(outcome.is_err());
    assert_eq!(gateway.timeouts(), ["response_body 1"]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_too_large_to_keep_gives_413() {
    let gateway = Gateway::new(hello);
    for (extra, status) in [(0, 200), (1, 413)] {
        let body = vec![0; proxy::LARGEST_BODY + extra];
        assert_eq!(gateway.call("PUT", body).await.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn the_path_and_host_are_forwarded_and_headers_about_the_connection_are_not() {
    const HEADERS: [(&str, &str); 4] = [
        ("connection", "close, X-Hop"),
        ("x-hop", "1"),
        ("upgrade", "h2c"),
        ("x-kept", "1"),
    ];
    let gateway = Gateway::new(async |_| Ok((HEADERS, ()).into_response()));
    let mut request = Request::get("http://site/page?query");
    for (name, value) in HEADERS {
        request = request.header(name, value);
    }
    let request = request.body(Body::empty()).unwrap();
    let response = gateway.app.clone().oneshot(request).await.unwrap();

    let (_, sent) = gateway.take_sent().remove(0);
    assert_eq!(sent.uri(), "http://b/page?query");
    assert_eq!(sent.headers()["host"], "site");
    let passed = |headers: &HeaderMap| HEADERS.map(|(name, _)| headers.contains_key(name));
    assert_eq!(passed(sent.headers()), [false, false, false, true]);
    assert_eq!(passed(response.headers()), [false, false, false, true]);
}
