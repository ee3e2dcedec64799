//! Histograms of nanoseconds.

pub type Histogram = hdrhistogram::Histogram<u64>;

/// One hour. Anything longer is recorded as this.
pub const CEILING_NS: u64 = 3_600_000_000_000;

pub fn empty() -> Histogram {
    Histogram::new_with_bounds(1, CEILING_NS, 3).expect("the bounds are valid")
}

pub fn of(nanoseconds: impl IntoIterator<Item = u64>) -> Histogram {
    let mut histogram = empty();
    for value in nanoseconds {
        histogram.saturating_record(value.min(CEILING_NS));
    }
    histogram
}
