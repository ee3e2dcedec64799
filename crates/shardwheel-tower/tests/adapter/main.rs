//! The timeout layer, alone and in a real server.

mod axum_server;
mod service;
