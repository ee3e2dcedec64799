//! `shardwheel-load WORKLOAD SUBJECT CORES` runs one workload on the simulated machine.
//!
//! Each workload starts threads or tasks that run for ever, and that count their operations.

mod machine;
mod tasks;
mod threads;

use std::env;

use tasks::{ShardwheelTokio, Time, Tokio};

/// A span ends after so many operations, or else after so many simulated milliseconds.
struct Span(u64, u64);

/// The warm-up and the measurement.
const USUAL: [Span; 2] = [Span(100_000, 200), Span(100_000, 500)];

fn argument(index: usize) -> String {
    let argument = env::args().nth(index);
    argument.expect("the arguments are a workload, a subject and a number of cores")
}

fn cores() -> usize {
    argument(3).parse().expect("the cores are a number")
}

fn main() {
    machine::run(cores(), simulated_main)
}

extern "C" fn simulated_main() {
    let (workload, cores) = (argument(1), cores());
    let [warm_up, measured] = match &*argument(2) {
        "tokio" => of_sleeps::<Tokio>(&workload, cores),
        "shardwheel-tokio" => of_sleeps::<ShardwheelTokio>(&workload, cores),
        "closures" => of_closures(&workload, cores),
        "no-timer" => {
            threads::count(cores, workload == "shared-counter");
            [Span(1_000, 200), Span(20_000, 500)]
        }
        other => panic!("there is no subject {other}"),
    };
    machine::wait(warm_up.0, warm_up.1 * 1_000_000);
    machine::measure(measured.0, measured.1 * 1_000_000)
}

fn of_sleeps<T: Time>(workload: &str, cores: usize) -> [Span; 2] {
    match workload {
        "rpc" => {
            tasks::rpc::<T>(cores);
            USUAL
        }
        "fan-out" => {
            tasks::fan_out::<T>(cores);
            // A cancelled timer may keep its memory until it would have been due.
            [Span(1_000_000, 25), Span(1_000_000, 30)]
        }
        "heartbeats" => {
            tasks::heartbeats::<T>(cores);
            [Span(40_000, 200), Span(60_000, 500)]
        }
        other => panic!("there is no workload {other} for sleeps"),
    }
}

fn of_closures(workload: &str, cores: usize) -> [Span; 2] {
    match workload {
        "cancel" => threads::cancel(cores, |handle| _ = handle.cancel()),
        "cancel-by-id" => threads::cancel(cores, |handle| {
            let id = handle.id();
            drop(handle);
            shardwheel::global().cancel(id);
        }),
        "cancel-on-tokio" => tasks::cancel(cores),
        "trickle" => threads::fire(1, 20),
        "fire" => {
            threads::fire(cores, 40_000 / cores);
            return [Span(400_000, 200), Span(300_000, 500)];
        }
        other => panic!("there is no workload {other} for closures"),
    }
    USUAL
}
