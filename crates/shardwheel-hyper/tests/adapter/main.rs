//! The timer, alone and under real hyper servers on loopback.

mod http1;
mod http2;
mod idle;
mod reset;
mod stalls;
mod support;
