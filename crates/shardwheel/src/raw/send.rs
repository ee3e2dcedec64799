//! Acting on the outcome of a transition: sending an entry to its driver, or freeing it.

use super::Shared;
use super::entry::{Notify, Queued, Ref, Released};
use super::shard::INBOX_BATCH;
use super::shard::wakeup::{Urgency, Wakeup};

impl Shared {
    /// Does what is left after giving up a reference.
    #[inline]
    pub(super) fn dispose(&self, released: Released) {
        match released {
            Released::Referenced => {}
            Released::Unlink(entry) => self.send(entry, || Urgency::Soon),
            Released::Free(entry) => {
                let shard = entry.shard();
                if (entry.revoke()).is_some_and(|entry| self.shards[shard].slab.free(entry)) {
                    self.request_maintenance(shard);
                }
            }
        }
    }

    /// Tells `entry`'s driver of its new deadline.
    #[inline(always)]
    pub(super) fn notify<K>(&self, entry: &Ref<K>, notify: Notify) {
        let urgency = || (entry.word().tick().finite()).map_or(Urgency::Soon, Urgency::By);
        match notify {
            Notify::Nothing => {}
            Notify::Alert => self.alert(entry.shard(), urgency()),
            Notify::Push(queued) => self.send(queued, urgency),
        }
    }

    #[inline(never)]
    fn send(&self, entry: Ref<Queued>, urgency: impl FnOnce() -> Urgency) {
        let shard = entry.shard();
        match self.shards[shard].inbox.push(entry) {
            Ok(INBOX_BATCH..) => self.alert(shard, Urgency::Now),
            Ok(_) => {
                // Another thread may have moved the deadline, seen `QUEUED`, and alerted a driver
                // that then found nothing. This fence pairs with the one in that alert: either the
                // push was in time for that pass, or the other thread's deadline is read here.
                crate::sync::fence_after_rmw();
                self.alert(shard, urgency());
            }
            // The inbox closes only once every entry is dead, and a dead one is never queued for
            // unlinking, so this does not come back here.
            Err(entry) => self.dispose(entry.release()),
        }
    }

    /// Where `shard`'s runner makes its promise. All of a port's shards have the same runner.
    #[inline]
    pub(super) fn wakeup(&self, shard: usize) -> &Wakeup {
        &self.shards[if self.port().is_some() { 0 } else { shard }].wakeup
    }

    /// Makes `shard`'s runner begin a pass in time.
    #[inline(never)]
    pub(super) fn alert(&self, shard: usize, urgency: Urgency) {
        if self.wakeup(shard).must_unpark(urgency) {
            self.unpark(shard);
        }
    }

    #[inline(never)]
    fn unpark(&self, shard: usize) {
        let parker = &self.wakeup(shard).parker;
        match self.port() {
            None => {
                // A worker that is slow to get a core must not cost each caller a clock reading.
                let watch = &self.services().watch;
                if !(parker.has_been_woken() && watch.is_called(shard)) {
                    watch.worker_called(shard, &self.clock);
                    parker.unpark();
                }
            }
            Some(port) => parker.unpark_with(|| port.wake(self)),
        }
    }

    #[cold]
    pub(super) fn request_maintenance(&self, shard: usize) {
        self.shards[shard].wakeup.request_maintenance();
        self.alert(shard, Urgency::Soon);
    }
}
