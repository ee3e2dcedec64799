//! Where entries come from, and where they go.

pub(super) mod free_list;
pub(super) mod grace;
pub(super) mod page;
pub(super) mod page_state;
pub(super) mod reclaim;
pub(super) mod shard_cache;
pub(super) mod slab;
pub(super) mod stack;
