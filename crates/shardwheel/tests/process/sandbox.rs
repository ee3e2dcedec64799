//! Promise 14: no seccomp filter makes the default engine kill its process.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, fs, ptr};

use libc::{SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_TRAP};
use shardwheel::{Engine, Pinning, global};

use crate::linux::*;
use crate::logger::warnings;
use crate::placement::{assert_placed, automatic, pins};
use crate::support::*;

/// What systemd's `SystemCallFilter=~@resources` forbids of the scheduler.
const RESOURCES: [libc::c_long; 4] = [
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setscheduler,
    libc::SYS_setpriority,
];
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// Runs `case` under a filter that its parent has too, as a container's processes do.
fn filtered_from_outside(calls: &[libc::c_long], verdict: u32, case: impl FnOnce()) {
    forked(|| {
        calls.iter().for_each(|&call| forbid(call, verdict));
        forked(case);
    });
}

/// Checks that the global engine works unpinned, and that two engines give one warning.
fn assert_survives(certainty: &str) {
    let warnings = warnings();
    futures::executor::block_on(shardwheel::sleep(ms(2)));
    block_threads(global(), 3).open();
    assert!(global().stats().shards.iter().all(|it| it.core.is_none()));
    round_trip(Engine::new().unwrap().timer());
    let [warning] = warnings.take().try_into().unwrap();
    assert_mentions(warning, &["unpinned", "seccomp", certainty]);
}

#[test]
fn under_the_programs_own_filter_nothing_is_risked() {
    isolated(|| {
        for verdict in [
            SECCOMP_RET_KILL_PROCESS,
            SECCOMP_RET_KILL_THREAD,
            SECCOMP_RET_TRAP,
        ] {
            forked(|| {
                let others = [libc::SYS_sched_getattr, libc::SYS_wait4, libc::SYS_waitid];
                for call in RESOURCES.into_iter().chain(others) {
                    forbid(call, verdict);
                }
                assert_survives("might");
            });
        }
    });
}

#[test]
fn an_engine_built_on_a_pinned_thread_survives_too() {
    isolated(|| {
        confine(THIS_THREAD, affinity(main_thread())[0]);
        forbid(libc::SYS_sched_setaffinity, SECCOMP_RET_KILL_PROCESS);
        assert_survives("might");
    });
}

#[test]
fn under_a_filter_like_dockers_workers_are_still_pinned() {
    isolated(|| {
        filtered_from_outside(&[libc::SYS_keyctl], REFUSE, || {
            let warnings = warnings();
            assert_placed(&Engine::new().unwrap(), &automatic());
            assert_eq!(warnings.count(), 0);
        });
    });
}

#[test]
fn a_fatal_filter_from_outside_is_found_out_and_leaves_no_trace() {
    static GOT_SIGNAL: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: libc::c_int) {
        GOT_SIGNAL.store(true, SeqCst);
    }
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-core-dump");
    isolated(|| {
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory).unwrap();
        env::set_current_dir(&directory).unwrap();
        set_soft_limit(libc::RLIMIT_CORE as _, None);
        for verdict in [SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_TRAP] {
            filtered_from_outside(&RESOURCES, verdict, || {
                for signal in [libc::SIGCHLD, libc::SIGSYS] {
                    // SAFETY: the handler only sets an atomic.
                    unsafe { libc::signal(signal, note as extern "C" fn(_) as usize) };
                }
                assert_survives("would");
                let core = affinity(main_thread())[0];
                let listed = Engine::builder().pinning(Pinning::Cores(vec![core]));
                assert_mentions(listed.build().unwrap_err(), &["refused", "seccomp"]);

                assert!(!GOT_SIGNAL.load(SeqCst));
                // SAFETY: neither call is given memory.
                let (child, dumpable) = unsafe {
                    let child = libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG | libc::__WALL);
                    (child, libc::prctl(libc::PR_GET_DUMPABLE))
                };
                assert_eq!((child, dumpable), (-1, 1));
            });
        }
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    });
}

#[test]
fn with_pinning_off_no_process_is_started_to_test_a_filter() {
    isolated(|| {
        if automatic()[0].is_none() {
            return eprintln!("skipped, since a CPU quota is worth a test of the filter");
        }
        filtered_from_outside(&RESOURCES, SECCOMP_RET_KILL_PROCESS, || {
            let engine = Engine::builder().pinning(Pinning::Off).build().unwrap();
            round_trip(engine.timer());
            // SAFETY: `rusage` is made of integers, and is valid for the write.
            let of_children = unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
                usage
            };
            assert_eq!(of_children.ru_maxrss, 0, "a child has been waited for");
        });
    });
}

#[test]
fn listed_cores_are_pinned_under_the_programs_own_filter() {
    isolated(|| {
        forbid(libc::SYS_wait4, SECCOMP_RET_KILL_PROCESS);
        let core = affinity(main_thread())[0];
        let listed = Engine::builder().pinning(Pinning::Cores(vec![core]));
        assert_placed(&listed.build().unwrap(), &[Some(core)]);
    });
}

#[test]
fn a_filter_that_comes_after_the_engine_does_not_kill_for_a_new_pool_thread() {
    isolated(|| {
        let engine = Engine::new().unwrap();
        for call in RESOURCES {
            forbid_everywhere(call, SECCOMP_RET_KILL_PROCESS);
        }
        block_threads(engine.timer(), 3).open();
        assert_eq!(pins(&engine), automatic());
    });
}

#[test]
fn a_refusal_to_pin_is_logged_once() {
    isolated(|| {
        filtered_from_outside(&RESOURCES, REFUSE, || {
            let (warnings, would_pin) = (warnings(), automatic()[0].is_some());
            let engines = [(); 2].map(|()| Engine::new().unwrap());
            assert!(engines.iter().flat_map(pins).all(|core| core.is_none()));
            assert_eq!(warnings.count(), usize::from(would_pin));
            for warning in warnings.take() {
                assert_mentions(warning, &["unpinned", "refused"]);
            }
        });
    });
}
