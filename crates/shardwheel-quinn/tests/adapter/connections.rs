//! Whole connections.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use quinn::{ConnectionError, Runtime};
use shardwheel::Engine;

use crate::relay;
use crate::support::{Peers, run, runtime};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_transfer_completes_through_a_relay_that_drops_packets() {
    run(async {
        let peers = Peers::new(&runtime(shardwheel::global()), HOUR);
        let (client, server) = peers.connect(relay::lossy(peers.address()).await).await;
        let data: Vec<u8> = (0..65_536_u32).flat_map(u32::to_le_bytes).collect();

        let mut sending = client.open_uni().await.unwrap();
        sending.write_all(&data).await.unwrap();
        sending.finish().unwrap();
        let mut receiving = server.accept_uni().await.unwrap();
        assert!(receiving.read_to_end(data.len()).await.unwrap() == data);
        assert!(client.stats().path.lost_packets > 0);
    });
}

#[test]
fn an_idle_connection_times_out_on_the_manual_clock() {
    run(async {
        let mut engine = Engine::builder().build_manual().unwrap();
        let timer = engine.timer();
        let peers = Peers::new(&runtime(&timer), HOUR);
        let start = timer.now();
        let (client, _server) = peers.connect(peers.address()).await;

        while client.close_reason().is_none() {
            engine.advance(Duration::from_secs(1));
            tokio::task::yield_now().await;
        }
        assert_eq!(client.close_reason(), Some(ConnectionError::TimedOut));
        assert!(timer.now() >= start + HOUR);
    });
}

#[test]
fn an_idle_connection_still_times_out_after_shutdown() {
    run(async {
        let idle = Duration::from_millis(200);
        let mut engine = Engine::builder().build_manual().unwrap();
        engine.advance(HOUR);
        let runtime = runtime(&engine.timer());
        let peers = Peers::new(&runtime, idle);
        let start = runtime.now();
        let (client, _server) = peers.connect(peers.address()).await;

        drop(engine);
        assert_eq!(client.closed().await, ConnectionError::TimedOut);
        assert!(runtime.now() >= start + idle);
    });
}

/// Whether the server gets a packet that came just before a stall past its idle timeout.
///
/// `None` if it lost the packet after a whole extension. That happens when this thread loses its core
/// for those 4 ms, which no timeout is promised to survive.
async fn survives_a_stall() -> Option<bool> {
    let idle = Duration::from_secs(1);
    let peers = Peers::new(&runtime(shardwheel::global()), idle);
    let (must_stall, stall_ended) = <(Arc<AtomicBool>, Arc<OnceLock<Instant>>)>::default();
    let (stall, ended) = (Arc::clone(&must_stall), Arc::clone(&stall_ended));
    // The stall begins just as a packet reaches the server's socket.
    let after_client_packet = move || {
        if stall.swap(false, Relaxed) {
            thread::sleep(idle + idle / 10);
            ended.set(Instant::now()).unwrap();
        }
    };
    let relay = relay::start(peers.address(), |_| true, after_client_packet).await;
    let (client, server) = peers.connect(relay).await;
    // The handshake's last packets pass, so that only the idle timer is left.
    shardwheel::sleep(idle / 5).await;

    must_stall.store(true, Relaxed);
    client.send_datagram(vec![7].into()).unwrap();
    let received = server.read_datagram().await;
    let since_stall = stall_ended.get().expect("there was no stall").elapsed();
    match received {
        Ok(datagram) => Some(datagram == [7][..] && server.close_reason().is_none()),
        Err(ConnectionError::TimedOut) if since_stall >= Duration::from_millis(4) => None,
        Err(_) => Some(false),
    }
}

#[test]
fn a_stall_past_the_idle_timeout_does_not_close_a_connection_whose_peer_spoke_in_time() {
    run(async {
        for _ in 0..3 {
            if let Some(has_survived) = survives_a_stall().await {
                return assert!(has_survived, "it was closed with no extension");
            }
        }
        panic!("the packet lost every time");
    });
}
