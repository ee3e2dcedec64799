//! A model of each atomic protocol, on the real code. Run them with `cargo loom`.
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
mod wakeup;
