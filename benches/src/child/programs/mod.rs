//! The whole programs: real tokio tasks, which call a timer at the pace of their own work.

pub mod connections;
pub mod heartbeats;
pub mod paced;
pub mod rpc;
#[cfg(feature = "peers")]
pub mod server;
