//! A concurrent map whose entries expire on time, on any [shardwheel] timer. See [`ExpiryMap`].
//!
//! Keys are spread over 16 to 64 shards, each behind a lock. A shard keeps its entries in a
//! `Wheel`, and finds them through small hash tables that split one at a time, so no call rehashes
//! the whole shard. A renewal to a later time is one store.
//!
//! The whole map has one task on the timer. It takes entries one by one in tick order, and yields
//! after a millisecond. If the callback blocks, another task carries on from the next tick.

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
