//! A client for each protocol. Each asserts that it gets all that it is owed.

use std::any::Any;
use std::io;
use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use socket2::{SockFilter, SockRef, Socket};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::app::PIECE;
use crate::cell::{Cell, Close, EVENT, Peer, Phase, Protocol, STEPS};

/// Whatever keeps a client's connection and its streams open.
type Open = Box<dyn Any>;

pub async fn run(cell: Cell, address: SocketAddr) -> Open {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let socket = socket.connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let pace = Pace {
        cell,
        socket: SockRef::from(&socket).try_clone().unwrap(),
    };
    let open = match cell.protocol {
        Protocol::Http1 => http1(&pace, socket).await,
        Protocol::Http2 if cell.phase == Phase::Head => http2_head(&pace, socket).await,
        Protocol::Http2 | Protocol::WebSocket2 => http2(&pace, socket).await,
        Protocol::WebSocket1 => {
            let (socket, _) = client_async("ws://test/ws", socket).await.unwrap();
            websocket(&pace, socket).await
        }
    };
    Box::new((open, pace))
}

struct Pace {
    cell: Cell,
    socket: Socket,
}

impl Pace {
    /// Waits until it is time for `step`. False if the peer has stopped for good.
    async fn reach(&self, step: usize) -> bool {
        if step == 0 {
            return true;
        }
        if self.cell.peer == Peer::Vanished {
            // Once all that has been sent is acknowledged, and before the event.
            sleep(EVENT * 3 / 5).await;
            let drop_all = SockFilter::new(libc::BPF_RET as u16, 0, 0, 0);
            self.socket.attach_filter(&[drop_all]).unwrap();
        }
        let Some(delay) = self.cell.delay_before(step) else {
            return false;
        };
        if !delay.is_zero() {
            sleep(delay).await;
        }
        true
    }

    /// Writes `bytes` in steps. False if the peer has stopped for good.
    async fn write(&self, socket: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> bool {
        for step in 0..STEPS {
            if !self.reach(step).await {
                return false;
            }
            let piece = &bytes[step * bytes.len() / STEPS..(step + 1) * bytes.len() / STEPS];
            socket.write_all(piece).await.unwrap();
        }
        true
    }

    /// A vanished peer's handler never answers, so that the server has nothing to send.
    fn slow_path(&self) -> &'static str {
        if self.cell.peer == Peer::Vanished {
            "/hang"
        } else {
            "/slow"
        }
    }
}

async fn http1(pace: &Pace, socket: TcpStream) -> Open {
    let get = |path: &str| format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n").into_bytes();
    let mut socket = BufReader::new(socket);
    match pace.cell.phase {
        Phase::Head => {
            socket.write_all(&get("/")).await.unwrap();
            read_response(&mut socket, b"hello").await;
            if pace.write(&mut socket, &get("/")).await {
                read_response(&mut socket, b"hello").await;
            }
        }
        Phase::Upload => {
            let head = b"POST /echo HTTP/1.1\r\nhost: test\r\ncontent-length: 10\r\n\r\n";
            socket.write_all(head).await.unwrap();
            if pace.write(&mut socket, b"0123456789").await {
                read_response(&mut socket, b"0123456789").await;
            }
        }
        Phase::Handler => {
            socket.write_all(&get(pace.slow_path())).await.unwrap();
            if pace.reach(1).await {
                read_response(&mut socket, b"slow").await;
            }
        }
        Phase::Download => {
            socket.write_all(&get("/large")).await.unwrap();
            read_response(&mut socket, b"").await;
            let mut step = 0;
            while step < STEPS && pace.reach(step).await {
                read_expecting(&mut socket, &PIECE).await;
                step += 1;
            }
        }
        Phase::Idle => {
            let mut step = 0;
            while step < STEPS && pace.reach(step).await {
                socket.write_all(&get("/")).await.unwrap();
                let head = read_response(&mut socket, b"hello").await;
                if head.contains("connection: close") {
                    break;
                }
                step += 1;
            }
        }
    }
    Box::new(socket)
}

/// Gives the head of a successful response, whose body must begin with `body`.
async fn read_response(socket: &mut BufReader<TcpStream>, body: &[u8]) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(
            socket.read_line(&mut head).await.unwrap(),
            0,
            "the response was lost"
        );
    }
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    read_expecting(socket, body).await;
    head
}

async fn read_expecting(socket: &mut BufReader<TcpStream>, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    socket.read_exact(&mut received).await.unwrap();
    assert!(received == expected);
}

/// hyper's client cannot send a head in parts, so this writes the frames itself.
async fn http2_head(pace: &Pace, mut socket: TcpStream) -> Open {
    let get = |stream: u8, path: &str| {
        let length = path.len() as u8;
        let start = [
            0,
            0,
            length + 7,
            1,
            5,
            0,
            0,
            0,
            stream,
            0x82,
            0x86,
            4,
            length,
        ];
        [&start, path.as_bytes(), b"\x01\x01a"].concat()
    };
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    socket.write_all(preface).await.unwrap();
    socket.write_all(&get(1, pace.slow_path())).await.unwrap();
    let is_whole = pace.write(&mut socket, &get(3, "/")).await;
    if pace.cell.peer != Peer::Vanished {
        let mut received = Vec::new();
        socket.read_to_end(&mut received).await.unwrap();
        let received = String::from_utf8_lossy(&received);
        assert!(received.contains("slow"), "the neighbour was lost");
        assert_eq!(received.contains("hello"), is_whole);
    }
    Box::new(socket)
}

