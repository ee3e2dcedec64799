//! Random programs, each run on tokio's timers and then on ours, on the real clock.
//!
//! A program composes timers as applications do, and moves them between tasks, threads and
//! runtimes. It races a timer only against what can never finish, so its outcome does not depend on
//! how busy the machine is. A program fails if it hangs, if a timer is early, if any panic reaches
//! the hook, if the outcomes differ, or if ours needs more polls than the timeout rule allows.
//!
//! Set `SEEDS` to run more programs than the default, or `SEED` to run one. Run it both without
//! `test-util` and with it, since that feature takes other paths. It is the only test in its
//! process, because it owns the panic hook.

mod program;
mod run;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod timers;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::{env, panic, thread};

use program::Program;
use run::Report;
use support::PATIENCE;
use timers::{Ours, Timers, Tokios};

const DEFAULT_SEEDS: u64 = 400;
/// Programs mostly wait, so several run at once.
const LANES: usize = 4;

/// A timer wakes its task when it is due, and at most once more: for a timeout's extension, or for
/// nothing after it was postponed. On tokio those wakes may all have merged into others.
const POLLS_FOR_A_TIMER: u64 = 2;
/// The slice that finds the deadline past, those that fit in the extension, and one for rounding.
const SLICES_FOR_THE_EXTENSION: u64 = 4;

static PANICS: AtomicUsize = AtomicUsize::new(0);

#[test]
fn random_programs_do_what_they_do_on_tokios_timers() {
    // Each thread of a program is named after its seed, so the usual message says which panicked.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.fetch_add(1, SeqCst);
        print(info);
    }));

    let seeds = match number("SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("SEEDS").unwrap_or(DEFAULT_SEEDS),
    };
    let failures = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for lane in 0..LANES {
            let (seeds, failures) = (seeds.clone(), &failures);
            scope.spawn(move || {
                for seed in seeds.skip(lane).step_by(LANES) {
                    let program = Arc::new(Program::new(seed));
                    if let Err(cause) = check(&program) {
                        let failure = format!("SEED={seed}: {cause}\n{program:?}");
                        return failures.lock().unwrap().push(failure);
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert_eq!(PANICS.load(SeqCst), 0, "a panic reached the hook");
}

fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().expect("SEED and SEEDS are numbers"))
}

fn check(program: &Arc<Program>) -> Result<(), String> {
    let theirs = run_bounded::<Tokios>(program)?;
    let ours = run_bounded::<Ours>(program)?;
    if ours.events != theirs.events {
        let (ours, theirs) = (ours.events, theirs.events);
        return Err(format!("ours gave {ours:?}, and tokio's {theirs:?}"));
    }
    let (ours, theirs) = (ours.counts, theirs.counts);
    if ours.polls > theirs.polls + POLLS_FOR_A_TIMER * ours.timers + ours.other_wakes {
        return Err(format!("too many polls: ours {ours:?}, tokio's {theirs:?}"));
    }
    if ours.late_slices > theirs.late_slices + SLICES_FOR_THE_EXTENSION {
        return Err(format!("work ran on: ours {ours:?}, tokio's {theirs:?}"));
    }
    Ok(())
}

fn run_bounded<T: Timers>(program: &Arc<Program>) -> Result<Report, String> {
    let (done, finished) = mpsc::channel();
    let name = format!("seed {} on {}", program.seed, T::NAME);
    let program = Arc::clone(program);
    let builder = thread::Builder::new().name(name);
    let spawned = builder.spawn(move || done.send(world::run::<T>(&program)));
    spawned.unwrap();
    finished
        .recv_timeout(PATIENCE)
        .map_err(|error| match error {
            RecvTimeoutError::Timeout => format!("it hangs on {}", T::NAME),
            RecvTimeoutError::Disconnected => format!("it panics on {}", T::NAME),
        })
}
