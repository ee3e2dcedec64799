//! Which shard a thread uses.
//!
//! Each core has a *home* shard, so that busy cores share nothing. But each shard in use costs a
//! worker's wake-up on every tick that it has a timer for, which on a big host would dwarf a small
//! program's own work. So the quiet cores of an engine gather on its first few shards. Only new
//! entries are routed: a timer never changes shard.
//!
//! A leaky bucket for each home tells busy cores from quiet ones. Each use adds to the home's
//! *debt*, which is in nanoseconds, and the passing of time pays the debt off.
//!
//! Any shard that has a runner is a correct choice, so the atomics here order no other memory.

use crossbeam_utils::CachePadded;

use crate::clock::Clock;
use crate::os;
use crate::sync::{Gauge, Relaxed};

/// A thread is routed afresh after this many uses of a shard, or when it changes core.
const USES_PER_ROUTE: u64 = 16;
/// The debt that each use adds to its home. So the debt grows while a core makes more than about
/// 30,000 timers a second.
const DEBT_PER_USE: u64 = 32_000;
/// The debt at which a core counts as busy.
const BUSY_DEBT: u64 = 256 * DEBT_PER_USE;
/// The cap on a debt, so that a core counts as quiet again soon after a burst.
const MAX_DEBT: u64 = 16 * BUSY_DEBT;
/// How many quiet cores one worker can serve with ease.
const QUIET_CORES: usize = 32;
/// A shard with this many timers takes no more from other cores. Every one of them could repeat on
/// every tick, which would be all that one worker can do.
const CROWDED: u64 = 8192;

pub(crate) struct Routes {
    /// How many shards, from the first, have someone to run them.
    open: Gauge,
    /// For each core, the shards that serve it.
    by_core: Vec<Vec<usize>>,
    pub(crate) shards: usize,
    /// For each home, when its debt will be paid off. Empty if quiet cores do not gather.
    paid_at: Box<[CachePadded<Gauge>]>,
    /// Starts the workers, which calls [`Self::open`] or [`Self::refuse`].
    start: Option<fn()>,
    /// The OS error code from the last failure to start a thread, plus one. Zero if there was none.
    refusal: Gauge,
}

/// One thread's present shard.
#[derive(Default)]
pub(super) struct Route {
    core: Option<usize>,
    shard: usize,
    /// How often the shard has been used since the thread was routed. Zero if it never was routed.
    uses: u64,
}

impl Route {
    /// Counts entries that the thread took from its shard without asking [`Routes::shard`].
    #[inline]
    pub(super) fn count_uses(&mut self, entries: usize) {
        self.uses += entries as u64;
    }
}

impl Routes {
    /// `homes` has a core for each shard, if cores are known. The other cores of `allowed` are
    /// assigned to the shards round robin.
    pub(crate) fn new(homes: &[Option<usize>], allowed: &[usize]) -> Self {
        let cores = homes.iter().flatten().chain(allowed).max();
        let mut by_core = vec![Vec::new(); cores.map_or(0, |last| last + 1)];
        for (shard, home) in homes.iter().enumerate() {
            if let &Some(core) = home {
                by_core[core].push(shard);
            }
        }
        let mut round_robin = (0..homes.len()).cycle();
        for &core in allowed {
            if by_core[core].is_empty() {
                by_core[core].extend(round_robin.next());
            }
        }
        Self {
            open: Gauge::new(homes.len() as u64),
            by_core,
            shards: homes.len(),
            paid_at: Box::default(),
            start: None,
            refusal: Gauge::new(0),
        }
    }

    /// Makes these the routes to worker threads, which have yet to start.
    pub(crate) fn for_workers(self, start: Option<fn()>) -> Self {
        Self {
            open: Gauge::new(0),
            paid_at: (0..self.shards).map(|_| CachePadded::default()).collect(),
            start,
            ..self
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Relaxed) != 0
    }

    /// Tries to start the workers. True if some are running.
    #[cold]
    pub(super) fn start(&self) -> bool {
        if let Some(start) = self.start {
            start();
        }
        self.is_open()
    }

    /// Sends callers to the first `workers` shards, for good.
    pub(crate) fn open(&self, workers: usize) {
        self.open.store(workers as u64, Relaxed);
    }

    /// Records that the system refused to start the workers.
    pub(crate) fn refuse(&self, error: &std::io::Error) {
        let code = error.raw_os_error().unwrap_or(0).unsigned_abs();
        self.refusal.store(u64::from(code) + 1, Relaxed);
    }

