//! The cheap clock: an upper bound on the time, which is all that a deadline needs.
//!
//! A precise reading costs as much as the rest of arming a timer, and more in a real server, where
//! its code and data have left the cache between calls. So a thread takes one now and then, and in
//! between extrapolates from the processor's cycle counter.
//!
//! The result must never be low, or a timer could fire early. The kernel may run its clock up to a
//! tenth faster or slower than the hardware, to follow NTP. So the extrapolation assumes the
//! fastest, and stops at [`WINDOW`], where even under the slowest it is within 11 µs.
//!
//! The counter is used only while it moves forwards, and has shown the same rate twice. Each
//! precise reading checks it, and one that it would have fallen short of starts calibration afresh.
//!
//! An x86 counter that stands still has stalled, and the kernel will move its clock to another
//! source. ARM's is coarse, and stands still between its steps. The kernel never abandons that one,
//! so its clock stands still too, and an equal reading is as good as a later one.

use super::Nanos;
use crate::os::COUNTER_IS_COARSE;

/// Added to every bound, because the processor may read the counter before earlier instructions.
const HOISTING: u64 = 1_000;
/// How long one precise reading serves.
const WINDOW: u64 = 44_000;
/// For a long delay a reading may serve for several windows, but for no longer than this or a tick.
/// The bound is then within a quarter of a tick.
const LONG_WINDOW: u64 = 1_000_000;
/// A precise reading slower than `WINDOW / SLOWEST_READING` is discarded. The thread was preempted,
/// so there is no telling which value of the counter goes with it.
const SLOWEST_READING: u32 = 64;
// Over a window, the fastest and the slowest clock part by a little over a fifth of it.
const _: () =
    assert!(HOISTING + WINDOW * 208 / 1000 + WINDOW / SLOWEST_READING as u64 * 111 / 100 <= 11_000);
/// The least time over which the counter's rate is measured.
const CALIBRATION: u64 = 500_000;
/// Rates are nanoseconds per cycle, with this many fractional bits.
const FRACTION: u32 = 24;
/// In place of the last reading, it refuses every bound until the next precise one, since no
/// reading is later. A caller may ask again without taking one, so a refusal must last.
const REFUSING: u64 = u64::MAX;

/// One thread's extrapolation from this processor's counter.
pub(crate) type Estimate = Extrapolation<COUNTER_IS_COARSE>;

/// The kind of counter is a parameter so that any processor can test both.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Extrapolation<const COARSE: bool> {
    /// The counter just before the last precise reading, and that reading.
    base_cycles: u64,
    base_time: u64,
    /// The counter at the last reading of either kind, or [`REFUSING`].
    last: u64,
    /// The most that the clock can advance in a cycle, or zero until that has been measured.
    rate: u32,
    /// [`WINDOW`], in cycles.
    window: u32,
    /// How many more windows a reading serves for a long delay.
    extra_windows: u32,
    /// The latest bound that was used for a long delay.
    last_long_bound: Nanos,
    calibration: Calibration,
}

impl<const COARSE: bool> Extrapolation<COARSE> {
    pub(crate) fn for_tick(Nanos(tick): Nanos) -> Self {
        let windows = tick.min(LONG_WINDOW) / WINDOW;
        Self {
            extra_windows: windows.saturating_sub(1) as u32,
            ..Self::default()
        }
    }

    /// [`Self::tight_bound`], or a looser bound for a delay that `is_long`.
    #[inline(always)]
    pub(super) fn bound(&mut self, cycles: impl FnOnce() -> u64, is_long: bool) -> Option<Nanos> {
        let extra_windows = if is_long { self.extra_windows } else { 0 };
        self.extrapolate(cycles, self.window.saturating_mul(1 + extra_windows))
    }

    /// `bound`, or the last bound for a long delay if that is later. The bound drops at each precise
    /// reading, which would otherwise let two equal delays end out of order.
    #[inline(always)]
    pub(super) fn keep_rising(&mut self, bound: Nanos) -> Nanos {
        self.last_long_bound = self.last_long_bound.max(bound);
        self.last_long_bound
    }

    /// A time that is not before the true one, and at most 11 µs after it. `None` if that needs
    /// a precise reading.
    #[inline(always)]
    pub(super) fn tight_bound(&mut self, cycles: impl FnOnce() -> u64) -> Option<Nanos> {
        self.extrapolate(cycles, self.window)
    }

    /// As [`Self::tight_bound`], but for 2³² cycles, and ahead by up to a fifth of the time since
    /// the last precise reading. That is enough to tell that a timeout has not come, which spares
    /// most calls a precise reading.
    #[inline(always)]
    pub(super) fn loose_bound(&mut self, cycles: impl FnOnce() -> u64) -> Option<Nanos> {
        self.extrapolate(cycles, u32::MAX)
    }

