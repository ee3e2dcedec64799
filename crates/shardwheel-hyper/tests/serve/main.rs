//! `serve` on loopback sockets, with its default limits, on a clock that only the test moves.

mod apps;
mod kept_bodies;
mod limits;
mod settings;
mod shutdown;
mod support;
mod upgrades;
