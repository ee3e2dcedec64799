//! Everything that can touch an entry. Nothing outside can name one, and what is exported is safe.
//!
//! | file | job |
//! |---|---|
//! | `entry` | one timer's cache line, its state word, and references to it as types |
//! | `task`, `sleep`, `job`, `fired`, `id` | an entry, as each kind of its users sees it |
//! | `send` | getting an entry to its driver, or back to its slab |
//! | `shard` | an inbox, the wake-up protocol, a wheel and its driver |
//! | `port` | shards that an event loop runs |
//! | `alloc` | caches, slabs, pages, and giving memory back |
//! | `shared`, `context` | what all users of a set of shards share, and what one thread keeps |
//! | `routes`, `permits` | which shard a thread uses; `max_pending` |
//! | `batch`, `unfired` | jobs on their way to the pool; tasks that shutdown hands back |
//! | `owner`, `panic` | a destructor that takes its value; catching users' panics |
//! | `waker_kind` | a waker's vtable in one byte |
//! | `watch` | when the supervisor next checks the pool and the workers |
//! | `shutdown` | every step of shutdown, in its order |
//!
//! # Access rules
//!
//! An entry's state word has six flags that are references, and whoever clears the last of them
//! frees it. A `Ref<K>` owns one, and its methods keep these rules. Unsafe blocks cite them.
//!
//! 1. An entry, and its page, stay valid while the entry has a reference flag or a *visitor* (a
//!    cancel by id that is in progress), and while it is free but taken from its page's list.
//! 2. The *payload* is the entry's closure or waker. Only the owner of a `Ref<Spare>` writes it.
//!    Nobody else can be reading it then, and arming publishes the write.
//! 3. Once the entry is armed, whoever has a `Ref` may copy the payload's bits. A copy owns the
//!    closure or the waker only if a transition *grants* it, and exactly one transition does. For
//!    a waker, that is the transition which clears `WAKER`: the end of a wake, the sleep's drop, or
//!    a sweep. The bits stay behind, so a sleep that has lost `WAKER` cannot be re-armed.
//! 4. A repeat's closure may be called, and a sleep's waker woken, by whoever set `BUSY`. No other
//!    thread's transition grants the payload while `BUSY` is set.
//!
//! An inbox, a wheel or a cache stores 32-bit keys in place of the references that it is given.
//! It checks that each entry is of its own shard, and *redeems* each key once: it turns the key
//! back into the reference.

mod alloc;
mod batch;
mod context;
mod entry;
mod fired;
mod id;
mod job;
mod owner;
mod panic;
mod permits;
mod port;
mod routes;
mod send;
mod shard;
mod shared;
mod shutdown;
mod sleep;
mod task;
mod unfired;
mod waker_kind;
mod watch;

pub(crate) use batch::Batch;
#[cfg(shardwheel_loom)]
pub(crate) use context::exit_thread;
pub(crate) use context::{ContextGuard, KeptSleep, SetRef, ThreadContext};
pub(crate) use entry::MAX_SHARDS;
pub(crate) use fired::Fired;
pub use id::TimerId;
pub(crate) use job::DueTask;
pub(crate) use owner::{DropByValue, Owner};
pub(crate) use panic::{OnPanic, Panic, contain, discard};
use permits::Permits;
pub(crate) use port::{AdoptedPorts, Drive, Hosting, PortRef};
pub(crate) use routes::Routes;
pub(crate) use shard::FiredUpTo;
pub(crate) use shard::driver::Driver;
pub(crate) use shard::wakeup::{MAINTENANCE_PERIOD, Park};
pub(crate) use shared::Shared;
pub(crate) use shutdown::{Phase, Threads, shut_down};
#[cfg(shardwheel_loom)]
pub(crate) use shutdown::{SweptPages, sweep};
pub(crate) use sleep::SleepRef;
pub(crate) use task::{Status, TaskRef};
pub use unfired::Unfired;
#[cfg(shardwheel_loom)]
pub use waker_kind::ModelVtables;
pub(crate) use waker_kind::WakerKind;
