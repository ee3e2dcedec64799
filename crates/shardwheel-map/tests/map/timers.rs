//! The map on each kind of timer.

use std::thread;

use shardwheel::Engine;
use shardwheel_map::ExpiryMap;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, timeout};

use crate::support::*;

#[test]
fn on_a_port_a_long_sweep_gives_way_to_the_loop() {
    const KEYS: u64 = 100;
    let engine = Engine::new().unwrap();
    let mut port = engine.timer().port();
    let this_thread = thread::current().id();
    let map = ExpiryMap::new(port.timer(), move |_: u64, ()| {
        assert_eq!(thread::current().id(), this_thread);
        thread::sleep(ms(1));
    });
    for key in 0..KEYS {
        map.insert(key, (), ms(1));
    }
    thread::sleep(ms(3));
    eventually(|| {
        let before = map.len();
        port.run_due(1);
        assert!(before - map.len() <= 1);
        map.is_empty()
    });
    assert_eq!(engine.timer().stats().panicked, 0);
}

#[test]
fn the_map_of_a_dropped_port_goes_on_on_the_engine() {
    let engine = Engine::new().unwrap();
    let port = engine.timer().port();
    let (map, expired) = map_on(port.timer());
    map.insert(1, (), ms(5));
    drop(port);
    assert_eq!(expired.recv_timeout(PATIENCE), Ok((1, ())));
    map.insert(2, (), ms(5));
    assert_eq!(expired.recv_timeout(PATIENCE), Ok((2, ())));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_tokio_on_expire_can_spawn() {
    let (sender, mut expired) = unbounded_channel();
    let map = ExpiryMap::new(&shardwheel_tokio::timer(), move |key: u64, ()| {
        let sender = sender.clone();
        tokio::spawn(async move { sender.send(key) });
    });
    for key in 0..10_000 {
        map.insert(key, (), ms(key % 20));
    }
    let mut keys = Vec::new();
    while keys.len() < 10_000 {
        keys.extend(timeout(PATIENCE, expired.recv()).await.unwrap());
    }
    assert!(sorted(keys).into_iter().eq(0..10_000));
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_jumps_to_each_deadline() {
    let (sender, mut expired) = unbounded_channel();
    let map = ExpiryMap::new(&shardwheel_tokio::timer(), move |key: u32, ()| {
        sender.send((key, Instant::now())).unwrap();
    });
    let start = Instant::now();
    for hours in 1..=3 {
        map.insert(hours, (), hours * HOUR);
    }
    assert_eq!(expired.recv().await, Some((1, start + HOUR)));
    assert!(map.renew(&2, 5 * HOUR));
    assert_eq!(expired.recv().await, Some((3, start + 3 * HOUR)));
    assert_eq!(expired.recv().await, Some((2, start + 6 * HOUR)));
}

#[test]
fn a_map_that_outlives_its_runtime_loses_no_value() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let (map, expired) = runtime.block_on(async { map_on(&shardwheel_tokio::timer()) });
    map.insert(1, (), HOUR);
    drop(runtime);
    map.insert(2, (), 2 * HOUR);
    assert_eq!(map.get(&1), Some(()));
    assert_eq!(sorted(map.drain()), [(1, ()), (2, ())]);
    assert!(expired.try_recv().is_err());
}
