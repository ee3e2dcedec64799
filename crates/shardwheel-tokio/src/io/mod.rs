//! Timeouts for anything that reads or writes.

mod direction;
mod stream;

pub use stream::TimeoutStream;
