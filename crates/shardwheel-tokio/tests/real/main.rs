//! The crate on the real clock. These tests must pass with and without the `test-util` feature.

mod budget;
mod closures;
mod misuse;
mod moves;
mod resets;
mod runtimes;
mod sleeps;
mod sockets;
mod stalls;
#[path = "../support/mod.rs"]
mod support;
mod take_over;
mod timeouts;
mod wakers;
