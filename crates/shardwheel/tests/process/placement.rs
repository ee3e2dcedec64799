//! Promise 8: which cores the engine's threads run on.

use std::path::Path;
use std::{fs, thread};

use shardwheel::{Engine, Pinning};

use crate::linux::*;
use crate::support::*;

/// The core that each shard says that its worker is pinned to.
pub fn pins(engine: &Engine) -> Vec<Option<usize>> {
    let shards = engine.timer().stats().shards;
    shards.iter().map(|shard| shard.core).collect()
}

fn last_core() -> usize {
    *affinity(main_thread()).last().unwrap()
}

/// What `Auto` must choose here. Call it from a thread with the process's own mask.
pub fn automatic() -> Vec<Option<usize>> {
    let allowed = affinity(main_thread());
    match thread::available_parallelism().unwrap().get() {
        quota if quota < allowed.len() => vec![None; quota],
        _ => allowed.into_iter().map(Some).collect(),
    }
}

/// Checks what the only engine reports, and what the system says of each of its threads.
#[track_caller]
pub fn assert_placed(engine: &Engine, expected: &[Option<usize>]) {
    assert_eq!(pins(engine), expected);
    let allowed = affinity(main_thread());
    let mask = |pin: &Option<usize>| pin.map_or(allowed.clone(), |core| vec![core]);
    let mut wanted: Vec<_> = expected.iter().map(mask).collect();
    let mut found: Vec<_> = threads("shardwheel-w").into_iter().map(affinity).collect();
    wanted.sort();
    found.sort();
    assert_eq!(found, wanted);

    let masks = Log::new();
    let task = masks.record(|| affinity(THIS_THREAD));
    engine.timer().schedule(ms(1), task).unwrap();
    assert_eq!(masks.next(), allowed, "a pool thread may use every core");
}

#[test]
fn auto_pins_one_worker_to_each_core_and_leaves_the_caller_alone() {
    isolated(|| {
        let before = [THIS_THREAD, main_thread()].map(affinity);
        assert_placed(&Engine::new().unwrap(), &automatic());
        assert_eq!([THIS_THREAD, main_thread()].map(affinity), before);
    });
}

#[test]
fn off_pins_nothing_and_suits_a_sandbox_that_kills_for_scheduler_calls() {
    isolated(|| {
        for call in [libc::SYS_sched_setaffinity, libc::SYS_sched_setattr] {
            forbid(call, libc::SECCOMP_RET_KILL_PROCESS);
        }
        let engine = Engine::builder().pinning(Pinning::Off).build().unwrap();
        assert_placed(&engine, &vec![None; automatic().len()]);
    });
}

#[test]
fn the_start_hook_finds_no_flag_that_would_keep_it_from_changing_its_policy() {
    isolated(|| {
        // The result includes `SCHED_RESET_ON_FORK`. Musl's function of this name always fails.
        // SAFETY: the call is given no memory.
        let policy = || unsafe { libc::syscall(libc::SYS_sched_getscheduler, THIS_THREAD) as i32 };
        let (policies, ran) = (Log::new(), Counter::new());
        let builder = serial().shards(1).on_thread_start(policies.record(policy));
        let engine = builder.build().unwrap();
        engine.timer().schedule(ZERO, ran.task()).unwrap();
        ran.wait_for(1);
        assert_eq!(policies.take(), [policy() & !libc::SCHED_RESET_ON_FORK; 3]);
    });
}

#[test]
fn listed_cores_are_used_in_turn() {
    isolated(|| {
        let (first, last) = (affinity(main_thread())[0], last_core());
        let builder = Engine::builder().pinning(Pinning::Cores(vec![last, first]));
        let engine = builder.shards(3).build().unwrap();
        assert_placed(&engine, &[last, first, last].map(Some));
    });
}

