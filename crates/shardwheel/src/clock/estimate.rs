//! The cheap clock: an upper bound on the time, which is all that a deadline needs.
//!
//! A busy thread takes one precise reading, adds [`LEAD`], and answers with that for as long as
//! the cycle counter shows that less than [`WINDOW`] has passed. The gap between the two covers the
//! fastest slewing that the kernel allows its clock, a tenth either way. The answer does not depend
//! on the counter's value, so the processor arms the timer while it is still reading the counter. A
//! thread that calls seldom always gets precise readings.
//!
//! The counter is used only while it moves forwards, stays inside the window, and has shown the
//! same rate twice. Each precise reading checks it, and a slow counter starts calibration afresh.

/// How long one precise reading serves, in nanoseconds.
const WINDOW: u64 = 8_000;
/// A quarter more than the window, and 1 µs for a counter read that the processor hoists.
const LEAD: u64 = 11_000;
/// How many readings in quick succession make a thread busy.
const BUSY_STREAK: u32 = 16;
/// The least time over which the counter's rate is measured.
const CALIBRATION: u64 = 500_000;
/// Rates are nanoseconds per cycle, with this many fractional bits.
const FRACTION: u32 = 24;

/// One thread's extrapolation.
#[derive(Default)]
pub(crate) struct Estimate {
    /// The last precise reading, plus the lead.
    bound: u64,
    /// The counter at the last reading, and the value at which `bound` stops serving.
    last: u64,
    until: u64,
    /// The counter just before the last precise reading.
    base: u64,
    /// The window in cycles, or zero until two measurements of the rate agree.
    window: u64,
    streak: u32,
    /// The start of the measurement in progress: a counter value after a precise time.
    mark: Option<(u64, u64)>,
    /// The previous measurement.
    rate: u64,
}

impl Estimate {
    /// A time that is not before the true one, unless a precise reading is needed.
    #[inline]
    pub(crate) fn extrapolate(&mut self, cycles: impl FnOnce() -> u64) -> Option<u64> {
        if self.until == 0 {
            return None;
        }
        let cycles = cycles();
        let moved_on = std::mem::replace(&mut self.last, cycles) < cycles;
        (moved_on && cycles < self.until).then_some(self.bound)
    }

    /// Takes a precise reading, and bases the next extrapolations on it.
    pub(crate) fn refresh(&mut self, cycles: impl Fn() -> u64, now: impl FnOnce() -> u64) -> u64 {
        let before = cycles();
        let time = now();
        let after = cycles();

        let elapsed = (time + LEAD).saturating_sub(self.bound);
        let counted = u128::from(after.saturating_sub(self.base));
        if counted * u128::from(LEAD) < u128::from(elapsed) * u128::from(self.window) {
            *self = Self::default();
        }
        self.streak = if elapsed < 2 * WINDOW {
            self.streak.saturating_add(1)
        } else {
            0
        };
        self.calibrate(before, time, after);

        (self.bound, self.base, self.last) = (time + LEAD, before, after);
        let is_open = self.window != 0 && self.streak >= BUSY_STREAK;
        self.until = if is_open {
            before.saturating_add(self.window)
        } else {
            0
        };
        time
    }

    fn calibrate(&mut self, before: u64, time: u64, after: u64) {
        if let Some((marked_cycles, marked_time)) = self.mark {
            let elapsed = time.saturating_sub(marked_time);
            if elapsed < CALIBRATION {
                return;
            }
            // The cycles are counted inside the timed span, so the rate errs high.
            let measured = (u128::from(elapsed) << FRACTION)
                .checked_div(u128::from(before.saturating_sub(marked_cycles)))
                .and_then(|rate| u32::try_from(rate).ok())
                .map_or(0, u64::from);
            let higher = measured.max(self.rate);
            let agree = measured.abs_diff(self.rate) < higher / 64;
            self.window = if agree {
                (WINDOW << FRACTION) / higher
            } else {
                0
            };
            self.rate = measured;
        }
        self.mark = Some((after, time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine whose counter runs at 3 GHz until a test meddles with it.
    #[derive(Default)]
    struct Bench {
        estimate: Estimate,
        time: u64,
        counter: u64,
        cheap_readings: u32,
    }

    impl Bench {
        fn warm() -> Self {
            let mut bench = Self {
                counter: 1 << 40,
                ..Self::default()
            };
            bench.run(20_000, 100, 300);
            assert!(bench.cheap_readings > 5_000, "the fast path never opened");
            bench
        }

        /// Takes readings `nanos` and `cycles` apart, and checks every one.
        fn run(&mut self, readings: u32, nanos: u64, cycles: i64) {
            for _ in 0..readings {
                self.time += nanos;
                self.counter = self.counter.wrapping_add_signed(cycles);
                let cheap = self.estimate.extrapolate(|| self.counter);
                self.cheap_readings += u32::from(cheap.is_some());
                let bound =
                    cheap.unwrap_or_else(|| self.estimate.refresh(|| self.counter, || self.time));
                assert!(bound >= self.time, "{} ns low", self.time - bound);
                assert!(bound <= self.time + 11_000);
            }
        }
    }

    #[test]
    fn a_thread_that_calls_seldom_gets_precise_readings() {
        let mut bench = Bench::default();
        bench.run(1_000, 100_000, 300_000);
        assert_eq!(bench.cheap_readings, 0);
    }

    #[test]
    fn a_stalled_counter_is_never_low() {
        for phase in 0..500 {
            let mut bench = Bench::warm();
            bench.run(phase, 100, 300);
            bench.run(100, 1_000_000, 0);
            bench.run(20_000, 100, 300);
        }
    }

    #[test]
    fn a_counter_that_jumps_or_runs_backwards_is_never_low() {
        for jump in [
            -1 << 39,
            -1_000_000,
            -30_000,
            -1,
            30_000,
            1_000_000,
            1 << 50,
        ] {
            for phase in (0..6_000).step_by(97) {
                let mut bench = Bench::warm();
                bench.run(phase, 100, 300);
                bench.run(1, 100, jump);
                bench.run(20_000, 100, 300);
                bench.run(1_000, 100, -300);
            }
        }
    }

    #[test]
    fn the_fastest_slew_is_never_low() {
        let mut bench = Bench::warm();
        bench.run(20_000, 90, 300);
        bench.run(20_000, 110, 300);
    }

    #[test]
    fn the_real_counter_is_never_low_across_sleeps_and_migrations() {
        let origin = std::time::Instant::now();
        let now = || origin.elapsed().as_nanos() as u64;
        let cores = crate::os::allowed_cores().unwrap_or_default();
        let trusted = crate::os::counter_is_trusted();
        let cycles = || if trusted { crate::os::cycles() } else { 0 };
        let mut cheap_readings = 0;
        let mut estimate = Estimate::default();
        for round in 0..200 {
            if !cores.is_empty() {
                crate::os::pin(cores[round % cores.len()]);
            }
            if round % 20 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(round as u64));
            }
            for _ in 0..5_000 {
                let truth = now();
                let cheap = estimate.extrapolate(cycles);
                cheap_readings += u32::from(cheap.is_some());
                assert!(cheap.unwrap_or_else(|| estimate.refresh(cycles, now)) >= truth);
            }
        }
        assert_eq!(cheap_readings > 0, trusted);
    }
}
