//! Slowing callers that outrun a worker.
//!
//! Threads that crowd a worker off its core would otherwise grow its slab without end, and a yield
//! gives it too little. The pause is bounded, so it waits for nobody.

use std::time::Duration;

use super::PILE;

const FAR_BEHIND: u64 = 16 * PILE as u64;
/// For each entry that the worker is behind: about its cost there.
const NANOS_EACH: u64 = 15;
/// An inbox also grows when its worker is stuck, and then no pause helps.
const LONGEST_FOR_INBOX: Duration = Duration::from_millis(4);
/// A worker with much in hand is running, but may be getting only a sliver of a busy core.
const LONGEST: Duration = Duration::from_millis(40);

/// The pause for a worker that has these many entries in its inbox, and taken from it.
pub(super) fn pause(in_inbox: u64, in_hand: u64) -> Option<Duration> {
    let cost = |entries| Duration::from_nanos(entries * NANOS_EACH);
    (in_inbox + in_hand >= FAR_BEHIND)
        .then(|| LONGEST.min(cost(in_inbox).min(LONGEST_FOR_INBOX) + cost(in_hand)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starved_worker_gets_longer_pauses_than_a_stuck_one() {
        let micros = |in_inbox, in_hand| pause(in_inbox, in_hand).map(|it| it.as_micros());
        assert_eq!(micros(30_000, 2_767), None);
        assert_eq!(micros(30_000, 10_000), Some(600));
        assert_eq!(micros(10_000_000, 0), Some(4_000));
        assert_eq!(micros(10_000_000, 1_000_000), Some(19_000));
        assert_eq!(micros(0, 10_000_000), Some(40_000));
    }
}
