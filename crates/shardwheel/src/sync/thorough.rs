//! Loom's atomics, made to conflict on every access.
//!
//! Loom reorders a write only against the *last* access to its location. In a load followed by a
//! compare-and-swap that is the writer's own load, so another thread's earlier load is never moved
//! after the write, and whole outcomes go unexplored. Here each access first fails a swap on a
//! twin, which counts as a conflict and orders nothing.

#![allow(dead_code, reason = "not every type needs every method")]

use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic;

pub(crate) use super::weaken::fence;
use super::weaken::ordering;

macro_rules! thorough {
    ($name:ident $(<$t:ident>)?, $value:ty, conflicts: $conflicts:literal $(, $modify:ident)*) => {
        pub(crate) struct $name $(<$t>)? {
            value: atomic::$name $(<$t>)?,
            /// Present if every access is to conflict with every other.
            twin: Option<atomic::AtomicBool>,
        }

        impl $(<$t>)? $name $(<$t>)? {
            pub(crate) fn new(value: $value) -> Self {
                Self {
                    value: atomic::$name::new(value),
                    twin: $conflicts.then(atomic::AtomicBool::default),
                }
            }

            fn access(&self) -> &atomic::$name $(<$t>)? {
                if let Some(twin) = &self.twin {
                    let _ = twin.compare_exchange(true, true, Relaxed, Relaxed);
                }
                &self.value
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.access().load(ordering(order))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $value, order: Ordering) {
                self.access().store(value, ordering(order));
            }

            $(#[track_caller]
            pub(crate) fn $modify(&self, value: $value, order: Ordering) -> $value {
                self.access().$modify(value, ordering(order))
            })*

            #[track_caller]
            pub(crate) fn compare_exchange(
                &self, old: $value, new: $value, success: Ordering, failure: Ordering,
            ) -> Result<$value, $value> {
                self.access().compare_exchange(old, new, ordering(success), ordering(failure))
            }

            #[track_caller]
            pub(crate) fn compare_exchange_weak(
                &self, old: $value, new: $value, success: Ordering, failure: Ordering,
            ) -> Result<$value, $value> {
                self.compare_exchange(old, new, success, failure)
            }

            #[track_caller]
            pub(crate) fn fetch_update(
                &self, success: Ordering, failure: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                while let Some(new) = change(old) {
                    match self.compare_exchange(old, new, success, failure) {
                        Ok(old) => return Ok(old),
                        Err(changed) => old = changed,
                    }
                }
                Err(old)
            }
        }

        impl $(<$t>)? Default for $name $(<$t>)? {
            fn default() -> Self {
                Self::new(Default::default())
            }
        }
    };
}

thorough!(AtomicBool, bool, conflicts: true, swap);
thorough!(AtomicU32, u32, conflicts: true, swap, fetch_and, fetch_or, fetch_max);
thorough!(AtomicU64, u64, conflicts: true, swap, fetch_add, fetch_sub, fetch_and, fetch_or, fetch_max);
thorough!(AtomicUsize, usize, conflicts: true, swap, fetch_add);
// Pointers are read far more often than written, so a twin would multiply the runs. They need none:
// loom tries stale reads anyway, and a stale read has the same outcome as an earlier read.
thorough!(AtomicPtr<T>, *mut T, conflicts: false, swap);
