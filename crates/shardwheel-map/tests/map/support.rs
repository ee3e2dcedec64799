use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::{Engine, ManualEngine, Timer};
use shardwheel_map::ExpiryMap;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const NANO: Duration = Duration::from_nanos(1);
/// The limit on a wait for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn manual() -> ManualEngine {
    Engine::builder().build_manual().unwrap()
}

/// A map, and what its `on_expire` gets.
pub fn map_on<V: Send + 'static>(timer: &Timer) -> (ExpiryMap<u64, V>, Receiver<(u64, V)>) {
    let (sender, expired) = mpsc::channel();
    let map = ExpiryMap::new(timer, move |key, value| _ = sender.send((key, value)));
    (map, expired)
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(ms(1));
    }
}
