//! A server, its clock and its clients.

use std::future::pending;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::extract::{ConnectInfo, Path};
use axum::routing::{any, get, post};
use futures::{FutureExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use shardwheel_hyper::{Serve, serve};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking, yield_now};
use tokio::time;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

// The defaults, in seconds.
pub const HEADER: u64 = 30;
pub const BODY: u64 = 60;
pub const IDLE: u64 = 75;
pub const WRITE: u64 = 60;
pub const DRAIN: u64 = 30;
/// When a peer that takes nothing from a full socket is closed.
pub const STALLED: RangeInclusive<u64> = WRITE..=WRITE + WRITE / 8 + 2;

pub const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: test\r\n\r\n";

/// The size of `/large`, which is one buffer, and more than the kernel or an HTTP/2 window holds.
pub const LARGE: usize = 8 << 20;

/// The HTTP/2 preface, and empty settings.
pub const HTTP2: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Runs a test on a paused clock, for at most a minute of real time. It must leave no task.
pub fn run(test: impl Future<Output = ()>) {
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        // A paused clock would jump whenever the test waits for a socket, but not while a blocking
        // task runs.
        let (_running, ended) = mpsc::channel::<()>();
        let watchdog = spawn_blocking(move || ended.recv_timeout(Duration::from_secs(60)));
        let tasks = || Handle::current().metrics().num_alive_tasks();
        let checked = async {
            shardwheel_tokio::time::sleep(Duration::ZERO).await;
            let before = tasks();
            test.await;
            // A server that has been dropped still drains.
            while tasks() > before {
                pass(1).await;
            }
        };
        tokio::select! {
            () = checked => {}
            _ = watchdog => panic!("the test hung, with {} tasks alive", tasks()),
        }
    });
}

/// Runs the tasks for more turns than any exchange here has steps.
pub async fn settle() {
    for _ in 0..200 {
        yield_now().await;
    }
}

/// Moves the clock, once the tasks have done what they can.
pub async fn pass(seconds: u64) {
    settle().await;
    time::advance(Duration::from_secs(seconds)).await;
    settle().await;
}

/// Waits for the kernel to fill a connection's buffers, which involves its own delayed ACKs.
pub async fn fill_buffers() {
    for _ in 0..6 {
        settle().await;
        thread::sleep(Duration::from_millis(50));
    }
}

pub fn app() -> Router {
    let sleep = async |Path(seconds)| time::sleep(Duration::from_secs(seconds)).await;
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let chunks = || stream::repeat_with(|| io::Result::Ok(Bytes::from_static(&[0; 10_000])));
    let echo = async |mut socket: WebSocket| {
        while let Some(Ok(message)) = socket.recv().await {
            _ = socket.send(message).await;
        }
    };
    Router::new()
        .route("/", get(async || "hello"))
        .route("/echo", post(async |text: String| text))
        .route("/endless", get(async move || Body::from_stream(chunks())))
        .route("/hang", get(pending::<()>))
        .route("/large", get(async || vec![0; LARGE]))
        .route("/peer", get(peer))
        .route("/sleep/{seconds}", get(sleep))
        .route(
            "/ws",
            any(async move |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo)),
        )
}

pub type AppServe = Serve<IntoMakeServiceWithConnectInfo<Router, SocketAddr>>;

pub struct Server {
    pub address: SocketAddr,
    pub task: JoinHandle<io::Result<()>>,
    /// Dropping it is the shutdown signal.
    pub running: Option<oneshot::Sender<()>>,
    closes: tokio::sync::mpsc::UnboundedReceiver<String>,
}

impl Server {
    pub async fn start() -> Self {
        Self::with(app(), |serve| serve).await
    }

