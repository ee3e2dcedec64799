//! Timers whose deadlines are fixed before the run, so that one that falls behind cannot slow its
//! own load. Times are nanoseconds on the plan's clock. Files hold little-endian 64-bit integers.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

/// In an outcome, the time of a timer that did not fire.
pub const NOT_FIRED: i64 = i64::MIN;

#[derive(Debug)]
pub struct Plan {
    /// How long the first timer's task blocks.
    pub block: i64,
    /// Each timer's deadline, in order, so that recording their firing walks through memory.
    pub due: Vec<i64>,
    /// The timers that are armed before measuring begins, in the order of arming.
    pub armed: Vec<usize>,
}

impl Plan {
    /// Timers at random instants within `span`, all armed beforehand in shuffled order.
    pub fn at_random(count: usize, span: Duration, rng: &mut Rng) -> Plan {
        let span = span.as_nanos() as i64;
        Plan::of((0..count).map(|_| rng.i64(0..span)).collect(), rng)
    }

    pub fn of(mut due: Vec<i64>, rng: &mut Rng) -> Plan {
        due.sort_unstable();
        let mut armed: Vec<usize> = (0..due.len()).collect();
        rng.shuffle(&mut armed);
        Plan {
            block: 0,
            due,
            armed,
        }
    }

    /// The beats within `span` of tasks that each keep a grid of `period`. Only the first beats are
    /// armed beforehand: timer `i` arms timer `i + tasks`. Every task beats, so a period that is
    /// longer than the span makes the plan as long as the period.
    pub fn heartbeats(tasks: usize, period: Duration, span: Duration, rng: &mut Rng) -> Plan {
        let mut plan = Plan::at_random(tasks, period, rng);
        loop {
            let next = plan.due[plan.due.len() - tasks] + period.as_nanos() as i64;
            if next >= span.as_nanos() as i64 {
                return plan;
            }
            plan.due.push(next);
        }
    }

    /// Writes `block`, the number of timers, `due` and `armed`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let head = [self.block, self.due.len() as i64];
        let armed = self.armed.iter().map(|&timer| timer as i64);
        let words = head.iter().chain(&self.due).copied().chain(armed);
        write_words(&folder.join("plan"), words)
    }

    pub fn read(folder: &Path) -> Result<Plan> {
        let words = read_words(&folder.join("plan"))?;
        let (due, armed) = words[2..].split_at(words[1] as usize);
        Ok(Plan {
            block: words[0],
            due: due.to_vec(),
            armed: armed.iter().map(|&timer| timer as usize).collect(),
        })
    }

    /// When the last timer is due.
    pub fn span(&self) -> Duration {
        Duration::from_nanos(*self.due.last().expect("a plan has timers") as u64)
    }
}

pub fn write_outcome(folder: &Path, fired: impl Iterator<Item = i64>) -> Result<()> {
    write_words(&folder.join("outcome"), fired)
}

pub fn read_outcome(folder: &Path) -> Result<Vec<i64>> {
    read_words(&folder.join("outcome"))
}

fn write_words(path: &Path, words: impl Iterator<Item = i64>) -> Result<()> {
    let bytes: Vec<u8> = words.flat_map(i64::to_le_bytes).collect();
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

fn read_words(path: &Path) -> Result<Vec<i64>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let words = bytes.as_chunks().0.iter();
    Ok(words.map(|&word| i64::from_le_bytes(word)).collect())
}
