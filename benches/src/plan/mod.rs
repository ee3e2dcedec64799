//! Open-loop load as data: when each timer is armed, cancelled and due is fixed before the run.
//!
//! Times are nanoseconds on the plan's own clock. Files hold little-endian 64-bit integers.

mod load;
mod outcome;
pub mod shapes;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

pub use load::Load;
pub use outcome::{Lateness, NOT_CALLED, NOT_FIRED, Outcome};

/// The time of a step that is done before measuring begins.
pub const UP_FRONT: i64 = -1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlannedTimer {
    pub due: i64,
    /// How long its task sleeps.
    pub block: i64,
    /// How long its task computes.
    pub spin: i64,
    /// Whether a step cancels it.
    pub cancelled: bool,
    /// Whether it only disturbs the others. It must still fire, and not early.
    pub background: bool,
}

/// A call, made by thread `timer % threads`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub at: i64,
    pub timer: usize,
    pub cancel: bool,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    /// In order of `due`, so that recording their firing walks through memory.
    pub timers: Vec<PlannedTimer>,
    /// In order of `at`.
    pub steps: Vec<Step>,
}

impl Plan {
    /// Writes the number of timers, five words for each timer, then three for each step.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut words = vec![self.timers.len() as i64];
        for t in &self.timers {
            words.extend([
                t.due,
                t.block,
                t.spin,
                t.cancelled.into(),
                t.background.into(),
            ]);
        }
        for step in &self.steps {
            words.extend([step.at, step.timer as i64, step.cancel.into()]);
        }
        write_words(path, words)
    }

    pub fn read(path: &Path) -> Result<Plan> {
        let words = read_words(path)?;
        let (&count, words) = words.split_first().context("the plan is empty")?;
        let parts = words.split_at_checked(5 * count as usize);
        let (timers, steps) = parts.context("the plan is cut short")?;
        let timers = timers.chunks_exact(5).map(|w| PlannedTimer {
            due: w[0],
            block: w[1],
            spin: w[2],
            cancelled: w[3] != 0,
            background: w[4] != 0,
        });
        let steps = steps.chunks_exact(3).map(|w| Step {
            at: w[0],
            timer: w[1] as usize,
            cancel: w[2] != 0,
        });
        Ok(Plan {
            timers: timers.collect(),
            steps: steps.collect(),
        })
    }

    pub fn last_due(&self) -> i64 {
        self.timers.last().map_or(0, |timer| timer.due)
    }

    pub fn up_front_steps(&self) -> usize {
        self.steps.partition_point(|step| step.at == UP_FRONT)
    }

    /// How long the plan lasts if its tasks run one after another.
    pub fn serial_length(&self) -> Duration {
        let work: i64 = self
            .timers
            .iter()
            .map(|timer| timer.block + timer.spin)
            .sum();
        Duration::from_nanos((self.last_due() + work) as u64)
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos() as i64
}

pub fn write_words(path: &Path, words: impl IntoIterator<Item = i64>) -> io::Result<()> {
    fs::write(
        path,
        words
            .into_iter()
            .flat_map(i64::to_le_bytes)
            .collect::<Vec<u8>>(),
    )
}

pub fn read_words(path: &Path) -> Result<Vec<i64>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| i64::from_le_bytes(word))
        .collect())
}
