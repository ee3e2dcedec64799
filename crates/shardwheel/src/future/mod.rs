//! Futures, for any runtime. They use the same entries and the same lock-free path as tasks.

mod deadline;
mod delay_queue;
mod idle;
mod interval;
mod sleep;
mod timeout;
mod timeout_sleep;

pub use deadline::Deadline;
pub use delay_queue::{DelayQueue, Expired};
pub use idle::IdleTimeout;
pub use interval::Interval;
pub use sleep::Sleep;
pub use timeout::Timeout;
pub(crate) use timeout_sleep::EXTENSION;
pub use timeout_sleep::TimeoutSleep;
