//! Promise 6: an idle worker does not wake. The `process` tests watch the other threads too.

use shardwheel::Engine;

use crate::support::*;

#[test]
fn workers_with_no_timers_do_not_wake() {
    let engine = Engine::new().unwrap();
    falls_quiet(|| wakeups(engine.timer()));
    assert_eq!(wakeups(engine.timer()), 0);
}

#[test]
fn a_far_timer_costs_only_the_wake_ups_that_file_it() {
    let engine = serial().build().unwrap();
    engine.timer().schedule(HOUR, || ()).unwrap();
    falls_quiet(|| wakeups(engine.timer()));
    let wakeups = wakeups(engine.timer());
    assert!(wakeups <= 4, "{wakeups} wake-ups");
}

#[test]
fn futures_that_never_wait_cost_no_shard_any_work() {
    let engine = Engine::new().unwrap();
    let timer = engine.timer();
    let _unpolled = Vec::from_iter((0..10_000).map(|_| timer.sleep(ms(1))));
    for _ in 0..10_000 {
        assert!(poll(&mut timer.timeout(ms(1), std::future::ready(()))).is_ready());
        timer.sleep(HOUR).reset_after(ms(1));
    }
    for shard in timer.stats().shards {
        assert_eq!((shard.wakeups, shard.linked, shard.pages), (0, 0, 0));
    }
}