    pub async fn with(app: Router, configure: impl FnOnce(AppServe) -> AppServe) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (running, stopped) = oneshot::channel();
        let (closed, closes) = tokio::sync::mpsc::unbounded_channel();
        let serve = serve(listener, app.into_make_service_with_connect_info())
            .on_close(move |_, reason| _ = closed.send(format!("{reason:?}")))
            .with_graceful_shutdown(stopped.map(drop));
        Self {
            address: serve.local_addr().unwrap(),
            task: tokio::spawn(configure(serve).into_future()),
            running: Some(running),
            closes,
        }
    }

    /// A server with TLS, and a connector that trusts it.
    pub async fn with_tls() -> (Self, TlsConnector) {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let certificate = identity.cert.der().clone();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let provider = Arc::new(ring::default_provider());
        let client = ClientConfig::builder_with_provider(Arc::clone(&provider));
        let client = client.with_safe_default_protocol_versions().unwrap();
        let client = client.with_root_certificates(roots).with_no_client_auth();
        let server = ServerConfig::builder_with_provider(provider);
        let server = server.with_safe_default_protocol_versions().unwrap();
        let server = server.with_no_client_auth();
        let server = server.with_single_cert(vec![certificate], key.into());
        let tls = TlsAcceptor::from(Arc::new(server.unwrap()));
        let server = Self::with(app(), |serve| {
            serve.handshake(move |socket| tls.accept(socket))
        });
        (server.await, TlsConnector::from(Arc::new(client)))
    }

    pub async fn connect(&self) -> TcpStream {
        // A fixed buffer, so that how much the client holds does not depend on the kernel's tuning.
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(128 << 10).unwrap();
        let socket = socket.connect(self.address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }

    /// A client whose kernel takes little more than it reads.
    #[cfg(target_os = "linux")]
    pub async fn connect_with_small_window(&self) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket2::SockRef::from(&socket).set_tcp_mss(1460).unwrap();
        socket.connect(self.address).await.unwrap()
    }

    pub async fn client(&self, version: Version) -> Client {
        Client::new(version, self.connect().await).await
    }

    /// Why the next connection ended.
    pub async fn next_close(&mut self) -> String {
        self.closes.recv().await.unwrap()
    }

    pub async fn assert_open_after(&mut self, seconds: u64) {
        pass(seconds).await;
        assert_eq!(self.closes.try_recv().ok(), None);
    }

    /// Begins the shutdown, and lets the moment pass in which the server takes its last clients.
    pub async fn stop(&mut self) {
        self.running = None;
        settle().await;
        time::advance(Duration::from_millis(1)).await;
        settle().await;
    }

    /// For a close that takes a sample of the socket, or a linger, after the limit.
    pub async fn assert_closes_within(&mut self, seconds: RangeInclusive<u64>, reason: &str) {
        let open_for = seconds.start().saturating_sub(1);
        for _ in 0..open_for {
            self.assert_open_after(1).await;
        }
        for _ in open_for..*seconds.end() {
            pass(1).await;
        }
        assert_eq!(self.next_close().await, reason);
    }

    pub async fn assert_closes_after(&mut self, seconds: u64, reason: &str) {
        self.assert_open_after(seconds - 1).await;
        pass(1).await;
        assert_eq!(self.next_close().await, reason);
    }
}

/// Reads to the end, which a reset is too.
pub async fn until_closed(mut socket: impl AsyncRead + Unpin) -> String {
    let mut received = Vec::new();
    _ = socket.read_to_end(&mut received).await;
    String::from_utf8_lossy(&received).into_owned()
}

#[derive(Clone, Copy, Debug)]
pub enum Version {
    One,
    Two,
}

pub const BOTH: [Version; 2] = [Version::One, Version::Two];

pub enum Client {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

impl Client {
    pub async fn new(
        version: Version,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let stream = TokioIo::new(stream);
        match version {
            Version::One => {
                // Small buffers and windows, so that what the test has not read stays unsent.
                let mut http = http1::Builder::new();
                let (sender, connection) =
                    http.max_buf_size(64 << 10).handshake(stream).await.unwrap();
                tokio::spawn(connection);
                Self::One(sender)
            }
            Version::Two => {
                let mut http = http2::Builder::new(TokioExecutor::new());
                http.initial_stream_window_size(64 << 10);
                let (sender, connection) = http.handshake(stream).await.unwrap();
                tokio::spawn(connection);
                Self::Two(sender)
            }
        }
    }

    /// Sends a request now.
    pub async fn send(
        &mut self,
        request: Request<Body>,
    ) -> JoinHandle<hyper::Result<Response<Incoming>>> {
        match self {
            Self::One(sender) => {
                sender.ready().await.unwrap();
                tokio::spawn(sender.send_request(request))
            }
            Self::Two(sender) => tokio::spawn(sender.send_request(request)),
        }
    }

    pub async fn begin(&mut self, path: &str) -> JoinHandle<hyper::Result<Response<Incoming>>> {
        let request = Request::get(format!("http://localhost{path}"));
        self.send(request.body(Body::empty()).unwrap()).await
    }

    pub async fn body(&mut self, path: &str) -> Incoming {
        let response = self.begin(path).await.await.unwrap().unwrap();
        assert_eq!(response.status(), 200);
        response.into_body()
    }

    pub async fn get(&mut self, path: &str) -> Bytes {
        self.body(path).await.collect().await.unwrap().to_bytes()
    }
}
