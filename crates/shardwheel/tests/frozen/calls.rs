//! A thread is frozen at random points of one kind of call, while another uses the same shard.

use std::sync::{Arc, mpsc};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use shardwheel::{Engine, Timer, TimerHandle};

use crate::freezer::{Victim, exposed};
use crate::support::{HOUR, PATIENCE, eventually};

const FREEZES: usize = 150;
/// More than a thread's cache holds, so that the slab and the inbox are used too.
const BATCH: usize = 40;
pub const SOON: Duration = Duration::from_micros(200);
/// Between them these wake the worker, post quietly, and send nothing.
const DELAYS: [Duration; 4] = [HOUR, SOON, Duration::MAX, Duration::ZERO];

pub fn batch<T>(mut make: impl FnMut(Duration) -> T) -> [T; BATCH] {
    std::array::from_fn(|index| make(DELAYS[index % DELAYS.len()]))
}

pub fn schedule(timer: &Timer, delay: Duration) -> TimerHandle {
    timer.schedule(delay, || ()).unwrap()
}

/// Makes every kind of call, also on a timer that the victim uses, and sees timers fire.
fn carry_on(timer: &Timer, shared: &TimerHandle) {
    assert!(shared.reset(HOUR / 2));
    let [by_handle, by_id, moved] = [(); 3].map(|()| schedule(timer, HOUR));
    assert!(by_handle.cancel() && timer.cancel(by_id.id()) && moved.reset(SOON));
    drop(batch(|delay| schedule(timer, delay).cancel_on_drop()));
    let fresh = schedule(timer, SOON);
    futures::executor::block_on(timer.sleep(SOON));
    eventually("tasks fire", || moved.is_expired() && fresh.is_expired());
}

fn others_go_on(round: fn(&Timer, &TimerHandle)) {
    let builder = Engine::builder().shards(1).tick(SOON / 2);
    let engine = builder.max_pending(4 * BATCH).build().unwrap();
    let (timer, shared) = (engine.timer(), Arc::new(schedule(engine.timer(), HOUR)));
    let share = || (timer.clone(), Arc::clone(&shared));
    let victim = {
        let (timer, shared) = share();
        Victim::start(move || round(&timer, &shared))
    };
    for freeze in 0..FREEZES {
        victim.freeze();
        let ((timer, shared), (done, finished)) = (share(), mpsc::channel());
        thread::spawn(move || {
            carry_on(&timer, &shared);
            done.send(())
        });
        let outcome = finished.recv_timeout(PATIENCE);
        assert_eq!(
            outcome,
            Ok(()),
            "another thread was held up by freeze {freeze}"
        );
        victim.thaw();
    }
    drop(victim);
    assert!(shared.reset(Duration::ZERO));
    eventually("all have ended", || {
        shared.is_expired() && timer.pending() == 0
    });
}

pub fn schedules(timer: &Timer, _shared: &TimerHandle) {
    drop(batch(|delay| {
        exposed(|| schedule(timer, delay)).cancel_on_drop()
    }));
}

pub fn cancels(timer: &Timer, _shared: &TimerHandle) {
    for handle in batch(|delay| schedule(timer, delay)) {
        exposed(|| drop(handle.cancel_on_drop()));
    }
}

pub fn cancels_by_id(timer: &Timer, _shared: &TimerHandle) {
    for id in batch(|delay| schedule(timer, delay).id()) {
        exposed(|| timer.cancel(id));
    }
}

pub fn resets(timer: &Timer, shared: &TimerHandle) {
    let own = schedule(timer, Duration::MAX).cancel_on_drop();
    batch(|delay| exposed(|| own.reset(delay) | shared.reset(delay.max(HOUR))));
}

pub fn sleeps(timer: &Timer, _shared: &TimerHandle) {
    let mut cx = Context::from_waker(Waker::noop());
    let mut sleeps = batch(|delay| timer.sleep(delay));
    exposed(|| {
        for sleep in &mut sleeps {
            let _ = sleep.poll_elapsed(&mut cx);
            sleep.reset_after(SOON);
        }
        drop(sleeps);
    });
}

#[test]
fn frozen_in_schedule() {
    others_go_on(schedules);
}

#[test]
fn frozen_in_cancel_or_the_drop_of_its_handle() {
    others_go_on(cancels);
}

#[test]
fn frozen_in_cancel_by_id() {
    others_go_on(cancels_by_id);
}

#[test]
fn frozen_in_reset() {
    others_go_on(resets);
}

#[test]
fn frozen_in_the_poll_reset_or_drop_of_a_sleep() {
    others_go_on(sleeps);
}

/// A cancel by id may be looking into a page, so that is freed only once the thread has thawed.
#[test]
fn shutdown_does_not_wait_for_a_frozen_thread() {
    for _ in 0..20 {
        let engine = Engine::builder().shards(1).build().unwrap();
        let timer = engine.timer().clone();
        let victim = Victim::start({
            let timer = timer.clone();
            move || {
                if let Ok(id) = timer.schedule(HOUR, || ()).map(|handle| handle.id()) {
                    exposed(|| timer.cancel(id));
                }
            }
        });
        victim.freeze();
        let stopper = thread::spawn(|| engine.shutdown());
        eventually("shutdown returns", || stopper.is_finished());
        drop((victim, stopper.join().unwrap()));
        let stats = timer.stats();
        assert_eq!(stats.scheduled, stats.cancelled);
        eventually("the pages are freed", || timer.stats().shards[0].pages == 0);
    }
}
