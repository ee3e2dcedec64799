//! A concurrent map whose entries expire on time, on any [shardwheel] timer. See [`ExpiryMap`].

// Each `shard` of the map is behind a lock, keeps its entries in a wheel, and finds them through an
// `index`. The `alarm` knows when each shard next needs a visit, and keeps one task on the timer for
// the earliest. That task is a `sweep`.
//
// A shard's lock is taken before the alarm's. Nothing is scheduled or cancelled under either, since
// `schedule` may pause its caller until a backlog has run, and that backlog may need the lock.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod alarm;
mod clock;
mod index;
mod map;
mod reentry;
mod shard;
mod shared;
mod sweep;

pub use map::ExpiryMap;

#[doc = include_str!("../README.md")]
#[cfg(doctest)]
struct Readme;