    #[inline(always)]
    fn extrapolate(&mut self, cycles: impl FnOnce() -> u64, most: u32) -> Option<Nanos> {
        if self.rate == 0 {
            return None;
        }
        let cycles = cycles();
        if cycles < self.last || (cycles == self.last && !COARSE) {
            self.last = REFUSING;
            return None;
        }
        self.last = cycles;
        let elapsed = cycles.wrapping_sub(self.base_cycles);
        (elapsed < u64::from(most)).then(|| Nanos(self.bound_after(elapsed)))
    }

    #[inline(always)]
    fn bound_after(&self, cycles: u64) -> u64 {
        self.base_time + HOISTING + ((cycles * u64::from(self.rate)) >> FRACTION)
    }

    /// Takes a precise reading, and bases the next extrapolations on it. It usually follows a
    /// call for a bound, which has just read the counter.
    #[inline]
    pub(super) fn refresh(
        &mut self,
        cycles: impl Fn() -> u64,
        now: impl FnOnce() -> Nanos,
        unslewed: impl FnOnce() -> Option<Nanos>,
    ) -> Nanos {
        let before = match self.last {
            REFUSING => cycles(),
            last => last,
        };
        let Nanos(time) = now();
        let after = cycles();
        if self.rate == 0 || self.fell_short(after, time) {
            self.calibrate(&cycles, unslewed);
            (self.base_cycles, self.base_time, self.last) = (after, time, REFUSING);
            return Nanos(time);
        }
        let was_quick = after.wrapping_sub(before) <= u64::from(self.window / SLOWEST_READING);
        (self.base_cycles, self.base_time) = (before, time);
        self.last = if was_quick { after } else { REFUSING };
        Nanos(time)
    }

    /// Whether the counter has run too slowly for a bound at `cycles` to have covered `time`.
    #[inline]
    fn fell_short(&self, cycles: u64, time: u64) -> bool {
        let elapsed = u32::try_from(cycles.saturating_sub(self.base_cycles));
        elapsed.is_ok_and(|elapsed| self.bound_after(elapsed.into()) < time)
    }

    #[cold]
    fn calibrate(&mut self, cycles: impl Fn() -> u64, unslewed: impl FnOnce() -> Option<Nanos>) {
        if self.rate != 0 {
            (self.rate, self.calibration) = (0, Calibration::default());
        }
        let (before, time, after) = (cycles(), unslewed(), cycles());
        if let Some(rate) = time.and_then(|time| self.calibration.measure(before, time, after)) {
            // A tenth for the slewing of the kernel's tick, and a little for that of its frequency.
            self.rate = u32::try_from(rate + rate / 10 + rate / 500).unwrap_or(0);
            self.window = u32::try_from((WINDOW << FRACTION) / rate).unwrap_or(0);
        }
    }
}

/// Measuring the counter's rate against a clock that is never slewed.
#[derive(Default)]
struct Calibration {
    /// The start of the measurement in progress: a time, and the counter just after it.
    mark: Option<(Nanos, u64)>,
    /// The previous measurement.
    rate: u64,
}

