//! Timeouts for anything that reads or writes.

mod limits;
mod stream;
mod wait;

pub use stream::TimeoutStream;