async fn http2(pace: &Pace, socket: TcpStream) -> Open {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.initial_stream_window_size(64 << 10);
    let (mut sender, connection) = http.handshake(TokioIo::new(socket)).await.unwrap();
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    let get = |path: &str| {
        Request::get(format!("http://test{path}"))
            .body(Body::empty())
            .unwrap()
    };
    let neighbour = sender.send_request(get(pace.slow_path()));
    // This also waits for the server's settings, which allow a WebSocket.
    assert_eq!(text(sender.send_request(get("/")).await).await, "hello");

    let stream: Open = match pace.cell.phase {
        _ if pace.cell.protocol == Protocol::WebSocket2 => {
            let request = Request::connect("http://test/ws")
                .extension(hyper::ext::Protocol::from_static("websocket"))
                .header("sec-websocket-version", "13");
            let response = sender.send_request(request.body(Body::empty()).unwrap());
            let tunnel = hyper::upgrade::on(response.await.unwrap()).await.unwrap();
            let socket = WebSocketStream::from_raw_socket(TokioIo::new(tunnel), Role::Client, None);
            websocket(pace, socket.await).await
        }
        Phase::Upload => http2_upload(pace, &mut sender).await,
        Phase::Download => {
            let response = sender.send_request(get("/large")).await.unwrap();
            http2_download(pace, response.into_body()).await
        }
        Phase::Handler => {
            let response = sender.send_request(get(pace.slow_path()));
            if pace.reach(1).await {
                assert_eq!(text(response.await).await, "slow");
                Box::new(())
            } else {
                Box::new(response)
            }
        }
        Phase::Idle => {
            let mut step = 1;
            while step < STEPS && pace.reach(step).await {
                match sender.send_request(get("/")).await {
                    // Once it has been told to go away, the client refuses a request without sending it.
                    Err(refusal) if pace.cell.close != Close::Idle => {
                        let was_told = format!("{refusal:?}").contains("GoAway");
                        assert!(was_told || refusal.is_canceled(), "{refusal:?}");
                        break;
                    }
                    response => assert_eq!(text(response).await, "hello"),
                }
                step += 1;
            }
            Box::new(())
        }
        Phase::Head => unreachable!("it has a client of its own"),
    };
    if pace.cell.peer == Peer::Vanished {
        return Box::new((driver, sender, stream, neighbour));
    }
    assert_eq!(text(neighbour.await).await, "slow");
    Box::new((driver, sender, stream))
}

async fn http2_upload(pace: &Pace, sender: &mut http2::SendRequest<Body>) -> Open {
    let (pieces, body) = mpsc::unbounded::<io::Result<&str>>();
    let request = Request::post("http://test/echo").header("content-length", STEPS);
    let response = sender.send_request(request.body(Body::from_stream(body)).unwrap());
    for step in 0..STEPS {
        if !pace.reach(step).await {
            return Box::new((pieces, response));
        }
        pieces.unbounded_send(Ok("x")).unwrap();
    }
    drop(pieces);
    assert_eq!(text(response.await).await, "x".repeat(STEPS));
    Box::new(())
}

async fn http2_download(pace: &Pace, mut body: Incoming) -> Open {
    let mut received = 0;
    for step in 0..STEPS {
        if !pace.reach(step).await {
            return Box::new(body);
        }
        while received < (step + 1) * PIECE.len() {
            let frame = body.frame().await.unwrap().unwrap();
            received += frame.into_data().unwrap().len();
        }
    }
    assert_eq!(body.collect().await.unwrap().to_bytes(), "");
    Box::new(())
}

async fn text(response: hyper::Result<Response<Incoming>>) -> Bytes {
    response.unwrap().collect().await.unwrap().to_bytes()
}

async fn websocket(
    pace: &Pace,
    mut socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin + 'static>,
) -> Open {
    let steps = match pace.cell.phase {
        Phase::Handler => {
            socket.send(pace.slow_path().into()).await.unwrap();
            1..2
        }
        Phase::Download => {
            socket.send("/large".into()).await.unwrap();
            0..STEPS
        }
        _ => 0..STEPS,
    };
    for step in steps {
        if !pace.reach(step).await {
            return Box::new(socket);
        }
        let expected: &[u8] = match pace.cell.phase {
            Phase::Handler => b"slow",
            Phase::Download => &PIECE,
            _ => {
                socket.send("echo".into()).await.unwrap();
                b"echo"
            }
        };
        assert!(socket.next().await.unwrap().unwrap().into_data() == expected);
    }
    socket.close(None).await.unwrap();
    while let Some(Ok(_)) = socket.next().await {}
    Box::new(())
}