impl Calibration {
    /// Notes a reading of the clock between two of the counter. Returns the rate once two
    /// measurements in a row agree.
    fn measure(&mut self, before: u64, time: Nanos, after: u64) -> Option<u64> {
        let (marked_time, marked_cycles) = *self.mark.get_or_insert((time, after));
        let Nanos(elapsed) = time.since(marked_time);
        if elapsed < CALIBRATION {
            return None;
        }
        self.mark = Some((time, after));
        // The cycles are counted inside the timed span, so the rate errs high.
        let measured = (u128::from(elapsed) << FRACTION)
            .checked_div(u128::from(before.saturating_sub(marked_cycles)))
            .and_then(|rate| u32::try_from(rate).ok())
            .map_or(0, u64::from);
        let previous = std::mem::replace(&mut self.rate, measured);
        (measured.abs_diff(previous) < measured / 512).then(|| measured.min(previous))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::os;

    /// A machine whose counter runs at 3 GHz until a test meddles with it.
    #[derive(Default)]
    struct Bench {
        estimate: Extrapolation<false>,
        time: u64,
        /// How far the clock has been slewed.
        slewed: i64,
        /// The clock's extra rate, in percent.
        slew: i64,
        counter: u64,
        /// How far the counter has jumped ahead, in nanoseconds. A bound may be that much higher.
        jumped: u64,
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
            bench.cheap_readings = 0;
            bench
        }

        /// Takes readings `nanos` and `cycles` apart, and checks every one.
        fn run(&mut self, readings: u32, nanos: u64, cycles: i64) {
            for _ in 0..readings {
                self.time += nanos;
                self.slewed += nanos as i64 * self.slew / 100;
                self.counter = self.counter.wrapping_add_signed(cycles);
                let now = self.time.wrapping_add_signed(self.slewed);
                let cheap = self.estimate.tight_bound(|| self.counter);
                self.cheap_readings += u32::from(cheap.is_some());
                let Nanos(bound) = cheap.unwrap_or_else(|| {
                    self.jumped = 0;
                    let unslewed = || Some(Nanos(self.time));
                    (self.estimate).refresh(|| self.counter, || Nanos(now), unslewed)
                });
                assert!(bound >= now, "{} ns low", now - bound);
                assert!(bound <= now + 11_000 + self.jumped);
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
    fn a_thread_at_a_servers_pace_gets_cheap_readings_too() {
        let mut bench = Bench::warm();
        bench.run(900, 20_000, 60_000);
        assert_eq!(bench.cheap_readings, 600);
    }

    #[test]
    fn a_long_delays_bound_is_never_low_never_falls_and_is_within_a_quarter_of_a_tick() {
        for (tick, slew) in [10_000, 88_000, 1_000_000, 50_000_000]
            .into_iter()
            .flat_map(|tick| [(tick, -10), (tick, 10)])
        {
            let mut bench = Bench {
                estimate: Extrapolation::for_tick(Nanos(tick)),
                slew,
                ..Bench::default()
            };
            bench.run(20_000, 100, 300);
            let (mut last, mut precise_readings) = (0, 0);
            for _ in 0..50_000 {
                bench.time += 100;
                bench.slewed += slew;
                bench.counter += 300;
                let now = bench.time.wrapping_add_signed(bench.slewed);
                let cheap = bench.estimate.bound(|| bench.counter, true);
                let bound = cheap.unwrap_or_else(|| {
                    precise_readings += 1;
                    let unslewed = || Some(Nanos(bench.time));
                    (bench.estimate).refresh(|| bench.counter, || Nanos(now), unslewed)
                });
                let Nanos(bound) = bench.estimate.keep_rising(bound);
                assert!(bound >= now.max(last) && bound <= now + (tick / 4).max(11_000));
                last = bound;
            }
            assert!(tick < 1_000_000 || precise_readings <= 6);
        }
    }

    #[test]
    fn a_loose_bound_serves_for_longer_and_is_never_low() {
        let mut bench = Bench::warm();
        let fastest = bench.time + 1_100_000_000;
        let mut after = |cycles| bench.estimate.loose_bound(|| bench.counter + cycles);
        assert!(after(3_000_000_000).is_some_and(|Nanos(bound)| bound >= fastest));
        assert_eq!((after(2_000_000_000), after(1 << 32)), (None, None));
    }

    #[test]
    fn a_precise_reading_that_was_interrupted_serves_for_nothing() {
        let Bench {
            mut estimate,
            time,
            counter,
            ..
        } = Bench::warm();
        let (before, after) = (counter + 300_000, counter + 360_000);
        assert_eq!(estimate.tight_bound(|| before), None);
        estimate.refresh(|| after, || Nanos(time + 120_000), || None);
        assert_eq!(estimate.tight_bound(|| after + 300), None);
        assert_eq!(estimate.loose_bound(|| after + 600), None);
    }

    #[test]
    fn an_interruption_as_calibration_ends_makes_no_later_bound_low() {
        let (mut estimate, time) = (Estimate::default(), Cell::new(0));
        let cycles = || 3 * time.get();
        while estimate.rate == 0 {
            let interrupted = || Nanos(time.replace(time.get() + 2 * CALIBRATION));
            estimate.refresh(cycles, interrupted, || Some(Nanos(time.get())));
        }
        for _ in 0..3 {
            time.set(time.get() + 100);
            let bounds = [estimate.loose_bound(cycles), estimate.tight_bound(cycles)];
            let now = Nanos(time.get());
            assert!(bounds.into_iter().flatten().all(|it| it >= now));
        }
    }

    #[test]
    fn a_counter_that_has_stalled_is_refused_until_a_precise_reading() {
        let mut bench = Bench::warm();
        for cycles in [0, 300, 600] {
            assert_eq!(bench.estimate.loose_bound(|| bench.counter + cycles), None);
        }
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
        let jumps = [
            -1 << 39,
            -1_000_000,
            -30_000,
            -1,
            30_000,
            1_000_000,
            1 << 50,
        ];
        for jump in jumps {
            for phase in (0..6_000).step_by(97) {
                let mut bench = Bench::warm();
                bench.run(phase, 100, 300);
                bench.jumped = jump.max(0) as u64 * 2 / 5;
                bench.run(1, 100, jump);
                bench.run(20_000, 100, 300);
                bench.run(1_000, 100, -300);
            }
        }
    }

    #[test]
    fn the_fastest_slew_is_never_low() {
        let mut bench = Bench::warm();
        for slew in [-10, 10, -10] {
            bench.slew = slew;
            bench.run(20_000, 100, 300);
        }
        assert!(bench.cheap_readings > 59_000);
    }

    /// Takes readings 7 ns apart on a machine whose clock is derived from a counter that advances
    /// by `step` every `period` nanoseconds. Checks each, and returns how many were cheap.
    fn on_a_coarse_counter(period: u64, step: u64, slew_percent: u64) -> u32 {
        let (mut estimate, mut cheap_readings) = (Extrapolation::<true>::default(), 0);
        for steps in (0..400_000).map(|reading| reading * 7 / period) {
            let (cycles, unslewed) = (|| (1 << 40) + steps * step, Nanos(steps * period));
            let now = Nanos(unslewed.0 * slew_percent / 100);
            assert!(estimate.loose_bound(cycles).is_none_or(|it| it >= now));
            let cheap = estimate.tight_bound(cycles);
            cheap_readings += u32::from(cheap.is_some());
            let bound =
                cheap.unwrap_or_else(|| estimate.refresh(cycles, || now, || Some(unslewed)));
            assert!((now..=now + Nanos(11_000)).contains(&bound));
        }
        cheap_readings
    }

    #[test]
    fn a_coarse_counter_is_cheap_between_its_steps_and_never_low() {
        // 24, 25 and 125 MHz, and 1 GHz in steps of 20.
        for (period, step) in [(42, 1), (40, 1), (8, 1), (20, 20)] {
            for slew_percent in [90, 100, 110] {
                // Calibration takes the first millisecond, which is 143,000 readings.
                assert!(on_a_coarse_counter(period, step, slew_percent) > 250_000);
            }
        }
    }

    #[test]
    fn a_counter_too_slow_for_a_rate_to_hold_is_not_used() {
        for period in [250, 1_000] {
            assert_eq!(on_a_coarse_counter(period, 1, 100), 0);
        }
    }

    #[test]
    fn a_coarse_counter_that_runs_backwards_is_refused_until_a_precise_reading() {
        let (mut estimate, mut time) = (Extrapolation::<true>::default(), 0);
        while estimate.tight_bound(|| time / 40).is_none() {
            estimate.refresh(|| time / 40, || Nanos(time), || Some(Nanos(time)));
            time += 400;
        }
        for cycles in [time / 40 - 1, time / 40, time / 40 + 1] {
            assert_eq!(estimate.loose_bound(|| cycles), None);
        }
    }

    #[test]
    fn the_real_counter_is_never_low_across_sleeps_and_migrations() {
        let origin = std::time::Instant::now();
        let now = || Nanos::of(origin.elapsed());
        let cores = os::allowed_cores();
        let trusted = os::counter_is_trusted();
        let cycles = || if trusted { os::cycles() } else { 0 };
        let unslewed = || os::unslewed_time().map(Nanos::of);
        let mut cheap_readings = 0;
        let mut estimate = Estimate::default();
        for round in 0..200 {
            if !cores.is_empty() {
                os::pin(cores[round % cores.len()]);
            }
            if round % 20 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(round as u64));
            }
            for _ in 0..5_000 {
                let truth = now();
                assert!(estimate.loose_bound(cycles).is_none_or(|it| it >= truth));
                let cheap = estimate.tight_bound(cycles);
                cheap_readings += u32::from(cheap.is_some());
                assert!(cheap.unwrap_or_else(|| estimate.refresh(cycles, now, unslewed)) >= truth);
            }
        }
        // qemu's counter moves once a microsecond, which is too seldom to be of use.
        let ten_steps = |_| {
            let (start, mut last) = (now(), cycles());
            for _ in 0..10 {
                last = std::iter::repeat_with(cycles)
                    .find(|&it| it != last)
                    .unwrap();
            }
            now().since(start)
        };
        let is_fine = trusted && (0..100).map(ten_steps).min() < Some(Nanos(2_500));
        assert!(cheap_readings > 0 || !is_fine);
        assert!(cheap_readings == 0 || trusted);
    }
}
