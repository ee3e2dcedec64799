//! `serve` on loopback sockets, with its default limits, on a clock that only the test moves.

mod apps;
mod go_away;
mod kept_bodies;
mod limits;
mod rest;
mod settings;
mod shutdown;
mod support;
mod upgrades;
