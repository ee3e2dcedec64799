//! What the test programs share.

#[allow(dead_code, reason = "the `promises` tests need no child process")]
mod child;
mod engines;
mod panics;
mod sim;
mod waiting;
mod wakers;

use std::time::Duration;

#[allow(unused_imports, reason = "as above")]
pub use child::*;
pub use engines::*;
pub use panics::*;
pub use sim::*;
pub use waiting::*;
pub use wakers::*;

pub const ZERO: Duration = Duration::ZERO;
pub const NANO: Duration = Duration::from_nanos(1);
pub const HOUR: Duration = secs(3600);
/// Deadlines further than this from an engine's start mean never.
pub const CENTURY: Duration = secs(36_525 * 86_400);

pub const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Calls a closure when dropped.
pub struct OnDrop(Option<Box<dyn FnOnce() + Send + Sync>>);

pub fn on_drop(action: impl FnOnce() + Send + Sync + 'static) -> OnDrop {
    OnDrop(Some(Box::new(action)))
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}

/// A repeatable stream of numbers, from a seed that is not zero.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 8) % bound
    }
}
