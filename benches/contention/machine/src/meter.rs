//! The counts of a run, and the calls with which a workload starts and feeds them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::counts::{Counts, Stack};
use crate::lines::LINE;
use crate::scheduler::Event;
use crate::{NANOSECOND, fibres, if_running, spend, with};

const HOTTEST: usize = 6;

#[derive(Default)]
pub struct Meter {
    ops: u64,
    wanted_ops: u64,
    bytes: i64,
    peak_bytes: i64,
    by_line: FxHashMap<usize, (u64, Stack)>,
    by_site: FxHashMap<Stack, u64>,
}

impl Meter {
    pub fn count_transfer(&mut self, address: usize, caller: usize, calls: &[usize]) {
        let mut callers = [caller].into_iter().chain(calls.iter().rev().copied());
        let stack = std::array::from_fn(|_| callers.next().unwrap_or(0));
        *self.by_site.entry(stack).or_default() += 1;
        let line = self.by_line.entry(address / LINE).or_default();
        *line = (line.0 + 1, stack);
    }
}

/// Counts one operation.
#[unsafe(no_mangle)]
extern "C" fn model_op() {
    with(|machine| {
        machine.meter.ops += 1;
        if machine.meter.ops == machine.meter.wanted_ops {
            machine.scheduler.wake(Event::EnoughOps, 1);
        }
    });
}

/// Keeps this core busy, touching no memory.
#[unsafe(no_mangle)]
extern "C" fn model_work(nanos: u64) {
    spend(nanos * NANOSECOND);
}

#[unsafe(no_mangle)]
extern "C" fn model_heap_grew(bytes: i64) {
    if_running(|machine| {
        machine.meter.bytes += bytes;
        machine.meter.peak_bytes = machine.meter.peak_bytes.max(machine.meter.bytes);
    });
}

/// Blocks for so many operations or so long, whichever comes first.
#[unsafe(no_mangle)]
extern "C" fn model_wait(ops: u64, nanos: u64) {
    let now = with(|machine| {
        machine.meter.wanted_ops = machine.meter.ops + ops;
        machine.scheduler.now
    });
    fibres::block(Event::EnoughOps, Some(now + nanos * NANOSECOND));
}

/// Waits as [`model_wait`] does, prints the counts of that span, and ends the process.
#[unsafe(no_mangle)]
extern "C" fn model_measure(ops: u64, nanos: u64) -> ! {
    let start = with(|machine| {
        (machine.meter.ops, machine.scheduler.wake_ups) = (0, 0);
        machine.meter.by_line.clear();
        machine.meter.by_site.clear();
        machine.scheduler.now
    });
    let peak_bytes = [(); 2].map(|()| {
        model_wait(ops / 2, nanos / 2);
        with(|machine| machine.meter.peak_bytes)
    });
    let counts = with(|machine| {
        let meter = &machine.meter;
        let mut hottest: Vec<_> = meter.by_line.values().copied().collect();
        hottest.sort_unstable_by_key(|&line| Reverse(line));
        hottest.truncate(HOTTEST);
        Counts {
            ops: meter.ops,
            transfers: meter.by_site.values().sum(),
            wake_ups: machine.scheduler.wake_ups,
            nanos: (machine.scheduler.now - start) / NANOSECOND,
            peak_bytes,
            hottest,
            sites: meter.by_site.iter().map(|(&at, &n)| (n, at)).collect(),
        }
    });
    println!("{}", serde_json::to_string(&counts).expect("it is plain"));
    // SAFETY: the call has no preconditions. `exit` would run destructors among suspended threads.
    unsafe { libc::_exit(0) }
}
