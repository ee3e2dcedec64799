//! What the engine counts and measures about itself. None of it takes a lock.

mod counters;
pub(crate) mod lateness;

pub(crate) use counters::{Counters, Event, ThreadCounters};
