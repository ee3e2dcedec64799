//! Runs [hyper]'s timeouts on a [shardwheel] engine.
//!
//! `serve` takes the place of `axum::serve`, with limits on slow, stalled, idle and dead clients.
//!
//! For a client, or an accept loop of your own, give a [`HyperTimer`] to any builder that takes a
//! timer: hyper's, or hyper-util's server and client. The client's pool takes it separately, through
//! `pool_timer`, and its connector calls `tokio::time` itself.
//!
//! ```
//! use std::time::Duration;
//! use shardwheel_hyper::HyperTimer;
//!
//! let mut http = hyper::server::conn::http1::Builder::new();
//! http.timer(HyperTimer::default()).header_read_timeout(Duration::from_secs(5));
//! ```
//!
//! [`IdleShutdown`] closes a server's connection once it has had no request in flight for a while.
//!
//! # The default timer
//!
//! With no timer given, each sleep uses the timer that its thread has
//! [entered](shardwheel::Timer::enter), or else the current tokio runtime's, or else the
//! [global](shardwheel::global) engine. So it follows tokio's paused clock, and works after `fork`.
//!
//! That panics in a tokio runtime that has no time driver. There, pass
//! `shardwheel::global().clone()`, or turn the feature `tokio` off.
//!
//! # Features
//!
//! - `tokio`, on by default: the default timer looks for a tokio runtime.
//! - `serve`, off by default: `serve` and its types.

// Only the module that asks Linux about a socket allows it.
#![deny(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod default_timer;
mod idle;
#[cfg(feature = "serve")]
mod serve;
mod state;
mod timer;

pub use idle::{IdleConnection, IdleService, IdleShutdown, InFlight};
#[cfg(feature = "serve")]
pub use serve::{CloseReason, Listener, RequestBody, Serve, serve};
pub use timer::HyperTimer;

#[doc = include_str!("../README.md")]
#[cfg(doctest)]
struct Readme;
