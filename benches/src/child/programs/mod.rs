//! The whole programs: real tasks, which call a timer at the pace of their own work.

mod clients;
pub mod heartbeats;
pub mod on_compio;
pub mod outage;
pub mod paced;
pub mod requests;
pub mod rpc;
pub mod server;
mod store;
