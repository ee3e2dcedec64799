//! Maximum age, graceful shutdown and draining.

use std::future::Ready;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

#[test]
fn old_connections_close_at_different_times_within_a_tenth_of_the_maximum_age() {
    run(async {
        let mut server = Server::with(app(), |it| it.max_age(Duration::from_secs(20))).await;
        let mut sockets = Vec::new();
        for _ in 0..60 {
            sockets.push(server.connect().await);
        }
        server.assert_open_after(19).await;
        let mut closed = [0; 2];
        pass(1).await;
        for count in &mut closed {
            pass(1).await;
            while let Some(reason) = server.next_close().now_or_never() {
                assert_eq!(reason, "MaxAge");
                *count += 1;
            }
        }
        assert!(
            closed[0] > 0 && closed[1] > 0 && closed[0] + closed[1] == 60,
            "{closed:?}"
        );
    });
}

#[test]
fn an_old_connection_finishes_its_request_however_long_that_takes() {
    run(async {
        for version in BOTH {
            let mut server = Server::with(app(), |it| it.max_age(Duration::from_secs(20))).await;
            let mut client = server.client(version).await;
            let response = client.begin("/sleep/300").await;
            server.assert_open_after(100).await;
            server.assert_closes_after(200, "MaxAge").await;
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
        }
    });
}

#[test]
fn a_shutdown_stops_listening_closes_idle_connections_and_waits_for_requests() {
    run(async {
        for version in BOTH {
            let mut server = Server::start().await;
            let (mut idle, mut busy) = (server.client(version).await, server.client(version).await);
            idle.get("/").await;
            let response = busy.begin("/sleep/20").await;
            settle().await;
            server.running = None;
            assert_eq!(server.next_close().await, "Shutdown");
            assert!(TcpStream::connect(server.address).await.is_err());
            assert!(!server.task.is_finished());
            server.assert_closes_after(20, "Shutdown").await;
            assert_eq!(response.await.unwrap().unwrap().status(), 200);
            server.task.await.unwrap().unwrap();
        }
    });
}

#[test]
fn what_is_left_at_the_drain_timeout_is_closed_even_if_it_was_already_too_old() {
    run(async {
        for (version, age) in BOTH.into_iter().flat_map(|it| [(it, 5), (it, 500)]) {
            let mut server = Server::with(app(), |it| it.max_age(Duration::from_secs(age))).await;
            let mut client = server.client(version).await;
            let response = client.begin("/hang").await;
            server.assert_open_after(10).await;
            server.running = None;
            server.assert_closes_after(DRAIN, "DrainTimeout").await;
            assert!(response.await.unwrap().is_err());
            server.task.await.unwrap().unwrap();
        }
    });
}

/// A pipe stands in for the socket, because a write to it fails as soon as the client has gone.
#[test]
fn a_client_that_hangs_up_when_told_to_go_away_does_not_hide_why_it_was_told() {
    run(async {
        for (age, stops, reason) in [
            (500, false, "IdleTimeout"),
            (20, false, "MaxAge"),
            (500, true, "Shutdown"),
        ] {
            let (sender, mut pipes) = tokio::sync::mpsc::unbounded_channel();
            let to_pipe = move |_| {
                let (client, pipe) = tokio::io::duplex(4096);
                sender.send(client).unwrap();
                std::future::ready(Ok(pipe))
            };
            let configure = |it: AppServe| it.max_age(Duration::from_secs(age)).handshake(to_pipe);
            let mut server = Server::with(app(), configure).await;
            let _socket = server.connect().await;
            let mut client = Client::new(Version::Two, pipes.recv().await.unwrap()).await;
            client.get("/").await;
            server.running.take_if(|_| stops);
            pass(IDLE.min(2 * age)).await;
            assert_eq!(server.next_close().await, reason);
        }
    });
}

#[test]
fn a_shutdown_does_not_wait_for_a_handshake() {
    run(async {
        let (mut server, _) = Server::with_tls().await;
        let _silent = server.connect().await;
        settle().await;
        server.running = None;
        assert_eq!(server.next_close().await, "Shutdown");
        server.task.await.unwrap().unwrap();
    });
}

#[test]
fn dropping_the_server_closes_its_connections() {
    run(async {
        for version in BOTH {
            let server = Server::start().await;
            let mut client = server.client(version).await;
            let response = client.begin("/hang").await;
            settle().await;
            server.task.abort();
            assert!(response.await.unwrap().is_err());
        }
    });
}

#[test]
fn a_make_service_that_has_failed_stops_the_server_with_its_error() {
    struct Broken;

    impl tower::Service<SocketAddr> for Broken {
        type Response = Router;
        type Error = &'static str;
        type Future = Ready<Result<Router, &'static str>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
            Poll::Ready(Err("no database"))
        }

        fn call(&mut self, _: SocketAddr) -> Self::Future {
            unreachable!("it is never ready")
        }
    }

    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let error = shardwheel_hyper::serve(listener, Broken).await.unwrap_err();
        assert_eq!(error.to_string(), "no database");
    });
}

#[test]
#[should_panic(expected = "timers are disabled")]
fn a_runtime_with_no_time_driver_is_refused_before_the_first_client() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build();
    runtime.unwrap().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let serve = shardwheel_hyper::serve(listener, app().into_make_service());
        serve.with_graceful_shutdown(async {}).await.unwrap();
    });
}
