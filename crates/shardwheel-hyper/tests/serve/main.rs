//! `serve` on loopback sockets, with its default limits, on a clock that only the test moves.

mod apps;
mod limits;
mod settings;
mod shutdown;
mod support;
mod upgrades;
