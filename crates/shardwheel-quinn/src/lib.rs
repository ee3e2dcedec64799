//! Runs [quinn]'s loss, pacing, keep-alive and idle timers on a [shardwheel] engine.
//!
//! Wrap the runtime that an endpoint would have used in a [`QuinnRuntime`]. The inner runtime still
//! runs tasks and sockets. On tokio, pass `shardwheel_tokio::timer()`, which follows a paused
//! clock. On another executor, or with no time driver, pass a clone of [`shardwheel::global`].
//!
//! ```
//! use std::net::UdpSocket;
//! use std::sync::Arc;
//! use quinn::{Endpoint, EndpointConfig, TokioRuntime};
//! use shardwheel_quinn::QuinnRuntime;
//!
//! let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
//! let _context = tokio.enter();
//!
//! let runtime = QuinnRuntime::new(Arc::new(TokioRuntime), shardwheel_tokio::timer());
//! let socket = UdpSocket::bind("127.0.0.1:0")?;
//! let endpoint = Endpoint::new(EndpointConfig::default(), None, socket, Arc::new(runtime))?;
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod catch_up;
mod clock;
mod runtime;
mod timer;

pub use runtime::QuinnRuntime;

#[doc = include_str!("../README.md")]
#[cfg(doctest)]
struct Readme;
