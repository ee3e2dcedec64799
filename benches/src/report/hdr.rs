//! The file formats of the standard HdrHistogram tools.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::histogram::{self, Histogram};
use crate::plan::Lateness;

const INTERVAL_NS: i64 = 100_000_000;
const NS_PER_MS: f64 = 1e6;

/// The text of an `.hgrm` file, with values in milliseconds.
pub fn percentile_distribution(histogram: &Histogram) -> String {
    let mut text = "       Value     Percentile TotalCount 1/(1-Percentile)\n\n".to_owned();
    let mut count = 0;
    for step in histogram.iter_quantiles(5) {
        count += step.count_since_last_iteration();
        let value = step.value_iterated_to() as f64 / NS_PER_MS;
        let quantile = step.quantile_iterated_to();
        text += &format!("{value:12.6} {quantile:2.12} {count:10}");
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text.push('\n');
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|ns| ns / NS_PER_MS);
    text += &format!("#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]\n");
    text + &format!("#[Max     = {max:12.6}, Total count    = {count:12}]\n")
}

/// `lateness.hlog`: the lateness in nanoseconds of the timers due in each 100 ms of each run.
#[derive(Debug)]
pub struct IntervalLog {
    file: File,
    created: Instant,
}

impl IntervalLog {
    pub fn create(folder: &Path) -> Result<IntervalLog> {
        let mut file = File::create(folder.join("lateness.hlog"))?;
        let now = SystemTime::now();
        IntervalLogWriterBuilder::new()
            .add_comment("[Histogram log format version 1.3]")
            .with_start_time(now)
            .with_base_time(now)
            .begin_log_with(&mut file, &mut V2DeflateSerializer::new())?;
        let legend =
            r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#;
        writeln!(file, "{legend}")?;
        Ok(IntervalLog {
            file,
            created: Instant::now(),
        })
    }

    /// Adds a run that has just ended.
    pub fn append(&mut self, tag: &str, lateness: &Lateness) -> Result<()> {
        let Some(&(last_due, _)) = lateness.samples.last() else {
            return Ok(());
        };
        let time = |ns: i64| Duration::from_nanos(ns as u64);
        let run_start = self.created.elapsed().saturating_sub(time(last_due));
        let mut serializer = V2DeflateSerializer::new();
        let mut writer = IntervalLogWriterBuilder::new()
            .with_max_value_divisor(NS_PER_MS)
            .begin_log_with(&mut self.file, &mut serializer)?;
        for samples in lateness
            .samples
            .chunk_by(|a, b| a.0 / INTERVAL_NS == b.0 / INTERVAL_NS)
        {
            let histogram = histogram::of(samples.iter().map(|&(_, late)| late));
            let start = run_start + time(samples[0].0 / INTERVAL_NS * INTERVAL_NS);
            writer
                .write_histogram(&histogram, start, time(INTERVAL_NS), Tag::new(tag))
                .map_err(|error| anyhow!("cannot write the interval log: {error}"))?;
        }
        Ok(())
    }
}
