//! HdrHistogram's two file formats.

use std::time::SystemTime;

use anyhow::Result;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::Run;
use crate::catalog::name;
use crate::lateness::{INTERVAL, NANOS_PER_MILLI, milliseconds};

/// The percentile distribution as text, in milliseconds. The crate has no writer for this.
pub fn distribution(histogram: &Histogram<u64>) -> String {
    let mut text = String::from("       Value     Percentile TotalCount 1/(1-Percentile)\n\n");
    let mut count = 0;
    for step in histogram.iter_quantiles(5) {
        count += step.count_since_last_iteration();
        let value = milliseconds(step.value_iterated_to());
        let quantile = step.quantile_iterated_to();
        text += &format!("{value:12.3} {quantile:2.12} {count:10}");
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text += "\n";
    }
    let sub_buckets = (2 * 10_u32.pow(histogram.sigfig().into())).next_power_of_two();
    text + &format!(
        "#[Mean    = {:12.3}, StdDeviation   = {:12.3}]\n\
         #[Max     = {:12.3}, Total count    = {count:12}]\n\
         #[Buckets = {:12}, SubBuckets     = {sub_buckets:12}]\n",
        histogram.mean() / NANOS_PER_MILLI,
        histogram.stdev() / NANOS_PER_MILLI,
        milliseconds(histogram.max()),
        histogram.buckets(),
    )
}

/// An interval log of runs of one plan, tagged by subject.
pub fn interval_log(runs: &[Run]) -> Result<Vec<u8>> {
    let mut log = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let now = SystemTime::now();
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("Lateness in nanoseconds, of the timers that were due in each interval.")
        .add_comment("The subjects ran one after another, and each one's times start from zero.")
        .with_start_time(now)
        .with_base_time(now)
        .with_max_value_divisor(NANOS_PER_MILLI)
        .begin_log_with(&mut log, &mut serializer)?;
    // Readers expect the lines in order of time.
    let intervals = runs.first().map_or(0, |run| run.lateness.intervals.len());
    for index in 0..intervals {
        for run in runs {
            let histogram = &run.lateness.intervals[index];
            let start = INTERVAL * index as u32;
            writer.write_histogram(histogram, start, INTERVAL, Tag::new(&name(&run.subject)))?;
        }
    }
    Ok(log)
}
