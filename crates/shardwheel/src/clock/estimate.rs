//! The cheap clock: an upper bound on the time, which is all that a deadline needs.
//!
//! A busy thread takes one precise reading, then extrapolates from the cycle counter for
//! [`WINDOW`], at a rate a quarter above the measured one. The margin covers the fastest slewing
//! that the kernel allows its clock (a tenth either way), so the bound is at most 11 µs high. A
//! thread that calls seldom always gets precise readings.
//!
//! The counter is used only while it moves forwards, stays inside the window, and has shown the
//! same rate twice. Each precise reading checks the bound, and a miss starts calibration afresh.

/// How long one precise reading serves, in nanoseconds.
const WINDOW: u64 = 40_000;
/// Covers a counter read that the processor hoists above earlier instructions.
const SLACK: u64 = 1_000;
/// How many readings in quick succession make a thread busy.
const BUSY_STREAK: u32 = 16;
/// The least time over which the counter's rate is measured.
const CALIBRATION: u64 = 500_000;
/// Rates are nanoseconds per cycle, with this many fractional bits.
const FRACTION: u32 = 24;

/// One thread's extrapolation.
#[derive(Default)]
pub(crate) struct Estimate {
    /// The counter just before the precise reading `base_time`.
    base_cycles: u64,
    base_time: u64,
    /// How many cycles past the base may be extrapolated. Zero shuts the fast path.
    window: u64,
    /// The cycles past the base at the previous reading.
    progress: u64,
    /// The rate with its margin, or zero until two measurements agree.
    rate: u64,
    streak: u32,
    /// The start of the measurement in progress: a counter value after a precise time.
    mark: Option<(u64, u64)>,
    /// The previous measurement.
    measured: u64,
}

impl Estimate {
    /// A time that is not before the true one, unless a precise reading is needed.
    #[inline]
    pub(crate) fn extrapolate(&mut self, cycles: impl FnOnce() -> u64) -> Option<u64> {
        if self.window == 0 {
            return None;
        }
        let progress = cycles().wrapping_sub(self.base_cycles);
        if progress <= self.progress || progress >= self.window {
            return None;
        }
        self.progress = progress;
        Some(self.base_time + SLACK + ((progress * self.rate) >> FRACTION))
    }

    /// Takes a precise reading, and bases the next extrapolations on it.
    pub(crate) fn refresh(&mut self, cycles: impl Fn() -> u64, now: impl FnOnce() -> u64) -> u64 {
        let before = cycles();
        let time = now();
        let after = cycles();

        let elapsed = time.saturating_sub(self.base_time);
        let counted = u128::from(after.saturating_sub(self.base_cycles));
        let bound = ((counted * u128::from(self.rate)) >> FRACTION) + u128::from(SLACK);
        if self.rate != 0 && bound < u128::from(elapsed) {
            *self = Self::default();
        }
        self.streak = if elapsed < 2 * WINDOW {
            self.streak.saturating_add(1)
        } else {
            0
        };
        self.calibrate(before, time, after);

        self.base_cycles = before;
        self.base_time = time;
        self.progress = after.wrapping_sub(before);
        self.window = match self.rate {
            rate if rate != 0 && self.streak >= BUSY_STREAK => {
                ((WINDOW + WINDOW / 4) << FRACTION) / rate
            }
            _ => 0,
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
            let higher = measured.max(self.measured);
            let agree = measured.abs_diff(self.measured) < higher / 64;
            self.rate = if agree { higher + higher / 4 } else { 0 };
            self.measured = measured;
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
                assert!(bound <= self.time + WINDOW + WINDOW / 4 + SLACK);
            }
        }
    }

    #[test]
    fn a_healthy_counter_is_at_most_eleven_microseconds_high() {
        let mut bench = Bench::warm();
        for _ in 0..10_000 {
            bench.run(1, 100, 300);
            if let Some(bound) = bench.estimate.extrapolate(|| bench.counter + 1) {
                assert!(bound - bench.time <= 11_001);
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
