//! Promise 8: the engine's threads take none of the process's signals outside the user's code.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr, thread};

use libc::{SIGTERM, SIGUSR1, SIGUSR2, c_int};
use shardwheel::{Engine, Job};

use crate::linux::{status, threads};
use crate::support::*;

/// Blocks `signals` in this thread too, and returns all that it then blocks.
fn block(signals: &[c_int]) -> Vec<c_int> {
    // SAFETY: a `sigset_t` is made of integers, and every pointer is to one.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&raw mut set);
        for &signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &raw mut set);
        Vec::from_iter((1..32).filter(|&it| libc::sigismember(&raw const set, it) == 1))
    }
}

fn blocks(thread: i32, signal: c_int) -> bool {
    let mask = status(thread, "SigBlk").map(|it| u64::from_str_radix(&it, 16).unwrap());
    mask.is_none_or(|mask| mask >> (signal - 1) & 1 == 1)
}

fn wait_until_all_block(signal: c_int) {
    eventually("the engine's threads block it", || {
        threads("shardwheel")
            .into_iter()
            .all(|it| blocks(it, signal))
    });
}

#[test]
fn a_signal_that_the_server_blocks_later_is_kept_for_it() {
    // The fork has no thread of the test harness, which would take the signal.
    isolated(|| {
        forked(|| {
            let with_executor = Engine::builder().executor(Job::run).build().unwrap();
            round_trip(with_executor.timer());
            block_threads(shardwheel::global(), 3).open();
            wait_until_all_block(SIGTERM);
            block(&[SIGTERM]);
            // SAFETY: as in `block`. The signal goes to this fork alone.
            let received = unsafe {
                let (mut set, mut signal) = (mem::zeroed(), 0);
                libc::sigaddset(&raw mut set, SIGTERM);
                libc::kill(libc::getpid(), SIGTERM);
                libc::sigwait(&raw const set, &raw mut signal);
                signal
            };
            assert_eq!(received, SIGTERM);
        });
    });
}

#[test]
fn user_code_and_what_it_spawns_have_the_mask_of_the_thread_that_built_the_engine() {
    isolated(|| {
        let (creator, masks) = (block(&[SIGUSR1]), Log::new());
        let note = || masks.record(|| [block(&[]), thread::spawn(|| block(&[])).join().unwrap()]);
        let handler = note();
        let builder = Engine::builder().shards(1).on_thread_start(note());
        let engine = builder.on_panic(move |_| handler()).build().unwrap();
        assert_eq!(block(&[]), creator);
        block(&[SIGUSR2]);
        for round in 1..=2 {
            engine.timer().schedule(ZERO, note()).unwrap();
            masks.wait_for(3 + round);
            wait_until_all_block(SIGTERM);
        }
        let _sleep = armed(engine.timer(), ms(1), || boom("waker"));
        masks.wait_for(6);
        assert!(masks.take().iter().flatten().all(|mask| *mask == creator));
    });
}

#[test]
fn a_signal_that_the_start_hook_blocks_stays_blocked_in_tasks() {
    isolated(|| {
        let builder = serial().on_thread_start(|| _ = block(&[SIGUSR2]));
        let (engine, masks) = (builder.build().unwrap(), Log::new());
        let task = masks.record(|| block(&[]));
        engine.timer().schedule(ZERO, task).unwrap();
        assert_eq!(masks.next(), block(&[SIGUSR2]));
    });
}

#[test]
fn faults_and_profilers_still_reach_every_thread() {
    static SAMPLES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn sample(_: c_int) {
        SAMPLES.fetch_add(1, SeqCst);
    }
    isolated(|| {
        let engine = serial().build().unwrap();
        // A thread names itself, and building does not wait for the pool's to start.
        eventually("all have started", || threads("shardwheel").len() == 3);
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::signal(libc::SIGPROF, sample as extern "C" fn(_) as usize) };
        for (count, thread) in (1..).zip(threads("shardwheel")) {
            let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];
            assert!(!faults.iter().any(|&signal| blocks(thread, signal)));
            // SAFETY: the signal goes to a thread of this process, and has a handler.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, libc::SIGPROF) };
            eventually("it is sampled", || SAMPLES.load(SeqCst) == count);
        }
        assert_eq!(SAMPLES.load(SeqCst), 3);
        round_trip(engine.timer());
    });
}
