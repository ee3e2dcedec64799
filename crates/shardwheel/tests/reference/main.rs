//! Random scripts of every public operation, run on a manual engine beside a simple reference.
//!
//! The order of ties is not promised, so the reference does not predict a sequence. It keeps each
//! timer's due time in a plain list, and judges every run and wake as it happens.
//!
//! The seed is fixed. Set `SHARDWHEEL_SEED` for another, and `PROPTEST_CASES` for more scripts.

mod clock;
mod idle;
mod port;
mod queue;
mod script;
mod sleeps;
mod tasks;
mod wakes;
mod world;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use script::{Op, Script, idle_op, op, queue_op, script, sleep_op, task_op};

fn check(ops: impl Strategy<Value = Op> + 'static) {
    check_scripts(script(ops, false));
}

fn check_scripts(scripts: impl Strategy<Value = Script>) {
    let seed: u64 = std::env::var("SHARDWHEEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let config = Config {
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..Config::default()
    };
    let outcome = TestRunner::new_with_rng(config, rng).run(&scripts, |script| {
        world::play(&script);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("with seed {seed}: {failure}");
    }
}

#[test]
fn tasks_match_the_reference() {
    check(task_op(task_op(op())));
}

#[test]
fn sleeps_timeouts_and_intervals_match_the_reference() {
    check(sleep_op());
}

#[test]
fn idle_timeouts_match_the_reference() {
    check(idle_op());
}

#[test]
fn a_delay_queue_matches_the_reference() {
    check(queue_op());
}

#[test]
fn tasks_and_sleeps_on_a_port_match_the_reference() {
    let ops = proptest::prop_oneof![2 => task_op(task_op(op())), 1 => sleep_op()];
    check_scripts(script(ops, true));
}

#[test]
fn everything_together_matches_the_reference() {
    check(
        proptest::prop_oneof![4 => task_op(op()), 2 => sleep_op(), 1 => idle_op(), 1 => queue_op()],
    );
}
