//! What the server did and when, kept apart from the engine so that it can judge the engine.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// One timeout handler in this many blocks on purpose.
const SLOW_EVERY: usize = 250;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Records>>);

#[derive(Default)]
pub struct Records {
    /// For each peer, the time just before its timer was last scheduled or reset.
    pub heard: HashMap<SocketAddr, Instant>,
    /// For each peer that timed out, when its handler started.
    pub timed_out: HashMap<SocketAddr, Instant>,
    pub slow_handlers: usize,
}

impl Log {
    pub fn heard(&self, peer: SocketAddr, at: Instant) {
        self.records().heard.insert(peer, at);
    }

    /// Notes that `peer`'s handler has started. True if it is to be a slow one.
    pub fn timed_out(&self, peer: SocketAddr) -> bool {
        let now = Instant::now();
        let mut records = self.records();
        let slow = records.timed_out.len() % SLOW_EVERY == 0;
        records.timed_out.insert(peer, now);
        records.slow_handlers += usize::from(slow);
        slow
    }

    pub fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().expect("nothing panics while it has the log")
    }
}
