//! Timeouts for HTTP services, with the feature `http`. The names are tower-http's.
//!
//! | layer | limits | when it runs out |
//! |---|---|---|
//! | [`TimeoutLayer`] | the wait for the response's head | answers with a status |
//! | [`RequestBodyTimeoutLayer`] | the request's body, between frames and in total | the body fails |
//! | [`ResponseBodyTimeoutLayer`] | the response's body, likewise | the body fails |
//!
//! None changes the service's error type, so axum needs no error handler:
//!
//! ```
//! use std::time::Duration;
//! use axum::{Router, http::StatusCode, routing::post};
//! use shardwheel_tower::http::{RequestBodyTimeoutLayer, ResponseBodyTimeoutLayer, TimeoutLayer};
//!
//! let seconds = Duration::from_secs;
//! let app: Router = Router::new()
//!     .route("/echo", post(async |text: String| text))
//!     .layer(RequestBodyTimeoutLayer::new(seconds(5)).total(seconds(20)))
//!     .layer(ResponseBodyTimeoutLayer::new(seconds(5)))
//!     .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, seconds(30)));
//! ```
//!
//! Each uses the [default timer](crate#the-default-timer) unless its `timer` method names another.

mod body;
mod error;
mod layers;
mod request_body;
mod response_body;
mod status;

pub use body::TimeoutBody;
pub use error::TimeoutError;
pub use request_body::{RequestBodyTimeout, RequestBodyTimeoutLayer};
pub use response_body::{ResponseBodyTimeout, ResponseBodyTimeoutFuture, ResponseBodyTimeoutLayer};
pub use status::{ResponseFuture, Timeout, TimeoutLayer};
