//! What has come due, between the driver that found it and the runner that delivers it.

use super::entry::{Job, Ref, Waking};
use super::{DueTask, Panic, Shared, ThreadContext, sleep};
use crate::sync::Arc;

/// Waking an async task writes to it, and among many async tasks that is a cache miss. So each is
/// prefetched this many wakes ahead.
const WAKES_AHEAD: usize = 8;

/// How many cache lines of an async task to prefetch. The wake needs the first, which is the task's
/// header. The next are the start of its future, and help only if this core goes on to poll it.
/// Among many workers another core nearly always does, and would have to fetch them back.
fn lines_to_prefetch(shared: &Shared) -> usize {
    if shared.has_more_workers_than(4) {
        1
    } else {
        4
    }
}

/// The tasks and sleeps that a driver has fired.
///
/// [`Self::wake`] must be called before the driver fires any more. Each sleep here is `BUSY`, and
/// one that is reset meanwhile must not be fired again in that state.
#[derive(Default)]
pub(crate) struct Fired {
    pub(crate) jobs: Vec<DueTask>,
    wakes: Vec<Ref<Waking>>,
}

impl Fired {
    #[inline]
    pub(super) fn add_job(&mut self, job: Ref<Job>) {
        self.jobs.push(DueTask::new(job));
    }

    #[inline]
    pub(super) fn add_wake(&mut self, waking: Ref<Waking>) {
        self.wakes.push(waking);
    }

    pub(super) fn len(&self) -> usize {
        self.jobs.len() + self.wakes.len()
    }

    /// Wakes the sleeps of `shared` that have expired, and returns how many.
    pub(crate) fn wake(&mut self, shared: &Arc<Shared>, report: &mut impl FnMut(Panic)) -> usize {
        let count = self.wakes.len();
        if count != 0 && shared.clock.is_following() {
            ThreadContext::enter(shared).count_armed(-(count as i64));
        }
        let lines = lines_to_prefetch(shared);
        for waking in self.wakes.iter().take(WAKES_AHEAD) {
            waking.prefetch_task(lines);
        }
        let mut wakes = self.wakes.drain(..);
        while let Some(waking) = wakes.next() {
            if let Some(ahead) = wakes.as_slice().get(WAKES_AHEAD - 1) {
                ahead.prefetch_task(lines);
            }
            sleep::wake(shared, waking, report);
        }
        count
    }
}
