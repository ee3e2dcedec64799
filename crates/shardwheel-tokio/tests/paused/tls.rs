//! TLS over a `TimeoutStream`.

use std::io;
use std::sync::Arc;

use shardwheel_tokio::io::TimeoutStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{Accept, TlsAcceptor, TlsConnector, client};

use crate::secs;
use crate::streams::fails;

/// A server's handshake on a stream with limits, and the client's, which has yet to start.
fn handshakes() -> (
    Accept<TimeoutStream<DuplexStream>>,
    impl Future<Output = io::Result<client::TlsStream<DuplexStream>>>,
) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let certificate = identity.cert.der().clone();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let provider = Arc::new(ring::default_provider());
    let client = ClientConfig::builder_with_provider(Arc::clone(&provider));
    let client = client.with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(roots);
    let client = TlsConnector::from(Arc::new(client.with_no_client_auth()));
    let server = ServerConfig::builder_with_provider(provider);
    let server = server.with_safe_default_protocol_versions().unwrap();
    let server = server.with_no_client_auth();
    let server = server.with_single_cert(vec![certificate], key.into());
    let server = TlsAcceptor::from(Arc::new(server.unwrap()));

    let (stream, peer) = duplex(4096);
    let stream = TimeoutStream::new(stream)
        .idle(secs(30))
        .write_timeout(secs(10));
    let name = "localhost".try_into().unwrap();
    (server.accept(stream), client.connect(name, peer))
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_never_starts_times_out() {
    let (accept, _connect) = handshakes();
    fails(30, "idle timeout: no byte has moved for 30s", accept).await;
}

#[tokio::test(start_paused = true)]
async fn a_session_survives_an_idle_timeout_and_reports_a_stuck_write() {
    let (accept, connect) = handshakes();
    let (mut server, mut client) = tokio::try_join!(accept, connect).unwrap();
    let idle = "idle timeout: no byte has moved for 30s";
    fails(30, idle, server.read_u8()).await;

    client.write_u8(7).await.unwrap();
    client.flush().await.unwrap();
    assert_eq!(server.read_u8().await.unwrap(), 7);

    let stuck = "write timeout: a write has waited for 10s";
    fails(10, stuck, server.write_all(&vec![0; 1 << 20])).await;
}
