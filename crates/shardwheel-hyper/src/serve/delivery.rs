//! The wait for the peer to take the bytes that have been written to its socket.
//!
//! Nothing says when a peer takes bytes, so while any are outstanding the socket is sampled, several
//! times in each write timeout. A request costs no sample: most connections have one after their last.

use std::time::{Duration, Instant};

use super::socket::{MAX_SILENCE, Queue, Sample};
use crate::state::FRAME_SIZE;

/// So a stalled peer is closed at most an eighth of the limit late.
const SAMPLES_PER_LIMIT: u32 = 8;
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// What a sample shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// The peer is working through a backlog of responses.
    Moving,
    /// The peer has taken nothing for the limit.
    Stalled,
    Neither,
}

#[derive(Debug)]
pub(super) struct Delivery {
    limit: Duration,
    /// Between two samples, while bytes are outstanding.
    interval: Duration,
    /// When the peer last made progress. `None` if it has taken all that was written.
    outstanding_since: Option<Instant>,
    /// When the socket was last sampled, or bytes became outstanding.
    sampled: Instant,
    /// The last sample's count of bytes taken.
    taken: u64,
    /// The last sample's state of the queue.
    queue: Queue,
    /// Whether the outstanding bytes may include a response's, and not only control frames.
    owes_response: bool,
    /// Whether a sample has found the outstanding bytes held up.
    has_backlog: bool,
    /// When an HTTP/2 peer was last sent data or gave window back, if it may have more to read.
    reading_since: Option<Instant>,
}

impl Delivery {
    pub(super) fn new(limit: Duration, now: Instant) -> Self {
        Self {
            limit,
            interval: (limit.min(MAX_SILENCE) / SAMPLES_PER_LIMIT).max(MIN_INTERVAL),
            outstanding_since: None,
            sampled: now,
            taken: 0,
            queue: Queue::Empty,
            owes_response: false,
            has_backlog: false,
            reading_since: None,
        }
    }

    pub(super) fn is_outstanding(&self) -> bool {
        self.outstanding_since.is_some()
    }

    pub(super) fn owes_response(&self) -> bool {
        self.owes_response
    }

    /// Whether a reset now would destroy a part of a response.
    pub(super) fn has_response_queued(&self) -> bool {
        self.owes_response && self.has_backlog
    }

    /// Whether the last sample found a response waiting for the peer.
    pub(super) fn is_response_held(&self) -> bool {
        self.owes_response && matches!(self.queue, Queue::Held | Queue::Unanswered)
    }

    pub(super) fn note_write(&mut self, is_response: bool, now: Instant) {
        self.owes_response |= is_response;
        if self.outstanding_since.is_none() {
            self.outstanding_since = Some(now);
            self.sampled = now;
        }
    }

    /// A peer that is sending a body or a message is moving, even if it does not read meanwhile.
    pub(super) fn note_upload(&mut self, now: Instant) {
        if let Some(since) = &mut self.outstanding_since {
            *since = now;
        }
    }

    /// Notes a change in the bytes that an HTTP/2 peer has not given window back for.
    ///
    /// A peer that is seen reading during the close is waited for until it hangs up. The count may be
    /// too low, since an update that enlarges the window looks like one that gives it back.
    pub(super) fn note_unreturned(&mut self, count: u64, is_closing: bool, now: Instant) {
        let is_finishing = is_closing && self.reading_since.is_some();
        self.reading_since = (count >= FRAME_SIZE || is_finishing).then_some(now);
    }

    /// Whether an HTTP/2 peer may still be reading responses that its host has taken.
    ///
    /// It has as long between two window updates as a peer whose bytes are still here.
    pub(super) fn may_be_reading(&self, sample: Sample, now: Instant) -> bool {
        let limit = self.limit.min(MAX_SILENCE);
        sample.queue != Queue::Unanswered
            && self.reading_since.is_some_and(|since| now - since < limit)
    }

    /// When the next sample is due.
    ///
    /// While the app is working, nobody may be reading the socket, and so hear that keep-alive has
    /// failed. So it is sampled then too, though less often.
    pub(super) fn next_sample(&self, is_app_working: bool) -> Option<Instant> {
        let Some(since) = self.outstanding_since else {
            if !is_app_working {
                return None;
            }
            return Some(
                self.sampled + (self.limit.min(MAX_SILENCE) / 2).max(Duration::from_secs(1)),
            );
        };
        let next = self.sampled + self.interval;
        match since.checked_add(self.limit) {
            Some(deadline) if deadline > self.sampled => Some(next.min(deadline)),
            _ => Some(next),
        }
    }

    pub(super) fn judge(&mut self, sample: Sample, has_handler: bool, now: Instant) -> Verdict {
        self.sampled = now;
        self.queue = sample.queue;
        let has_moved = std::mem::replace(&mut self.taken, sample.taken) != sample.taken;
        if sample.queue == Queue::Empty {
            self.outstanding_since = None;
            self.owes_response = false;
            self.has_backlog = false;
            return Verdict::Neither;
        }
        self.has_backlog |= sample.queue != Queue::InFlight;
        let since = self.outstanding_since.get_or_insert(now);
        // A live peer may be waiting for a handler's answer before it reads the rest.
        if has_moved || (has_handler && sample.queue == Queue::Held) {
            *since = now;
        }
        // The kernel's own timers must have found the bytes overdue, since a test's clock may outrun it.
        if has_moved && self.has_response_queued() {
            Verdict::Moving
        } else if has_moved || sample.queue == Queue::InFlight {
            Verdict::Neither
        } else if self
            .outstanding_since
            .is_some_and(|since| now - since >= self.limit)
        {
            Verdict::Stalled
        } else {
            Verdict::Neither
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(80);

    /// How long after a write the peer is found stalled, if it takes bytes until `takes_for`.
    fn stalls_after(queue: Queue, takes_for: u64, has_handler: bool) -> Option<u64> {
        let start = Instant::now();
        let mut delivery = Delivery::new(LIMIT, start);
        delivery.note_write(true, start);
        for _ in 0..100 {
            let now = delivery.next_sample(false)?;
            let elapsed = (now - start).as_secs();
            let sample = Sample {
                queue,
                taken: elapsed.min(takes_for),
                failure: None,
                is_over: false,
            };
            if delivery.judge(sample, has_handler, now) == Verdict::Stalled {
                return Some(elapsed);
            }
        }
        None
    }

    #[test]
    fn a_peer_stalls_a_limit_after_the_sample_that_last_saw_it_move() {
        assert_eq!(stalls_after(Queue::Held, 0, false), Some(80));
        assert_eq!(stalls_after(Queue::Held, 201, false), Some(290));
        assert_eq!(stalls_after(Queue::InFlight, 0, false), None);
        assert_eq!(stalls_after(Queue::Empty, 0, false), None);
    }

    #[test]
    fn a_working_handler_excuses_a_paused_peer_but_not_a_vanished_one() {
        assert_eq!(stalls_after(Queue::Held, 0, true), None);
        assert_eq!(stalls_after(Queue::Unanswered, 0, true), Some(80));
    }
}
