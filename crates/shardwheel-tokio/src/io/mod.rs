//! Timeouts for anything that reads or writes.

mod direction;
mod limit;
mod stream;

pub use stream::TimeoutStream;
