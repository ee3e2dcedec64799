//! Acting on the outcome of a transition: sending an entry to its keeper, or freeing it.

use super::entry::{Notify, Queued, Ref, Released, Word};
use super::port::PortId;
use super::shard::INBOX_BATCH;
use super::shard::wakeup::Urgency;
use super::{Shared, ThreadContext};

/// Who has an entry in its inbox or its wheel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeper {
    /// The worker of this shard.
    Worker(usize),
    Port(PortId),
}

impl Shared {
    /// Does what is left after giving up a reference.
    #[inline]
    pub(super) fn dispose(&self, released: Released) {
        match released {
            Released::Referenced => {}
            Released::Unlink(entry) => self.ask_to_unlink(entry),
            Released::Free(entry) => {
                let shard = &self.shards[entry.shard()];
                if shard.slab.free(entry) {
                    shard.wakeup.request_maintenance();
                }
            }
        }
    }

    #[inline(never)]
    fn ask_to_unlink(&self, entry: Ref<Queued>) {
        if let Some((keeper, len)) = self.push(entry) {
            self.alert(keeper, unless_piled_up(len, Urgency::Soon));
        }
    }

    /// Pushes an entry to its keeper's inbox. Returns the keeper and the length of a worker's
    /// inbox, or `None` after shutdown. The caller must then alert the keeper.
    #[inline]
    fn push(&self, mut entry: Ref<Queued>) -> Option<(Keeper, u32)> {
        // Only the holder of `QUEUED` can change the keeper, so this stays true.
        if entry.word().is_at_port() {
            match self.ports.push(entry) {
                Ok(port) => return Some((Keeper::Port(port), 0)),
                Err(refused) => entry = refused,
            }
            entry.leave_port();
        }
        let shard = entry.shard();
        match self.shards[shard].inbox.push(entry, None) {
            Ok(len) => Some((Keeper::Worker(shard), len)),
            Err(entry) => {
                // The inbox closes only once every entry is dead, and a dead one is never queued
                // for unlinking, so this does not come back here.
                self.dispose(entry.release());
                None
            }
        }
    }

    /// Sends an entry from one keeper to the other, and notes the receiver in `to_alert`.
    pub(super) fn forward(&self, entry: Ref<Queued>, to_alert: &mut Vec<Keeper>) {
        if let Some((keeper, _)) = self.push(entry) {
            if !to_alert.contains(&keeper) {
                to_alert.push(keeper);
            }
        }
    }

    /// Alerts a keeper to entries that were forwarded to it. Their sender has no reference left
    /// with which to read their deadlines, so the keeper must look at once.
    pub(super) fn alert_now(&self, keeper: Keeper) {
        self.alert(keeper, Urgency::Now);
    }

    /// This may wake a port's waker, which is user code.
    #[inline]
    fn alert(&self, keeper: Keeper, urgency: Urgency) {
        match keeper {
            Keeper::Worker(shard) => self.shards[shard].wakeup.alert(urgency),
            Keeper::Port(port) => self.ports.alert(port, urgency),
        }
    }

    /// How soon `keeper` must look at an entry in this state.
    #[inline]
    fn urgency(&self, keeper: Keeper, word: Word) -> Urgency {
        let tick = match keeper {
            Keeper::Worker(_) => self.ports.lead.worker_tick(word),
            Keeper::Port(_) => word.tick(),
        };
        tick.finite().map_or(Urgency::Soon, Urgency::By)
    }
}

#[inline]
fn unless_piled_up(inbox_len: u32, urgency: Urgency) -> Urgency {
    if inbox_len >= INBOX_BATCH {
        Urgency::Now
    } else {
        urgency
    }
}

impl ThreadContext {
    /// Tells `entry`'s keeper of its new deadline.
    #[inline(always)]
    pub(super) fn notify<K>(&mut self, entry: &Ref<K>, notify: Notify) {
        match notify {
            Notify::Nothing => {}
            Notify::Alert => self.alert_keeper(entry),
            Notify::Push(queued) => self.send(entry, queued),
        }
    }

    #[inline(never)]
    fn alert_keeper<K>(&mut self, entry: &Ref<K>) {
        // If the keeper changes after this reading, whoever changes it sees the new deadline.
        let word = entry.word();
        let keeper = match entry.port().filter(|_| word.is_at_port()) {
            Some(port) => Keeper::Port(port),
            None => Keeper::Worker(entry.shard()),
        };
        self.alert(keeper, self.shared.urgency(keeper, word));
    }

    /// `entry` is the caller's own reference, which outlasts `queued`.
    #[inline(never)]
    fn send<K>(&mut self, entry: &Ref<K>, queued: Ref<Queued>) {
        let word = entry.word();
        if word.is_for_port() && !word.is_linked() && self.is_near(word.tick()) {
            // The worker would only hand it straight on, at the cost of waking two threads.
            queued.enter_port();
        }
        if let Some((keeper, len)) = self.shared.push(queued) {
            // Another thread may have moved the deadline, seen `QUEUED`, and alerted a keeper that
            // then found nothing. This fence pairs with the one in that alert: either the push was
            // in time for that keeper, or the other thread's deadline is read here.
            crate::sync::fence_after_rmw();
            let urgency = self.shared.urgency(keeper, entry.word());
            self.alert(keeper, unless_piled_up(len, urgency));
        }
    }

    #[inline]
    fn alert(&self, keeper: Keeper, urgency: Urgency) {
        match keeper {
            Keeper::Worker(_) => self.shared.alert(keeper, urgency),
            // The timer is armed, so its caller must get its handle whatever the waker does.
            Keeper::Port(_) => {
                let alert = || self.shared.alert(keeper, urgency);
                super::contain(&self.shared, &mut super::discard, alert);
            }
        }
    }
}
