//! The runtime, alone and under real QUIC connections on loopback, mostly with tokio's time driver
//! off.

mod connections;
mod relay;
mod support;
mod timers;
