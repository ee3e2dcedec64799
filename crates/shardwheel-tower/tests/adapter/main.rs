//! The timeout layer, alone and in a real server.

mod axum_server;
#[cfg(feature = "http")]
mod http;
mod service;
