//! Memory as the system sees it.

use std::sync::Barrier;
use std::thread;

use shardwheel::ScheduleErrorKind;

use crate::support::{HOUR, isolated};
use crate::{KIB, MIB, two_shards};

/// A size from the process's status, in bytes.
fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != field);
    words.nth(1).unwrap().parse::<usize>().unwrap() * KIB
}

#[test]
#[cfg(not(shardwheel_portable))]
#[cfg_attr(debug_assertions, ignore = "heavy: run it with --release")]
fn rss_comes_back_after_ten_million_cancels() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let start = status("VmRSS:");
        let mut later = None;
        crate::burst(engine.timer(), 10_000_000, || {
            assert!(status("VmRSS:") > start + 600 * MIB);
            // These lie above the burst, so the allocator cannot just lower the top of its heap.
            let pages_worth = (0..5_000).map(|_| crate::for_an_hour(engine.timer()));
            later = Some(Vec::from_iter(pages_worth));
        });
        let is_back = || status("VmRSS:") < start + 32 * MIB;
        crate::support::eventually("RSS is near its start", is_back);
    });
}

#[test]
#[cfg(not(shardwheel_portable))]
#[cfg_attr(debug_assertions, ignore = "heavy: run it with --release")]
fn a_few_survivors_of_a_burst_keep_little() {
    isolated(|| {
        let engine = two_shards().build().unwrap();
        let start = status("VmRSS:");
        let schedule = |_| crate::for_an_hour(engine.timer()).cancel_on_drop();
        let mut all = Vec::from_iter((0..1_000_000).map(schedule));
        assert!(status("VmRSS:") > start + 60 * MIB);
        let _survivors = Vec::from_iter(all.drain(..).step_by(2_000));
        drop(all);
        let is_back = || status("VmRSS:") < start + 12 * MIB;
        crate::support::eventually("RSS is near its start", is_back);
    });
}

fn cap_address_space(bytes: usize) {
    let limit = libc::rlimit {
        rlim_cur: bytes as _,
        rlim_max: bytes as _,
    };
    // SAFETY: the call only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

#[test]
fn under_a_memory_cap_a_flood_is_refused_cleanly() {
    const ROOM: usize = 64 * MIB;
    const LIMIT: usize = 20_000;
    const THREADS: usize = 8;
    const EACH: usize = 100_000;
    isolated(|| {
        // Each further arena would reserve address space that the cap could not take back.
        #[cfg(target_env = "gnu")]
        // SAFETY: the call has no preconditions.
        assert_eq!(unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) }, 1);
        let engine = two_shards().max_pending(LIMIT).build().unwrap();
        let (timer, barrier) = (engine.timer(), Barrier::new(THREADS + 1));
        let flood = || {
            // Once for the thread to have started, and once for the cap to be set.
            barrier.wait();
            barrier.wait();
            for _ in 0..EACH {
                // Unlimited, these closures would take 800 MiB.
                let request = [0_u8; KIB];
                let task = move || _ = std::hint::black_box(request);
                if let Err(refusal) = timer.schedule(HOUR, task) {
                    assert_eq!(refusal.kind(), ScheduleErrorKind::Full);
                }
            }
        };
        thread::scope(|scope| {
            (0..THREADS).for_each(|_| _ = scope.spawn(flood));
            barrier.wait();
            cap_address_space(status("VmSize:") + ROOM);
            barrier.wait();
        });
        let mut probe = Vec::<u8>::new();
        assert!(
            std::hint::black_box(&mut probe)
                .try_reserve(4 * ROOM)
                .is_err(),
            "no cap"
        );
        std::hint::black_box(probe);
        assert_eq!(timer.stats().rejected as usize, THREADS * EACH - LIMIT);
        assert_eq!(engine.shutdown().unfired.len(), LIMIT);
    });
}
