//! User code that the library calls may call back into the same shard.

use shardwheel::{Repeat, Timer};

use crate::support::*;

/// Makes one call of every kind. It schedules three tasks and cancels two, and the third counts.
fn reenter(timer: &Timer, ran: &Counter) -> impl Fn() + Send + Sync + use<> {
    let (timer, ran) = (timer.clone(), ran.clone());
    move || {
        let [first, second] = [(); 2].map(|()| timer.schedule(HOUR, || ()).unwrap());
        assert!(first.reset(HOUR) && first.cancel() && timer.cancel(second.id()));
        drop(armed(&timer, HOUR, || ()));
        timer.schedule(ms(1), ran.task()).unwrap();
    }
}

/// Re-enters from seven places. `wait` lets time pass until all seven have been counted.
fn reenter_from_everywhere(timer: &Timer, wait: impl FnOnce(&Counter)) {
    let ran = Counter::new();
    let when_dropped = || holding(on_drop(reenter(timer, &ran)), || ());
    timer.schedule(ms(1), reenter(timer, &ran)).unwrap();
    timer.schedule(ms(1), when_dropped()).unwrap();
    let once = Repeat::fixed_rate(ms(1)).times(1);
    timer.repeat(once, forever(when_dropped())).unwrap();
    assert!(timer.schedule(HOUR, when_dropped()).unwrap().cancel());
    assert!(timer.cancel(timer.schedule(HOUR, when_dropped()).unwrap().id()));
    drop(armed(timer, HOUR, when_dropped()));
    let _sleep = armed(timer, ms(1), reenter(timer, &ran));
    wait(&ran);
    // A task can run before the call that scheduled it has returned and been counted.
    let balanced = [5 + 7 * 3, 3 + 7, 2 + 7 * 2];
    eventually("the counts balance", || counts(timer) == balanced);
    assert_eq!((ran.count(), timer.pending()), (7, 0));
}

#[test]
fn tasks_wakers_and_their_destructors_can_reenter_a_threaded_engine() {
    on_thread(|| {
        let engine = serial().max_pending(100).build().unwrap();
        reenter_from_everywhere(engine.timer(), |ran| ran.wait_for(7));
    });
}

#[test]
fn tasks_wakers_and_their_destructors_can_reenter_a_manual_engine() {
    let mut sim = Sim::new();
    reenter_from_everywhere(&sim.timer, |_| sim.engine.advance(ms(2)));
}

#[test]
fn a_waker_can_drop_its_own_sleep() {
    let (mut sim, own, ran) = (Sim::new(), Log::new(), Counter::new());
    let (inside, last_words) = (own.clone(), on_drop(reenter(&sim.timer, &ran)));
    let action = holding(last_words, move || drop(inside.next()));
    own.push(armed(&sim.timer, ms(1), action));
    sim.advance(ms(2));
    assert_eq!((own.count(), ran.count()), (0, 1));
}

#[test]
fn a_waker_can_reset_its_own_sleep() {
    let (mut sim, own) = (Sim::new(), Log::<shardwheel::Sleep>::new());
    let (inside, mark) = (own.clone(), sim.mark());
    own.push(armed(&sim.timer, ms(1), move || {
        mark();
        let mut sleep = inside.next();
        sleep.reset_after(ms(1));
        inside.push(sleep);
    }));
    assert_eq!(sim.run(ms(3)), [1, 2, 3].map(ms));
    drop(own.next());
}

#[test]
fn destructors_and_wakers_that_shutdown_calls_are_refused() {
    let (engine, refused) = (serial().build().unwrap(), Log::new());
    let timer = engine.timer().clone();
    let attempt = || {
        let timer = timer.clone();
        refused.record(move || timer.schedule(ZERO, || ()).is_err())
    };
    let task = holding(on_drop(attempt()), || ());
    timer.schedule(HOUR, task).unwrap();
    let _sleep = armed(&timer, HOUR, holding(on_drop(attempt()), attempt()));
    on_thread(|| drop(engine));
    assert_eq!(refused.take(), [true; 3]);
}
