//! Loom's atomics, made to conflict on every access.
//!
//! Loom reorders a write only against the *last* access to its location. In a load followed by a
//! compare-and-swap that is the writer's own load, so another thread's earlier load is never moved
//! after the write, and whole outcomes go unexplored. Here each access first fails a swap on a
//! twin, which counts as a conflict and orders nothing.

use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic;

macro_rules! thorough {
    ($name:ident, $value:ty, $($modify:ident),*) => {
        #[derive(Default)]
        pub(crate) struct $name(atomic::$name, atomic::AtomicBool);

        #[allow(dead_code, reason = "not every type needs every method")]
        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self(atomic::$name::new(value), atomic::AtomicBool::new(false))
            }

            fn access(&self) -> &atomic::$name {
                let _ = self.1.compare_exchange(true, true, Relaxed, Relaxed);
                &self.0
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.access().load(order)
            }

            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.access().store(value, order);
            }

            $(pub(crate) fn $modify(&self, value: $value, order: Ordering) -> $value {
                self.access().$modify(value, order)
            })*

            pub(crate) fn compare_exchange(
                &self, old: $value, new: $value, success: Ordering, failure: Ordering,
            ) -> Result<$value, $value> {
                self.access().compare_exchange(old, new, success, failure)
            }

            pub(crate) fn compare_exchange_weak(
                &self, old: $value, new: $value, success: Ordering, failure: Ordering,
            ) -> Result<$value, $value> {
                self.compare_exchange(old, new, success, failure)
            }

            pub(crate) fn fetch_update(
                &self, success: Ordering, failure: Ordering,
                mut step: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                while let Some(new) = step(old) {
                    match self.compare_exchange(old, new, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(changed) => old = changed,
                    }
                }
                Err(old)
            }
        }
    };
}

thorough!(AtomicBool, bool, swap);
thorough!(AtomicU32, u32, swap, fetch_or, fetch_max);
thorough!(AtomicU64, u64, swap, fetch_add);
thorough!(AtomicUsize, usize, fetch_add);
