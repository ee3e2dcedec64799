//! What shutdown hands back.

use crate::raw::{self, Shared, Threads, Unfired};
use crate::sync::Arc;

/// The tasks that an engine still had when it shut down.
///
/// ```
/// use std::time::Duration;
///
/// let engine = shardwheel::Engine::new()?;
/// engine.timer().schedule(Duration::from_secs(3600), || println!("flushed"))?;
/// let report = engine.shutdown();
/// assert_eq!(report.unfired.len(), 1);
/// report.unfired.into_iter().for_each(shardwheel::Unfired::run);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// The tasks that never started, in deadline order. Their handles read as cancelled.
    ///
    /// A repeat that was running at shutdown is cancelled and not listed.
    pub unfired: Vec<Unfired>,
    /// How many tasks were still running when shutdown gave up waiting, not counting the caller's.
    ///
    /// A task on a [`Port`](crate::Port) is neither waited for nor counted.
    pub still_running: usize,
}

impl ShutdownReport {
    /// Shuts an engine down, and reports its unfired tasks.
    pub(super) fn of(shared: &Arc<Shared>, threads: &mut impl Threads) -> Self {
        let mut report = Self::default();
        raw::shut_down(shared, threads, Some(&mut report.unfired));
        // There may be millions of tasks, and a stable sort would allocate room for half of them.
        report.unfired.sort_unstable_by_key(Unfired::deadline);
        report
    }
}