    /// The system's error, if it has ever refused to start the workers.
    pub(super) fn refusal(&self) -> Option<i32> {
        let code = self.refusal.load(Relaxed).checked_sub(1)?;
        Some(code as i32)
    }

    /// The shard for thread number `thread`. `linked` says how many timers a shard has.
    #[inline]
    pub(super) fn shard(
        &self,
        route: &mut Route,
        thread: usize,
        clock: &Clock,
        linked: impl Fn(usize) -> u64,
    ) -> usize {
        let core = os::current_core();
        if core != route.core || route.uses == 0 || route.uses >= USES_PER_ROUTE {
            let open = self.open.load(Relaxed) as usize;
            let Some(home) = self.home(core, thread).checked_rem(open) else {
                // No worker has started yet, and the first to start has shard 0.
                return 0;
            };
            let shard = self.gather(home, route.uses, || clock.now().0, linked);
            *route = Route {
                core,
                shard,
                uses: 0,
            };
        }
        route.uses += 1;
        route.shard
    }

    /// The home shard of thread number `thread`, while it runs on `core`.
    fn home(&self, core: Option<usize>, thread: usize) -> usize {
        let shards = core.and_then(|core| self.by_core.get(core));
        match shards.map(Vec::as_slice) {
            Some(&[only]) => only,
            Some([]) | None => thread % self.shards,
            Some(several) => several[thread % several.len()],
        }
    }

    /// Adds `uses` to the debt of `home`, and returns the shard that its callers should use: `home`
    /// if they are busy, and otherwise an earlier shard that is not crowded.
    #[inline(never)]
    fn gather(
        &self,
        home: usize,
        uses: u64,
        now: impl FnOnce() -> u64,
        linked: impl Fn(usize) -> u64,
    ) -> usize {
        let first_few = 2.max(self.shards / QUIET_CORES);
        if home < first_few {
            return home;
        }
        let Some(paid_at) = self.paid_at.get(home) else {
            return home;
        };
        // Threads that race here lose a count, which does no harm.
        let now = now();
        let debt = MAX_DEBT.min(paid_at.load(Relaxed).saturating_sub(now) + uses * DEBT_PER_USE);
        paid_at.store(now + debt, Relaxed);
        if debt >= BUSY_DEBT {
            return home;
        }
        // Try a shard among the first few, then among twice as many, and so on up to `home` itself.
        let mut candidates = first_few;
        loop {
            let shard = home % candidates;
            if shard == home || linked(shard) < CROWDED {
                return shard;
            }
            candidates *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_uses_its_own_shards_and_the_rest_are_dealt_out() {
        let routes = Routes::new(&[Some(4), Some(2), Some(4)], &[1, 2, 3, 4]);
        let shards = |thread| [1, 2, 3, 4].map(|core| routes.home(Some(core), thread));
        assert_eq!((shards(0), shards(1)), ([0, 1, 1, 0], [0, 1, 1, 2]));
        assert_eq!(
            [None, Some(0), Some(99)].map(|core| routes.home(core, 5)),
            [2; 3]
        );
    }

    fn big_host() -> Routes {
        Routes::new(&Vec::from_iter((0..64).map(Some)), &[]).for_workers(None)
    }

    #[test]
    fn a_core_has_its_own_shard_only_while_it_is_busy() {
        let routes = big_host();
        let mut now = 0;
        let mut shard_after_a_second_at = |rate: u64| {
            let mut shard = 0;
            for _ in 0..rate / USES_PER_ROUTE {
                now += USES_PER_ROUTE * 1_000_000_000 / rate;
                shard = routes.gather(45, USES_PER_ROUTE, || now, |_| 0);
            }
            shard
        };
        let shards = [20_000, 40_000, 5_000_000, 20_000].map(&mut shard_after_a_second_at);
        assert_eq!(shards, [1, 45, 45, 1]);
    }

    #[test]
    fn quiet_cores_spread_out_as_shards_fill() {
        let with_full =
            |full| big_host().gather(45, 1, || 0, |shard| CROWDED * u64::from(shard < full));
        assert_eq!([0, 2, 8, 16, 64].map(with_full), [1, 5, 13, 45, 45]);
    }

    #[test]
    fn no_thread_is_sent_to_a_shard_that_got_no_worker() {
        let routes = Routes::new(&[None; 8], &[]).for_workers(None);
        let mut route = Route::default();
        let clock = Clock::manual(std::time::Duration::from_millis(1));
        assert_eq!(routes.shard(&mut route, 7, &clock, |_| CROWDED), 0);
        routes.open(5);
        assert_eq!(routes.shard(&mut route, 7, &clock, |_| CROWDED), 2);
    }
}
