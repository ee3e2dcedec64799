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
//! The counter is used only while it moves forwards, and only after *calibration* has measured the
//! same rate twice. Each precise reading also checks the rate: if the extrapolation would have been
//! below that reading, calibration starts again.
//!
//! Two equal readings of the counter mean different things on different processors:
//!
//! - On x86 the counter has stalled, and the kernel will move its clock to another source. Time may
//!   have passed unseen, so the extrapolation is refused.
//! - ARM's counter is *coarse*: it stands still between its increments. The kernel never abandons
//!   it, so the kernel's clock stands still too, and the extrapolation still holds.
//!
//! Each thread has its own [`Estimate`], so nothing here is shared. Bare times are nanoseconds.

use super::Nanos;
use crate::os::COUNTER_IS_COARSE;

/// Added to every bound, because the processor may read the counter before earlier instructions.
const REORDERING_MARGIN: u64 = 1_000;
/// How long one precise reading serves.
const WINDOW: u64 = 44_000;
/// For a long delay a reading may serve for several windows, but for no longer than this or a tick.
/// The bound is then within a quarter of a tick.
const LONG_WINDOW: u64 = 1_000_000;
/// A precise reading that takes longer than `WINDOW / READING_DIVISOR` is discarded. The thread was
/// preempted, so there is no telling which value of the counter goes with it.
const READING_DIVISOR: u32 = 64;
// The promise of 11 µs has three parts: the margin for reordering, the gap that opens over a window
// between the fastest and the slowest clock, and the time that the precise reading itself took.
const _: () = assert!(
    REORDERING_MARGIN + WINDOW * 208 / 1000 + WINDOW / READING_DIVISOR as u64 * 111 / 100 <= 11_000
);
/// The least time over which the counter's rate is measured.
const CALIBRATION_SPAN: u64 = 500_000;
/// Rates are nanoseconds per cycle, with this many fractional bits.
const RATE_FRACTION_BITS: u32 = 24;
/// Stored in `last` to refuse every bound until the next precise reading. No reading of the counter
/// is later than this, so each looks as if it had run backwards. A refusal must last like this,
/// because a caller may ask for another bound without taking a precise reading first.
const REFUSING: u64 = u64::MAX;

/// One thread's extrapolation from this processor's counter.
pub(crate) type Estimate = Extrapolation<COUNTER_IS_COARSE>;

/// The last precise reading, and the rate at which to extrapolate from it.
///
/// Whether the counter is coarse is a parameter, so that any processor can test both kinds.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Extrapolation<const COARSE: bool> {
    /// The counter just before the last precise reading.
    base_cycles: u64,
    /// The last precise reading.
    base_time: u64,
    /// The latest reading of the counter, or [`REFUSING`].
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

    /// `bound`, or the last bound for a long delay if that is later.
    ///
    /// A bound runs ahead of the true time, and falls back at each precise reading. Without this,
    /// the later of two equal delays could end first.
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

    /// An upper bound on the time. `None` if the counter cannot be trusted at present, or has
    /// advanced by `max_cycles` since the last precise reading.
    #[inline(always)]
    fn extrapolate(&mut self, cycles: impl FnOnce() -> u64, max_cycles: u32) -> Option<Nanos> {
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
        if elapsed < u64::from(max_cycles) {
            Some(Nanos(self.bound_after(elapsed)))
        } else {
            None
        }
    }

    /// The latest that the time can be, `cycles` after the last precise reading.
    #[inline(always)]
    fn bound_after(&self, cycles: u64) -> u64 {
        self.base_time + REORDERING_MARGIN + ((cycles * u64::from(self.rate)) >> RATE_FRACTION_BITS)
    }

    /// Takes a precise reading, and bases the next extrapolations on it.
    ///
    /// `cycles` reads the counter, `now` the precise clock, and `unslewed` the clock that the
    /// counter's rate is measured against.
    #[inline]
    pub(super) fn refresh(
        &mut self,
        cycles: impl Fn() -> u64,
        now: impl FnOnce() -> Nanos,
        unslewed: impl FnOnce() -> Option<Nanos>,
    ) -> Nanos {
        // A call for a bound has usually just read the counter, and that reading will do.
        let before = match self.last {
            REFUSING => cycles(),
            last => last,
        };
        let Nanos(time) = now();
        let after = cycles();
        if self.rate == 0 || self.fell_short(after, time) {
            self.calibrate(&cycles, unslewed);
            self.base_cycles = after;
            self.base_time = time;
            self.last = REFUSING;
            return Nanos(time);
        }
        let was_quick = after.wrapping_sub(before) <= u64::from(self.window / READING_DIVISOR);
        self.base_cycles = before;
        self.base_time = time;
        self.last = if was_quick { after } else { REFUSING };
        Nanos(time)
    }

    /// Whether the counter has run too slowly for a bound at `cycles` to have covered `time`.
    #[inline]
    fn fell_short(&self, cycles: u64, time: u64) -> bool {
        let elapsed = u32::try_from(cycles.saturating_sub(self.base_cycles));
        elapsed.is_ok_and(|elapsed| self.bound_after(elapsed.into()) < time)
    }

    /// Makes one observation for calibration, and adopts the rate if that completes it.
    #[cold]
    fn calibrate(&mut self, cycles: impl Fn() -> u64, unslewed: impl FnOnce() -> Option<Nanos>) {
        if self.rate != 0 {
            // The rate in use has proved too low, so start again.
            self.rate = 0;
            self.calibration = Calibration::default();
        }
        let before = cycles();
        let time = unslewed();
        let after = cycles();
        let Some(time) = time else {
            return;
        };
        if let Some(rate) = self.calibration.measure(before, time, after) {
            // Assume the fastest clock that NTP can cause: it may lengthen the kernel's own tick by
            // a tenth, and raise the frequency by a little more.
            self.rate = u32::try_from(rate + rate / 10 + rate / 500).unwrap_or(0);
            self.window = u32::try_from((WINDOW << RATE_FRACTION_BITS) / rate).unwrap_or(0);
        }
    }
}

