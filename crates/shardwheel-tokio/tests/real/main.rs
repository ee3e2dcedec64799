//! The crate on the real clock. These tests must pass with and without the `test-util` feature.

mod budget;
mod misuse;
mod resets;
mod runtimes;
mod sleeps;
mod sockets;
mod stalls;
mod support;
