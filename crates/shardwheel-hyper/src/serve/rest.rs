//! When an idle HTTP/1 connection rests.
//!
//! hyper keeps two buffers of 8 KiB for as long as its connection lives. So between requests `serve`
//! drops hyper, waits for the next bytes itself, and then makes it afresh. That costs a few
//! allocations, so a busy connection does it only once a second.

use std::time::{Duration, Instant};

use super::wire::Traffic;
use crate::state::Requests;

const INTERVAL: Duration = Duration::from_secs(1);

/// What the last look found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RestPlan {
    /// hyper has work, or has been dropped already.
    Never,
    /// It may be dropped after a poll at this time or later.
    At(Instant),
    /// It may be dropped after one more poll, which is sure to flush the end of its last response.
    AfterPoll,
    Now,
}

#[derive(Debug)]
pub(super) struct Rest {
    /// The earliest time for the next rest.
    from: Instant,
    pub(super) next: RestPlan,
}

impl Rest {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            from: now,
            next: RestPlan::Never,
        }
    }

    /// Whether a hyper that is idle has nothing buffered, in either direction.
    ///
    /// With nothing in flight, a hyper that has not finished is waiting for a head, unless it has yet
    /// to find that the app has dropped a body.
    pub(super) fn is_safe(requests: &Requests, traffic: &Traffic) -> bool {
        !requests.has_unread_body && traffic.is_between_requests && !traffic.is_blocked
    }

    /// `has_ended` is whether a request has ended since the look before.
    pub(super) fn plan(&mut self, is_safe: bool, has_ended: bool, now: Instant) {
        self.next = if !is_safe {
            RestPlan::Never
        } else if now < self.from {
            RestPlan::At(self.from)
        } else if has_ended {
            RestPlan::AfterPoll
        } else {
            RestPlan::Now
        };
    }

    /// Lets the next rest come as soon as it is safe.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.from = now;
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.from = now + INTERVAL;
        self.next = RestPlan::Never;
    }
}