/// Measuring the counter's rate against a clock that is never slewed.
#[derive(Default)]
struct Calibration {
    /// The start of the measurement in progress: a time, and the counter just after it.
    start: Option<(Nanos, u64)>,
    /// The rate that the previous measurement gave.
    rate: u64,
}

impl Calibration {
    /// Notes a reading of the clock, taken between the counter's `before` and `after`. Returns the
    /// rate once two measurements in a row agree.
    fn measure(&mut self, before: u64, time: Nanos, after: u64) -> Option<u64> {
        let (start_time, start_cycles) = *self.start.get_or_insert((time, after));
        let Nanos(elapsed) = time.since(start_time);
        if elapsed < CALIBRATION_SPAN {
            return None;
        }
        self.start = Some((time, after));
        // The cycles are counted inside the timed span, so the rate errs high.
        let measured = (u128::from(elapsed) << RATE_FRACTION_BITS)
            .checked_div(u128::from(before.saturating_sub(start_cycles)))
            .and_then(|rate| u32::try_from(rate).ok())
            .map_or(0, u64::from);
        let previous = std::mem::replace(&mut self.rate, measured);
        let agree = measured.abs_diff(previous) < measured / 512;
        // Both measurements err high, so the lower is the better.
        if agree {
            Some(measured.min(previous))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::os;

    /// A machine whose counter runs at 3 GHz until a test meddles with it.
    #[derive(Default)]
    struct Machine {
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

    impl Machine {
        fn warm() -> Self {
            let mut machine = Self {
                counter: 1 << 40,
                ..Self::default()
            };
            machine.run(20_000, 100, 300);
            assert!(machine.cheap_readings > 5_000, "the fast path never opened");
            machine.cheap_readings = 0;
            machine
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
                    self.estimate
                        .refresh(|| self.counter, || Nanos(now), unslewed)
                });
                assert!(bound >= now, "{} ns low", now - bound);
                assert!(bound <= now + 11_000 + self.jumped);
            }
        }
    }

    #[test]
    fn a_thread_that_calls_seldom_gets_precise_readings() {
        let mut machine = Machine::default();
        machine.run(1_000, 100_000, 300_000);
        assert_eq!(machine.cheap_readings, 0);
    }

    #[test]
    fn a_thread_at_a_servers_pace_gets_cheap_readings_too() {
        let mut machine = Machine::warm();
        machine.run(900, 20_000, 60_000);
        assert_eq!(machine.cheap_readings, 600);
    }

    #[test]
    fn a_long_delays_bound_is_never_low_never_falls_and_is_within_a_quarter_of_a_tick() {
        for (tick, slew) in [10_000, 88_000, 1_000_000, 50_000_000]
            .into_iter()
            .flat_map(|tick| [(tick, -10), (tick, 10)])
        {
            let mut machine = Machine {
                estimate: Extrapolation::for_tick(Nanos(tick)),
                slew,
                ..Machine::default()
            };
            machine.run(20_000, 100, 300);
            let mut last = 0;
            let mut precise_readings = 0;
            for _ in 0..50_000 {
                machine.time += 100;
                machine.slewed += slew;
                machine.counter += 300;
                let now = machine.time.wrapping_add_signed(machine.slewed);
                let cheap = machine.estimate.bound(|| machine.counter, true);
                let bound = cheap.unwrap_or_else(|| {
                    precise_readings += 1;
                    let unslewed = || Some(Nanos(machine.time));
                    machine
                        .estimate
                        .refresh(|| machine.counter, || Nanos(now), unslewed)
                });
                let Nanos(bound) = machine.estimate.keep_rising(bound);
                assert!(bound >= now.max(last) && bound <= now + (tick / 4).max(11_000));
                last = bound;
            }
            assert!(tick < 1_000_000 || precise_readings <= 6);
        }
    }