#[test]
fn a_process_confined_to_one_core_has_one_worker_there_and_no_other_core() {
    isolated(|| {
        let (allowed, core) = (affinity(main_thread()), last_core());
        confine(main_thread(), core);
        confine(THIS_THREAD, core);
        for &other in &allowed[..allowed.len() - 1] {
            let builder = Engine::builder().pinning(Pinning::Cores(vec![core, other]));
            assert_mentions(builder.build().unwrap_err(), &[&format!("core {other} ")]);
        }
        assert_placed(&Engine::new().unwrap(), &[Some(core)]);
        let crowded = Engine::builder().shards(4).build().unwrap();
        assert_eq!(pins(&crowded), [Some(core); 4]);
        in_parallel(8, |_| round_trip(crowded.timer()));
    });
}

#[cfg(not(shardwheel_portable))]
#[test]
fn a_builder_on_a_pinned_thread_uses_the_mask_of_the_process() {
    isolated(|| {
        let (expected, core) = (automatic(), last_core());
        on_thread(move || {
            confine(THIS_THREAD, core);
            assert_placed(&Engine::new().unwrap(), &expected);
            let first = affinity(main_thread())[0];
            let elsewhere = Engine::builder().pinning(Pinning::Cores(vec![first]));
            assert_eq!(pins(&elsewhere.build().unwrap()), [Some(first)]);
            assert_eq!(affinity(THIS_THREAD), [core]);
        });
    });
}

#[cfg(not(shardwheel_portable))]
#[test]
fn a_caller_uses_the_shard_of_the_core_that_it_is_on() {
    isolated(|| {
        let cores = affinity(main_thread());
        let builder = Engine::builder().pinning(Pinning::Cores(cores.clone()));
        let engine = builder.build().unwrap();
        on_thread(move || {
            for (shard, core) in cores.into_iter().enumerate() {
                confine(THIS_THREAD, core);
                engine.timer().schedule(HOUR, || ()).unwrap();
                let linked = || engine.timer().stats().shards[shard].linked;
                eventually("that core's shard has the timer", || linked() == 1);
            }
        });
    });
}

#[cfg(not(shardwheel_portable))]
#[test]
fn new_pool_threads_keep_to_a_mask_that_was_narrowed_after_the_engine_started() {
    isolated(|| {
        let (core, masks) = (last_core(), Log::new());
        let engine = Engine::new().unwrap();
        // As `taskset -a -p` does.
        threads("").into_iter().for_each(|it| confine(it, core));
        let task = masks.record(|| affinity(THIS_THREAD));
        engine.timer().schedule(ZERO, task).unwrap();
        assert_eq!(masks.next(), [core]);
    });
}

#[test]
fn where_pinning_is_refused_auto_runs_unpinned_and_listed_cores_are_an_error() {
    isolated(|| {
        let (baseline, core) = (threads("").len(), last_core());
        let refusal = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
        forbid(libc::SYS_sched_setaffinity, refusal);
        let listed = Engine::builder().pinning(Pinning::Cores(vec![core]));
        let parts = ["`pinning`", "refused", &format!("core {core}")];
        assert_mentions(listed.build().unwrap_err(), &parts);
        wait_for_threads(baseline);
        assert_placed(&Engine::new().unwrap(), &vec![None; automatic().len()]);
    });
}

#[test]
#[ignore = "needs the right to chroot"]
fn under_a_cpu_quota_auto_runs_fewer_workers_unpinned() {
    // The quota is a mock: a fork takes as its root a directory that describes such a cgroup.
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("quota-of-one-core");
    isolated(|| {
        for (file, text) in [
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/cgroup.controllers", "cpu\n"),
            ("sys/fs/cgroup/cpu.max", "100000 100000\n"),
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), text).unwrap();
        }
        forked(|| {
            std::os::unix::fs::chroot(&root).expect("this needs the right to chroot");
            let (engine, cores) = (Engine::new().unwrap(), affinity(main_thread()));
            assert_eq!(pins(&engine), [(cores.len() == 1).then_some(cores[0])]);
            round_trip(engine.timer());
        });
    });
}
