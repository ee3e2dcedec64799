//! Stands in for the engine's port: timers come due on the engine's own threads.

use std::task::Waker;
use std::time::Instant;

use shardwheel::Timer;

pub(super) struct Port;

impl Port {
    pub(super) fn timer(&self) -> &Timer {
        shardwheel::global()
    }

    pub(super) fn next_due(&mut self, _: &Waker) -> Option<Instant> {
        None
    }

    pub(super) fn run_due(&mut self, _: usize) -> usize {
        0
    }
}