    #[test]
    fn a_loose_bound_serves_for_longer_and_is_never_low() {
        let mut machine = Machine::warm();
        let fastest = machine.time + 1_100_000_000;
        let mut after = |cycles| machine.estimate.loose_bound(|| machine.counter + cycles);
        assert!(after(3_000_000_000).is_some_and(|Nanos(bound)| bound >= fastest));
        assert_eq!((after(2_000_000_000), after(1 << 32)), (None, None));
    }

    #[test]
    fn a_precise_reading_that_was_interrupted_serves_for_nothing() {
        let Machine {
            mut estimate,
            time,
            counter,
            ..
        } = Machine::warm();
        let before = counter + 300_000;
        let after = counter + 360_000;
        assert_eq!(estimate.tight_bound(|| before), None);
        estimate.refresh(|| after, || Nanos(time + 120_000), || None);
        assert_eq!(estimate.tight_bound(|| after + 300), None);
        assert_eq!(estimate.loose_bound(|| after + 600), None);
    }

    #[test]
    fn an_interruption_as_calibration_ends_makes_no_later_bound_low() {
        let mut estimate = Estimate::default();
        let time = Cell::new(0);
        let cycles = || 3 * time.get();
        while estimate.rate == 0 {
            let interrupted = || Nanos(time.replace(time.get() + 2 * CALIBRATION_SPAN));
            estimate.refresh(cycles, interrupted, || Some(Nanos(time.get())));
        }
        for _ in 0..3 {
            time.set(time.get() + 100);
            let bounds = [estimate.loose_bound(cycles), estimate.tight_bound(cycles)];
            let now = Nanos(time.get());
            assert!(bounds.into_iter().flatten().all(|bound| bound >= now));
        }
    }

    #[test]
    fn a_counter_that_has_stalled_is_refused_until_a_precise_reading() {
        let mut machine = Machine::warm();
        for cycles in [0, 300, 600] {
            assert_eq!(
                machine.estimate.loose_bound(|| machine.counter + cycles),
                None
            );
        }
    }

    #[test]
    fn a_stalled_counter_is_never_low() {
        for phase in 0..500 {
            let mut machine = Machine::warm();
            machine.run(phase, 100, 300);
            machine.run(100, 1_000_000, 0);
            machine.run(20_000, 100, 300);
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
                let mut machine = Machine::warm();
                machine.run(phase, 100, 300);
                machine.jumped = jump.max(0) as u64 * 2 / 5;
                machine.run(1, 100, jump);
                machine.run(20_000, 100, 300);
                machine.run(1_000, 100, -300);
            }
        }
    }

    #[test]
    fn the_fastest_slew_is_never_low() {
        let mut machine = Machine::warm();
        for slew in [-10, 10, -10] {
            machine.slew = slew;
            machine.run(20_000, 100, 300);
        }
        assert!(machine.cheap_readings > 59_000);
    }

    /// Takes readings 7 ns apart on a machine whose clock is derived from a counter that advances
    /// by `step` every `period` nanoseconds. Checks each, and returns how many were cheap.
    fn on_a_coarse_counter(period: u64, step: u64, slew_percent: u64) -> u32 {
        let mut estimate = Extrapolation::<true>::default();
        let mut cheap_readings = 0;
        for steps in (0..400_000).map(|reading| reading * 7 / period) {
            let cycles = || (1 << 40) + steps * step;
            let unslewed = Nanos(steps * period);
            let now = Nanos(unslewed.0 * slew_percent / 100);
            assert!(
                estimate
                    .loose_bound(cycles)
                    .is_none_or(|bound| bound >= now)
            );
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
        let mut estimate = Extrapolation::<true>::default();
        let mut time = 0;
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
        for repetition in 0..200 {
            if !cores.is_empty() {
                os::pin(cores[repetition % cores.len()]);
            }
            if repetition % 20 == 0 {
                std::thread::sleep(std::time::Duration::from_millis(repetition as u64));
            }
            for _ in 0..5_000 {
                let truth = now();
                assert!(
                    estimate
                        .loose_bound(cycles)
                        .is_none_or(|bound| bound >= truth)
                );
                let cheap = estimate.tight_bound(cycles);
                cheap_readings += u32::from(cheap.is_some());
                assert!(cheap.unwrap_or_else(|| estimate.refresh(cycles, now, unslewed)) >= truth);
            }
        }
        // qemu's counter moves once a microsecond, which is too seldom to be of use.
        let ten_steps = |_| {
            let start = now();
            let mut last = cycles();
            for _ in 0..10 {
                last = std::iter::repeat_with(cycles)
                    .find(|&reading| reading != last)
                    .unwrap();
            }
            now().since(start)
        };
        let is_fine = trusted && (0..100).map(ten_steps).min() < Some(Nanos(2_500));
        assert!(cheap_readings > 0 || !is_fine);
        assert!(cheap_readings == 0 || trusted);
    }
}
