//! A model of each atomic protocol, on the real code. Run them with `cargo loom`.
//!
//! | models | protocol |
//! |---|---|
//! | `tasks`, `repeats`, `sleeps` | push, poll, cancel, reset and re-arming, against firing |
//! | `wakeup` | a worker's sleep and wake |
//! | `ports` | a port's turn and its owner's sleep, against callers, polls and shutdown |
//! | `dropped_ports` | a port's drop and its adoption by a worker, against callers, ids and shutdown |
//! | `hosted` | the lock and alarm of a runtime's port; the last tick run; take-over of a dropped sleep |
//! | `loans` | the references by which sleeps keep their set alive |
//! | `waker_kinds` | claiming a slot for a waker's vtable |
//! | `pool` | the hand-off of jobs, and the sleep of the pool's threads |
//! | `limit` | `max_pending` and `pending()` |
//! | `slab`, `shard_cache` | free lists, pages and spares |
//! | `ids`, `reclaim` | ids against the reuse of entries and the freeing of pages |
//! | `shutdown` | scheduling against shutdown; pages that outlive it |
//!
//! Only a cancel by id, the freeing of pages, and the closing of an engine or a port pin the epoch.
//! So elsewhere no pin's fence can hide a missing ordering.
//!
//! A model plays each of the engine's threads by hand, on a manual clock. Start with `support`,
//! which has `check` and `World`, and then `tasks`.

#[cfg(not(shardwheel_loom))]
const _: () = assert!(
    option_env!("SHARDWHEEL_MODELS").is_none(),
    "RUSTFLAGS has replaced the flags of `cargo loom`, so no model would run: unset it"
);

#[cfg(shardwheel_loom)]
mod async_task;
#[cfg(shardwheel_loom)]
mod dropped_ports;
#[cfg(shardwheel_loom)]
mod hosted;
#[cfg(shardwheel_loom)]
mod ids;
#[cfg(shardwheel_loom)]
mod limit;
#[cfg(shardwheel_loom)]
mod loans;
#[cfg(shardwheel_loom)]
mod pool;
#[cfg(shardwheel_loom)]
mod ports;
#[cfg(shardwheel_loom)]
mod reclaim;
#[cfg(shardwheel_loom)]
mod repeats;
#[cfg(shardwheel_loom)]
mod runtime;
#[cfg(shardwheel_loom)]
mod shard_cache;
#[cfg(shardwheel_loom)]
mod shutdown;
#[cfg(shardwheel_loom)]
mod slab;
#[cfg(shardwheel_loom)]
mod sleeps;
#[cfg(shardwheel_loom)]
mod support;
#[cfg(shardwheel_loom)]
mod tasks;
#[cfg(shardwheel_loom)]
mod waker_kinds;
#[cfg(shardwheel_loom)]
mod wakeup;
