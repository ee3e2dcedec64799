//! A [tower] timeout on a [shardwheel] engine, fixed or chosen for each request.
//!
//! To move from `tower::timeout`, change the import. A request that runs out of time still fails
//! with tower's own [`Elapsed`](tower::timeout::error::Elapsed), so error handlers stay as they are.
//!
//! ```
//! use std::time::Duration;
//! use shardwheel_tower::TimeoutLayer;
//! use tower::timeout::error::Elapsed;
//! use tower::{BoxError, ServiceBuilder, ServiceExt};
//!
//! let service = ServiceBuilder::new()
//!     .layer(TimeoutLayer::new(Duration::from_millis(5)))
//!     .service_fn(|()| std::future::pending::<Result<(), BoxError>>());
//!
//! let error = futures::executor::block_on(service.oneshot(())).unwrap_err();
//! assert!(error.is::<Elapsed>());
//! ```
//!
//! tower keeps that error behind a feature that depends on tokio, so tokio is always compiled, but
//! any executor will do. No feature of this crate changes which error a handler sees.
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
//! - `http`, off by default: the `http` module, with a timeout that answers with a status, and limits
//!   on the bodies of requests and responses.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod future;
#[cfg(feature = "http")]
pub mod http;
mod layer;
mod service;
mod timer;

pub use future::ResponseFuture;
pub use layer::TimeoutLayer;
pub use service::Timeout;

#[doc = include_str!("../README.md")]
#[cfg(doctest)]
struct Readme;
