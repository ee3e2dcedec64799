//! Whole connections.

use std::time::Duration;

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
