//! Promise 8: no seccomp filter makes the default engine kill its process.

use libc::{SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_TRAP};
use shardwheel::{Engine, Pinning, global};

use crate::linux::*;
use crate::logger::{logged, warnings};
use crate::placement::{assert_placed, automatic, pins};
use crate::support::*;

/// What systemd's `SystemCallFilter=~@resources` forbids of the scheduler.
const RESOURCES: [libc::c_long; 4] = [
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setscheduler,
    libc::SYS_setpriority,
];

/// Checks that the global engine and another run sleeps and tasks, unpinned.
fn assert_survives() {
    futures::executor::block_on(shardwheel::sleep(ms(2)));
    block_threads(global(), 3).open();
    assert!(global().stats().shards.iter().all(|it| it.core.is_none()));
    round_trip(Engine::new().unwrap().timer());
}

/// The filter is inherited, as a container's is, or is the program's own.
#[test]
fn under_a_filter_nothing_is_asked_of_the_scheduler_and_no_process_starts() {
    isolated(|| {
        for verdict in [
            SECCOMP_RET_KILL_PROCESS,
            SECCOMP_RET_KILL_THREAD,
            SECCOMP_RET_TRAP,
        ] {
            forked(|| {
                for call in RESOURCES.into_iter().chain([libc::SYS_sched_getattr]) {
                    forbid(call, verdict);
                }
                forked(assert_survives);
                forbid(libc::SYS_wait4, verdict);
                forbid(libc::SYS_waitid, verdict);
                assert_survives();
            });
        }
    });
}

/// So the engine neither asks about the filter that way, nor touches the dumpable flag.
#[test]
fn under_a_filter_prctl_only_names_threads() {
    isolated(|| {
        let set_name = libc::PR_SET_NAME as u32;
        forbid_unless(libc::SYS_prctl, set_name, SECCOMP_RET_KILL_PROCESS);
        forked(assert_survives);
    });
}

#[test]
fn an_engine_built_on_a_pinned_thread_survives_too() {
    isolated(|| {
        confine(THIS_THREAD, affinity(main_thread())[0]);
        forbid(libc::SYS_sched_setaffinity, SECCOMP_RET_KILL_PROCESS);
        assert_survives();
    });
}

#[test]
fn a_filter_is_logged_once_with_the_way_to_pin_and_is_no_warning() {
    isolated(|| {
        let would_pin = automatic()[0].is_some();
        forbid(libc::SYS_keyctl, SECCOMP_RET_KILL_PROCESS);
        forked(|| {
            let warnings = warnings();
            assert_survives();
            assert_eq!(warnings.count(), 0);
        });
        let messages = logged(log::LevelFilter::Info);
        assert_survives();
        assert_eq!(messages.count(), usize::from(would_pin));
        for message in messages.take() {
            assert_mentions(message, &["unpinned", "seccomp", "`Pinning::Cores`"]);
        }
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
        // Working out the placement opens files, so it comes before the filter.
        let (engine, placement) = (Engine::new().unwrap(), automatic());
        for call in RESOURCES.into_iter().chain([libc::SYS_openat]) {
            forbid_everywhere(call, SECCOMP_RET_KILL_PROCESS);
        }
        block_threads(engine.timer(), 3).open();
        assert_eq!(pins(&engine), placement);
    });
}
