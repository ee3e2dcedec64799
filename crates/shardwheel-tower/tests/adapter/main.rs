//! The timeout layer, alone and in a real server.

mod axum_server;
#[cfg(feature = "tokio")]
mod default_timer;
#[cfg(feature = "http")]
mod http;
mod service;
