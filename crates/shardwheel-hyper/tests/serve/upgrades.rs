//! An upgraded stream that the app still holds when its peer has gone.

use std::io::ErrorKind;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::*;

/// The app's ends of the upgrades, so that a test can play the app.
struct Upgrades(UnboundedReceiver<OnUpgrade>);

impl Upgrades {
    fn new() -> (Router, Self) {
        let (sender, receiver) = unbounded_channel();
        let accept = async move |request: Request| {
            sender.send(hyper::upgrade::on(request)).unwrap();
            StatusCode::SWITCHING_PROTOCOLS
        };
        (Router::new().fallback(accept), Self(receiver))
    }

    async fn open(
        &mut self,
        client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> TokioIo<Upgraded> {
        let request = b"GET / HTTP/1.1\r\nhost: test\r\nupgrade: test\r\n\r\n";
        client.write_all(request).await.unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await.unwrap());
        }
        TokioIo::new(self.0.recv().await.unwrap().await.unwrap())
    }
}

fn reset(client: TcpStream) {
    SockRef::from(&client)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

#[test]
fn a_reset_ends_the_connection_though_the_app_keeps_the_stream() {
    run(async {
        let (app, mut upgrades) = Upgrades::new();
        let mut server = Server::with(app, |serve| serve).await;
        let mut client = server.connect().await;
        let mut stream = upgrades.open(&mut client).await;
        reset(client);
        let error = stream.read_u8().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        assert_eq!(server.next_close().await, "Error(Kind(ConnectionReset))");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_app_can_read_what_had_come_before_its_peer_was_found_gone() {
    run(async {
        let (app, mut upgrades) = Upgrades::new();
        let mut server = Server::with(app, |serve| serve).await;
        let mut client = server.connect().await;
        let mut stream = upgrades.open(&mut client).await;
        client.write_all(b"last words").await.unwrap();
        reset(client);
        pass(WRITE).await;
        assert_eq!(server.next_close().await, "Error(Kind(ConnectionReset))");

        let mut received = Vec::new();
        stream.read_to_end(&mut received).await.unwrap_err();
        assert_eq!(received, b"last words");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_peer_that_closed_in_order_has_finished_though_the_app_keeps_the_stream() {
    run(async {
        let (app, mut upgrades) = Upgrades::new();
        let mut server = Server::with(app, |serve| serve).await;
        let mut client = server.connect().await;
        let mut stream = upgrades.open(&mut client).await;
        client.write_all(b"last words").await.unwrap();
        client.shutdown().await.unwrap();
        // As the peer's host answers a keep-alive probe, once it has forgotten the socket.
        reset(client);
        pass(WRITE).await;
        assert_eq!(server.next_close().await, "Finished");

        let mut received = Vec::new();
        stream.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, b"last words");
    });
}

#[test]
fn a_peer_that_has_ended_only_its_own_direction_is_kept() {
    run(async {
        let (app, mut upgrades) = Upgrades::new();
        let mut server = Server::with(app, |serve| serve).await;
        let mut client = server.connect().await;
        let mut stream = upgrades.open(&mut client).await;
        client.shutdown().await.unwrap();
        assert_eq!(until_closed(&mut stream).await, "");
        server.assert_open_after(10 * WRITE).await;

        stream.write_all(b"answer").await.unwrap();
        drop(stream);
        assert_eq!(until_closed(client).await, "answer");
        assert_eq!(server.next_close().await, "Finished");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_unix_peer_that_has_closed_is_found_once_its_last_bytes_have_been_read() {
    use tokio::net::{UnixListener, UnixStream};

    run(async {
        let name = format!("\0shardwheel-upgrades-{}", std::process::id());
        let (app, mut upgrades) = Upgrades::new();
        let (closed, mut closes) = unbounded_channel();
        let listener = UnixListener::bind(&name).unwrap();
        let serve = shardwheel_hyper::serve(listener, app.into_make_service())
            .on_close(move |_, reason| _ = closed.send(reason.as_str()));
        let server = tokio::spawn(serve.into_future());
        let mut client = UnixStream::connect(&name).await.unwrap();
        let mut stream = upgrades.open(&mut client).await;
        client.write_all(b"last words").await.unwrap();
        drop(client);
        pass(WRITE).await;
        assert!(closes.is_empty());

        let mut received = [0; 10];
        stream.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"last words");
        pass(WRITE).await;
        assert_eq!(closes.recv().await, Some("finished"));
        assert_eq!(stream.read(&mut received).await.unwrap(), 0);
        server.abort();
    });
}
