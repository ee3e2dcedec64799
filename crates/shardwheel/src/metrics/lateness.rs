//! Recording how late timers are. Without the `hdrhistogram` feature this compiles to nothing.

use crate::clock::{Clock, Tick};

/// When a worker handed a job to the pool. Without the feature it is empty, and no clock is read.
#[derive(Clone, Copy)]
pub(crate) struct Stamp(#[cfg(feature = "hdrhistogram")] u64);

#[cfg(not(feature = "hdrhistogram"))]
impl Stamp {
    #[inline]
    pub(crate) fn now(_clock: &Clock) -> Self {
        Self()
    }
}

#[cfg(not(feature = "hdrhistogram"))]
#[derive(Default)]
pub(crate) struct Recorder(());

#[cfg(not(feature = "hdrhistogram"))]
impl Recorder {
    #[inline]
    pub(crate) fn dispatched(&self, _clock: &Clock, _tick: Tick, _count: usize) {}

    #[inline]
    pub(crate) fn started(&self, _clock: &Clock, _dispatched: Stamp) {}
}

#[cfg(feature = "hdrhistogram")]
pub(crate) use live::{Buckets, Recorder};

#[cfg(feature = "hdrhistogram")]
mod live {
    use hdrhistogram::Histogram;

    use super::{Clock, Stamp, Tick};
    use crate::sync::{Gauge, Relaxed};

    /// Buckets per doubling, as a power of two: values are kept to about 3%.
    const PRECISION: u32 = 5;
    /// An hour. Greater values are recorded as this.
    const MAX_NANOS: u64 = 3_600_000_000_000;

    impl Stamp {
        pub(crate) fn now(clock: &Clock) -> Self {
            Self(clock.now().0)
        }
    }

    /// Counts of nanosecond values, which any thread can add to or read without a lock.
    pub(crate) struct Buckets(Box<[Gauge]>);

    /// The bucket that counts `nanos`. Small values have one each. Above those, `shift` drops all
    /// but the leading bits, so each doubling of the value takes the same number of buckets.
    fn bucket(nanos: u64) -> usize {
        let shift = (nanos >> PRECISION).checked_ilog2().unwrap_or(0);
        ((u64::from(shift) << PRECISION) + (nanos >> shift)) as usize
    }

    /// The greatest value that `bucket` counts. Reporting that one never understates lateness.
    fn greatest_in(bucket: usize) -> u64 {
        let shift = (bucket >> PRECISION).saturating_sub(1);
        ((((bucket - (shift << PRECISION)) as u64 + 1) << shift) - 1).min(MAX_NANOS)
    }

    impl Default for Buckets {
        fn default() -> Self {
            Self((0..=bucket(MAX_NANOS)).map(|_| Gauge::new(0)).collect())
        }
    }

    impl Buckets {
        fn add(&self, nanos: u64, count: u64) {
            self.0[bucket(nanos.min(MAX_NANOS))].fetch_add(count, Relaxed);
        }

        /// Adds several shards' counts into one histogram.
        pub(crate) fn merge<'a>(all: impl Iterator<Item = &'a Self>) -> Histogram<u64> {
            let mut merged = Histogram::new_with_max(MAX_NANOS, 2).expect("the bounds are valid");
            for (bucket, count) in all.flat_map(|buckets| buckets.0.iter().enumerate()) {
                let count = count.load(Relaxed);
                if count != 0 {
                    merged.saturating_record_n(greatest_in(bucket), count);
                }
            }
            merged
        }
    }

    /// One shard's part of [`Lateness`](crate::Lateness), whose fields these are.
    #[derive(Default)]
    pub(crate) struct Recorder {
        pub(crate) dispatch: Buckets,
        pub(crate) start: Buckets,
    }

    impl Recorder {
        /// Notes that `count` timers due on `tick` are being fired.
        pub(crate) fn dispatched(&self, clock: &Clock, tick: Tick, count: usize) {
            let late = clock.now().since(clock.ticks.start(tick)).0;
            self.dispatch.add(late, count as u64);
        }

        /// Notes that a task is starting.
        pub(crate) fn started(&self, clock: &Clock, dispatched: Stamp) {
            self.start
                .add(clock.now().0.saturating_sub(dispatched.0), 1);
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_value_is_reported_at_most_a_thirty_second_high() {
            for nanos in (0..5_000).chain((12..42).flat_map(|bit| [(1 << bit) - 1, 1 << bit])) {
                let reported = greatest_in(bucket(nanos));
                assert!((nanos..=nanos + nanos / 32).contains(&reported), "{nanos}");
            }
        }

        #[test]
        fn a_lateness_of_a_year_is_clamped() {
            let buckets = Buckets::default();
            buckets.add(365 * 24 * MAX_NANOS, 1);
            let merged = Buckets::merge([&buckets].into_iter());
            assert!(merged.len() == 1 && merged.equivalent(merged.max(), MAX_NANOS));
        }
    }
}
