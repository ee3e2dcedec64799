//! How late the timers of a plan fired.

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use crate::plan::{NOT_FIRED, Plan};

pub const NANOS_PER_MILLI: f64 = 1e6;
/// The stretch of a plan that one of [`Lateness::intervals`] covers.
pub const INTERVAL: Duration = Duration::from_millis(100);
const SIGNIFICANT_DIGITS: u8 = 3;

/// The histograms hold nanoseconds.
#[derive(Debug)]
pub struct Lateness {
    pub whole: Histogram<u64>,
    /// The same values, by when the timer was due.
    pub intervals: Vec<Histogram<u64>>,
}

impl Lateness {
    /// `fired` has, for each timer, when its task started or its waker was woken. Fails if any
    /// timer was early or lost.
    pub fn of(plan: &Plan, fired: &[i64]) -> Result<Lateness> {
        ensure!(
            fired.len() == plan.due.len(),
            "the outcome does not match the plan"
        );
        let empty = Histogram::new(SIGNIFICANT_DIGITS)?;
        let interval_of = |due: Duration| (due.as_nanos() / INTERVAL.as_nanos()) as usize;
        let mut lateness = Lateness {
            intervals: vec![empty.clone(); interval_of(plan.span()) + 1],
            whole: empty,
        };
        let mut early = 0;
        let mut lost = 0;
        for (&at, &due) in fired.iter().zip(&plan.due) {
            if at == NOT_FIRED {
                lost += 1;
            } else if at < due {
                early += 1;
            } else {
                let interval = interval_of(Duration::from_nanos(due as u64));
                lateness.intervals[interval].record(at.abs_diff(due))?;
                lateness.whole.record(at.abs_diff(due))?;
            }
        }
        ensure!(early + lost == 0, "{early} early, {lost} lost");
        Ok(lateness)
    }

    pub fn ms_at(&self, quantile: f64) -> f64 {
        milliseconds(self.whole.value_at_quantile(quantile))
    }
}

pub fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / NANOS_PER_MILLI
}
