//! The recipe for renewing a timer in migrating.md.

use std::collections::HashMap;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use shardwheel::{Engine, Timer, TimerHandle};

const HOUR: Duration = Duration::from_secs(3600);

type Leases = HashMap<u64, TimerHandle>;

/// `locked` is the content of `leases`, whose lock the caller holds.
fn renew(
    timer: &Timer,
    leases: &'static Mutex<Leases>,
    locked: &mut Leases,
    key: u64,
    ttl: Duration,
) -> std::io::Result<()> {
    if locked.get(&key).is_some_and(|handle| handle.reset(ttl)) {
        return Ok(());
    }
    let expire = move || {
        let mut locked = leases.lock().unwrap();
        if locked.get(&key).is_some_and(TimerHandle::is_expired) {
            locked.remove(&key);
        }
    };
    locked.insert(key, timer.schedule(ttl, expire)?);
    Ok(())
}

#[test]
fn this_is_the_code_on_the_page() {
    let page = include_str!("../migrating.md");
    let recipe = page[page.find("type Leases").unwrap()..]
        .split("```")
        .next();
    assert!(include_str!("renewal.rs").contains(recipe.unwrap()));
}

#[test]
fn an_entry_that_is_renewed_while_its_old_task_waits_for_the_lock_is_kept() {
    let leases: &Mutex<Leases> = Box::leak(Box::default());
    let engine = Engine::builder().executor_threads(1..=1).build().unwrap();
    let (timer, patience) = (engine.timer(), Duration::from_secs(60));

    let (mut locked, start) = (leases.lock().unwrap(), Instant::now());
    renew(timer, leases, &mut locked, 7, Duration::ZERO).unwrap();
    while !locked[&7].is_expired() {
        assert!(start.elapsed() < patience, "the task never started");
        thread::yield_now();
    }
    renew(timer, leases, &mut locked, 7, HOUR).unwrap();
    drop(locked);

    // The pool has one thread, so this runs after the old task.
    let (sender, has_run) = mpsc::channel();
    let next = move || sender.send(()).unwrap();
    timer.schedule(Duration::ZERO, next).unwrap();
    has_run.recv_timeout(patience).unwrap();
    assert!(leases.lock().unwrap()[&7].is_pending());
}

#[test]
fn an_entry_is_removed_one_ttl_after_its_last_renewal() {
    let leases: &Mutex<Leases> = Box::leak(Box::default());
    let mut engine = Engine::builder().build_manual().unwrap();
    let timer = engine.timer();
    for _ in 0..3 {
        renew(&timer, leases, &mut leases.lock().unwrap(), 7, 2 * HOUR).unwrap();
        engine.advance(HOUR);
        assert_eq!((leases.lock().unwrap().len(), timer.pending()), (1, 1));
    }
    engine.advance(HOUR);
    assert!(leases.lock().unwrap().is_empty());
}
