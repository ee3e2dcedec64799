//! Runtimes and endpoints for the tests.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::rustls::RootCertStore;
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::{
    ClientConfig, Connection, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig,
};
use shardwheel::Timer;
use shardwheel_quinn::QuinnRuntime;

/// Runs a test, for at most a minute. It is a task of its own, so the bound cannot hide a lost wake.
pub fn run(test: impl Future<Output = ()> + Send + 'static) {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .unwrap();
    let bounded = shardwheel::timeout(Duration::from_secs(60), tokio.spawn(test));
    tokio.block_on(bounded).expect("the test hung").unwrap();
}

pub fn runtime(timer: &Timer) -> QuinnRuntime {
    QuinnRuntime::new(Arc::new(TokioRuntime), timer.clone())
}

/// A server, and a client that trusts it.
pub struct Peers {
    server: Endpoint,
    client: Endpoint,
}

impl Peers {
    pub fn new(runtime: &QuinnRuntime, idle: Duration) -> Self {
        let mut transport = TransportConfig::default();
        transport.max_idle_timeout(Some(idle.try_into().unwrap()));
        transport.initial_rtt(Duration::from_millis(10));
        let transport = Arc::new(transport);

        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let certificate = identity.cert.der().clone();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let mut serving = ServerConfig::with_single_cert(vec![certificate], key.into()).unwrap();
        serving.transport_config(Arc::clone(&transport));
        let mut calling = ClientConfig::with_root_certificates(Arc::new(roots)).unwrap();
        calling.transport_config(transport);

        let [server, mut client] = [Some(serving), None].map(|config| {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            Endpoint::new(
                EndpointConfig::default(),
                config,
                socket,
                Arc::new(runtime.clone()),
            )
            .unwrap()
        });
        client.set_default_client_config(calling);
        Self { server, client }
    }

    /// The client's and the server's end of a connection through `address`.
    pub async fn connect(&self, address: SocketAddr) -> (Connection, Connection) {
        let connecting = self.client.connect(address, "localhost").unwrap();
        let accepted = self.server.accept().await.unwrap().await.unwrap();
        (connecting.await.unwrap(), accepted)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.local_addr().unwrap()
    }
}
