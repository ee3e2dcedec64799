//! The other timers, which stay pending for the whole run.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use shardwheel::Timer;

pub const COUNT: usize = 1_000_000;

static FIRED: AtomicUsize = AtomicUsize::new(0);

/// Schedules [`COUNT`] timers, due in one to two hours.
pub fn schedule(timer: &Timer) -> Result<(), Box<dyn Error>> {
    let hour = Duration::from_secs(3600);
    for index in 0..COUNT as u32 {
        timer.schedule(hour + hour / COUNT as u32 * index, || {
            FIRED.fetch_add(1, Relaxed);
        })?;
    }
    Ok(())
}

/// How many have fired. Any that has was early.
pub fn fired() -> usize {
    FIRED.load(Relaxed)
}
