//! The one source of atomics, cells and locks, so that loom checks the code that ships.

#![allow(clippy::disallowed_types, reason = "this is the shim itself")]

mod atomic_list;
mod directory;
mod parker;
mod per_process;
#[cfg(shardwheel_loom)]
mod thorough;
#[cfg(shardwheel_loom)]
mod weaken;

use std::sync::atomic::Ordering;

#[cfg(shardwheel_loom)]
use {loom as backend, thorough as words};
#[cfg(not(shardwheel_loom))]
use {std as backend, std::sync::atomic as words};

pub(crate) use atomic_list::AtomicList;
pub(crate) use backend::sync::{Arc, MutexGuard};
pub(crate) use backend::thread::yield_now;
pub(crate) use directory::Directory;
pub(crate) use parker::{ParkToken, Parker};
pub(crate) use per_process::PerProcess;
pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use words::fence;

// Aliases, because clippy sees through a re-export and would take it for the forbidden original.
pub(crate) type AtomicBool = words::AtomicBool;
pub(crate) type AtomicPtr<T> = words::AtomicPtr<T>;
pub(crate) type AtomicU32 = words::AtomicU32;
pub(crate) type AtomicU64 = words::AtomicU64;
pub(crate) type AtomicUsize = words::AtomicUsize;
pub(crate) type Mutex<T> = backend::sync::Mutex<T>;
pub(crate) type RwLock<T> = backend::sync::RwLock<T>;

/// Statistics and process-wide counters. They order nothing, so loom need not explore them.
pub(crate) type Gauge = std::sync::atomic::AtomicU64;

/// A [`Gauge`], or the [`AtomicU64`] that stands in for it in a model, for a protocol on a static.
pub(crate) trait GaugeLike {
    fn load(&self, order: Ordering) -> u64;
    fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64>;
}

macro_rules! impl_gauge_like {
    ($atomic:ty) => {
        impl GaugeLike for $atomic {
            fn load(&self, order: Ordering) -> u64 {
                <$atomic>::load(self, order)
            }

            fn compare_exchange(
                &self,
                old: u64,
                new: u64,
                success: Ordering,
                failure: Ordering,
            ) -> Result<u64, u64> {
                <$atomic>::compare_exchange(self, old, new, success, failure)
            }
        }
    };
}
impl_gauge_like!(Gauge);
#[cfg(shardwheel_loom)]
impl_gauge_like!(AtomicU64);

/// Whether this is the model checker's build, in which buffers shrink.
pub(crate) const IS_LOOM: bool = cfg!(shardwheel_loom);

/// A `SeqCst` fence, for use where this thread's last shared write was a read-modify-write.
///
/// On x86 every such instruction is a full barrier already. Miri keeps to the language's rules
/// and not the processor's, so it gets the real fence.
#[inline]
#[cfg_attr(shardwheel_loom, track_caller)]
pub(crate) fn fence_after_rmw() {
    if cfg!(all(target_arch = "x86_64", not(miri))) && !IS_LOOM {
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        fence(SeqCst);
    }
}

/// Locks `mutex`, and ignores poison. No user code runs under the engine's mutexes, so a user's
/// panic cannot leave their data half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A `Copy` value whose accesses are ordered by some other atomic. Loom checks that they are.
pub(crate) struct RaceCell<T>(backend::cell::UnsafeCell<T>);

// SAFETY: both accessors are unsafe, and make the caller rule out races.
unsafe impl<T: Send> Sync for RaceCell<T> {}

impl<T: Copy> RaceCell<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self(backend::cell::UnsafeCell::new(value))
    }

    /// # Safety
    /// No write may race with this call.
    #[inline]
    pub(crate) unsafe fn get(&self) -> T {
        #[cfg(shardwheel_loom)]
        let place = self.0.with(|place| place);
        #[cfg(not(shardwheel_loom))]
        let place = self.0.get();
        // SAFETY: the caller rules out a racing write.
        unsafe { *place }
    }

    /// # Safety
    /// No read or write may race with this call.
    #[inline]
    pub(crate) unsafe fn set(&self, value: T) {
        #[cfg(shardwheel_loom)]
        let place = self.0.with_mut(|place| place);
        #[cfg(not(shardwheel_loom))]
        let place = self.0.get();
        // SAFETY: the caller rules out any racing access.
        unsafe { *place = value }
    }
}

/// A number that one thread at a time owns.
///
/// It is a relaxed atomic in real builds, which makes it safe to use, and a plain cell under loom,
/// which then reports any hand-over that lacks an ordering.
pub(crate) struct Plain(
    #[cfg(not(shardwheel_loom))] AtomicU32,
    #[cfg(shardwheel_loom)] RaceCell<u32>,
);

#[cfg(not(shardwheel_loom))]
impl Plain {
    #[inline]
    pub(crate) fn new(value: u32) -> Self {
        Self(AtomicU32::new(value))
    }

    #[inline]
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u32) {
        self.0.store(value, Relaxed);
    }
}

#[cfg(shardwheel_loom)]
impl Plain {
    pub(crate) fn new(value: u32) -> Self {
        Self(RaceCell::new(value))
    }

    pub(crate) fn get(&self) -> u32 {
        // SAFETY: loom runs one thread at a time, and panics on a race.
        unsafe { self.0.get() }
    }

    pub(crate) fn set(&self, value: u32) {
        // SAFETY: as in `get`.
        unsafe { self.0.set(value) }
    }
}

/// Empty in real builds. Under loom it reports any use of an entry or a set that races with, or
/// follows, its freeing.
pub(crate) struct Canary(#[cfg(shardwheel_loom)] Plain);

impl Canary {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(
            #[cfg(shardwheel_loom)]
            Plain::new(1),
        )
    }

    #[inline]
    pub(crate) fn touch(&self) {
        #[cfg(shardwheel_loom)]
        assert_eq!(self.0.get(), 1, "use of memory that was freed");
    }

    #[inline]
    pub(crate) fn kill(&self) {
        #[cfg(shardwheel_loom)]
        self.0.set(0);
    }
}

#[cfg(shardwheel_loom)]
impl Drop for Canary {
    fn drop(&mut self) {
        self.kill();
    }
}

/// `thread_local!` with a constant initialiser, which loom's version has no syntax for.
macro_rules! per_thread {
    ($(#[$doc:meta])* $visibility:vis static $name:ident: $kind:ty = $init:expr;) => {
        #[cfg(not(shardwheel_loom))]
        std::thread_local! { $(#[$doc])* $visibility static $name: $kind = const { $init }; }
        #[cfg(shardwheel_loom)]
        loom::thread_local! { $(#[$doc])* $visibility static $name: $kind = $init; }
    };
}
pub(crate) use per_thread;

/// A number that is not zero, and that no other living thread has.
pub(crate) fn this_thread() -> u64 {
    // The address of a thread-local differs between living threads.
    per_thread! { static PLACE: u8 = 0; }
    PLACE.with(|place| std::ptr::from_ref(place).addr() as u64)
}
