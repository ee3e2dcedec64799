//! A UDP relay that can lose packets.

use std::net::SocketAddr;

use tokio::net::UdpSocket;

/// A relay that drops every tenth packet, starting with the client's first. Nothing answers that one, so only
/// a timer can get the handshake going.
pub async fn lossy(server: SocketAddr) -> SocketAddr {
    start(server, |count| count % 10 != 0, || ()).await
}

/// Relays between one client and `server` until the runtime ends, and returns its own address.
pub async fn start(
    server: SocketAddr,
    keeps: fn(u64) -> bool,
    after_client_packet: impl Fn() + Send + 'static,
) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut packet = vec![0; 65_536];
        let mut client = None;
        for count in 0_u64.. {
            let (length, from) = socket.recv_from(&mut packet).await.unwrap();
            let client = *client.get_or_insert(from);
            let to = if from == server { client } else { server };
            if keeps(count) {
                socket.send_to(&packet[..length], to).await.unwrap();
            }
            if to == server {
                after_client_packet();
            }
        }
    });
    address
}
