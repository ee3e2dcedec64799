//! Random operations from more threads than cores, with a ledger that accounts for every timer.
//!
//! It goes in rounds. One engine lasts for the whole run, and each round builds and shuts down
//! another. After a round nobody calls the engines, and everything still out must end by itself.
//! Any violation is a panic, and any unplanned panic ends the process with status 1.
//!
//! The seed fixes the engines' settings and each thread's choices, but not how threads interleave.

mod actor;
mod ledger;
mod memory;
mod nap;
mod options;
mod port;
mod rng;
mod site;
mod task;

use std::process::{ExitCode, exit};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use actor::Actor;
use options::Options;
use rng::Rng;
use site::{Host, Site};

const REPORT_EVERY: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    let options = match Options::parse(std::env::args().skip(1)) {
        Ok(options) => options,
        Err(problem) => {
            eprintln!("{problem}\n\n{}", options::USAGE);
            return ExitCode::from(2);
        }
    };
    let seed = options.seed;
    println!("seed {seed}, {} threads", options.threads);
    std::panic::set_hook(Box::new(move |violation| {
        eprintln!("VIOLATION with seed {seed}: {violation}");
        exit(1);
    }));

    let memory = memory::Watch::new(options.check_rss);
    // A thread keeps a small cache for each engine until it exits.
    thread::scope(|scope| scope.spawn(|| soak(&options, &memory)).join().unwrap());
    memory.check_all_returned();
    println!("ok");
    ExitCode::SUCCESS
}

fn soak(options: &Options, memory: &memory::Watch) {
    let (mut rng, started) = (Rng::new(options.seed), Instant::now());
    let deadline = options.duration.and_then(|it| started.checked_add(it));
    let resident = Host::lasting(&mut rng);
    let (mut done, mut rounds, mut guests_timers, mut reported) = (0, 0, 0, started);
    loop {
        let size = (1 << (10 + rng.below(13))).min(options.operations - done);
        let mut guest = Host::random(&mut rng);
        let sites = [Arc::clone(&resident.site), Arc::clone(&guest.site)];
        thread::scope(|scope| {
            let lanes = Vec::from_iter((0..options.threads).map(|_| {
                let (rng, sites, share) = (rng.fork(), &sites, size.div_ceil(options.threads));
                scope.spawn(move || lane(rng, sites, share, deadline))
            }));
            if rng.one_in(2) {
                // Some time during the round, more or less.
                thread::sleep(Duration::from_nanos(rng.below(200 * size)));
                guest.shut_down();
            }
            let shares = lanes.into_iter().map(|lane| lane.join().unwrap());
            done += shares.sum::<u64>();
        });
        resident.site.settle();
        guests_timers += guest.close();
        drop(sites);
        memory.check_flat();
        rounds += 1;

        let is_last = done >= options.operations || deadline.is_some_and(|it| Instant::now() > it);
        if is_last || reported.elapsed() >= REPORT_EVERY {
            reported = Instant::now();
            println!(
                "{:>6.0} s  {done:>13} operations  {:>12} tasks  {rounds:>6} engines  {memory}",
                started.elapsed().as_secs_f64(),
                guests_timers + resident.site.timer.stats().scheduled,
            );
        }
        if is_last {
            resident.close();
            return;
        }
    }
}

/// Does `share` operations on a succession of short-lived threads, and returns how many it did.
fn lane(mut rng: Rng, sites: &[Arc<Site>; 2], share: u64, deadline: Option<Instant>) -> u64 {
    let mut done = 0;
    while done < share && deadline.is_none_or(|it| Instant::now() < it) {
        let life = (1 << rng.below(17)).min(share - done);
        let actor = Actor::new(rng.fork());
        thread::scope(|scope| scope.spawn(|| actor.live(sites, life)).join().unwrap());
        done += life;
    }
    done
}
