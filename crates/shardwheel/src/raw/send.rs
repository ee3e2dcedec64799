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
                // If the entry has visitors, the last of them frees it.
                if let Some(entry) = entry.revoke() {
                    let has_emptied_page = self.shards[shard].slab.free(entry);
                    if has_emptied_page {
                        self.request_maintenance(shard);
                    }
                }
            }
        }
    }

    /// Tells `entry`'s driver of its new deadline.
    #[inline(always)]
    pub(super) fn notify<K>(&self, entry: &Ref<K>, notify: Notify) {
        let urgency = || match entry.word().tick().finite() {
            Some(tick) => Urgency::By(tick),
            None => Urgency::Soon,
        };
        match notify {
            Notify::Nothing => {}
            Notify::Alert => self.alert(entry.shard(), urgency()),
            Notify::Push(queued) => self.send(queued, urgency),
        }
    }

    /// Pushes `entry` to its shard's inbox, and alerts the runner. `urgency` is called only after
    /// the push, so that it reads the latest deadline.
    #[inline(never)]
    fn send(&self, entry: Ref<Queued>, urgency: impl FnOnce() -> Urgency) {
        let shard = entry.shard();
        let inbox = &self.shards[shard].inbox;
        // An async task takes its entry along when it changes worker.
        let pushed = if self.has_more_workers_than(1) {
            inbox.push_contended(entry)
        } else {
            inbox.push(entry)
        };
        match pushed {
            Ok(INBOX_BATCH..) => self.alert(shard, Urgency::Now),
            Ok(_) => {
                // Another thread may have moved the deadline, seen `QUEUED`, and alerted a driver
                // that then found nothing. This fence pairs with the one in that alert: either the
                // push was in time for that pass, or the other thread's deadline is read here.
                crate::sync::fence_after_rmw();
                self.alert_inline(shard, urgency());
            }
            // The inbox closes only once every entry is dead. A dead entry is never queued for
            // unlinking, so `dispose` does not call `send` again.
            Err(entry) => self.dispose(entry.release()),
        }
    }

    /// Where `shard`'s runner makes its promise. All of a port's shards have the same runner.
    #[inline]
    pub(super) fn wakeup(&self, shard: usize) -> &Wakeup {
        let shard = if self.port().is_some() { 0 } else { shard };
        &self.shards[shard].wakeup
    }

    /// Makes `shard`'s runner begin a pass in time.
    #[inline(never)]
    pub(super) fn alert(&self, shard: usize, urgency: Urgency) {
        self.alert_inline(shard, urgency);
    }

    /// [`Self::alert`] with no call, for the path that every new timer takes.
    #[inline(always)]
    fn alert_inline(&self, shard: usize, urgency: Urgency) {
        if self.wakeup(shard).must_unpark(urgency) {
            self.unpark(shard);
        }
    }

    #[inline(never)]
    fn unpark(&self, shard: usize) {
        let parker = &self.wakeup(shard).parker;
        match self.port() {
            None => {
                // Telling the watch reads the clock. While a woken worker waits for a core, that
                // must not be a cost for every caller.
                let watch = &self.services().watch;
                let is_on_its_way = parker.has_been_woken() && watch.is_unparked(shard);
                if !is_on_its_way {
                    watch.worker_unparked(shard, &self.clock);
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
