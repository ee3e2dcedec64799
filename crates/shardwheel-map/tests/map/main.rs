//! `ExpiryMap` through its public API.

mod calls;
mod memory;
mod model;
mod panics;
mod races;
mod refusals;
mod support;
mod timers;
