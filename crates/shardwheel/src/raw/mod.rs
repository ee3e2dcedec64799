//! Each party's hold on an entry, as a safe type whose methods are that party's moves.
//!
//! | type | flag | party |
//! |---|---|---|
//! | [`TaskRef`] | `HELD` | a task's handle |
//! | [`SleepRef`] | `HELD` | an armed sleep |
//! | [`Driver`] | `QUEUED`, `LINKED` | a shard's worker |
//! | [`DueTask`] | `JOB` | the executor |
//! | `Waking` | `BUSY` | the worker, about to wake a sleep |
//! | [`TimerId`] | none: it pins the epoch | anyone |
//!
//! Nothing above this module sees an entry.

mod alloc;
mod batch;
mod closure;
mod context;
mod entry;
mod id;
mod job;
mod limit;
mod panic;
mod routes;
mod shard;
mod shared;
mod shutdown;
mod sleep;
mod task;

use alloc::free_list::LocalFreeList;
use alloc::grace::Grace;
use alloc::shard_cache::{BIN, BINS, ShardCache};
use alloc::slab::Slab;
use alloc::stack::IndexStack;
use entry::{
    Cancelled, Claim, Entry, Finish, Kind, Notify, Payload, Released, Source, State, Swept, Tag,
    Task, Word, WorkerAction,
};
use limit::Limit;
use shard::Chain;
use shared::EntryRef;

pub(crate) use crate::metrics::Event;
pub(crate) use alloc::reclaim::MAINTENANCE_PERIOD;
pub(crate) use batch::Batch;
pub(crate) use closure::Closure;
#[cfg(shardwheel_loom)]
pub(crate) use context::exit_thread;
pub(crate) use context::{EngineRef, Entered, ThreadContext, forget, forget_all_in_child};
pub(crate) use entry::MAX_SHARDS;
pub use id::TimerId;
pub(crate) use job::DueTask;
pub(crate) use panic::{Panic, contain, discard};
pub(crate) use routes::Routes;
pub(crate) use shard::driver::{Driver, Fired};
pub(crate) use shard::{PILE, Promise};
pub(crate) use shared::{Phase, Shard, Shared};
#[cfg(shardwheel_loom)]
pub(crate) use shutdown::SweptPages;
pub(crate) use shutdown::{Leftover, release_pages, sweep};
pub(crate) use sleep::{SleepRef, SleepState};
pub(crate) use task::TaskRef;
